"""Network mounts, object stores' mounts, macOS and Windows, imitated on Linux."""

import errno
import fcntl
import io
import os
import stat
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


@pytest.mark.parametrize("room", [0, 10, 37, 80])
def test_after_a_stale_descriptor_the_log_goes_on_with_no_event_twice(tmp_path, disk, room):
    with EventWriter(tmp_path, auto_flush=False, on_error="warn") as writer:
        writer.write_scalar("x", 0, 1.0)
        writer.flush()
        disk.fail(room, errno.ESTALE)
        with pytest.warns(AsynclogWarning) as caught:
            for step in range(1, 6):
                writer.write_scalar("x", step, 1.0)
            writer.flush()
        disk.repair()
    assert any("went bad" in str(warning.message) for warning in caught)
    assert (len(files_of(tmp_path)), steps_of(tmp_path)) == (2, list(range(6)))
    assert writer.stats()[:3] == (6, 0, 0)


async def test_a_single_file_is_opened_again_and_goes_on_mid_record(tmp_path, disk):
    async with AsyncRecordWriter(tmp_path / "records") as writer:
        await writer.write(b"first")
        disk.fail(9, errno.ESTALE)
        with pytest.raises(WriteError):
            await writer.write(b"second")
        disk.repair()
    assert list(RecordReader(tmp_path / "records")) == [b"first", b"second"]


@pytest.fixture
def mountpoint(monkeypatch, tmp_path):
    """Mountpoint for S3: no rename, no unlink of an open file, and no write after `fsync`."""
    unlink = os.unlink

    def finish_file(descriptor):
        if stat.S_ISREG(os.fstat(descriptor).st_mode):
            with open(f"/dev/fd/{descriptor}", "rb") as unwritable:
                os.dup2(unwritable.fileno(), descriptor)

    def guarded_unlink(path, **options):
        held = (os.path.realpath(f"/dev/fd/{name}") for name in os.listdir("/dev/fd"))
        return failing(errno.EPERM)() if os.fspath(path) in held else unlink(path, **options)

    monkeypatch.setattr(os, "unlink", guarded_unlink)
    monkeypatch.setattr(os, "fsync", finish_file)
    for name in ("rename", "replace"):
        monkeypatch.setattr(os, name, failing(errno.ENOSYS))


def test_mountpoint_for_s3(tmp_path, mountpoint):
    with EventWriter(tmp_path, fsync_interval=60) as writer:
        assert list(tmp_path.iterdir()) == []
        for step in range(3):
            writer.write_embedding("words", step, np.eye(2))
            writer.write_scalar("x", step, 1.0)
            writer.flush(durable=True)
    assert (len(files_of(tmp_path)), steps_of(tmp_path)) == (3, [0, 1, 2])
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
@pytest.mark.slow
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


def test_a_passing_sharing_violation_is_tried_again(tmp_path, monkeypatch):
    replace, refusals = os.replace, iter([True, True])

    def busy(*args):
        return failing(errno.EACCES)() if next(refusals, False) else replace(*args)

    monkeypatch.setattr(os, "replace", busy)
    with EventWriter(tmp_path) as writer:
        writer.write_embedding("words", 0, np.eye(2))
    assert (writer.stats()[:3], list(refusals)) == ((1, 0, 0), [])


@pytest.mark.slow
def test_close_tries_a_denied_write_again_before_it_gives_up(tmp_path, disk):
    disk.fail(number=errno.EACCES)
    writer = EventWriter(tmp_path, auto_flush=False, flush_interval=3600, close_timeout=3600)
    writer.write_scalar("x", 0, 1.0)
    began_at = time.monotonic()
    with pytest.raises(WriteError, match="1 event was lost"):
        writer.close()
    assert time.monotonic() - began_at >= 1


def test_rotation_does_not_list_the_directory_for_each_file(tmp_path, monkeypatch):
    listdir, calls = os.listdir, []
    monkeypatch.setattr(os, "listdir", lambda path: calls.append(path) or listdir(path))
    with EventWriter(tmp_path, max_file_bytes=1) as writer:
        for step in range(30):
            writer.write_scalar("x", step, 1.0)
    assert len(calls) < 10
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
