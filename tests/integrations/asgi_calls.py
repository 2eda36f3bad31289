"""The server's side of ASGI, in a few lines."""

import asyncio
import collections
import contextlib

from asynclog import read_scalars


@contextlib.asynccontextmanager
async def serving(app):
    """Runs the lifespan. Like a server, it does not wait for the app once shutdown is complete."""
    inbox, outbox = asyncio.Queue(), asyncio.Queue()
    lifespan = asyncio.create_task(app({"type": "lifespan", "state": {}}, inbox.get, outbox.put))
    inbox.put_nowait({"type": "lifespan.startup"})
    assert await outbox.get() == {"type": "lifespan.startup.complete"}
    try:
        yield
    finally:
        inbox.put_nowait({"type": "lifespan.shutdown"})
        assert await outbox.get() == {"type": "lifespan.shutdown.complete"}
        lifespan.cancel()


async def request(app, path="/", method="GET", *, receive=None, send=None, **scope):
    """The messages that the app sent."""
    sent = []

    async def keep(message):
        sent.append(message)

    async def no_body():
        return {"type": "http.request"}

    scope = {"type": "http", "method": method, "path": path, **scope}
    await app(scope, receive or no_body, send or keep)
    return sent


def counts(logdir):
    """The total of each `<tag>/count` over all runs and steps, zeros left out."""
    totals = collections.Counter()
    for run in read_scalars(logdir).values():
        for tag in run:
            if tag.endswith("/count"):
                totals[tag.removesuffix("/count")] += run[tag].values.sum()
    return dict(+totals)
