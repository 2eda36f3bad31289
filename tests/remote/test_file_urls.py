"""The spool is deleted after an upload, so one to file:// has to reach the disk first."""

import errno
import os

import pytest

from asynclog import EventWriter, WriteError
from tests.remote.store import segments, steps_in


def test_a_durable_flush_syncs_the_copy_and_each_new_folder(tmp_path, spool, monkeypatch):
    synced = set()  # while the spool still had the segment

    def fsync(descriptor):
        if segments(spool):
            synced.add(os.fstat(descriptor).st_ino)

    monkeypatch.setattr(os, "fsync", fsync)
    run = tmp_path / "mount/runs/first"
    (tmp_path / "mount").mkdir()
    with EventWriter(run.as_uri()) as writer:
        writer.write_scalar("x", 1, 1)
        writer.flush(durable=True)
        needed = [*segments(run), run, run.parent, tmp_path / "mount"]
        assert len(needed) == 4
        assert [path for path in needed if path.stat().st_ino not in synced] == []


@pytest.mark.filterwarnings("ignore:what .*(could not be uploaded|cannot be read)")
def test_a_copy_that_cannot_be_synced_stays_in_the_spool(tmp_path, spool, monkeypatch):
    run = tmp_path / "run"

    def fsync(descriptor):
        if os.fstat(descriptor).st_ino in [path.stat().st_ino for path in segments(run)]:
            raise OSError(errno.EIO, "the disk has failed")

    with EventWriter(run.as_uri()) as writer:
        writer.write_scalar("x", 1, 1)
        with monkeypatch.context() as patch:
            patch.setattr(os, "fsync", fsync)
            with pytest.raises(WriteError, match="the disk has failed"):
                writer.flush(durable=True)
            assert steps_in(spool) == [1]
    assert (steps_in(run), steps_in(spool)) == ([1], [])
