"""How late an event loop is for a task that wants to run every millisecond."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Awaitable

import numpy as np

from benchmarks.report import duration

_PERIOD = 0.001


async def lag_during(work: Awaitable[object]) -> str:
    """The 99th percentile and the maximum of the lateness."""
    lags: list[float] = []
    running = True

    async def tick() -> None:
        while running:
            start = time.perf_counter()
            await asyncio.sleep(_PERIOD)
            lags.append(max(0.0, time.perf_counter() - start - _PERIOD))

    ticker = asyncio.create_task(tick())
    await asyncio.sleep(0)
    await work
    running = False
    await ticker
    return f"{duration(float(np.percentile(lags, 99)))} / {duration(max(lags))}"
