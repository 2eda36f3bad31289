"""Middleware that charts the requests of any ASGI app. It needs no framework."""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Iterable
from time import perf_counter
from typing import SupportsIndex

from typing_extensions import Unpack

from asynclog._io.urls import Location
from asynclog._util.pending_warnings import PendingWarnings
from asynclog.config import EventWriterSettings
from asynclog.errors import InvalidValueError
from asynclog.integrations._asgi_protocol import App, Exchange, LifespanRelay, Receive, Scope, Send
from asynclog.integrations._routes import route_template
from asynclog.integrations._worker_run import WorkerRun

__all__ = ["AsynclogMiddleware"]

# Pairs of method and route. At about four tags each, this leaves room for the handlers' own tags
# under the aggregator's limit.
_MAX_ROUTES = 200
# A client can make up any other method.
_METHODS = {"GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS", "CONNECT", "TRACE"}
_METHOD_NOT_ALLOWED = 405


class _Options(EventWriterSettings, total=False):
    """The writer's settings and the aggregator's, as keyword arguments."""

    interval: float
    stats: Iterable[str]
    histograms: bool
    step: Callable[[], SupportsIndex]


class AsynclogMiddleware:
    """Times and counts every HTTP request, by method, route template and status class.

    Use `app.add_middleware(AsynclogMiddleware, logdir="runs")`, or wrap any ASGI app with
    `AsynclogMiddleware(app, "runs")`. Each worker gets a run of its own, which opens and closes
    with the server's lifespan. Handlers find its `Aggregator` in `request.state.metrics` and in
    `scope["asynclog.metrics"]`.

    A logging failure gives an `AsynclogWarning`, and never fails a request or the server's start.
    A wrong argument does fail the start, with a message that names it.

    Args:
        app: The ASGI app. The server must run on asyncio.
        logdir: A path or a URL. The workers' runs are made directly under it.
        route: Given the scope of a finished request, returns its route template, or None if no
            route matched. The default knows Starlette and FastAPI.
        **options: `interval`, `stats`, `histograms` and `step` go to `Aggregator`. The rest are
            settings of the writer, such as `max_file_bytes`: see `EventWriterConfig`.
    """

    def __init__(
        self,
        app: App,
        logdir: Location,
        *,
        route: Callable[[Scope], str | None] = route_template,
        **options: Unpack[_Options],
    ) -> None:
        # The arguments are checked when a run opens. Starlette builds its middleware inside the
        # lifespan, where a server takes an exception for "no lifespan support" and starts anyway.
        self.app = app
        self._logdir = logdir
        self._route = route
        self._options = options
        # By event loop, so that a forked worker or a worker thread never takes another's run.
        self._runs: dict[asyncio.AbstractEventLoop, WorkerRun] = {}
        self._prefixes: dict[tuple[str, str], str] = {}  # of the tags, by method and route
        self._warnings = PendingWarnings()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        """Run the app. A cancelled request counts as disconnected."""
        if scope["type"] == "lifespan":
            return await self._run_lifespan(scope, receive, send)
        run = self._runs.get(asyncio.get_running_loop()) or await self._open_run()
        scope["asynclog.metrics"] = metrics = run.metrics
        scope.setdefault("state", {}).setdefault("metrics", metrics)
        if scope["type"] != "http":
            return await self.app(scope, receive, send)

        exchange, has_raised = Exchange(receive, send), False
        try:
            await self.app(scope, exchange.receive, exchange.send)
        except Exception:
            has_raised = not exchange.is_disconnected  # frameworks raise when the client leaves
            raise
        except asyncio.CancelledError:
            exchange.note_disconnect()
            raise
        finally:
            seconds = (exchange.finished_at or perf_counter()) - exchange.began_at
            prefix = self._route_prefix(scope, exchange.status)
            run.add_request(prefix, exchange.outcome(), seconds)
            if has_raised:
                run.add_exception(prefix)

    def _route_prefix(self, scope: Scope, status: int | None) -> str:
        """The start of this request's tags. Clients must not be able to make up new ones."""
        try:
            method = scope["method"] if scope["method"] in _METHODS else "OTHER"
            # With a 405 the path matched, but trying each method on each route would use up tags.
            route = None if status == _METHOD_NOT_ALLOWED else self._route(scope)
            key = method, route or "unmatched"
            if (prefix := self._prefixes.get(key)) is not None:
                return prefix
            if len(self._prefixes) < _MAX_ROUTES:
                return self._prefixes.setdefault(key, f"routes/{' '.join(key)}")
            self._warn(f"routes after the first {_MAX_ROUTES} are charted as routes/other")
        except Exception as error:
            self._warn(f"a request is charted as routes/other: {error!r}", cause=type(error))
        return "routes/other"

    async def _open_run(self) -> WorkerRun:
        if unknown := self._options.keys() - _Options.__annotations__.keys():
            known = ", ".join(["route", *_Options.__annotations__])
            raise TypeError(f"unknown option {min(unknown)!r}; the options are {known}")
        if not callable(self._route):
            raise InvalidValueError(f"route is {self._route!r}; use a function of the scope")
        loop = asyncio.get_running_loop()
        run = self._runs[loop] = WorkerRun(self._logdir, self._options, self._warn)
        await run.start(on_stop=lambda: self._runs.pop(loop))
        return run

    async def _run_lifespan(self, scope: Scope, receive: Receive, send: Send) -> None:
        startup = await receive()
        try:
            run = self._runs.get(asyncio.get_running_loop()) or await self._open_run()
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
