"""The route template of a request, from what Starlette and FastAPI leave in its ASGI scope.

They leave only the innermost route. The prefixes of mounts and included routers come from the
request's path, with the values of their parameters taken out again.
"""

from __future__ import annotations

import inspect
from collections.abc import Mapping
from typing import Any

_UNKNOWN_PREFIX = "/..."


def route_template(scope: Mapping[str, Any]) -> str | None:
    """Such as `/v1/items/{item_id}`, or None if no route matched. Call it after the app has run."""
    route = scope.get("route")
    template: str | None = getattr(route, "path_format", None)
    path: str = scope["path"]
    if hasattr(route, "routes"):  # a mount, inside which no route was recorded
        template = None
    elif template is not None and path.count("/") == template.count("/"):
        return template  # the usual case: there is no room for a prefix

    root = scope.get("root_path", "")  # grows by the prefix of each mount
    server_root = scope.get("app_root_path", root)
    if path.startswith(server_root + "/"):
        path = path.removeprefix(server_root)
    parameters = dict(scope.get("path_params") or {})
    if template is not None:
        values = [str(parameters.pop(name, "")) for name in getattr(route, "param_convertors", ())]
        segments = template.count("/") + "".join(values).count("/")
        return _without_values(path.rsplit("/", segments)[0], parameters) + template
    if "app_root_path" in scope:  # only a mount sets it
        return _without_values(root.removeprefix(server_root), parameters) + "/{path}"
    # FastAPI records no route for a plain Starlette one, such as /docs, but the handler is known.
    endpoint = scope.get("endpoint")
    if route is None and (inspect.isroutine(endpoint) or inspect.isclass(endpoint)):
        return _without_values(path, parameters)
    return None


def _without_values(path: str, parameters: Mapping[str, object]) -> str:
    """`path` with each parameter's name in place of its value."""
    if not path:
        return path
    path += "/"
    for name, value in reversed(list(parameters.items())):
        before, found, after = path.rpartition(f"/{value}/")
        if not found:  # part of a segment, or converted: the client's text may still be in `path`
            return _UNKNOWN_PREFIX
        path = f"{before}/{{{name}}}/{after}"
    return path[:-1]
