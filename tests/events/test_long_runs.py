"""`max_files`, and other settings that only some constructors take."""

import io

import pytest

from asynclog import (
    AsynclogWarning,
    EventWriter,
    InvalidValueError,
    read_hparams,
    read_scalars,
    read_values,
)
from asynclog._events import files
from asynclog.proto import Event
from tests.events.curves import attempt, shown
from tests.support.logs import events_of, files_of, steps_of
from tests.support.tensorboard import LOADERS, TensorBoard

BOUNDED = {"max_file_bytes": 1000, "max_files": 3}


def test_max_files_deletes_only_this_writers_own_files(tmp_path, monkeypatch):
    monkeypatch.setattr(files, "_READING_SECONDS", 0)
    with EventWriter(tmp_path) as earlier:
        earlier.write_scalar("old", 0, 1)
    (tmp_path / "checkpoint").touch()
    with EventWriter(tmp_path, **BOUNDED) as writer:
        for step in range(500):
            writer.write_scalar("x", step, 1)
            assert len(files_of(tmp_path)) <= 1 + 3
        writer.flush(durable=True)
    kept = steps_of(tmp_path, "x")
    assert 50 < len(kept) < 90 and kept == list(range(500))[-len(kept) :]
    assert (steps_of(tmp_path, "old"), (tmp_path / "checkpoint").exists()) == ([0], True)


@pytest.mark.slow
@pytest.mark.parametrize("loader", LOADERS)
def test_what_is_left_still_shows_the_hparams_and_the_layout(tmp_path, loader):
    with EventWriter(tmp_path / "run", auto_flush=False, **BOUNDED) as writer:
        writer.write_hparams({"lr": 0.5})
        for title in ("first", "last"):
            writer.write_layout({title: {"chart": ["x"]}})
        for step in range(500):
            writer.write_scalar("x", step, 1)
    assert steps_of(tmp_path / "run", "x")[0] > 400
    with TensorBoard(tmp_path, loader) as board:
        layout = board.json("custom_scalars/layout")
        request = '{"experimentName": ""}'
        hparams = board.json("hparams/experiment", lambda e: e.get("hparamInfos"), request=request)
    assert [category["title"] for category in layout["category"]] == ["last"]
    assert [column["name"] for column in hparams["hparamInfos"]] == ["lr"]


def test_hparams_that_come_as_an_event_last_too(tmp_path):
    with EventWriter(tmp_path / "source") as source:
        source.write_hparams({"lr": 0.5})
    with EventWriter(tmp_path / "run", **BOUNDED) as writer:
        writer.write_event(events_of(tmp_path / "source")[-1])
        for step in range(200):
            writer.write_event(Event(wall_time=1, step=step))
    assert next(read_values(tmp_path / "run", kinds=["hparams"])).value == {"lr": 0.5}


@pytest.mark.parametrize(
    "make",
    [
        lambda path: EventWriter(path, max_files=2),
        lambda path: EventWriter(path, max_file_bytes=9, max_files=0),
        lambda path: EventWriter(path, max_file_bytes=9, max_files=1.5),
        lambda path: EventWriter(path.as_uri(), **BOUNDED),
        lambda path: EventWriter.create(path / "log", max_files=2),
        lambda path: EventWriter.from_writer(io.BytesIO(), max_files=2),
    ],
)
def test_elsewhere_max_files_is_refused_by_name(tmp_path, make):
    with pytest.raises(InvalidValueError, match="max_files"):
        make(tmp_path)


@pytest.mark.parametrize(
    "setting",
    [
        {"upload_interval": 1},
        {"max_spool_bytes": 9},
        {"spool_dir": "a"},
        {"storage_options": {1: 2}},
    ],
)
def test_a_local_directory_refuses_the_settings_of_a_url(tmp_path, setting):
    for make in EventWriter, EventWriter.from_prefix:
        with pytest.raises(InvalidValueError, match=f"{min(setting)} means nothing for a local"):
            make(tmp_path, **setting)
    EventWriter(tmp_path, storage_options={}).close()


@pytest.mark.slow
def test_a_live_python_loader_gets_time_to_read_each_file(tmp_path, monkeypatch):
    monkeypatch.setattr(files, "_READING_SECONDS", 3600)
    settings = {"max_file_bytes": 1000, "max_files": 2}
    with EventWriter(tmp_path, **settings) as writer, TensorBoard(tmp_path, "python") as board:
        for end in (100, 200):
            for step in range(end - 100, end):
                writer.write_scalar("x", step, 1)
            board.expect_scalars(".", "x", [(step, 1) for step in range(end)])
    assert len(files_of(tmp_path)) == 2


def test_large_hparams_leave_room_for_events_and_the_latest_last(tmp_path):
    with pytest.warns(AsynclogWarning, match="first"), EventWriter(tmp_path, **BOUNDED) as writer:
        for notes in ("a" * 2000, "b"):
            writer.write_hparams({"notes": notes})
        for step in range(200):
            writer.write_scalar("x", step, 1)
    assert len(shown(tmp_path)) > 40
    assert read_hparams(tmp_path) == {".": {"notes": "b"}}


def test_max_files_keeps_the_file_in_which_a_resume_goes_back(tmp_path):
    attempt(tmp_path, range(20), 0)
    attempt(tmp_path, range(10, 300), 1, **BOUNDED)
    series = read_scalars(tmp_path)["."]["x"]
    assert series.steps[series.values == 0].tolist() == list(range(10))
    assert len(files_of(tmp_path)) == 1 + 1 + 3


def test_max_files_spares_no_file_for_a_resumes_repeats(tmp_path):
    attempt(tmp_path, range(5))
    attempt(tmp_path, [step // 2 for step in range(10, 150)], **BOUNDED)
    assert len(files_of(tmp_path)) == 1 + 3


def test_max_files_keeps_the_marker_of_a_resume(tmp_path):
    with EventWriter(tmp_path) as earlier:
        for step in range(20):
            earlier.write_scalar("stale", step, 1)
    with EventWriter(tmp_path, purge_step=10, **BOUNDED) as writer:
        for step in range(10, 500):
            writer.write_scalar("x", step, 1)
    assert [e.step for e in events_of(tmp_path) if e.HasField("session_log")] == [10, 10]
    assert len(files_of(tmp_path)) == 1 + 1 + 3
