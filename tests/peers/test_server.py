"""examples/server.py under uvicorn, with two worker processes."""

import asyncio
import collections
import contextlib
import os
import re
import signal
import subprocess
import sys

import httpx
import pytest

from asynclog import read_scalars
from tests.support.environments import ROOT
from tests.support.tensorboard import LOADERS, TensorBoard
from tests.support.waiting import until

ITEMS = "routes/items/{item_id}/seconds"


@contextlib.contextmanager
def serving(folder, interval):
    command = [sys.executable, "-m", "uvicorn", "examples.server:app", "--workers=2"]
    command += ["--host=127.0.0.1", "--port=0", "--no-access-log"]
    settings = {"LOGDIR": str(folder / "runs"), "LOG_INTERVAL": str(interval)}
    log = folder / "output"
    with log.open("wb") as output:
        process = subprocess.Popen(
            command, cwd=ROOT, env=os.environ | settings, stderr=output, start_new_session=True
        )
    try:
        until(lambda: log.read_text().count("startup complete") == 2 or process.poll() is not None)
        yield re.search(r"http://127\.0\.0\.1:\d+", log.read_text())[0]
        process.terminate()
        process.wait(60)
        assert "Warning" not in log.read_text()
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


async def send_load(address):
    async def user():
        async with httpx.AsyncClient(base_url=address, trust_env=False, verify=False) as client:
            paths = [f"/items/{index}" for index in range(-10, 80)]
            paths += [f"/made/up/{index}" for index in range(10)]
            return [(await client.get(path)).status_code for path in paths]

    statuses = await asyncio.gather(*(user() for _ in range(10)))
    return collections.Counter(status for answers in statuses for status in answers)


@pytest.mark.parametrize("interval", [0.1, 3600])
async def test_every_request_is_counted_after_sigterm(tmp_path, interval):
    with serving(tmp_path, interval) as address:
        assert await send_load(address) == {200: 800, 404: 200}
    runs = read_scalars(tmp_path / "runs")
    counted = collections.Counter()
    for run in runs.values():
        counted.update({tag: run[tag].values.sum() for tag in run if tag.endswith("/count")})
    assert counted == {
        f"{ITEMS}/count": 900,
        "routes/unmatched/seconds/count": 100,
        "status/200/count": 800,
        "status/404/count": 200,
    }
    assert len(list((tmp_path / "runs").iterdir())) == 2


async def test_tensorboard_shows_the_charts(tmp_path):
    with serving(tmp_path, 0.1) as address:
        await send_load(address)
    name, run = next(iter(read_scalars(tmp_path / "runs").items()))
    p99 = run[f"{ITEMS}/p99"]
    for loader in LOADERS:
        with TensorBoard(tmp_path / "runs", loader) as board:
            board.expect_scalars(
                name, f"{ITEMS}/p99", list(zip(p99.steps, p99.values, strict=True))
            )
            rows = board.json(
                "histograms/histograms", lambda r: len(r) == len(p99.steps), run=name, tag=ITEMS
            )
        counts = [sum(count for _, _, count in buckets) for _, _, buckets in rows]
        assert counts == [count for count in run[f"{ITEMS}/count"].values if count]
