"""A FastAPI service with one chart for all its workers, across deploys, in bounded disk space.

pip install fastapi uvicorn ".[system,view]"
uvicorn examples.server:app --workers 2
asynclog view runs/total
"""

from datetime import timedelta

from fastapi import FastAPI, HTTPException, Request

from asynclog.integrations.asgi import AsynclogMiddleware

app = FastAPI()
app.add_middleware(
    AsynclogMiddleware,
    logdir="runs/server",  # a run for each worker
    total="runs/total",  # all of them as one
    keep=timedelta(days=7),
    exclude=["/health"],
    system=True,  # event-loop lag, tasks, processor and memory
)


@app.get("/health")
async def health() -> str:
    return "ok"


@app.get("/items/{item_id}")
async def read_item(item_id: int) -> dict[str, int]:
    if item_id < 0:
        raise HTTPException(404, "no such item")
    return {"item_id": item_id}


@app.get("/search")
async def search(request: Request, query: str) -> list[str]:
    request.state.metrics.observe("search/query_length", len(query))  # a measurement of your own
    return []
