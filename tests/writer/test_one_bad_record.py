"""What cannot be stored for a reason of its own is given up, and all that follows is stored."""

import asyncio
import os
import threading

import numpy as np
import pytest

from asynclog import (
    AsyncEventWriter,
    AsynclogWarning,
    EventWriter,
    EventWriterConfig,
    InvalidValueError,
    SummaryWriter,
    WriteError,
)
from asynclog.tfrecord import AsyncRecordWriter
from tests.support import programs
from tests.support.logs import files_of, steps_of

SMALL_DISK = """
import resource
import numpy as np
sys.modules["asynclog._core.store"]._NO_ROOM_SECONDS = 0
rng, (_, hard) = np.random.default_rng(0), resource.getrlimit(resource.RLIMIT_FSIZE)
resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, hard))
writer = EventWriter(logdir, auto_flush=False, on_error="warn")
writer.write_scalar("x", 0, 1.0)
{}
for step in range(1, 100):
    writer.write_scalar("x", step, 1.0)
writer.close()
print(*writer.stats()[:3])
"""


@pytest.mark.parametrize(
    "write",
    [
        'writer.write_embedding("big", 0, rng.random((2000, 100)))',
        'writer.write_embedding("big", 0, np.eye(99), images=rng.random((99, 64, 64, 3)))',
        'writer.write_tensor("big", 0, rng.random(50_000))',
        'writer.write_image("big", 0, rng.random((500, 500, 3)))',
    ],
    ids=["vectors", "sprite", "tensor", "image"],
)
@pytest.mark.slow
def test_what_does_not_fit_is_dropped_counted_and_leaves_no_part(tmp_path, write):
    run = tmp_path / "run"
    output, errors = programs.run(tmp_path, SMALL_DISK.format(write), run)
    assert (output, steps_of(run)) == ("100 1 0\n", list(range(100)))
    assert "tag 'big'" in errors and "dropped" in errors
    assert sorted(run.iterdir()) == files_of(run)
    assert sum(file.stat().st_size for file in files_of(run)) < 5000


@pytest.mark.slow
def test_a_disk_that_is_full_as_a_whole_keeps_every_kind(tmp_path):
    source = """
        import resource
        import numpy as np
        sys.modules["asynclog._core.store"]._NO_ROOM_SECONDS = 0
        writer = EventWriter(logdir)
        writer.write_scalar("x", 0, 1.0)
        _, hard = resource.getrlimit(resource.RLIMIT_FSIZE)
        resource.setrlimit(resource.RLIMIT_FSIZE, (10, hard))
        writes = writer.write_embedding, writer.write_tensor, writer.write_histogram
        for step, write in enumerate(writes * 2):
            try:
                write(write.__name__, step, np.eye(200))
            except WriteError:
                print("kept")
        resource.setrlimit(resource.RLIMIT_FSIZE, (hard, hard))
        writer.close()
        print(*writer.stats()[:3])
    """
    output, _ = programs.run(tmp_path, source, tmp_path / "run")
    assert output == "kept\n" * 6 + "7 0 0\n"
    assert (tmp_path / "run" / "projector_config.pbtxt").exists()


def test_a_file_in_the_way_costs_one_embedding_and_keeps_the_earlier_ones(tmp_path):
    (tmp_path / "00002").touch()
    with EventWriter(tmp_path) as writer:
        writer.write_embedding("words", 1, np.eye(2))
        listed = (tmp_path / "projector_config.pbtxt").read_text()
        with pytest.warns(AsynclogWarning, match="'words'.*dropped"):
            writer.write_embedding("words", 2, np.eye(2))
        writer.write_scalar("x", 3, 1.0)
    assert (steps_of(tmp_path), writer.stats()[:3]) == ([3], (2, 1, 0))
    assert (tmp_path / "projector_config.pbtxt").read_text() == listed


async def test_an_unused_record_writer_on_stalled_storage_closes(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(WriteError, match="no progress"):
        await AsyncRecordWriter(tmp_path / "pipe", close_timeout=0.01).close()
    os.close(os.open(tmp_path / "pipe", os.O_RDONLY | os.O_NONBLOCK))  # frees the thread


@pytest.mark.parametrize("error", [asyncio.CancelledError, SystemExit, KeyboardInterrupt])
def test_a_stream_may_raise_anything_and_has_then_failed_for_good(error):
    class Stream:
        def write(self, data):
            raise error

    writer = EventWriter.from_writer(Stream())
    with pytest.raises(WriteError, match=f"{error.__name__}.*failed for good"):
        writer.write_scalar("x", 0, 1.0)
    with pytest.raises(WriteError, match="1 event was lost"):
        writer.close()


class Unreadable:
    def __array__(self, *args, **kwargs):
        raise KeyError("gone")

    __index__ = __array__

    def to_dict(self):
        raise KeyError("gone")


@pytest.mark.parametrize(
    "write",
    [
        lambda writer: writer.write_scalar("x", 0, Unreadable()),
        lambda writer: writer.write_scalar("x", Unreadable(), 1),
        lambda writer: writer.write_scalars(0, {"x": Unreadable()}),
        lambda writer: writer.write_image("x", 0, Unreadable()),
        lambda writer: writer.write_hparams(Unreadable()),
    ],
)
async def test_a_value_that_raises_when_it_is_read_is_invalid(tmp_path, write):
    async with AsyncEventWriter(tmp_path) as writer:
        with pytest.raises(InvalidValueError, match="gone"):
            await write(writer)
        with pytest.raises(InvalidValueError, match="gone"):
            write(writer.nowait)


def test_a_users_thread_may_have_a_name_like_ours(tmp_path):
    def log():
        with EventWriter(tmp_path) as writer:
            writer.write_histogram("x", 0, np.arange(10**6))
            seen.append(steps_of(tmp_path))

    seen, thread = [], threading.Thread(target=log, name="asynclog-mine")
    thread.start()
    thread.join()
    assert seen == [[0]]


@pytest.mark.parametrize("scheme", ["", "file://"])
@pytest.mark.slow
def test_many_keys_need_few_threads_and_descriptors(tmp_path, scheme):
    source = f"""
        import resource, threading
        os.environ["XDG_CACHE_HOME"] = logdir + "-cache"
        resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64))
        with SummaryWriter({scheme!r} + logdir) as writer:
            for step in range(3):
                writer.add_scalars("k", dict.fromkeys(range(150), 1.0), step)
                writer.flush()
            open(sys.argv[0]).close()
            print(threading.active_count())
    """
    run = tmp_path / "run"
    output, errors = programs.run(tmp_path, source, run)
    assert (int(output) < 30, errors) == (True, "")
    for key in range(150):
        assert steps_of(run / f"k_{key}") == [0, 1, 2]
        assert scheme or len(files_of(run / f"k_{key}")) == 1  # a URL's files end by the clock


@pytest.mark.slow
def test_sub_runs_share_one_time_limit_and_each_reports_its_loss(tmp_path, monkeypatch, disk):
    config = "asynclog.summary_writer._CONFIG"
    settings = {"auto_flush": False, "flush_interval": 60, "on_error": "warn", "close_timeout": 0.5}
    monkeypatch.setattr(config, EventWriterConfig(**settings))
    writer = SummaryWriter(tmp_path, flush_secs=60)
    disk.stall()
    # One after another, these would outlast the test's own limit.
    writer.add_scalars("k", dict.fromkeys(range(1000), 1.0), 0)
    with pytest.warns(AsynclogWarning) as caught:
        writer.close()
    disk.repair()
    assert sum("1 event was lost" in str(warning.message) for warning in caught) == 1000


@pytest.mark.parametrize("steps", [(9, 5, 7), (5, 9, 7)], ids=["late", "then a late one"])
@pytest.mark.slow
def test_with_late_steps_a_large_event_that_does_not_fit_costs_only_itself(tmp_path, steps):
    write = f"""
for step, size in zip({steps}, (1, 50_000, 1)):
    writer.write_tensor("big", step, rng.random(size))
    writer.write_scalar("y", 0, 1.0)
"""
    source = SMALL_DISK.replace("on_error", 'out_of_order="insert", on_error')
    output, _ = programs.run(tmp_path, source.format(write), tmp_path / "run")
    assert (output, steps_of(tmp_path / "run", "x")) == ("105 1 0\n", list(range(100)))
    assert set(steps_of(tmp_path / "run", "big")) == {steps[0], 7}
