"""What `Aggregator(system=True)` measures: the event loop, the process and the machine's GPUs."""

from __future__ import annotations

import asyncio
import contextlib
import importlib
import threading
from collections.abc import Callable
from time import perf_counter

import numpy as np

SYSTEM_PREFIX = "system/"
_LOOP_LAG = SYSTEM_PREFIX + "loop_lag"
# A block can begin just after a tick, so it can show as shorter by up to this much.
_TICK_SECONDS = 0.002
_MAX_MISSED_TICKS = 10_000  # past this, as after a suspended laptop, they are spread more thinly
_ARRAY_TICKS = 16  # fewer are quicker to observe one by one
_GPU_SECONDS = 1.0  # NVML's own figure for use covers at most this long


class SystemMonitor:
    """Observes the loop's lag as it happens, and reads the levels when asked.

    It belongs to the loop's thread. A driver can block, so the GPUs are read on a thread of their
    own, which shares only `_gpu_levels` and replaces it whole.
    """

    def __init__(self, observe: Callable[[str, object], None]) -> None:
        try:
            self._psutil, self._nvml = map(importlib.import_module, ("psutil", "pynvml"))
        except ImportError as error:
            raise ImportError(
                f"system=True needs psutil and nvidia-ml-py ({error}); "
                "they come with asynclog's extra `system`: pip install 'asynclog-tb[system]'"
            ) from error
        self._observe = observe
        self._gpu_levels: dict[str, float] = {}

    def start(self) -> None:
        self._process = self._psutil.Process()
        self._process.cpu_percent()  # each call covers the time since the one before
        self._loop = asyncio.get_running_loop()
        self._stopped = threading.Event()
        threading.Thread(
            target=self._watch_gpus, args=[self._stopped], name="asynclog-gpus", daemon=True
        ).start()
        self._arm()

    def stop(self) -> None:
        self._timer.cancel()
        self._stopped.set()
        self._observe_lag()  # the loop may have been blocked until just now

    def levels(self) -> dict[str, float]:
        return {
            SYSTEM_PREFIX + "tasks": len(asyncio.all_tasks(self._loop)),
            SYSTEM_PREFIX + "cpu_percent": self._process.cpu_percent(),
            SYSTEM_PREFIX + "memory_bytes": self._process.memory_info().rss,
            **self._gpu_levels,
        }

    def _arm(self) -> None:
        self._due_at = perf_counter() + _TICK_SECONDS  # uvloop's own clock has whole milliseconds
        self._timer = self._loop.call_later(_TICK_SECONDS, self._tick)

    def _tick(self) -> None:
        self._observe_lag()
        self._arm()

    def _observe_lag(self) -> None:
        lag = max(perf_counter() - self._due_at, 0.0)
        # The ticks that a block has swallowed count too, each with the wait that it would have
        # had. Otherwise a loop that is blocked half of the time could have a p99 of nearly 0.
        missed = min(int(lag / _TICK_SECONDS), _MAX_MISSED_TICKS)
        spacing = lag / (missed + 1)
        if missed >= _ARRAY_TICKS:
            self._observe(_LOOP_LAG, lag - spacing * np.arange(missed + 1))
            return
        for tick in range(missed + 1):
            self._observe(_LOOP_LAG, lag - spacing * tick)

    def _watch_gpus(self, stopped: threading.Event) -> None:
        try:
            self._nvml.nvmlInit()
        except self._nvml.NVMLError:
            return  # no driver, so no GPU
        try:
            while not stopped.is_set():
                self._gpu_levels = self._read_gpus()
                stopped.wait(_GPU_SECONDS)
        finally:
            with contextlib.suppress(self._nvml.NVMLError):
                self._nvml.nvmlShutdown()  # NVML counts its users, so others keep theirs

    def _read_gpus(self) -> dict[str, float]:
        nvml, levels, count = self._nvml, {}, 0
        with contextlib.suppress(nvml.NVMLError):
            count = nvml.nvmlDeviceGetCount()
        for index in range(count):
            # A GPU may answer only one of the two, as when it is partitioned.
            with contextlib.suppress(nvml.NVMLError):
                use = nvml.nvmlDeviceGetUtilizationRates(nvml.nvmlDeviceGetHandleByIndex(index))
                levels[f"{SYSTEM_PREFIX}gpu{index}/percent"] = use.gpu
            with contextlib.suppress(nvml.NVMLError):
                memory = nvml.nvmlDeviceGetMemoryInfo(nvml.nvmlDeviceGetHandleByIndex(index))
                levels[f"{SYSTEM_PREFIX}gpu{index}/memory_bytes"] = memory.used
        return levels
