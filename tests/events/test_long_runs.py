"""`max_files`, and hparams across resumes."""

import io

import pytest

from asynclog import AsynclogWarning, EventWriter, InvalidValueError, read_scalars, read_values
from asynclog.proto import Event
from tests.support.logs import events_of, files_of, steps_of
from tests.support.tensorboard import LOADERS, TensorBoard
from tests.support.waiting import until

BOUNDED = {"max_file_bytes": 1000, "max_files": 3}


def test_max_files_deletes_only_this_writers_own_files(tmp_path):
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


@pytest.mark.parametrize("is_url", [False, True])
def test_hparams_that_change_on_a_resume_get_a_warning(tmp_path, is_url, recwarn):
    def resume(hparams):
        run = (tmp_path / "run").as_uri() if is_url else tmp_path / "run"
        with EventWriter(run, spool_dir=tmp_path / "spool") as writer:
            writer.write_scalar("x", 0, 1)
            writer.write_hparams(hparams)
            if hparams["lr"] != 1:
                until(lambda: writer.flush() or recwarn)

    for hparams in ({"lr": 1, "net": "a"}, {"net": "a", "lr": 1.0}):
        resume(hparams)
    assert not recwarn
    resume({"lr": 2, "net": "a"})
    assert "['lr'] changed" in str(recwarn.pop(AsynclogWarning).message)


def test_max_files_keeps_the_marker_of_a_resume(tmp_path):
    with EventWriter(tmp_path) as earlier:
        for step in range(20):
            earlier.write_scalar("stale", step, 1)
    with EventWriter(tmp_path, purge_step=10, **BOUNDED) as writer:
        for step in range(10, 500):
            writer.write_scalar("x", step, 1)
    assert read_scalars(tmp_path)["."]["stale"].steps.tolist() == list(range(10))
    assert len(files_of(tmp_path)) == 1 + 1 + 3
