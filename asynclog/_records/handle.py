"""The ways to wait for a pipeline: as a task, as a thread, or not at all."""

from __future__ import annotations

import asyncio
import contextlib
import weakref
from collections.abc import Iterator
from time import monotonic

from asynclog._framing.codec import Codec
from asynclog._records import lifecycle
from asynclog._records.config import WriterConfig
from asynclog._records.pipeline import Pipeline
from asynclog._records.queue import Record
from asynclog._records.sink import Sink
from asynclog._records.waiter import Action, Waiter
from asynclog._records.worker import Worker

# Buffered writes never need to suspend, so a loop of them gives way to other tasks this often.
_TURN_SECONDS = 0.001

Loop = asyncio.AbstractEventLoop


class RecordHandle:
    """Keeps a pipeline open: when the last user lets go of the handle, it drains and closes."""

    def __init__(self, sink: Sink, codec: Codec, config: WriterConfig) -> None:
        self.pipeline = Pipeline(sink, codec, config)
        self.turn_ends_at = 0.0
        self._watching_loops: weakref.WeakSet[Loop] = weakref.WeakSet()
        weakref.finalize(self, self.pipeline.close).atexit = False

    @contextlib.contextmanager
    def _starting(self) -> Iterator[None]:
        """When `with` or a constructor fails, nobody is left to close the writer."""
        self.pipeline.queue.check_open()
        try:
            yield
        except BaseException:
            self.pipeline.close()
            raise

    # As a task.

    async def put(self, record: Record) -> None:
        pipeline = self.pipeline
        queue = pipeline.queue
        waiter: Waiter | None
        if not (
            pipeline.config.auto_flush
            and type(record) is bytes
            and queue.offer_and_wait(record, waiter := queue.waker.for_task())
        ):
            waiter = pipeline.put(record, queue.waker.for_task)
        if waiter is not None:
            await self._wait(waiter)
        elif monotonic() > self.turn_ends_at:
            await self.give_way()
        if pipeline.notices.unsaid:
            pipeline.notices.say()

    async def give_way(self) -> None:
        worker, loop = self.pipeline.worker, asyncio.get_running_loop()
        if loop in self._watching_loops:
            worker.let_run()
        else:
            self._watching_loops.add(loop)
            period = max(self.pipeline.config.flush_interval / 8, 0.01)
            _watch_over(worker, self._watching_loops, period)
        await asyncio.sleep(0)
        self.turn_ends_at = monotonic() + _TURN_SECONDS

    async def request(self, action: Action | None) -> None:
        pipeline = self.pipeline
        if waiter := pipeline.request(pipeline.queue.waker.for_task, action):
            await self._wait(waiter)
        pipeline.notices.say()

    async def start(self, action: Action) -> None:
        with self._starting():
            await self.request(action)

    async def close(self) -> None:
        pipeline, since = self.pipeline, monotonic()
        closer = pipeline.queue.waker.for_task()
        assert closer.future is not None
        pipeline.close(closer)
        while not closer.done:
            await asyncio.wait([closer.future], timeout=pipeline.patience_left(since))
        pipeline.conclude_close()

    async def _wait(self, waiter: Waiter) -> None:
        assert waiter.future is not None
        try:
            await waiter.future
        except asyncio.CancelledError:
            self.pipeline.queue.withdraw(waiter)
            raise
        if waiter.error is not None:
            self.pipeline.conclude(waiter)

    # As a thread.

    def put_blocking(self, record: Record, *, wait: bool) -> None:
        pipeline = self.pipeline
        if lifecycle.last_hook_ran:
            self._block(pipeline.put(record, Waiter), monotonic())
            pipeline.drain_for_exit(monotonic())
        else:
            self._block(pipeline.put(record, Waiter if wait else None))
            if not pipeline.config.auto_flush and monotonic() > self.turn_ends_at:
                self.give_way_to_worker()

    def give_way_to_worker(self) -> None:
        self.pipeline.worker.let_run()
        self.turn_ends_at = monotonic() + _TURN_SECONDS

    def request_blocking(self, action: Action | None) -> None:
        self._block(self.pipeline.request(Waiter, action))

    def start_blocking(self, action: Action) -> None:
        with self._starting():
            self.request_blocking(action)

    def close_blocking(self) -> None:
        closer = Waiter()
        self.pipeline.close(closer)
        self.pipeline.block(closer, monotonic())
        self.pipeline.conclude_close()

    def _block(self, waiter: Waiter | None, since: float | None = None) -> None:
        if waiter is not None:
            self.pipeline.block(waiter, since)
            self.pipeline.conclude(waiter)
        self.pipeline.notices.say()


def _watch_over(worker: Worker, watched: weakref.WeakSet[Loop], period: float) -> None:
    """While records are pending, let the worker run now and then, even if no write comes by."""
    loop = asyncio.get_running_loop()
    if worker.queue.is_empty():
        watched.discard(loop)
    else:
        worker.let_run()
        loop.call_later(period, _watch_over, worker, watched, period)
