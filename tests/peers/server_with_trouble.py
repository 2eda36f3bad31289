"""A FastAPI app whose requests stream, fail and get cut off, and whose workers get killed."""

import asyncio
import os
from pathlib import Path

from fastapi import FastAPI, Request
from fastapi.responses import StreamingResponse

from asynclog.integrations.asgi import AsynclogMiddleware

app = FastAPI()
app.add_middleware(AsynclogMiddleware, logdir="runs", total="total", keep=3600, interval=0.5)


@app.get("/pid")
async def pid():
    return os.getpid()


@app.get("/sized")
async def sized():
    async def chunks():
        yield "whole"
        await asyncio.Event().wait()

    return StreamingResponse(chunks(), headers={"Content-Length": "5"})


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
