import asyncio
import dataclasses
import inspect
import io
import re
import socket

import aiofiles
import numpy as np
import pytest

from asynclog import (
    AsyncEventWriter,
    EventWriter,
    EventWriterConfig,
    InvalidValueError,
    WriteError,
    WriterClosedError,
    read_events,
)
from tests.support.logs import events_of, files_of, pixels_of, steps_of, values_of
from tests.support.storage import parse

both_modes = pytest.mark.parametrize("auto_flush", [True, False])
HOST = re.escape(socket.gethostname())


async def write_some(writer):
    for step in range(3):
        await writer.write_scalar("loss", step, 0.5)
    await writer.write_tensor("big", 3, np.arange(500_000))


def assert_some(events):
    assert events[0].file_version == "brain.Event:2"
    assert [event.step for event in events[1:]] == [0, 1, 2, 3]


@both_modes
async def test_a_log_directory_gets_its_file_at_the_first_write(tmp_path, auto_flush):
    run = tmp_path / "a" / "b"
    writer = AsyncEventWriter(run, auto_flush=auto_flush)
    assert (writer.path, list(tmp_path.iterdir())) == (None, [])
    async with writer:
        assert (writer.path, list(run.iterdir())) == (None, [])
        await write_some(writer)
    assert files_of(run) == [writer.path]
    assert re.match(rf"events\.out\.tfevents\.\d{{10}}\.{HOST}", writer.path.name)
    assert_some(events_of(run))
    assert writer.stats() == (4, 0, 0, 0)


async def test_a_relative_directory_stays_put(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    writer = AsyncEventWriter("run")
    monkeypatch.chdir(tmp_path.parent)
    await writer.write_scalar("x", 1, 1)
    await writer.aclose()
    assert steps_of(tmp_path / "run") == [1]


async def test_entering_reports_an_unusable_directory(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(WriteError, match=r"Not a directory.*file/run"):
        async with AsyncEventWriter(tmp_path / "file" / "run"):
            pytest.fail("entered")


@both_modes
async def test_create_writes_exactly_that_file(tmp_path, auto_flush):
    path = tmp_path / "new" / "log.tfevents"
    writer = await AsyncEventWriter.create(path, EventWriterConfig(auto_flush=auto_flush))
    assert writer.path == path
    await write_some(writer)
    await writer.close()
    assert_some(list(read_events(path)))


@pytest.mark.parametrize("on_error", ["raise", "warn"])
async def test_create_overwrites_no_data(tmp_path, on_error):
    path = tmp_path / "log"
    path.write_bytes(b"precious")
    with pytest.raises(FileExistsError):
        await AsyncEventWriter.create(path, on_error=on_error)
    with pytest.raises(FileExistsError):
        EventWriter.create(path, on_error=on_error)
    assert path.read_bytes() == b"precious"


@both_modes
@pytest.mark.parametrize(("prefix", "stem"), [("a/b/run-", "run-"), ("a/b/", "events")])
async def test_from_prefix(tmp_path, auto_flush, prefix, stem):
    config = EventWriterConfig(auto_flush=auto_flush)
    async with await AsyncEventWriter.from_prefix(f"{tmp_path}/{prefix}", ".v2", config) as writer:
        assert re.fullmatch(rf"{stem}\.out\.tfevents\.\d{{16}}\.{HOST}\.v2", writer.path.name)
        await write_some(writer)
    assert_some(events_of(tmp_path / "a" / "b"))


@both_modes
@pytest.mark.parametrize("buffering", [-1, 0])
async def test_from_writer_with_an_aiofiles_file(tmp_path, auto_flush, buffering):
    path = tmp_path / "tfevents"
    async with aiofiles.open(path, "wb", buffering=buffering) as file:
        async with AsyncEventWriter.from_writer(file, auto_flush=auto_flush) as writer:
            await write_some(writer)
            await writer.flush(durable=True)
            assert_some(list(read_events(path)))
        assert (file.closed, writer.path) == (False, None)


@both_modes
async def test_from_writer_with_a_socket(auto_flush):
    received = asyncio.Future()

    async def receive(reader, stream):
        received.set_result(await reader.read())
        stream.close()

    async with await asyncio.start_server(receive, "127.0.0.1", 0) as server:
        _, stream = await asyncio.open_connection(*server.sockets[0].getsockname())
        async with AsyncEventWriter.from_writer(stream, auto_flush=auto_flush) as writer:
            await write_some(writer)
        assert not stream.is_closing()
        stream.close()
        assert_some(parse(await received))


def test_from_writer_with_any_async_write_that_may_be_short():
    class Trickle:
        data = b""

        async def write(self, data):
            self.data += data[:7]
            return len(data[:7])

    stream = Trickle()
    writer = AsyncEventWriter.from_writer(stream)  # before there is a loop

    async def main():
        await writer.write_scalar("x", 5, 1.0)
        await writer.close()

    asyncio.run(main())
    assert [event.step for event in parse(stream.data)] == [0, 5]


def test_the_sync_twin_has_the_same_constructors(tmp_path):
    stream = io.BytesIO()
    for writer in (
        EventWriter(tmp_path),
        EventWriter.create(tmp_path / "tfevents"),
        EventWriter.from_prefix(tmp_path / "run", auto_flush=False, out_of_order="warn"),
        EventWriter.from_writer(stream),
    ):
        with writer:
            writer.write_scalar("x", 1, 1.0)
            writer.nowait.write_scalar("x", 2, 1.0)
        assert writer.stats().written == 2
    assert steps_of(tmp_path) == [1, 2] * 3
    assert [event.step for event in parse(stream.getvalue())] == [0, 1, 2]


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: AsyncEventWriter(""), "not empty"),
        (lambda: AsyncEventWriter(None), "not empty"),
        (lambda: AsyncEventWriter("run", {"secret": "k"}), "^config is a dict; use an Event"),
        (lambda: AsyncEventWriter("run", on_full="block"), "'wait' or 'drop'"),
        (lambda: AsyncEventWriter("run", auto_flush="no"), "True or False"),
        (lambda: AsyncEventWriter("run", flush_interval=float("nan")), "above 0"),
        (lambda: AsyncEventWriter("run", max_pending_bytes=0), "above 0"),
        (lambda: AsyncEventWriter("run", purge_step=1.5), "purge_step is an integer"),
        (lambda: EventWriter.from_prefix(""), "prefix"),
        (lambda: EventWriter.from_prefix("memory://bucket"), "scheme://folder/prefix"),
        (lambda: EventWriter.from_prefix("memory://a/run?x=1"), "scheme://folder/prefix"),
        (lambda: EventWriter.from_prefix("run", "/../x"), "suffix"),
        (lambda: EventWriter.create("log", max_file_bytes=9), "means nothing for create"),
        (lambda: EventWriter.create("memory://log"), "local file"),
        (lambda: EventWriter.from_writer(io.BytesIO(), max_file_bytes=9), "means nothing"),
        (lambda: EventWriter.from_writer(io.StringIO()), "binary"),
        (lambda: AsyncEventWriter.from_writer(io.BytesIO()), "would block"),
        (lambda: AsyncEventWriter.from_writer("log"), "no write method"),
    ],
)
def test_a_wrong_argument_is_refused_before_any_file_is_made(tmp_path, monkeypatch, make, cause):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(InvalidValueError, match=cause):
        make()
    assert list(tmp_path.iterdir()) == []


def test_a_config_is_frozen_and_keywords_are_laid_over_it(tmp_path):
    config = EventWriterConfig(purge_step=3, enabled=False)
    with pytest.raises(dataclasses.FrozenInstanceError):
        config.enabled = True
    with pytest.raises(TypeError, match="unknown setting 'flush_secs'"):
        EventWriter(tmp_path, flush_secs=3)
    with EventWriter(tmp_path, config, enabled=True) as writer:
        writer.write_scalar("x", 4, 1.0)
    assert [event.step for event in events_of(tmp_path)] == [0, 3, 3, 4]


async def test_a_disabled_writer_does_nothing(tmp_path):
    for writer in (
        AsyncEventWriter(tmp_path / "run", enabled=False),
        await AsyncEventWriter.create(tmp_path / "log", enabled=False),
    ):
        async with writer:
            await writer.write_scalar("x", 0, "not even checked")
            writer.nowait.write_image("x", 0, "not even checked")
            await writer.flush(durable=True)
        assert (writer.path, writer.stats()) == (None, (0, 0, 0, 0))
    assert list(tmp_path.iterdir()) == []


@both_modes
async def test_after_close_writes_raise_and_flush_and_close_do_not(tmp_path, auto_flush):
    async with AsyncEventWriter(tmp_path, auto_flush=auto_flush) as writer:
        await writer.write_scalar("x", 0, 1.0)
    for call in (writer.write_scalar("x", 1, 1.0), writer.write_histogram("h", 1, [1])):
        with pytest.raises(WriterClosedError):
            await call
    with pytest.raises(WriterClosedError):
        writer.nowait.write_scalars(1, {})
    await writer.flush(durable=True)
    await writer.close()
    assert steps_of(tmp_path) == [0]


async def test_the_input_is_the_callers_again_once_the_await_returns(tmp_path):
    data = np.zeros((8, 8), np.uint8)
    async with AsyncEventWriter(tmp_path, auto_flush=False, flush_interval=3600) as writer:
        await writer.write_image("image", 0, data)
        await writer.write_histogram("histogram", 0, data)
        await writer.write_tensor("tensor", 0, data)
        data += 9
    image, histogram, tensor = values_of(tmp_path)
    assert pixels_of(image.image.encoded_image_string).max() == histogram.histo.max == 0
    assert tensor.tensor.tensor_content == bytes(64)


async def test_a_call_starts_when_its_coroutine_first_runs(tmp_path):
    async with AsyncEventWriter(tmp_path) as writer:
        later = writer.write_histogram("a", 2, [1])
        await asyncio.gather(writer.write_tensor("b", 1, 1), asyncio.create_task(writer.flush()))
        await later
    assert steps_of(tmp_path) == [1, 2]


def test_the_three_faces_have_the_same_methods(tmp_path):
    writer = AsyncEventWriter(tmp_path)
    names = [name for name in dir(writer) if name.startswith("write_")]
    assert len(names) >= 8
    for name in names:
        assert inspect.iscoroutinefunction(getattr(writer, name))
        methods = [getattr(face, name) for face in (writer, writer.nowait, EventWriter(tmp_path))]
        assert len({tuple(inspect.signature(method).parameters) for method in methods}) == 1
