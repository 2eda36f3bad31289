"""Listening in on the two ASGI conversations: an HTTP request's, and the lifespan."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, MutableMapping
from time import perf_counter
from typing import Any, TypeAlias

Scope: TypeAlias = MutableMapping[str, Any]
Message: TypeAlias = MutableMapping[str, Any]
Receive: TypeAlias = Callable[[], Awaitable[Message]]
Send: TypeAlias = Callable[[Message], Awaitable[None]]
App: TypeAlias = Callable[[Scope, Receive, Send], Awaitable[None]]

_STATUS_CLASSES = {status: f"{status // 100}xx" for status in range(100, 600)}
_BODY_MESSAGES = {"http.response.body", "http.response.pathsend", "http.response.zerocopysend"}


class Exchange:
    """Passes one request's messages on. Owns what they tell: the status, the times, the ending."""

    __slots__ = ("_receive", "_send", "began_at", "finished_at", "is_disconnected", "status")

    def __init__(self, receive: Receive, send: Send) -> None:
        self._receive = receive
        self._send = send
        self.status: int | None = None
        self.began_at = perf_counter()
        self.finished_at: float | None = None  # the response's end; background tasks may follow
        self.is_disconnected = False

    async def receive(self) -> Message:
        message = await self._receive()
        if message["type"] == "http.disconnect":
            self.note_disconnect()
        return message

    async def send(self, message: Message) -> None:
        kind = message.get("type")
        if kind == "http.response.start":
            self.status = message.get("status")
        elif kind in _BODY_MESSAGES and not message.get("more_body"):
            self.finished_at = perf_counter()  # first, as `receive` may wake up during the send
        try:
            await self._send(message)
        except OSError:  # how newer servers say that the client has left
            self.is_disconnected = True
            raise
        except Exception:  # the server refused the message, so the response is broken
            self.finished_at = None
            raise

    def note_disconnect(self) -> None:
        # Servers also report a disconnect after every complete response.
        self.is_disconnected |= self.finished_at is None

    def outcome(self) -> str:
        if self.is_disconnected:
            return "disconnected"
        if self.finished_at is None or self.status is None:
            return "5xx"  # the server sends a 500, or breaks off the response
        return _STATUS_CLASSES.get(self.status, "5xx")


class LifespanRelay:
    """Relays the lifespan between the server and the app, and answers where the app does not.

    It owns how far the conversation has got. `before_end` runs before the server hears of the end,
    because the process may exit right after.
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
