"""`total` and `keep`. tests/peers has them under uvicorn, with deploys and a kill."""

import asyncio
import contextlib
import glob
import os
import re
import shutil
import threading
import time
from datetime import timedelta
from pathlib import Path
from unittest import mock

import pytest

from asynclog import AsynclogWarning, EventWriter, merge_runs, read_scalars
from asynclog._io.locks import PathLock
from asynclog._metrics import merge
from asynclog.integrations import _housekeeping
from asynclog.integrations.asgi import AsynclogMiddleware
from tests.integrations.asgi_calls import counts, request, serving
from tests.metrics.clocked import EPOCH, worker
from tests.support.logs import files_of
from tests.support.storage import FaultyDisk
from tests.support.waiting import eventually

WEEK = timedelta(days=7)


async def ok(scope, receive, send):
    assert scope["type"] == "http"
    await send({"type": "http.response.start", "status": 200})
    await send({"type": "http.response.body"})


@pytest.fixture(autouse=True)
def quick_polls(monkeypatch):
    monkeypatch.setattr(_housekeeping, "_POLL_SECONDS", (0.02, 0.02))
    monkeypatch.setattr(_housekeeping, "GRACE_SECONDS", 0)


@pytest.fixture
def logs(tmp_path):
    return tmp_path / "logs"


@pytest.fixture
def total(tmp_path):
    return tmp_path / "total"


def requests_in(run):
    """The running total, or None before the first request is merged."""
    with contextlib.suppress(FileNotFoundError, KeyError):
        return read_scalars(run)["."]["requests/2xx/total"].values[-1]


async def dead_worker(logs, start, requests, **settings):
    """A run as the middleware names them, written years ago. Gives its file."""
    run = logs / _housekeeping.new_run_name()
    async with worker(run, start, **settings) as metrics:
        metrics.count("requests/2xx", requests)
        await metrics.run_until(start + 5)
    return aged(*files_of(run))


def aged(file):
    os.utime(file, (EPOCH, EPOCH))
    return file


def housekeeping_has_ended():
    return all(thread.name != "asynclog-total" for thread in threading.enumerate())


@pytest.mark.parametrize("place", ["total", "logs/total", "logs", "."])
async def test_the_total_has_every_request_when_workers_stop_together(logs, tmp_path, place):
    async def serve(requests):
        async with serving(app := AsynclogMiddleware(ok, logs, total=tmp_path / place)):
            for _ in range(requests):
                await request(app)

    for deploy in (1, 2):
        await asyncio.gather(serve(1), serve(10), serve(100))
        run = read_scalars(tmp_path / place)["."]
        assert run["requests/2xx/count"].values.sum() == 111 * deploy
        assert run["requests/2xx/total"].values[-1] == 111 * deploy


async def test_another_worker_carries_on_with_the_total(logs, total):
    first, second = (AsynclogMiddleware(ok, logs, total=total, interval=0.05) for _ in "12")
    async with contextlib.AsyncExitStack() as stack:
        async with serving(first):
            await request(first)
            await eventually(lambda: requests_in(total) == 1)
            await stack.enter_async_context(serving(second))
            await request(second)
            await eventually(lambda: requests_in(total) == 2)
        await request(second)
        await eventually(lambda: requests_in(total) == 3)
    assert counts(total)["requests/2xx"] == 3
    assert list(read_scalars(total)) == ["."]


async def test_a_total_that_is_deleted_is_made_again(logs, total, recwarn):
    async with serving(app := AsynclogMiddleware(ok, logs, total=total, interval=0.05)):
        await request(app)
        await eventually(lambda: requests_in(total) == 1)
        total.rename(total.with_name("bin"))  # unlike a deletion, in one step
        await request(app)
        await eventually(lambda: requests_in(total) == 2)


async def test_a_stalled_merge_holds_up_no_request_and_not_the_shutdown(
    logs, total, monkeypatch, recwarn
):
    stalled, resumed = threading.Event(), threading.Event()
    monkeypatch.setattr(merge.Merge, "catch_up", lambda *_, **__: stalled.set() or resumed.wait())
    try:
        async with serving(app := AsynclogMiddleware(ok, logs, total=total, close_timeout=0.05)):
            await eventually(stalled.is_set)
            assert len(await request(app)) == 2
    finally:
        resumed.set()
        await eventually(housekeeping_has_ended)


@pytest.mark.parametrize("trouble", ["a file", "another log"])
async def test_a_total_that_fails_costs_no_request_and_no_file(logs, total, trouble):
    old, _ = await dead_worker(logs, 0, 2), await dead_worker(logs, 10, 3)
    if trouble == "a file":
        total.touch()
    else:
        with EventWriter(total) as writer:
            writer.write_scalar("loss", 1, 0.5)
    with pytest.warns(AsynclogWarning, match="cannot update the total") as caught:
        async with serving(app := AsynclogMiddleware(ok, logs, total=total, keep=WEEK)):
            await eventually(lambda: len(caught))
            assert len(await request(app)) == 2
            assert old.exists()
            total.rename(total.with_name("in the way"))
            await eventually(lambda: not old.exists())
    assert requests_in(total) == 6


async def test_keep_deletes_only_what_is_old_merged_and_the_middlewares(logs, total):
    gone, beside_notes = await dead_worker(logs, 0, 1), await dead_worker(logs, 10, 2)
    recent, alive = await dead_worker(logs, 20, 4), await dead_worker(logs, 30, 8)
    unmerged = await dead_worker(logs, 40, 1000, step=lambda: 1)
    await dead_worker(logs, 50, 16)  # the files of the total's last step are never deleted
    recent.touch()
    with EventWriter(logs / "training") as writer:
        writer.write_scalar("loss", 1, 0.5)
    (training,) = map(aged, files_of(logs / "training"))
    notes = aged(shutil.copy(training, beside_notes.with_name("my.tfevents.1")))
    lock = PathLock(alive.parent)  # as a writer holds it
    assert lock.try_acquire()
    with pytest.warns(AsynclogWarning, match="has steps from step=|such as 'loss'"):
        async with serving(app := AsynclogMiddleware(ok, logs, total=total, keep=WEEK)):
            await eventually(lambda: not gone.parent.exists())
            await request(app)
    lock.release()
    assert not beside_notes.exists()
    assert all(file.exists() for file in (recent, alive, unmerged, training, notes))
    assert requests_in(total) == 32


async def test_keep_without_a_total_deletes_old_runs(logs):
    old, recent = await dead_worker(logs, 0, 1), await dead_worker(logs, 10, 1)
    recent.touch()
    killed_at_once, mine = logs / _housekeeping.new_run_name(), logs / "mine"
    for folder in (killed_at_once, mine):
        folder.mkdir()
        aged(folder)
    async with serving(AsynclogMiddleware(ok, logs, keep=3600)):
        await eventually(lambda: not (old.parent.exists() or killed_at_once.exists()))
    assert recent.exists() and mine.exists()


async def test_a_host_whose_clock_is_ahead_deletes_nothing_early(logs, monkeypatch):
    old, recent = await dead_worker(logs, 0, 1), await dead_worker(logs, 10, 1)
    recent.touch()
    ahead = mock.Mock(wraps=time, time=lambda: time.time() + 86_400)
    monkeypatch.setattr(_housekeeping, "time", ahead)
    async with serving(AsynclogMiddleware(ok, logs, keep=3600)):
        await eventually(lambda: not old.exists())
    assert recent.exists()


async def test_a_full_disk_only_delays_the_total(logs, total, monkeypatch, recwarn):
    old, _ = await dead_worker(logs, 0, 2), await dead_worker(logs, 10, 3)
    disk = FaultyDisk(monkeypatch)
    disk.fail(after=150)  # within the first step
    async with serving(app := AsynclogMiddleware(ok, logs, total=total, keep=WEEK)):
        await eventually(lambda: re.search("the total.*No space", str([*map(str, recwarn)])))
        assert len(await request(app)) == 2 and old.exists()
        disk.repair()
    assert requests_in(total) == 6


async def test_the_total_stays_one_run_whoever_else_holds_its_folder(logs, total):
    total.mkdir()
    neighbour = PathLock(total)  # as another process's writer holds it
    assert neighbour.try_acquire()
    async with serving(app := AsynclogMiddleware(ok, logs, total=total)):
        await request(app)
    neighbour.release()
    assert (list(read_scalars(total)), requests_in(total)) == (["."], 1)


@pytest.mark.slow
async def test_keep_bounds_the_runs_of_a_live_worker_and_of_the_total(logs, total):
    served, seen = 0, set()

    def have_lost_files():
        # Unlike `Path.glob`, this passes over a folder that has just been deleted.
        seen.update(map(Path, glob.glob(f"{logs}/*/*tfevents*") + glob.glob(f"{total}/*tfevents*")))
        gone = [file.parent for file in seen if not file.exists()]
        return gone.count(total) > 2 and len(gone) - gone.count(total) > 2

    for _ in range(2):  # the second finds only what the first has kept
        app = AsynclogMiddleware(ok, logs, total=total, keep=0.2, interval=0.02)
        seen.clear()
        async with serving(app):
            waiting = asyncio.ensure_future(eventually(have_lost_files))
            while not waiting.done():
                await request(app)
                served += 1
                await asyncio.wait([waiting], timeout=0.005)
            await waiting
        assert requests_in(total) == served


async def test_the_command_and_the_middleware_carry_on_from_each_other(logs, total):
    await dead_worker(logs, 0, 5)
    merge_runs(logs, total)
    async with serving(app := AsynclogMiddleware(ok, logs, total=total, system=True)):
        await request(app)
    assert merge_runs(logs, total) == 0
    assert requests_in(total) == 6
    assert read_scalars(total)["."]["system/memory_bytes/sum"].values[-1] > 10**6


async def test_the_workers_may_log_to_a_url(logs, total):
    async with serving(app := AsynclogMiddleware(ok, logs.as_uri(), total=total)):
        await request(app)
    assert requests_in(total) == 1


async def test_a_disabled_middleware_touches_nothing(logs, total):
    old = await dead_worker(logs, 0, 1)
    async with serving(app := AsynclogMiddleware(ok, logs, total=total, keep=1, enabled=False)):
        await request(app)
    assert old.exists() and not total.exists()


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_does_not_hold_its_parents_lock(tmp_path):
    lock, rival = PathLock(tmp_path / "lock"), PathLock(tmp_path / "lock")
    assert lock.try_acquire()
    child = os.fork()
    if not child:
        os._exit(lock.is_held())
    assert os.waitpid(child, 0)[1] == 0
    assert not rival.try_acquire()
    lock.release()
    assert rival.try_acquire()
    rival.release()
