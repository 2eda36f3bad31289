"""Middleware that charts the requests of any ASGI app. It needs no framework."""

from __future__ import annotations

import asyncio
import os
import re
import sys
from collections.abc import Callable, Iterable
from datetime import timedelta
from http import HTTPStatus
from typing import SupportsIndex

from typing_extensions import Unpack

from asynclog._io.urls import Location
from asynclog._util.pending_warnings import PendingWarnings
from asynclog.config import EventWriterSettings
from asynclog.errors import InvalidValueError
from asynclog.integrations._asgi_protocol import App, Exchange, LifespanRelay, Receive, Scope, Send
from asynclog.integrations._housekeeping import new_run_name
from asynclog.integrations._routes import RouteTable
from asynclog.integrations._worker_run import WorkerRun

__all__ = ["AsynclogMiddleware"]

# Pairs of method and route. Each has up to eight tags, and the aggregator has room for them all.
_MAX_ROUTES = 200
# A client can make up any other method.
_METHODS = {"GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS", "CONNECT", "TRACE"}
_METHOD_NOT_ALLOWED = 405
_CONVERTER = re.compile(r":\w+(?=})")  # as in `{rest:path}`; templates are charted without it


class _Options(EventWriterSettings, total=False):
    """The writer's settings and the aggregator's, as keyword arguments."""

    interval: float
    stats: Iterable[str]
    histograms: bool
    step: Callable[[], SupportsIndex]
    system: bool


class AsynclogMiddleware:
    """Times and counts every HTTP request, by method, route template and status class.

    Use `app.add_middleware(AsynclogMiddleware, logdir="runs")`, or wrap any ASGI app with
    `AsynclogMiddleware(app, "runs")`. Each worker gets a run of its own, which opens and closes
    with the server's lifespan. Handlers find its `Aggregator` in `request.state.metrics` and in
    `scope["asynclog.metrics"]`.

    A logging failure gives an `AsynclogWarning`, and never fails a request or the server's start.
    A wrong argument does fail the start, with a message that names it; without lifespan events,
    each request raises that error. Stalled storage delays the start by at most a second, and the
    shutdown by at most twice `close_timeout`, or three times with `total`.

    Args:
        app: The ASGI app. The server must run on asyncio.
        logdir: A path or a URL. The workers' runs are made directly under it.
        total: A local or mounted directory for one run that merges all the workers' runs, as
            `merge_runs` does. One worker at a time keeps it up to date, on a thread.
        keep: A `timedelta` or seconds. Older event files of the workers' runs and of `total` are
            deleted, but none that `total` still lacks. For a local `logdir` only.
        exclude: Route templates, such as `"/health"`, whose requests are not counted.
        route: Given the scope of a finished request, returns its route template, or None if no
            route matched. The default knows Starlette and FastAPI.
        **options: `interval`, `stats`, `histograms`, `step` and `system` go to `Aggregator`. The
            rest are settings of the writer, such as `close_timeout`: see `EventWriterConfig`.
    """

    def __init__(
        self,
        app: App,
        logdir: Location,
        *,
        total: str | os.PathLike[str] | None = None,
        keep: timedelta | float | None = None,
        exclude: Iterable[str] = (),
        route: Callable[[Scope], str | None] | None = None,
        **options: Unpack[_Options],
    ) -> None:
        # The arguments are checked when a run opens. Starlette builds its middleware inside the
        # lifespan, where a server takes an exception for "no lifespan support" and starts anyway.
        self.app = app
        self._logdir = logdir
        self._total = total
        self._keep = keep
        self._exclude = exclude
        self._route = RouteTable(app).template if route is None else route
        self._has_default_route = route is None
        self._options = options
        # By event loop, so that a forked worker or a worker thread never takes another's run.
        self._runs: dict[asyncio.AbstractEventLoop, WorkerRun] = {}
        self._free_names: dict[int, list[str]] = {}  # by process: runs whose loops have ended
        self._prefixes: dict[tuple[str, str], str] = {}  # of the tags, by method and route
        self._warnings = PendingWarnings()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        """Run the app. A cancelled request counts as disconnected."""
        if scope["type"] == "lifespan":
            return await self._run_lifespan(scope, receive, send)
        run = self._runs.get(asyncio.get_running_loop()) or await self._open_run(in_lifespan=False)
        scope["asynclog.metrics"] = metrics = run.metrics
        scope.setdefault("state", {}).setdefault("metrics", metrics)
        if scope["type"] != "http":
            return await self.app(scope, receive, send)

        exchange = Exchange(scope, receive, send)
        try:
            await self.app(scope, exchange.receive, exchange.send)
        except BaseException as error:
            if isinstance(error, asyncio.CancelledError):
                exchange.note_disconnect()
            prefix = self._route_prefix(scope, exchange.status)
            # Frameworks also raise when the client leaves.
            if prefix and isinstance(error, Exception) and not exchange.client_has_left:
                run.add_exception(prefix, exchange, error)
            elif prefix:
                run.add_request(prefix, exchange)
            raise
        prefix = self._route_prefix(scope, exchange.status)
        if prefix:
            run.add_request(prefix, exchange)

    def _route_prefix(self, scope: Scope, status: int | None) -> str | None:
        """The start of this request's tags, or None if it is excluded."""
        try:
            # With a 405 the path matched, but trying each method on each route would use up tags.
            route = None if status == _METHOD_NOT_ALLOWED else self._route(scope)
            if (route or scope["path"]) in self._exclude:
                return None
            if not route:
                self._check_routes_show(scope, status)
            method = scope["method"] if scope["method"] in _METHODS else "OTHER"
            key = method, route or "unmatched"
            prefix = self._prefixes.get(key)
            if prefix is not None:
                return prefix
            if len(self._prefixes) < _MAX_ROUTES:
                return self._prefixes.setdefault(key, f"routes/{' '.join(key)}")
            self._warn(f"routes after the first {_MAX_ROUTES} are charted as routes/other")
        except Exception as error:
            self._warn(f"a request is charted as routes/other: {error!r}", cause=type(error))
        return "routes/other"

    def _check_routes_show(self, scope: Scope, status: int | None) -> None:
        """Warn if a request has succeeded without a route, and without a sign of the router."""
        is_hidden = self._has_default_route and "router" not in scope
        has_succeeded = status == HTTPStatus.OK and scope["method"] != "OPTIONS"
        if is_hidden and has_succeeded and "starlette.routing" in sys.modules:
            self._warn(
                "a request that succeeded is charted as unmatched. If other middleware copies the "
                "scope, put AsynclogMiddleware inside it, as the app's first add_middleware call. "
                "If it answers some paths itself, exclude= them. For other frameworks, pass route="
            )

    async def _open_run(self, *, in_lifespan: bool) -> WorkerRun:
        self._check_arguments()
        # Without lifespan events, loop may follow loop: `TestClient` makes one for each request.
        free_names = [] if in_lifespan else self._free_names.setdefault(os.getpid(), [])
        try:
            name = free_names.pop()
        except IndexError:
            name = new_run_name()
        options = {**self._options, "total": self._total, "keep": self._keep}
        run = WorkerRun(self._logdir, name, options, self._warnings)
        loop = asyncio.get_running_loop()
        self._runs[loop] = run
        await run.start(lambda: self._runs.pop(loop), on_closed=lambda: free_names.append(name))
        return run

    def _check_arguments(self) -> None:
        unknown = self._options.keys() - _Options.__annotations__.keys()
        if unknown:
            known = ", ".join(["route", "total", "keep", "exclude", *_Options.__annotations__])
            raise TypeError(f"unknown option {min(unknown)!r}; the options are {known}")
        if not callable(self._route):
            raise InvalidValueError(f"route is {self._route!r}; use a function of the scope")
        given: object = self._exclude
        if isinstance(given, str) or not isinstance(given, Iterable):
            raise InvalidValueError(f"exclude is {given!r}; use a list such as ['/health']")
        templates = list(given)
        start = "/" if self._has_default_route else ""
        for template in templates:
            if not (isinstance(template, str) and template.startswith(start)):
                raise InvalidValueError(f"exclude has {template!r}; use a template like '/health'")
        self._exclude = {_CONVERTER.sub("", template) for template in templates} | set(templates)

    async def _run_lifespan(self, scope: Scope, receive: Receive, send: Send) -> None:
        startup = await receive()
        try:
            run = self._runs.get(asyncio.get_running_loop()) or await self._open_run(
                in_lifespan=True
            )
        except Exception as error:
            message = f"AsynclogMiddleware cannot start: {error}"
            await send({"type": "lifespan.startup.failed", "message": message})
            raise
        try:
            await run.check_storage()
            scope["asynclog.metrics"] = run.metrics
            await LifespanRelay(startup, receive, send, run.stop).relay(self.app, scope)
        finally:
            await run.stop()

    def _warn(self, message: str, cause: object = None) -> None:
        self._warnings.add(cause or message, message)
        self._warnings.emit_without_raising()
