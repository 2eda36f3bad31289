"""The run of one server worker: its writer, its aggregator, and its share in `total` and `keep`."""

from __future__ import annotations

import asyncio
import contextlib
import os
from collections import defaultdict
from collections.abc import Awaitable, Callable, Mapping
from time import perf_counter
from typing import Any

import numpy as np

from asynclog._core.records import DeferredRecord, StorageTask
from asynclog._core.sink import Sink
from asynclog._formats.wire import Parts
from asynclog._io import urls
from asynclog._metrics.merged_run import FILE_BYTES
from asynclog._util.pending_warnings import PendingWarnings
from asynclog.errors import InvalidValueError
from asynclog.integrations._asgi_protocol import CatchAllWatch, Exchange
from asynclog.integrations._housekeeping import Housekeeper
from asynclog.metrics import Aggregator
from asynclog.writer import AsyncEventWriter

_ALL_ROUTES = "requests"  # the start of the tags that cover them all
_AGGREGATOR_OPTIONS = ("interval", "stats", "histograms", "step", "system")
_CHECK_SECONDS = 1.0  # the longest that stalled storage delays a server's start
# Four calls of the aggregator would cost a light request several percent, so requests are handed
# over in batches. One that ends this close to an interval's end may count in the next.
_BATCH_SECONDS = 0.05
_ARRAY_VALUES = 16  # fewer values are quicker to observe one by one
# The longest wait for the answer to an exception. Outer middleware may have caught it instead.
_ANSWER_SECONDS = 10.0


class _EndOfFile(DeferredRecord):
    """Has the writer's next event start a new file."""

    is_lost_if_refused = False  # a full queue only puts it off

    def __len__(self) -> int:
        return 0

    def describe(self) -> str:
        return "the end of a file"

    def snapshot(self) -> DeferredRecord:
        return self

    def encode(self) -> StorageTask:
        return self._finish_file

    def _finish_file(self, sink: Sink) -> list[Parts]:
        sink.finish_file()
        return []


class WorkerRun:
    """Counts the requests of one event loop, until `stop` or the end of that loop.

    The constructor raises for wrong arguments. After that, every failure is a warning.
    """

    def __init__(
        self,
        logdir: urls.Location,
        name: str,
        options: Mapping[str, Any],
        warnings: PendingWarnings,
    ) -> None:
        if not isinstance(logdir, str | os.PathLike) or not os.fspath(logdir):
            raise InvalidValueError(f"logdir is {logdir!r}; use a path or a URL")
        location = urls.as_url(logdir) if urls.is_url(logdir) else os.fspath(logdir)
        settings: dict[str, Any] = {"on_error": "warn", **options}
        aggregating = {key: settings.pop(key) for key in _AGGREGATOR_OPTIONS if key in options}
        total, self._keep = settings.pop("total"), settings.pop("keep")
        if total is not None:
            if aggregating.get("step") is not None:
                raise InvalidValueError("total needs the clock's steps, so leave out step=")
            if not urls.is_url(logdir):
                settings.setdefault("max_file_bytes", FILE_BYTES)
        self._writer = AsyncEventWriter(urls.join(location, name), **settings)
        self.metrics = Aggregator(self._writer, **aggregating)
        self.metrics._reserve(f"{_ALL_ROUTES}/", "routes/")
        self._config = self._writer._handle.config
        self._housekeeper = None
        if (total is not None or self._keep is not None) and self._config.enabled:
            interval, keys = self.metrics._interval_ms / 1000, self._config.storage_options
            self._housekeeper = Housekeeper(location, total, self._keep, interval, keys, warnings)
        self._warnings = warnings
        self._stopping = asyncio.Event()
        self._batch: defaultdict[tuple[str, str], list[float]] = defaultdict(list)
        self._unanswered: set[Callable[[int | None], None]] = set()

    async def start(self, on_stop: Callable[[], object], on_closed: Callable[[], object]) -> None:
        """Begin to aggregate, without waiting for storage."""
        await self.metrics.__aenter__()
        self.metrics.count(f"{_ALL_ROUTES}/5xx", 0)  # a chart of zeros shows a healthy worker
        if self._housekeeper is not None:
            self._housekeeper.start()
        self._closer = asyncio.create_task(self._run(on_stop, on_closed), name="asynclog-run")

    def add_request(self, route: str, exchange: Exchange, ended_at: float = 0.0) -> None:
        """`route` is the start of the request's tags."""
        if not self._batch:
            asyncio.get_running_loop().call_later(_BATCH_SECONDS, self._hand_over_batch)
        seconds = (exchange.finished_at or ended_at or perf_counter()) - exchange.began_at
        self._batch[route, exchange.outcome()].append(seconds)

    def add_exception(self, route: str, exchange: Exchange, error: Exception) -> None:
        """Count a request that raised, once it is known what the client gets."""
        for prefix in (_ALL_ROUTES, route):
            self.metrics.count(f"{prefix}/exceptions")
        watch = CatchAllWatch.of(exchange.scope) if exchange.status is None else None
        if watch is None:
            return self.add_request(route, exchange)

        def answered(status: int | None) -> None:
            timer.cancel()
            self._unanswered.remove(answered)
            listeners.remove(answered)
            if not listeners:
                del watch.listeners[id(error)]
            if status is not None:
                exchange.note_answer(status)
            self.add_request(route, exchange, raised_at)

        raised_at = perf_counter()
        timer = asyncio.get_running_loop().call_later(_ANSWER_SECONDS, answered, None)
        self._unanswered.add(answered)
        # Several requests can raise one exception, as when they await the same task.
        listeners = watch.listeners.setdefault(id(error), [])
        listeners.append(answered)

    def _hand_over_batch(self) -> None:
        while self._batch:
            (route, outcome), times = self._batch.popitem()
            values = times if len(times) < _ARRAY_VALUES else [np.array(times)]
            for prefix in (_ALL_ROUTES, route):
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

    async def _run(self, on_stop: Callable[[], object], on_closed: Callable[[], object]) -> None:
        try:
            await self._wait_for_stop()
        finally:  # a server without lifespan events never calls `stop`, but its loop cancels this
            on_stop()
            await asyncio.sleep(0)  # requests that were cancelled with the loop count themselves
            for answered in list(self._unanswered):
                answered(None)
            self._hand_over_batch()
            await self._reporting(self.metrics.__aexit__(None, None, None))
            await self._reporting(self._writer.close())
            on_closed()
            if self._housekeeper is not None:
                await self._housekeeper.stop(self._config.close_timeout)

    async def _wait_for_stop(self) -> None:
        """Meanwhile, start a new file now and then, since `keep` can only delete whole ones."""
        while self._housekeeper and self._keep is not None and not self._stopping.is_set():
            with contextlib.suppress(asyncio.TimeoutError):
                await asyncio.wait_for(self._stopping.wait(), self._housekeeper.file_seconds)
            await self._reporting(self._writer._handle.put(_EndOfFile()))
        await self._stopping.wait()

    async def _reporting(self, operation: Awaitable[object]) -> None:
        try:
            await operation
        except Exception as error:
            problem = f"the server's log cannot be stored: {error}"
            self._warnings.add(problem, problem)
            self._warnings.emit_without_raising()
