"""Real servers under uvicorn: the middleware, and the hand-made logging of release 1.0."""

import asyncio
import collections
import contextlib
import os
import re
import signal
import subprocess
import sys
import threading

import httpx
import pytest

from asynclog import read_scalars
from tests.integrations.asgi_calls import counts
from tests.support.environments import ROOT
from tests.support.logs import files_of
from tests.support.tensorboard import LOADERS, TensorBoard
from tests.support.waiting import eventually, until

ITEMS = "routes/items/{item_id}/seconds"


@contextlib.contextmanager
def serving(folder, interval=3600, app="tests.peers.server_by_hand:app", workers=2):
    command = [sys.executable, "-m", "uvicorn", app, f"--workers={workers}", f"--app-dir={ROOT}"]
    command += [
        "--host=127.0.0.1",
        "--port=0",
        "--no-access-log",
        "--timeout-worker-healthcheck=120",
    ]
    settings = {"LOGDIR": str(folder / "runs"), "LOG_INTERVAL": str(interval)}
    log = folder / f"output-{len(list(folder.glob('output-*')))}"
    with log.open("wb") as output:
        process = subprocess.Popen(
            command, cwd=folder, env=os.environ | settings, stderr=output, start_new_session=True
        )
    try:
        until(
            lambda: (
                log.read_text().count("startup complete") == workers or process.poll() is not None
            )
        )
        yield until(lambda: re.search(r"http://127\.0\.0\.1:\d+", log.read_text()))[0]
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
            paths = [f"/items/{index}" for index in range(-2, 16)]
            paths += [f"/made/up/{index}" for index in range(2)]
            return [(await client.get(path)).status_code for path in paths]

    statuses = await asyncio.gather(*(user() for _ in range(10)))
    return collections.Counter(status for answers in statuses for status in answers)


@pytest.mark.parametrize("interval", [0.1, 3600])
async def test_every_request_is_counted_after_sigterm(tmp_path, interval):
    with serving(tmp_path, interval) as address:
        assert await send_load(address) == {200: 160, 404: 40}
    counted = collections.Counter()
    for run in read_scalars(tmp_path / "runs").values():
        counted.update({tag: run[tag].values.sum() for tag in run if tag.endswith("/count")})
    assert counted == {
        f"{ITEMS}/count": 180,
        "routes/unmatched/seconds/count": 20,
        "status/200/count": 160,
        "status/404/count": 40,
    }
    assert len(list((tmp_path / "runs").iterdir())) == 2


async def test_tensorboard_shows_the_charts(tmp_path):
    with serving(tmp_path, 0.1) as address:
        await send_load(address)
    runs = read_scalars(tmp_path / "runs")
    name = next(name for name in runs if f"{ITEMS}/p99" in runs[name])  # a worker may get nothing
    p99, counted = runs[name][f"{ITEMS}/p99"], runs[name][f"{ITEMS}/count"]
    count_at = dict(zip(counted.steps, counted.values, strict=True))
    shown = min(len(p99.steps), 51)  # TensorBoard serves no more, whatever its settings
    for loader in LOADERS:
        with TensorBoard(tmp_path / "runs", loader) as board:
            board.expect_scalars(
                name, f"{ITEMS}/p99", list(zip(p99.steps, p99.values, strict=True))
            )
            rows = board.json(
                "histograms/histograms", lambda r: len(r) == shown, run=name, tag=ITEMS
            )
        for _, step, buckets in rows:
            assert sum(count for _, _, count in buckets) == count_at[step]


async def test_the_example_counts_every_request_across_workers_and_a_restart(tmp_path):
    for _ in range(2):
        with serving(tmp_path, app="examples.server:app") as address:
            assert await send_load(address) == {200: 160, 404: 40}
            assert httpx.get(f"{address}/health", trust_env=False).json() == "ok"
    logdir = tmp_path / "runs" / "server"
    found = counts(tmp_path / "runs" / "total")
    assert found == counts(logdir)
    assert found.pop("system/loop_lag")
    assert found == {
        "requests/seconds": 400,
        "requests/2xx": 320,
        "requests/4xx": 80,
        "routes/GET /items/{item_id}/seconds": 360,
        "routes/GET /items/{item_id}/2xx": 320,
        "routes/GET /items/{item_id}/4xx": 40,
        "routes/GET unmatched/seconds": 40,
        "routes/GET unmatched/4xx": 40,
    }
    runs = read_scalars(logdir)
    assert sorted(runs) == sorted(path.name for path in logdir.iterdir()) and len(runs) == 4
    tag = "routes/GET /items/{item_id}/seconds/p99"
    name = next(name for name in runs if tag in runs[name])
    with TensorBoard(logdir, LOADERS[0]) as board:
        p99 = runs[name][tag]
        board.expect_scalars(name, tag, list(zip(p99.steps, p99.values, strict=True)))


async def test_streams_failures_and_clients_that_leave(tmp_path):
    with serving(tmp_path, app="tests.peers.server_with_trouble:app", workers=1) as address:
        async with httpx.AsyncClient(base_url=address, trust_env=False, verify=False) as client:
            client.headers["Connection"] = "close"  # uvicorn hangs up after an exception
            assert (await client.get("/stream")).text == "abc"
            assert (await client.get("/fail")).status_code == 500
            with pytest.raises(httpx.TransportError):
                await client.get("/broken")
            async with client.stream("GET", "/endless") as response:
                await anext(response.aiter_bytes())
            assert (await client.get("/sized")).text == "whole"
            assert (await client.request("PROPFIND", "/stream")).status_code == 405
        _, upload = await asyncio.open_connection("127.0.0.1", httpx.URL(address).port)
        upload.write(b"POST /upload HTTP/1.1\r\nHost: test\r\nContent-Length: 9\r\n\r\npart")
        await eventually((tmp_path / "uploading").exists)
        upload.close()
        await upload.wait_closed()
    found = counts(tmp_path / "runs")
    assert {tag for tag in found if "seconds" not in tag and tag.startswith("routes/")} == {
        "routes/GET /stream/2xx",
        "routes/GET /sized/2xx",
        "routes/GET /fail/5xx",
        "routes/GET /fail/exceptions",
        "routes/GET /broken/5xx",
        "routes/GET /broken/exceptions",
        "routes/GET /endless/disconnected",
        "routes/OTHER unmatched/4xx",
        "routes/POST /upload/disconnected",
    }
    assert (found["requests/seconds"], found["letters"]) == (7, 3)


class Load(threading.Thread):
    """Asks the server at `address` without a pause, and counts the answers of each worker."""

    def __init__(self, address):
        super().__init__(daemon=True)
        self.address, self.answers = address, collections.Counter()

    def run(self):
        headers = {"Connection": "close"}  # so that every worker gets some
        with httpx.Client(headers=headers, timeout=60, trust_env=False, verify=False) as client:
            while address := self.address:
                with contextlib.suppress(httpx.TransportError):  # a server that is going down
                    self.answers[client.get(f"{address}/pid").json()] += 1


def test_three_deploys_and_a_kill_under_load(tmp_path):
    def deploy():
        with contextlib.ExitStack() as server:
            app = "tests.peers.server_with_trouble:app"
            address = server.enter_context(serving(tmp_path, app=app))
            return address, everything.enter_context(server.pop_all())

    def merged():
        return counts(total).get("requests/2xx", 0) if total.exists() else 0

    def logged(pid):
        (run,) = (tmp_path / "runs").glob(f"*-{pid}-*")
        return counts(run).get("requests/2xx", 0)

    def wait_for_more_in_the_total():
        before = merged()
        until(lambda: merged() > before + 50, "the total to grow")

    total = tmp_path / "total"
    with contextlib.ExitStack() as everything:
        address, server = deploy()
        load = Load(address)
        load.start()
        everything.callback(setattr, load, "address", None)
        wait_for_more_in_the_total()

        victim = int(files_of(total)[-1].suffix[1:])  # the worker that keeps the total
        answered_earlier = until(lambda: load.answers[victim], "an answer of the victim")
        until(lambda: logged(victim) >= answered_earlier, "the victim to end an interval")
        os.kill(victim, signal.SIGKILL)
        until(lambda: files_of(total)[-1].suffix != f".{victim}", "another to carry on")
        until(lambda: (tmp_path / "output-0").read_text().count("startup complete") == 3)

        for _ in range(3):
            old_server = server
            load.address, server = deploy()
            old_server.close()
            wait_for_more_in_the_total()
        load.address = None
        load.join()

    # The victim may have counted an answer that did not reach the client.
    assert answered_earlier <= logged(victim) <= load.answers.pop(victim) + 1
    expected = load.answers.total() + logged(victim)
    assert list(read_scalars(total)) == ["."]
    assert merged() == expected
    for loader in LOADERS:
        with TensorBoard(total, loader) as board:
            for tag, ready in [("count", sum), ("total", max)]:
                board.json(
                    "scalars/scalars",
                    lambda rows, ready=ready: rows and ready(row[2] for row in rows) == expected,
                    run=".",
                    tag=f"requests/2xx/{tag}",
                )
