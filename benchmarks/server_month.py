"""A month of a service with `total` and `keep`, on a simulated clock: disk use, and what shows.

Two workers are deployed anew each day. The aggregators, the merge and the deleting are the
middleware's own. Only the clock and the files' times are simulated, and the interval is longer
than by default, to fit the month into a minute. Every week's total then goes to a real TensorBoard
with its default sampling of 1,000 points a curve.
"""

from __future__ import annotations

import asyncio
import itertools
import os
import shutil
import tempfile
import time
from datetime import timedelta
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import numpy as np

from asynclog import read_scalars
from asynclog._metrics import merge
from asynclog._util.pending_warnings import PendingWarnings
from asynclog.integrations import _housekeeping
from benchmarks.report import print_table
from tests.metrics.clocked import EPOCH, step_at, worker
from tests.support.tensorboard import LOADERS, TensorBoard

DAY, DAYS, KEEP = 86_400, 30, timedelta(days=7)
INTERVAL, WORKERS, REQUESTS = 400, 2, 100  # the last is for each worker and interval
BURST_ERRORS, BURSTS_A_DAY = 40, 3
LOOKS = (8, 15, 23, 30)  # the days at whose ends someone opens TensorBoard


async def serve(run: Path, day: int, bursts: set[int], rng: np.random.Generator) -> None:
    async with worker(run, day * DAY, interval=INTERVAL) as metrics:
        metrics.count("requests/5xx", 0)
        for end in range(day * DAY + INTERVAL, (day + 1) * DAY + 1, INTERVAL):
            metrics.count("requests/2xx", REQUESTS)
            metrics.observe("requests/seconds", rng.lognormal(-5, 1, REQUESTS))
            if end in bursts:
                metrics.count("requests/5xx", BURST_ERRORS // WORKERS)
            await metrics.run_until(end - 0.001 * (end % DAY == 0))


def set_times(folder: Path, now: float) -> None:
    """Date what was written since the last call by the simulated clock."""
    for file in folder.rglob("*tfevents*"):
        if file.stat().st_mtime > now:
            os.utime(file, (now, now))


def megabytes(folder: Path) -> str:
    return f"{sum(file.stat().st_size for file in folder.rglob('*tfevents*')) / 1e6:.1f}"


def simulate(folder: Path, bursts: set[int]) -> None:
    logs, total = folder / "service/workers", folder / "service/total"
    rng, warnings, rows = np.random.default_rng(0), PendingWarnings(), []
    for day in range(1, DAYS + 1):
        for _ in range(WORKERS):
            asyncio.run(serve(logs / _housekeeping.new_run_name(), day - 1, bursts, rng))
        now = EPOCH + day * DAY + 2
        clock = SimpleNamespace(time=lambda now=now: now, sleep=time.sleep)
        with (
            mock.patch.object(merge, "time", clock),
            mock.patch.object(_housekeeping, "time", clock),
        ):
            keeper = _housekeeping.Housekeeper(str(logs), total, KEEP, INTERVAL, None, warnings)
            keeper.tend()
            keeper.finish()
        set_times(folder / "service", now)
        if day in LOOKS:
            shutil.copytree(total, folder / "looks" / str(day))
        if day in (1, 4, *LOOKS):
            counted = read_scalars(total)["."]["requests/2xx/total"].values[-1]
            assert counted == day * DAY // INTERVAL * WORKERS * REQUESTS
            files = len(list((folder / "service").rglob("*tfevents*")))
            rows.append([day, megabytes(logs), megabytes(total), files, f"{counted:,.0f}"])
    assert not warnings.pending, warnings.pending
    print_table(
        f"{WORKERS} workers, a step every {INTERVAL} s, keep={KEEP.days} days",
        ["Day", "Workers' runs, MB", "Total, MB", "Event files", "Requests in the total"],
        rows,
    )


def bursts_shown(board: TensorBoard, day: int, bursts: list[int]) -> tuple[int, int]:
    """How many bursts have their own spike in the count, and their own rise in the total."""

    def curve(tag: str) -> np.ndarray:
        def is_loaded(rows: list[list[float]]) -> bool:
            is_whole = bool(rows) and rows[-1][1] == step_at(day * DAY)
            time.sleep(0 if is_whole else 0.3)  # each answer takes the loader's time
            return is_whole

        rows = board.json("scalars/scalars", is_loaded, run=".", tag=f"requests/5xx/{tag}")
        assert len(rows) == 1000, "the curve was not sampled"
        return np.array(rows)[:, 1:].T

    steps, counts = curve("count")
    spikes = np.isin([step_at(burst) for burst in bursts], steps[counts > 0]).sum()
    steps, totals = curve("total")
    after = steps.searchsorted([step_at(burst) for burst in bursts])
    return int(spikes), int((totals[after] - totals[after - 1] == BURST_ERRORS).sum())


def look(folder: Path, bursts: set[int]) -> None:
    rows = []
    for loader in LOADERS:
        shown = []
        for before, day in itertools.pairwise((0, *LOOKS)):
            new_bursts = [burst for burst in bursts if before * DAY < burst <= day * DAY]
            with TensorBoard(folder / "looks" / str(day), loader, sampling=True) as board:
                shown.append(bursts_shown(board, day, new_bursts))
        rows.append([loader, len(bursts), *np.sum(shown, axis=0)])
    print_table(
        "Bursts of 5xx, each one step long, in TensorBoard with default settings",
        ["Loader", "Bursts", "Seen in 5xx/count", "Seen in 5xx/total"],
        rows,
    )


def main() -> None:
    # One at a random time in the middle of each part of a day.
    part = DAY // BURSTS_A_DAY
    times = np.arange(0, DAYS * DAY, part)
    times += np.random.default_rng(1).integers(part // 4, 3 * part // 4, len(times))
    bursts = set((times // INTERVAL * INTERVAL).tolist())
    with tempfile.TemporaryDirectory() as folder:
        simulate(Path(folder), bursts)
        look(Path(folder), bursts)


if __name__ == "__main__":
    main()
