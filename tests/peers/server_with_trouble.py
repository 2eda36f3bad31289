"""A FastAPI app whose requests stream, fail and get cut off."""

import asyncio
from pathlib import Path

from fastapi import FastAPI, Request
from fastapi.responses import StreamingResponse

from asynclog.integrations.asgi import AsynclogMiddleware

app = FastAPI()
app.add_middleware(AsynclogMiddleware, logdir="runs", interval=0.05)


@app.get("/stream")
def stream(request: Request):  # not async, so it runs on a thread
    request.state.metrics.count("letters", 3)
    return StreamingResponse(iter("abc"))


@app.get("/fail")
async def fail():
    raise LookupError


@app.get("/broken")
async def broken():
    return StreamingResponse(str(1 / number) for number in (1, 0))


@app.get("/endless")
async def endless():
    async def chunks():
        yield "first"
        await asyncio.Event().wait()

    return StreamingResponse(chunks())


@app.post("/upload")
async def upload(request: Request):
    Path("uploading").touch()
    return len(await request.body())
