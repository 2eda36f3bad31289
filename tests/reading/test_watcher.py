"""Following a log that is too large to list at each poll."""

import contextlib
import os
import shutil

import pytest

from asynclog import follow
from asynclog._reading import live, watcher
from asynclog._reading.selection import Globs
from tests.reading.logs import NAME, scalar, write
from tests.support.waiting import until

RUNS = 100


@pytest.fixture
def old_log(tmp_path):
    for number in range(RUNS):
        path = write(tmp_path / f"sweep/{number}", scalar("x", 0, 0))
        for each in (path, path.parent, path.parent.parent, tmp_path):
            os.utime(each, (number, number))
    return tmp_path


def watching(log, runs=None):
    watch = watcher.FolderWatcher(str(log), Globs(runs, "runs"), poll_interval=0.25)
    return watch, watch.changes()[0]


def names(files):
    return sorted(file.relative for file in files)


async def test_every_change_of_a_large_log_arrives(old_log):
    assert RUNS > live._MAX_FILES_LISTED
    async with contextlib.aclosing(follow(old_log, poll_interval=0.005)) as values:

        async def take(count=1):
            return [((value := await anext(values)).run, value.step) for _ in range(count)]

        assert await take(RUNS) == sorted((f"sweep/{number}", 0) for number in range(RUNS))
        write(old_log / "sweep/0", scalar("x", 1, 0))
        write(old_log / "sweep/0", scalar("x", 2, 0), name=NAME + ".2")
        assert await take(2) == [("sweep/0", 1), ("sweep/0", 2)]
        write(old_log / "sweep/1/new/run", scalar("x", 3, 0))
        assert await take() == [("sweep/1/new/run", 3)]
        shutil.rmtree(old_log / "sweep/0")
        write(old_log / "marker", scalar("x", 4, 0))
        assert await take() == [("marker", 4)]
        write(old_log / "sweep/0", scalar("x", 5, 0))
        assert await take() == [("sweep/0", 5)]


def test_live_files_and_new_runs_need_no_sweep(old_log, monkeypatch):
    monkeypatch.setattr(watcher, "_MAX_SWEEP_SECONDS", -1)
    watch, _ = watching(old_log)
    for run in ("sweep/99", "sweep/new", "sweep/0"):
        write(old_log / run, scalar("x", 1, 0))
    assert names(watch.changes()[0]) == [f"sweep/99/{NAME}", f"sweep/new/{NAME}"]
    monkeypatch.undo()
    assert names(until(lambda: watch.changes()[0])) == [f"sweep/0/{NAME}"]


def test_a_new_file_shows_where_folders_keep_their_time(old_log):
    watch, _ = watching(old_log)
    write(old_log / "sweep/3", scalar("x", 1, 0), name=NAME + ".2")
    os.utime(old_log / "sweep/3", (3, 3))
    assert names(until(lambda: watch.changes()[0])) == [f"sweep/3/{NAME}.2"]


def test_runs_are_selected_and_links_do_not_go_in_circles(old_log):
    (old_log / "sweep/7/up").symlink_to(old_log)
    (old_log / "link7").symlink_to(old_log / "sweep/8")
    assert names(watching(old_log, ["sweep/7*/*", "sweep/7", "link7"])[1]) == [
        f"link7/{NAME}",
        f"sweep/7/{NAME}",
    ]


def test_the_whole_log_may_go_and_come_back(old_log):
    watch, first = watching(old_log)
    shutil.rmtree(old_log)
    assert names(watch.changes()[1]) == names(first)
    write(old_log, scalar("x", 0, 0))
    assert names(watch.changes()[0]) == [NAME]
