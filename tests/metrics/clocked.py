"""An `Aggregator` on a clock that the test moves."""

import contextlib
import math
from types import SimpleNamespace
from unittest import mock

from asynclog import Aggregator, AsyncEventWriter
from asynclog import metrics as aggregator

EPOCH = 1_700_000_400  # a multiple of 10 and of 60


def step_at(seconds):
    return math.ceil(EPOCH + seconds)


@contextlib.asynccontextmanager
async def worker(run, start=0, writing=None, **settings):
    """`metrics.run_until(seconds)` moves the clock, and ends the intervals on the way."""
    now = EPOCH + start
    clock = SimpleNamespace(time=lambda: now, perf_counter=lambda: now)
    length = settings.get("interval", 10)

    async def run_until(seconds):
        nonlocal now
        while (end := (int(now) // length + 1) * length) <= EPOCH + seconds:
            now = end
            metrics._end_interval(end * 1000, is_last=False)
            await metrics._write_unwritten()
        now = EPOCH + seconds

    with (
        mock.patch.object(aggregator, "time", clock),
        mock.patch.object(Aggregator, "_run", mock.AsyncMock()),
    ):
        writer = AsyncEventWriter(run, **writing or {})
        async with writer, Aggregator(writer, **settings) as metrics:
            await metrics._wait_for_stored_step(None)
            metrics.run_until = run_until
            yield metrics
