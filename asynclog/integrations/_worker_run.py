"""The run of one server worker: its name, its writer and its aggregator."""

from __future__ import annotations

import asyncio
import os
import re
import socket
import time
from collections import defaultdict
from collections.abc import Awaitable, Callable, Mapping
from typing import Any

import numpy as np

from asynclog._io import urls
from asynclog.errors import InvalidValueError
from asynclog.metrics import Aggregator
from asynclog.writer import AsyncEventWriter

_TOTAL = "requests"  # the start of the tags that cover all routes
_AGGREGATOR_OPTIONS = ("interval", "stats", "histograms", "step")
_CHECK_SECONDS = 1.0  # the longest that stalled storage delays a server's start
# Four calls of the aggregator would cost a light request several percent, so requests are handed
# over in batches. One that ends this close to an interval's end may count in the next.
_BATCH_SECONDS = 0.05
_ARRAY_VALUES = 16  # fewer values are quicker to observe one by one


class WorkerRun:
    """Owns a writer, an aggregator, the batch of finished requests, and the task that closes them.

    It belongs to one event loop. The constructor raises for wrong arguments. After that, every
    failure goes to `report`.
    """

    def __init__(
        self, logdir: urls.Location, options: Mapping[str, Any], report: Callable[[str], None]
    ) -> None:
        settings: dict[str, Any] = {"on_error": "warn", **options}
        aggregating = {name: settings.pop(name) for name in _AGGREGATOR_OPTIONS if name in options}
        self._writer = AsyncEventWriter(_new_run(logdir), **settings)
        self.metrics = Aggregator(self._writer, **aggregating)
        self._report = report
        self._stopping = asyncio.Event()
        self._batch: defaultdict[tuple[str, str], list[float]] = defaultdict(list)

    async def start(self, on_stop: Callable[[], object]) -> None:
        """Begin to aggregate, without waiting for storage. `on_stop` is called as the run ends."""
        self._closer = asyncio.create_task(self._close_at_stop(on_stop), name="asynclog-run")
        await self.metrics.__aenter__()
        self.metrics.count(f"{_TOTAL}/5xx", 0)  # so that a chart of zeros shows a healthy worker

    def add_request(self, route: str, outcome: str, seconds: float) -> None:
        """`route` is the start of the request's tags, and `outcome` the counter that it adds to."""
        if not self._batch:
            asyncio.get_running_loop().call_later(_BATCH_SECONDS, self._hand_over_batch)
        self._batch[route, outcome].append(seconds)

    def add_exception(self, route: str) -> None:
        for prefix in (_TOTAL, route):
            self.metrics.count(f"{prefix}/exceptions")

    def _hand_over_batch(self) -> None:
        while self._batch:
            (route, outcome), times = self._batch.popitem()
            values = times if len(times) < _ARRAY_VALUES else [np.array(times)]
            for prefix in (_TOTAL, route):
                self.metrics.count(f"{prefix}/{outcome}", len(times))
                for value in values:
                    self.metrics.observe(f"{prefix}/seconds", value)

    async def check_storage(self) -> None:
        """Report an unusable directory now, rather than at the first step."""
        self._check = asyncio.create_task(self._reporting(self._writer.__aenter__()))
        await asyncio.wait([self._check], timeout=_CHECK_SECONDS)

    async def stop(self) -> None:
        """Write the last step and close. If this is cancelled, closing goes on."""
        self._stopping.set()
        await asyncio.wait([self._closer])

    async def _close_at_stop(self, on_stop: Callable[[], object]) -> None:
        try:
            await self._stopping.wait()
        finally:  # a server without lifespan events never calls `stop`, but its loop cancels this
            on_stop()
            await asyncio.sleep(0)  # requests that were cancelled with the loop count themselves
            self._hand_over_batch()
            await self._reporting(self.metrics.__aexit__(None, None, None))
            await self._reporting(self._writer.close())

    async def _reporting(self, operation: Awaitable[object]) -> None:
        try:
            await operation
        except Exception as error:
            self._report(f"the server's log cannot be stored: {error}")


def _new_run(logdir: urls.Location) -> str:
    """`<logdir>/<host>-<pid>-<start in UTC>-<random>`.

    Host and pid are not enough: a restarted container has the same ones again.
    """
    if not isinstance(logdir, str | os.PathLike) or not os.fspath(logdir):
        raise InvalidValueError(f"logdir is {logdir!r}; use a path or a URL")
    location = urls.as_url(logdir) if urls.is_url(logdir) else os.fspath(logdir)
    started_at = time.strftime("%Y%m%dT%H%M%S", time.gmtime())
    host = re.sub(r"[^\w.-]", "_", socket.gethostname())
    return urls.join(location, f"{host}-{os.getpid()}-{started_at}-{os.urandom(3).hex()}")
