"""The public names and signatures as text. `python -m tests.release.public_api` prints them."""

import importlib
import inspect
import re

MODULES = ["", ".errors", ".idx", ".proto", ".recordio", ".tfrecord", ".integrations.asgi"]
PROTOCOLS = {"__enter__", "__aenter__", "__iter__", "__aiter__", "__len__", "__getitem__"}


def signature_of(function):
    signature = inspect.signature(function)
    bare = [
        parameter.replace(annotation=parameter.empty)
        for parameter in signature.parameters.values()
        if parameter.name not in ("self", "cls")
    ]
    text = str(signature.replace(parameters=bare, return_annotation=signature.empty))
    text = re.sub(r"<class '(\w+)'>", r"\1", text)
    text = re.sub(r"<function (\w+) at \w+>", r"\1", text)
    return text + (" awaited" if inspect.iscoroutinefunction(function) else "")


def is_ours(thing):
    return getattr(thing, "__module__", "").startswith("asynclog")


def describe_class(path, kind):
    if issubclass(kind, BaseException):
        yield f"{path} is a {', '.join(base.__name__ for base in kind.__bases__)}"
    else:
        yield path + (signature_of(kind) if not issubclass(kind, dict) else " is a dict")
    members = {name for base in kind.__mro__ if is_ours(base) for name in vars(base)}
    for name in sorted(members):
        if name in PROTOCOLS or not name.startswith("_"):
            member = getattr(kind, name)
            is_method = inspect.isfunction(member) or inspect.ismethod(member)
            yield f"{path}.{name}{signature_of(member) if is_method else ''}"


def describe():
    for suffix in MODULES:
        module = importlib.import_module("asynclog" + suffix)
        for name in sorted(module.__all__):
            path, thing = f"{module.__name__}.{name}", getattr(module, name)
            is_alias = name in ("Step", "EventWriterSettings")
            if suffix in (".errors", ".proto") or is_alias or not callable(thing):
                yield path
            elif inspect.isclass(thing):
                yield from describe_class(path, thing)
            else:
                yield path + signature_of(thing)


if __name__ == "__main__":
    print(*describe(), sep="\n")
