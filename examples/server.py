"""A FastAPI app that charts its latency and status codes, with one run for each worker process.

uvicorn examples.server:app --workers 2
tensorboard --logdir runs/server
"""

from fastapi import FastAPI, HTTPException

from asynclog.integrations.asgi import AsynclogMiddleware

app = FastAPI()
app.add_middleware(AsynclogMiddleware, logdir="runs/server")


@app.get("/items/{item_id}")
async def read_item(item_id: int) -> dict[str, int]:
    if item_id < 0:
        raise HTTPException(404, "no such item")
    return {"item_id": item_id}
