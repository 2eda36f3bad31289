"""The route template of a request to a Starlette or FastAPI app.

A template is put together from the paths that the app declares, and never from the request's own
path. So no text of a client's can reach a tag.
"""

from __future__ import annotations

import re
import sys
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from typing import Any, NamedTuple

_UNKNOWN_PREFIX = "/..."
_MAX_WRAPPERS = 50  # ends the search where an object's `app` leads back to itself


class _Route(NamedTuple):
    template: str
    patterns: tuple[re.Pattern[str], ...]  # of each mount above it, and then its own
    methods: Collection[str] | None = None
    endpoint: object = None

    def matches(self, method: str, path: str) -> bool:
        if self.methods and method not in self.methods:
            return False
        for pattern in self.patterns[:-1]:
            found = pattern.match(path)
            if not found:
                return False
            path = "/" + found["path"]
        return bool(self.patterns[-1].match(path))


class RouteTable:
    """Finds templates in the routes of the app that a middleware wraps, or is a part of."""

    def __init__(self, app: object) -> None:
        self._app = app
        self._routes: list[_Route] | None = None
        # By identity, as a handler need not be hashable. The routes keep their handlers alive.
        self._by_endpoint: dict[int, list[_Route]] = {}

    def template(self, scope: Mapping[str, Any]) -> str | None:
        """Such as `/v1/items/{item_id}`, or None if no route matches. Call it after the app."""
        candidates = self._by_endpoint.get(id(scope.get("endpoint")), ())
        if len(candidates) == 1:  # the usual case
            return candidates[0].template

        # The innermost route that the app chose. Middleware that copies the scope hides it.
        chosen = scope.get("route")
        own_template = None if hasattr(chosen, "routes") else getattr(chosen, "path_format", None)
        if self._routes is None:
            self._read_routes(scope)
            return self.template(scope)

        path = _below_root(scope)
        routes = candidates or self._routes
        found = next((route for route in routes if route.matches(scope["method"], path)), None)
        if found and (candidates or not own_template):
            return found.template
        if own_template:
            # It was added after the start, or is in a mounted app that hides its routes.
            is_whole = path.count("/") == own_template.count("/")
            return str(own_template if is_whole else _UNKNOWN_PREFIX + own_template)
        return None

    def _read_routes(self, scope: Mapping[str, Any]) -> None:
        outermost = scope.get("router") or scope.get("app") or self._app
        self._routes = list(_declared_routes(outermost, "", (), frozenset()))
        by_endpoint = defaultdict(list)
        for route in self._routes:
            if route.endpoint is not None:
                by_endpoint[id(route.endpoint)].append(route)
        self._by_endpoint = dict(by_endpoint)


def _below_root(scope: Mapping[str, Any]) -> str:
    """The path without the prefix of a proxy. Mounts add theirs to `root_path`."""
    path: str = scope["path"]
    root = scope.get("app_root_path", scope.get("root_path", ""))
    return path.removeprefix(root) if path.startswith(root + "/") else path


def _declared_routes(
    app: Any, prefix: str, mounts: tuple[re.Pattern[str], ...], parents: frozenset[int]
) -> Iterator[_Route]:
    """An app's routes and those of the apps mounted in it, in the order in which it tries them."""
    for _ in range(_MAX_WRAPPERS):
        if not hasattr(app, "routes"):
            app = getattr(app, "app", None)  # where middleware keeps the app that it wraps
    routes = getattr(app, "routes", ())
    if id(app) in parents or not isinstance(routes, list):
        return
    parents |= {id(app)}
    # Newer FastAPI keeps included routers nested, and this gives their routes with the prefixes.
    flatten = getattr(sys.modules.get("fastapi.routing"), "iter_route_contexts", iter)
    for route in flatten(routes):
        template = getattr(route, "path_format", None)
        if hasattr(route, "host"):
            yield from _declared_routes(route.app, prefix, mounts, parents)
        elif not isinstance(template, str):
            continue
        elif getattr(route, "endpoint", None) is not None:
            if hasattr(route, "methods"):  # a WebSocket's route has none
                patterns = (*mounts, route.path_regex)
                yield _Route(prefix + template, patterns, route.methods, route.endpoint)
        else:  # a mount
            patterns = (*mounts, route.path_regex)
            inner_prefix = prefix + template.removesuffix("/{path}")
            yield from _declared_routes(route.app, inner_prefix, patterns, parents)
            yield _Route(prefix + template, patterns)
