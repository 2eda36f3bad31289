import asyncio
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import fsspec
import numpy as np
import pytest

from asynclog import (
    AsyncEventWriter,
    EventWriter,
    InvalidValueError,
    WriteError,
    WriterClosedError,
    read_events,
    read_scalars,
)
from asynclog._summaries.draft import Draft
from asynclog.proto import SessionLog
from tests.remote.store import segments, size_of, steps_in
from tests.support.waiting import eventually, until


async def test_a_memory_url_reads_back(tmp_path):
    url = f"memory://{tmp_path.name}/run"
    async with AsyncEventWriter(url) as writer:
        await writer.write_scalar("x", 3, 1.5)
    series = read_scalars(url)["."]["x"]
    assert (series.steps.tolist(), series.values.tolist()) == ([3], [1.5])
    fsspec.filesystem("memory").rm(f"/{tmp_path.name}", recursive=True)


def test_a_url_that_went_through_path_makes_no_local_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with EventWriter(Path(f"file://{tmp_path}/run")) as writer:
        writer.write_scalar("x", 1, 1)
    assert steps_in(tmp_path / "run") == [1]
    assert sorted(path.name for path in tmp_path.iterdir()) == ["cache", "run"]


async def test_a_write_is_in_the_spool_and_a_plain_flush_uploads_nothing(store, spool):
    async with AsyncEventWriter(store.url) as writer:
        await writer.write_scalar("x", 1, 1)
        assert steps_in(spool) == [1]
        await writer.flush()
        await writer.write_scalar("x", 2, 1)
    assert len(store.uploads) == 1
    assert steps_in(store.folder) == [1, 2]
    assert list(spool.iterdir()) == []


@pytest.mark.parametrize("auto_flush", [True, False])
async def test_a_durable_flush_uploads(store, spool, auto_flush):
    async with AsyncEventWriter(store.url, auto_flush=auto_flush) as writer:
        for step in range(3):
            await writer.write_scalar("x", step, 1)
            await writer.flush(durable=True)
            assert steps_in(store.folder) == list(range(step + 1))
            assert segments(spool) == []


async def test_the_interval_uploads_with_no_further_call(store):
    async with AsyncEventWriter(store.url, upload_interval=0.01) as writer:
        for step in range(2):
            await writer.write_scalar("x", step, 1)
            await eventually(lambda step=step: len(store.uploads) == step + 1)
    assert steps_in(store.folder) == [0, 1]


async def test_size_uploads_by_default(store):
    async with AsyncEventWriter(store.url) as writer:
        await writer.write_tensor("x", 0, np.zeros(8 * 2**20, np.uint8))
        await eventually(lambda: store.uploads)


async def test_no_segment_is_empty(store, spool):
    async with await AsyncEventWriter.from_prefix(f"{store.url}/a", purge_step=3) as writer:
        await writer.flush(durable=True)
    assert store.uploads == []
    async with AsyncEventWriter(store.url) as writer:
        await writer.write_scalar("x", 1, 1)
        await writer.flush(durable=True)
        await writer.flush(durable=True)
    assert len(store.uploads) == 1
    assert list(spool.iterdir()) == []


@pytest.mark.slow
async def test_segments_are_valid_ordered_written_once_and_add_little(store, tmp_path):
    async def log(writer):
        async with writer:
            for step in range(2000):
                await writer.write_scalar("loss", step, step)
                if step % 20 == 19:
                    await writer.flush(durable=True)

    await log(AsyncEventWriter(store.url, auto_flush=False))
    await log(AsyncEventWriter(tmp_path / "local", auto_flush=False))
    names = [name for name, _ in store.uploads]
    assert len(names) == 100
    assert names == sorted(set(names))
    assert steps_in(store.folder) == list(range(2000))
    for file in segments(store.folder):
        assert list(read_events(file))[0].file_version == "brain.Event:2"  # noqa: RUF015
    assert sum(size for _, size in store.uploads) <= 1.1 * size_of(tmp_path / "local")


async def test_durable_flushes_from_many_tasks_each_cover_their_write(store):
    async def write(step):
        await writer.write_scalar(f"x{step}", step, 1)
        await writer.flush(durable=True)
        assert step in steps_in(store.folder)

    async with AsyncEventWriter(store.url, max_file_bytes=300) as writer:
        await asyncio.gather(*map(write, range(20)))


def test_a_resumed_run_sorts_after_one_whose_clock_was_ahead(store):
    with EventWriter.create(store.folder / "events.out.tfevents.9000000000.zzz") as earlier:
        earlier.write_scalar("x", 0, 1)
    for first in (1, 13):
        with EventWriter(store.url, max_file_bytes=1) as writer:
            for step in range(first, first + 12):
                writer.write_scalar("x", step, 1)
    assert steps_in(store.folder) == list(range(25))


def test_only_the_first_segment_purges(store):
    with EventWriter(store.url, purge_step=5, max_file_bytes=1) as writer:
        writer.write_scalar("x", 5, 1)
        writer.write_scalar("x", 6, 1)
    purges = [
        any(event.session_log.status == SessionLog.START for event in read_events(file))
        for file in segments(store.folder)
    ]
    assert purges == [True, False]


def test_options_and_the_spool_directory_are_used(store, tmp_path):
    options = {"region": "north"}
    with EventWriter(store.url, storage_options=options, spool_dir=tmp_path / "own") as writer:
        writer.write_scalar("x", 1, 1)
        assert steps_in(tmp_path / "own") == [1]
    assert store.options == options


@pytest.mark.parametrize("location", ["s3://bucket/run", Path("s3://bucket/run")])
def test_without_fsspec_the_error_names_the_extra(location, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(sys.modules, "fsspec", None)
    with pytest.raises(InvalidValueError, match=r"s3://bucket/run is a URL.*`remote` extra"):
        AsyncEventWriter(location)
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(("url", "named"), [("gs://b/run", "gcsfs"), ("typo://b/run", "typo")])
async def test_a_missing_back_end_is_named_at_once(url, named, monkeypatch):
    monkeypatch.setitem(sys.modules, "gcsfs", None)
    # A real client that an earlier test left registered would look for credentials.
    monkeypatch.delitem(sys.modules["fsspec.registry"]._registry, "gs", raising=False)
    with pytest.raises(WriteError, match=named):
        await AsyncEventWriter(url).__aenter__()


def test_a_write_that_races_with_close_is_uploaded_or_refused(store, spool, monkeypatch):
    copying, closing, snapshot = threading.Event(), threading.Event(), Draft.snapshot
    monkeypatch.setattr(
        Draft, "snapshot", lambda d: copying.set() or (closing.wait() and snapshot(d))
    )
    writer = EventWriter(store.url)
    writer.write_scalar("x", 0, 1)
    with ThreadPoolExecutor(2) as pool:
        late = pool.submit(writer.nowait.write_histogram, "h", 1, [1])
        copying.wait()
        store.gate.clear()
        closed = pool.submit(writer.close)
        until(lambda: store.in_flight)
        closing.set()
        is_refused = isinstance(late.exception(), WriterClosedError)
        store.gate.set()
        closed.result()
    assert (steps_in(store.folder), segments(spool)) == ([0] if is_refused else [0, 1], [])
