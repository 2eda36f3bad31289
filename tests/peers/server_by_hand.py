"""The server that release 1.0 gave as its example. Users have pasted it, so it stays as it is."""

from __future__ import annotations

import os
import socket
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from fastapi import FastAPI, HTTPException
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from asynclog import Aggregator, AsyncEventWriter

LOGDIR = os.environ.get("LOGDIR", "runs/server")
INTERVAL = float(os.environ.get("LOG_INTERVAL", "10"))


@asynccontextmanager
async def lifespan(app: FastAPI) -> AsyncIterator[dict[str, Aggregator]]:
    # Two processes that wrote the same tags into one run would erase each other's points.
    run = f"{LOGDIR}/{socket.gethostname()}-{os.getpid()}"
    async with (
        AsyncEventWriter(run, on_error="warn") as writer,
        Aggregator(writer, interval=INTERVAL) as metrics,
    ):
        yield {"metrics": metrics}


class MeasureRequests:
    """Plain ASGI middleware: `@app.middleware("http")` costs far more than the logging does."""

    def __init__(self, app: ASGIApp) -> None:
        self.app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self.app(scope, receive, send)
        status, began_at = 500, time.perf_counter()

        async def send_and_note_status(message: Message) -> None:
            nonlocal status
            status = message.get("status", status)
            await send(message)

        try:
            await self.app(scope, receive, send_and_note_status)
        finally:
            # The route's template, because a client can make up any number of paths.
            route = getattr(scope.get("route"), "path", "/unmatched")
            metrics = scope["state"]["metrics"]
            metrics.observe(f"routes{route}/seconds", time.perf_counter() - began_at)
            metrics.count(f"status/{status}")


app = FastAPI(lifespan=lifespan)
app.add_middleware(MeasureRequests)


@app.get("/items/{item_id}")
async def read_item(item_id: int) -> dict[str, int]:
    if item_id < 0:
        raise HTTPException(404, "no such item")
    return {"item_id": item_id}
