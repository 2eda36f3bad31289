import asyncio
import builtins
import contextlib
import os
import threading

import pytest

from asynclog import AsynclogWarning, CorruptDataError, InvalidValueError, follow
from asynclog._io import storage
from asynclog._reading import live
from tests.reading.logs import (
    NAME,
    event,
    flipped,
    framed,
    scalar,
    tensor_value,
    write,
    write_bytes,
)
from tests.support.waiting import eventually


def following(logdir, **options):
    return contextlib.aclosing(follow(logdir, poll_interval=0.005, **options))


async def take(values):
    value = await anext(values)
    return value.run, value.tag, value.step


@pytest.fixture
def polled(monkeypatch):
    """Await it to know that a whole pass has begun and ended since."""
    listings = []
    list_files = live.event_files
    monkeypatch.setattr(live, "event_files", lambda where: listings.append(1) or list_files(where))

    async def wait():
        target = len(listings) + 2
        await eventually(lambda: len(listings) >= target)

    return wait


async def test_old_values_come_first_and_then_new_files_and_runs(tmp_path):
    write(tmp_path / "a", event(0, tensor_value("x", 0.5, "scalars")), scalar("unwanted", 0, 0))
    async with following(tmp_path, tags="x", kinds="scalar") as values:
        assert await take(values) == ("a", "x", 0)
        write(tmp_path / "a", scalar("x", 1, 0))
        assert await take(values) == ("a", "x", 1)
        write(tmp_path / "a", event(2, tensor_value("x", 0.5)), name=NAME + ".2")
        assert await take(values) == ("a", "x", 2)
        write(tmp_path / "b/c", scalar("x", 3, 0))
        assert await take(values) == ("b/c", "x", 3)
        write(tmp_path / "a", scalar("x", 4, 0), name="an.earlier.tfevents")
        assert await take(values) == ("a", "x", 4)


async def test_it_waits_for_the_folder_and_at_a_cut_tail(tmp_path, polled):
    record = framed(scalar("x", 7, 0))
    async with following(tmp_path / "later") as values:
        first = asyncio.create_task(take(values))
        for piece in (record[:5], record[5:20], record[20:]):
            await polled()
            assert not first.done()
            write_bytes(tmp_path / "later", piece)
        assert await first == (".", "x", 7)


async def test_a_cut_tail_does_not_hold_up_the_next_file(tmp_path):
    write_bytes(tmp_path, framed(scalar("x", 0, 0))[:-3])
    write(tmp_path, scalar("x", 1, 0), name=NAME + ".2")
    async with following(tmp_path) as values:
        assert await take(values) == (".", "x", 1)


async def test_damage_raises_after_the_values_before_it(tmp_path):
    write_bytes(tmp_path, flipped(framed(scalar("x", 1, 0), scalar("x", 2, 0)), -6))
    async with following(tmp_path) as values:
        assert await take(values) == (".", "x", 1)
        with pytest.raises(CorruptDataError, match="bad payload checksum"):
            await take(values)


async def test_skipped_damage_at_the_end_is_told_at_once_and_once(tmp_path, polled):
    write_bytes(tmp_path, bytes(50))
    async with following(tmp_path, on_damage="skip") as values:
        with pytest.warns(AsynclogWarning, match="skipped 50 damaged bytes"):
            first = asyncio.create_task(take(values))
            await polled()
        write(tmp_path, scalar("x", 1, 0))
        assert await first == (".", "x", 1)


async def test_a_file_that_shrinks_is_read_again(tmp_path):
    path = write(tmp_path, scalar("a long tag", 0, 0))
    async with following(tmp_path) as values:
        await take(values)
        os.replace(write(tmp_path, scalar("x", 1, 0), name="new"), path)
        with pytest.warns(AsynclogWarning, match="shrunk"):
            assert await take(values) == (".", "x", 1)


@pytest.mark.parametrize("tag", ["y", "a longer tag"])
async def test_a_file_that_is_replaced_by_a_longer_one_is_read_again(tmp_path, tag):
    path = write(tmp_path, scalar("x", 1, 0))
    async with following(tmp_path) as values:
        await take(values)
        os.replace(write(tmp_path, scalar(tag, 1, 0), scalar(tag, 2, 0), name="new"), path)
        with pytest.warns(AsynclogWarning, match="was replaced"):
            assert [await take(values), await take(values)] == [(".", tag, 1), (".", tag, 2)]


async def test_a_run_that_is_deleted_and_made_again_is_read_afresh(tmp_path, polled):
    path = write(tmp_path, scalar("x", 1, 0))
    async with following(tmp_path) as values:
        await take(values)
        path.unlink()
        second = asyncio.create_task(take(values))
        await polled()
        write(tmp_path, scalar("y", 2, 0))
        assert await second == (".", "y", 2)


async def test_other_tasks_run_while_a_long_log_is_caught_up_on(tmp_path):
    write(tmp_path, *(scalar("x", step, 0) for step in range(2000)))
    seen, seen_at_each_turn = [], []

    async def consume():
        async with following(tmp_path) as values:
            while len(seen) < 2000:
                seen.append((await anext(values)).step)

    consumer = asyncio.create_task(consume())
    while not consumer.done():
        seen_at_each_turn.append(len(seen))
        await asyncio.sleep(0)
    assert seen == list(range(2000))
    assert len(set(seen_at_each_turn)) > 5


async def test_cancelling_during_a_stalled_open_leaves_nothing_open(tmp_path, monkeypatch):
    write(tmp_path, scalar("x", 0, 0))
    opened, release = [], threading.Event()

    def stalled_open(*arguments, **options):
        opened.append(builtins.open(*arguments, **options))  # noqa: SIM115
        assert release.wait(60)
        return opened[0]

    monkeypatch.setattr(storage, "open", stalled_open, raising=False)
    task = asyncio.create_task(take(follow(tmp_path)))
    await eventually(lambda: opened)  # which also shows that the loop runs on
    task.cancel()
    await asyncio.sleep(0)
    release.set()
    with pytest.raises(asyncio.CancelledError):
        await task
    assert opened[0].closed
    assert asyncio.all_tasks() == {asyncio.current_task()}


def test_a_wrong_argument_raises_at_the_call(tmp_path):
    with pytest.raises(InvalidValueError, match="poll_interval"):
        follow(tmp_path, poll_interval=0)


async def test_a_growing_file_is_followed_when_its_directory_entry_is_stale(tmp_path, monkeypatch):
    """As on Windows, where the entry keeps its old size while a writer has the file open."""
    write(tmp_path, scalar("x", 0, 0))
    entries, scandir = list(os.scandir(tmp_path)), os.scandir
    assert [entry.stat().st_size > 0 for entry in entries] == [True]  # which the entry now keeps
    monkeypatch.setattr(os, "scandir", lambda at: entries if at == str(tmp_path) else scandir(at))
    async with following(tmp_path) as values:
        assert await take(values) == (".", "x", 0)
        write(tmp_path, scalar("x", 1, 0))
        assert await asyncio.wait_for(take(values), 20) == (".", "x", 1)
    monkeypatch.undo()
