"""`system=True`. No GPU is at hand, so NVML's functions are replaced by a stand-in."""

import asyncio
import math
import sys
import threading
import time
from types import SimpleNamespace

import psutil
import pynvml
import pytest

from asynclog import Aggregator, AsyncEventWriter, read_scalars
from tests.support.waiting import eventually


def last_values(logdir):
    return {tag: series.values[-1] for tag, series in read_scalars(logdir)["."].items()}


def nvml_error(code):
    def fail(*_):
        raise pynvml.NVMLError(code)

    return fail


async def block_the_loop(logdir, is_last_act):
    """The seconds of the block, and of the aggregator's whole life."""
    async with AsyncEventWriter(logdir) as writer:
        began_at = time.perf_counter()
        async with Aggregator(writer, interval=math.inf, system=True):
            blocked_at = time.perf_counter()
            time.sleep(0.1)
            blocked = time.perf_counter() - blocked_at
            if not is_last_act:
                await asyncio.sleep(0.003)
        return blocked, time.perf_counter() - began_at


@pytest.mark.parametrize("is_last_act", [False, True])
@pytest.mark.parametrize("loop", ["asyncio", "uvloop"])
def test_a_block_shows_at_its_length(tmp_path, loop, is_last_act):
    blocked, lived = pytest.importorskip(loop).run(block_the_loop(tmp_path, is_last_act))
    found = last_values(tmp_path)
    assert blocked - 0.00201 <= found["system/loop_lag/max"] <= lived
    assert found["system/loop_lag/count"] >= 49  # the ticks that it swallowed


async def test_tasks_processor_and_memory_and_without_a_driver_no_gpu(tmp_path, monkeypatch):
    monkeypatch.setattr(pynvml, "nvmlInit", nvml_error(pynvml.NVML_ERROR_LIBRARY_NOT_FOUND))
    tasks = [asyncio.create_task(asyncio.Event().wait()) for _ in range(30)]
    async with AsyncEventWriter(tmp_path) as writer:
        async with Aggregator(writer, interval=math.inf, system=True):
            busy_until = time.process_time() + 0.05  # the system counts in ticks of 10 ms
            while time.process_time() < busy_until:
                pass
        rss = psutil.Process().memory_info().rss
    for task in tasks:
        task.cancel()
    found = {tag: value for tag, value in last_values(tmp_path).items() if "loop_lag" not in tag}
    assert found.keys() == {"system/tasks", "system/cpu_percent", "system/memory_bytes"}
    assert 31 <= found["system/tasks"] <= 33
    assert found["system/cpu_percent"] > 0
    assert found["system/memory_bytes"] == pytest.approx(rss, rel=0.5)


async def test_each_gpu_charts_what_it_answers_from_another_thread(tmp_path, monkeypatch):
    def use(index):
        threads.add(threading.current_thread())
        if index == 1:
            raise pynvml.NVMLError(pynvml.NVML_ERROR_NOT_SUPPORTED)
        return SimpleNamespace(gpu=87)

    threads, shut_down = set(), threading.Event()
    stand_in = {
        "nvmlInit": lambda: None,
        "nvmlShutdown": shut_down.set,
        "nvmlDeviceGetCount": lambda: 2,
        "nvmlDeviceGetHandleByIndex": lambda index: index,
        "nvmlDeviceGetUtilizationRates": use,
        "nvmlDeviceGetMemoryInfo": lambda index: SimpleNamespace(used=2**30 * (index + 1)),
    }
    for name, function in stand_in.items():
        monkeypatch.setattr(pynvml, name, function)
    writer = AsyncEventWriter(tmp_path)
    async with writer, Aggregator(writer, interval=math.inf, system=True) as metrics:
        await eventually(lambda: "system/gpu1/memory_bytes" in metrics._system.levels())
    await eventually(shut_down.is_set)
    assert {tag: value for tag, value in last_values(tmp_path).items() if "gpu" in tag} == {
        "system/gpu0/percent": 87,
        "system/gpu0/memory_bytes": 2**30,
        "system/gpu1/memory_bytes": 2**31,
    }
    assert threading.current_thread() not in threads


@pytest.mark.parametrize("module", ["psutil", "pynvml"])
def test_without_the_extra_the_error_names_it(tmp_path, monkeypatch, module):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(ImportError, match=r"asynclog-tb\[system\]"):
        Aggregator(AsyncEventWriter(tmp_path), system=True)
