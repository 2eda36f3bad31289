"""What a program may rely on. A line may be added to public_api.txt, and none may go."""

import dataclasses
import importlib
import inspect
import re
import subprocess
import sys
import typing
from pathlib import Path

import asynclog
from tests.release.public_api import MODULES, describe, is_ours
from tests.support.environments import ROOT


def test_the_public_names_and_signatures_are_those_released():
    released = Path(__file__).with_name("public_api.txt").read_text().splitlines()
    assert list(describe()) == released


def public_callables():
    for suffix in MODULES[:3] + MODULES[4:]:
        module = importlib.import_module("asynclog" + suffix)
        for thing in (getattr(module, name) for name in module.__all__):
            if inspect.isclass(thing) or inspect.isfunction(thing):
                yield thing
            for name, member in inspect.getmembers(thing) if inspect.isclass(thing) else []:
                member = getattr(member, "fget", None) or getattr(member, "__func__", member)
                if inspect.isfunction(member) and is_ours(member) and name[0] != "_":
                    yield member


def test_everything_public_has_a_docstring_and_usable_type_hints():
    things = list(public_callables())
    assert [thing.__qualname__ for thing in things if not thing.__doc__] == []
    for thing in things:
        typing.get_type_hints(thing)
        if inspect.isclass(thing) and inspect.isfunction(thing.__init__):
            typing.get_type_hints(thing.__init__)


def test_a_write_method_is_a_plain_coroutine_function_and_has_sync_twins():
    names = [name for name in vars(asynclog.AsyncEventWriter) if name.startswith(("write_", "log"))]
    assert len(names) == 20
    for name in names:
        method = getattr(asynclog.AsyncEventWriter, name)
        assert inspect.iscoroutinefunction(method) and not hasattr(method, "__wrapped__")
        assert typing.get_type_hints(method)["return"] is type(None)
        for twin in (asynclog.EventWriter, asynclog.NoWaitWriter):
            assert inspect.signature(getattr(twin, name)) == inspect.signature(method)


def test_a_public_class_is_in_a_module_that_users_can_open():
    classes = [thing for thing in public_callables() if inspect.isclass(thing)]
    assert [kind for kind in classes if "._" in kind.__module__] == []
    assert all(f"class {kind.__name__}" in inspect.getsource(kind) for kind in classes)


def test_the_reference_names_everything():
    reference = (ROOT / "docs" / "api.md").read_text()
    names = {re.split(r"[( ]", line)[0].rpartition(".")[2] for line in describe()}
    missing = {name for name in names if not re.search(rf"\b{name}\b", reference)}
    assert {name for name in missing if not name.startswith(("__", "add_"))} == set()


def test_the_typed_keywords_are_the_fields_of_the_configs():
    fields = {field.name for field in dataclasses.fields(asynclog.EventWriterConfig)}
    assert fields == asynclog.EventWriterSettings.__optional_keys__


def test_importing_loads_nothing_optional():
    program = "import sys; from asynclog import *; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    heavy = "PIL aiofiles fsspec jax matplotlib pandas psutil rich tensorboard torch"
    assert "numpy" in loaded
    assert not set(heavy.split()) & set(loaded)


def test_the_documented_instance_attributes(tmp_path):
    error = asynclog.CorruptDataError("why", "where", 7)
    assert (error.reason, error.path, error.offset) == ("why", "where", 7)
    with asynclog.SummaryWriter(str(tmp_path)) as writer:
        assert writer.log_dir == writer.logdir == str(tmp_path)
        assert callable(writer.file_writer.add_summary)
