"""Network mounts, object stores' mounts, macOS and Windows, imitated at the level of `os`."""

import errno
import fcntl
import io
import os
import time

import numpy as np
import pytest

from asynclog import AsynclogWarning, EventWriter, WriteError
from asynclog.tfrecord import AsyncRecordWriter, RecordReader, RecordWriter
from tests.support import programs
from tests.support.logs import files_of, steps_of


def failing(number):
    def fail(*args, **kwargs):
        raise OSError(number, os.strerror(number))

    return fail


@pytest.fixture
def go_stale(monkeypatch):
    """The next descriptor to be written takes some more bytes, and then never works again."""
    write, state = os.write, {}

    def stale_write(descriptor, data):
        if "room" in state:
            state.setdefault("file", os.dup(descriptor))  # it shares the descriptor's flags
            os.set_blocking(state["file"], False)
            if not os.get_blocking(descriptor):
                data, state["room"] = data[: state["room"]], max(state["room"] - len(data), 0)
                if not data:
                    failing(errno.ESTALE)()
        return write(descriptor, data)

    monkeypatch.setattr(os, "write", stale_write)
    yield lambda room: state.update(room=room)
    os.close(state["file"])


@pytest.mark.parametrize("room", [0, 10, 37, 80])
def test_after_a_stale_descriptor_the_log_goes_on_with_no_event_twice(tmp_path, go_stale, room):
    with EventWriter(tmp_path, auto_flush=False, flush_interval=60) as writer:
        writer.write_scalar("x", 0, 1.0)
        writer.flush()
        go_stale(room)
        for step in range(1, 6):
            writer.write_scalar("x", step, 1.0)
        with pytest.warns(AsynclogWarning, match="went bad"):
            writer.flush()
    assert (len(files_of(tmp_path)), steps_of(tmp_path)) == (2, list(range(6)))
    assert writer.stats()[:3] == (6, 0, 0)


async def test_a_single_file_is_opened_again_and_goes_on_mid_record(tmp_path, go_stale):
    async with AsyncRecordWriter(tmp_path / "records") as writer:
        await writer.write(b"first")
        go_stale(9)
        await writer.write(b"second")
    assert list(RecordReader(tmp_path / "records")) == [b"first", b"second"]


@pytest.fixture
def mountpoint(monkeypatch, tmp_path):
    """Mountpoint for S3: no rename, no unlink of an open file, and no write after `fsync`."""
    write, unlink, finished = os.write, os.unlink, set()

    def guarded_write(descriptor, data):
        if os.fstat(descriptor).st_ino in finished:
            failing(errno.EIO)()
        return write(descriptor, data)

    def guarded_unlink(path, **options):
        held = (os.path.realpath(f"/dev/fd/{name}") for name in os.listdir("/dev/fd"))
        return failing(errno.EPERM)() if os.fspath(path) in held else unlink(path, **options)

    monkeypatch.setattr(os, "write", guarded_write)
    monkeypatch.setattr(os, "unlink", guarded_unlink)
    monkeypatch.setattr(os, "fsync", lambda descriptor: finished.add(os.fstat(descriptor).st_ino))
    for name in ("rename", "replace"):
        monkeypatch.setattr(os, name, failing(errno.ENOSYS))


def test_mountpoint_for_s3(tmp_path, mountpoint):
    with EventWriter(tmp_path, fsync_interval=60) as writer:
        assert list(tmp_path.iterdir()) == []
        for step in range(3):
            writer.write_embedding("words", step, np.eye(2))
            writer.write_scalar("x", step, 1.0)
            writer.flush(durable=True)
    assert steps_of(tmp_path) == [0, 1, 2]
    assert (tmp_path / "projector_config.pbtxt").read_text().count("tensor_path") == 3
    assert list(tmp_path.rglob(".*")) == []


QUOTA_AT_CLOSE = """
import errno, io
class QuotaAtClose(io.FileIO):
    def close(self):
        was_open = not self.closed
        super().close()
        if was_open:
            raise OSError(errno.EDQUOT, "Disk quota exceeded")
io.FileIO = QuotaAtClose
writer = EventWriter(logdir)
writer.write_scalar("x", 0, 1.0)
"""


@pytest.mark.parametrize(("ending", "status"), [("", 0), ("del writer", 0), ("writer.close()", 1)])
def test_a_quota_that_shows_only_at_close_is_reported(tmp_path, ending, status):
    _, errors = programs.run(tmp_path, QUOTA_AT_CLOSE + ending, tmp_path, status)
    assert "quota exceeded" in errors and "may be missing" in errors


def test_a_durable_flush_after_close_syncs(tmp_path, monkeypatch):
    synced = set()
    monkeypatch.setattr(os, "fsync", lambda descriptor: synced.add(os.fstat(descriptor).st_ino))
    with EventWriter(tmp_path / "new" / "run") as writer:
        writer.write_scalar("x", 0, 1.0)
    writer.flush(durable=True)
    assert synced == {path.stat().st_ino for path in (tmp_path, *tmp_path.rglob("*"))}


def test_a_durable_flush_after_a_loss_raises(stalled):
    writer = EventWriter.create(stalled.path, close_timeout=0.05)
    writer.nowait.write_tensor("x", 0, np.zeros(2**20))
    for call in (writer.close, lambda: writer.flush(durable=True)):
        with pytest.raises(WriteError):
            call()


def test_macos_gets_a_full_sync(tmp_path, monkeypatch):
    commands = []
    monkeypatch.setattr(fcntl, "F_FULLFSYNC", 51, raising=False)
    monkeypatch.setattr(fcntl, "fcntl", lambda _, command: commands.append(command))
    monkeypatch.setattr(os, "fsync", failing(errno.EIO))
    with EventWriter(tmp_path) as writer:
        writer.write_scalar("x", 0, 1.0)
        writer.flush(durable=True)
    assert commands == [51, 51]


def test_an_unwritable_folder_is_an_error_at_once(tmp_path, monkeypatch):
    # On Windows `os.access` calls any folder writable, and `tempfile` then never gives up.
    mkdir = os.mkdir
    denied = failing(errno.EACCES)
    monkeypatch.setattr(os, "mkdir", lambda p, *a: mkdir(p, *a) if p == tmp_path else denied())
    with pytest.raises(WriteError, match="cannot start"):
        EventWriter(tmp_path).__enter__()


@pytest.mark.parametrize("call", ["write", "replace"])
def test_a_passing_sharing_violation_is_tried_again(tmp_path, monkeypatch, call):
    original, refusals = getattr(os, call), iter([True, True])

    def busy(*args):
        return failing(errno.EACCES)() if next(refusals, False) else original(*args)

    monkeypatch.setattr(os, call, busy)
    with EventWriter(tmp_path, auto_flush=False, flush_interval=60) as writer:
        writer.write_scalar("x", 0, 1.0)
        writer.write_embedding("words", 0, np.eye(2))
    assert (writer.stats()[:3], list(refusals)) == ((2, 0, 0), [])


def test_a_slow_mount_is_not_asked_about_the_file_at_every_write(tmp_path, monkeypatch):
    stat, calls = os.stat, []

    def slow_stat(path, **options):
        if "tfevents" in str(path):
            calls.append(path)
            time.sleep(0.05)
        return stat(path, **options)

    with EventWriter(tmp_path) as writer:
        monkeypatch.setattr(os, "stat", slow_stat)
        for step in range(300):
            writer.write_scalar("x", step, 1.0)
    assert 0 < len(calls) < 100


def test_rotation_lists_the_directory_once(tmp_path, monkeypatch):
    listdir, calls = os.listdir, []
    monkeypatch.setattr(os, "listdir", lambda path: calls.append(path) or listdir(path))
    with EventWriter(tmp_path, max_file_bytes=1) as writer:
        for step in range(30):
            writer.write_scalar("x", step, 1.0)
    assert len(calls) == 1
    assert (len(files_of(tmp_path)), steps_of(tmp_path)) == (30, list(range(30)))


def test_a_stream_that_returns_true_gets_each_byte_once():
    class Agreeable(io.BytesIO):
        def write(self, data):
            return bool(super().write(data))

    with EventWriter.from_writer(stream := Agreeable()) as writer:
        writer.write_scalar("x", 0, 1.0)
    assert len(list(RecordReader(io.BytesIO(stream.getvalue())))) == 2
    with RecordWriter(stream := Agreeable()) as records:
        records.write(b"12345")
    assert len(stream.getvalue()) == 21
