"""The quick way of scalars, through the writers."""

import itertools
import signal

import numpy as np
import pytest

from asynclog import (
    AsyncEventWriter,
    AsynclogWarning,
    EventWriter,
    InvalidValueError,
    SummaryWriter,
    WriterClosedError,
    read_events,
    read_values,
)
from asynclog._core.appender import IS_COMPILED
from tests.support import programs
from tests.support.waiting import until


def points(logdir):
    return [(value.tag, value.step, value.value) for value in read_values(logdir)]


@pytest.mark.skipif(not IS_COMPILED, reason="the extension is not in use")
@pytest.mark.parametrize("auto_flush", [True, False])
async def test_known_tags_need_no_python_encoder(tmp_path, monkeypatch, auto_flush):
    writer = AsyncEventWriter(tmp_path / "async", auto_flush=auto_flush)
    sync = EventWriter(tmp_path / "sync", auto_flush=auto_flush)
    drop_in = SummaryWriter(tmp_path / "drop-in")
    await writer.write_scalar("p/a", 0, 0)
    sync.write_scalar("p/a", 0, 0)
    drop_in.add_scalar("p/a", 0, 0)
    await writer.flush()
    sync.flush()
    drop_in.flush()

    monkeypatch.delattr("asynclog._events.scalars.encode")
    await writer.write_scalar("p/a", 1, 1)
    await writer.write_scalars(2, {"a": np.float32(2)}, prefix="p")
    await writer.log((3, 1e9), {"p": {"a": 3.0, "b": None}})
    for face, step in ((writer.nowait, 4), (sync, 1), (sync, 4)):
        face.write_scalar("p/a", step, step)
        face.write_scalars(step + 1, {"p/a": step + 1})
        face.log(step + 2, {"p/a": step + 2})
    for step in range(1, 7):
        drop_in.add_scalar("p/a", step, step, walltime=1e9 if step % 2 else None)
    await writer.close()
    sync.close()
    drop_in.close()
    for run in tmp_path.iterdir():
        assert points(run) == [("p/a", step, step) for step in range(7)]


@pytest.mark.parametrize(
    ("step", "value"), [(2**63, 1), (1.0, 1), ((1, 1e12), 1), (1, "1"), (1, None), (1, np.ones(2))]
)
def test_bad_input_raises_the_same_for_a_known_tag(tmp_path, step, value):
    messages = []
    with EventWriter(tmp_path) as writer:
        for good_step in (-1, 0):
            with pytest.raises(InvalidValueError) as caught:
                writer.write_scalar("a", step, value)
            messages.append(str(caught.value))
            writer.write_scalar("a", good_step, 1)
    assert messages[0] == messages[1]
    assert points(tmp_path) == [("a", -1, 1), ("a", 0, 1)]


def test_a_known_tag_still_warns_of_overflow_and_is_refused_after_close(tmp_path):
    with EventWriter(tmp_path) as writer:
        writer.write_scalar("a", 0, 1)
        with pytest.warns(AsynclogWarning, match="beyond the range"):
            writer.write_scalar("a", 1, 1e39)
    with pytest.raises(WriterClosedError):
        writer.write_scalar("a", 2, 1)
    assert points(tmp_path) == [("a", 0, 1), ("a", 1, np.inf)]


def test_scalars_never_overtake_other_kinds(tmp_path):
    tags = ["text" if step % 7 == 3 else "a" for step in range(500)]
    with EventWriter(tmp_path, auto_flush=False, max_file_bytes=5000) as writer:
        for step, tag in enumerate(tags):
            if tag == "text":
                writer.write_text(tag, step, "words")
            else:
                writer.write_scalar(tag, step, 1)
    events = itertools.chain(*map(read_events, sorted(tmp_path.iterdir())))
    assert [event.step for event in events if event.summary.value] == list(range(500))


def test_the_drop_in_stores_a_scalar_before_it_returns(tmp_path):
    """A crowded machine can miss the bound any number of times, so one success has to do."""
    steps = itertools.count(1)
    with SummaryWriter(tmp_path) as writer:
        writer.add_scalar("a", 1, 0)
        writer.flush()
        (file,) = tmp_path.iterdir()

        def is_stored_at_once():
            writer.flush()
            size = file.stat().st_size
            writer.add_scalar("a", 1, next(steps))
            return file.stat().st_size > size

        until(is_stored_at_once)


@pytest.mark.slow
def test_the_first_scalars_of_the_drop_in_survive_sigterm(tmp_path):
    source = """
        import signal
        from asynclog._events import file_writer

        file_writer._FIRST_WAIT_SECONDS = 50  # however crowded the machine is
        writer = SummaryWriter(logdir)
        writer.add_scalar("a", 1, 0)
        writer.add_scalars("b", {"x": 2, "y": 3}, 0)
        signal.raise_signal(signal.SIGTERM)
    """
    programs.run(tmp_path, source, tmp_path / "run", status=-signal.SIGTERM)
    assert sorted(points(tmp_path / "run")) == [("a", 0, 1), ("b", 0, 2), ("b", 0, 3)]


def test_the_drop_in_goes_on_while_the_disk_is_stalled(tmp_path, disk):
    with SummaryWriter(tmp_path) as writer:
        writer.add_scalar("a", 1, 0)
        writer.flush()
        disk.stall()
        for step in range(1, 300):
            writer.add_scalar("a", 1, step)
            writer.add_scalars("b", {step % 3: 1}, step)
        assert len(points(tmp_path)) == 1
        disk.repair()
    assert len(points(tmp_path)) == 599
