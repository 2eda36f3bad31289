"""Listening in on the two ASGI conversations: an HTTP request's, and the lifespan."""

from __future__ import annotations

import inspect
from collections.abc import Awaitable, Callable, MutableMapping
from time import perf_counter
from typing import Any, TypeAlias

Scope: TypeAlias = MutableMapping[str, Any]
Message: TypeAlias = MutableMapping[str, Any]
Receive: TypeAlias = Callable[[], Awaitable[Message]]
Send: TypeAlias = Callable[[Message], Awaitable[None]]
App: TypeAlias = Callable[[Scope, Receive, Send], Awaitable[None]]

_STATUS_CLASSES = {status: f"{status // 100}xx" for status in range(100, 600)}
_STATUSES_WITHOUT_BODY = (204, 304)
_BODY_MESSAGES = {"http.response.body", "http.response.pathsend", "http.response.zerocopysend"}


class Exchange:
    """Passes one request's messages on, and notes the status, the times and how it ended."""

    # Most requests never change these, and setting each one would cost every request.
    client_has_left = False  # before the app's last message, though perhaps with the whole body
    _is_cut_short = False
    finished_at: float | None = None  # the response's end; background tasks may follow
    _start: Message | None = None
    _body_bytes = 0  # of the parts that announced more to come

    def __init__(self, scope: Scope, receive: Receive, send: Send) -> None:
        self.scope = scope
        self._receive = receive
        self._send = send
        self.status: int | None = None
        self.began_at = perf_counter()

    async def receive(self) -> Message:
        message = await self._receive()
        if message["type"] == "http.disconnect":
            self.note_disconnect()
        return message

    async def send(self, message: Message) -> None:
        # All is noted before the send, as `receive` may wake up during it.
        kind = message.get("type")
        if kind == "http.response.start":
            self._start = message
            self.status = message.get("status")
        elif kind in _BODY_MESSAGES:
            if message.get("more_body"):
                self._body_bytes += len(message.get("body") or b"")
            else:
                self.finished_at = perf_counter()
        try:
            await self._send(message)
        except OSError:  # how newer servers say that the client has left
            self._note_leaving(lost_bytes=kind != "http.response.body" or bool(message.get("body")))
            raise
        except Exception:  # the server refused the message, so the response is broken
            self.finished_at = self._start = None
            raise

    def note_disconnect(self) -> None:
        if self.finished_at is None:  # servers also report one after every complete response
            self._note_leaving(lost_bytes=False)

    def _note_leaving(self, *, lost_bytes: bool) -> None:
        self.client_has_left = True
        if lost_bytes or not self._client_has_all():
            self._is_cut_short = True
        else:
            self.finished_at = perf_counter()

    def note_answer(self, status: int) -> None:
        """The app raised, and its handler for all errors has answered in its place."""
        self.status = status
        self.finished_at = perf_counter()

    def outcome(self) -> str:
        if self._is_cut_short:
            return "disconnected"
        if self.finished_at is None or self.status is None:
            return "5xx"  # the server sends a 500, or breaks off the response
        return _STATUS_CLASSES.get(self.status, "5xx")

    def _client_has_all(self) -> bool:
        """A client that knows the body's length need not wait for the app's last message."""
        if self._start is None:
            return False
        if self.scope.get("method") == "HEAD" or self.status in _STATUSES_WITHOUT_BODY:
            return True
        return any(
            name.lower() == b"content-length" and value.isdigit() and int(value) <= self._body_bytes
            for name, value in self._start.get("headers") or ()
        )


class CatchAllWatch:
    """Tells which status Starlette's handler for `Exception` answers with.

    That handler runs outside all of an app's middleware, which sees only the exception go by. So
    this takes the handler's place, calls it, and looks at its response.
    """

    def __init__(self, handler: Callable[[Any, Exception], Any]) -> None:
        self._handler = handler
        self.listeners: dict[int, list[Callable[[int | None], None]]] = {}  # by exception `id`

    @staticmethod
    def of(scope: Scope) -> CatchAllWatch | None:
        """The watch of the request's app, if it has such a handler."""
        outermost: Any = getattr(scope.get("app"), "middleware_stack", None)
        if getattr(outermost, "handler", None) is None or getattr(outermost, "debug", True):
            return None
        if not isinstance(outermost.handler, CatchAllWatch):
            outermost.handler = CatchAllWatch(outermost.handler)
        watch: CatchAllWatch = outermost.handler
        return watch

    async def __call__(self, request: object, error: Exception) -> Any:
        from starlette.concurrency import run_in_threadpool

        if inspect.iscoroutinefunction(self._handler):
            response = self._handler(request, error)
        else:
            response = await run_in_threadpool(self._handler, request, error)
        if inspect.isawaitable(response):
            response = await response
        if id(error) in self.listeners:
            self.listeners[id(error)][0](getattr(response, "status_code", None))
        return response


class LifespanRelay:
    """Relays the lifespan between the server and the app, and answers where the app does not.

    `before_end` runs before the server hears of the end, because the process may exit right after.
    """

    def __init__(
        self,
        startup: Message,
        receive: Receive,
        send: Send,
        before_end: Callable[[], Awaitable[None]],
    ) -> None:
        self._startup: Message | None = startup  # until the app takes it
        self._receive = receive
        self._send = send
        self._before_end = before_end
        self._app_speaks_http = False
        self._has_started = self._is_shutting_down = self._has_ended = False

    async def relay(self, app: App, scope: Scope) -> None:
        try:
            await app(scope, self._receive_for_app, self._send_for_app)
        except Exception:
            # An app without lifespan support raises at once, or answers as if to a request.
            if self._startup is None and not self._app_speaks_http:
                raise
        if not (self._has_started or self._has_ended):
            await self._send_for_app({"type": "lifespan.startup.complete"})
        if not self._has_ended:
            while not self._is_shutting_down:
                await self._receive_for_app()
            await self._send_for_app({"type": "lifespan.shutdown.complete"})

    async def _receive_for_app(self) -> Message:
        message, self._startup = self._startup or await self._receive(), None
        self._is_shutting_down |= message["type"] == "lifespan.shutdown"
        return message

    async def _send_for_app(self, message: Message) -> None:
        if not message["type"].startswith("lifespan."):
            self._app_speaks_http = True
            raise RuntimeError(f"expected a lifespan message, got {message['type']!r}")
        if message["type"] == "lifespan.startup.complete":
            self._has_started = True
        else:
            self._has_ended = True
            await self._before_end()
        await self._send(message)
