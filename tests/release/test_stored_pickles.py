"""What each release pickled keeps loading. Neither these files nor these values may change."""

import asyncio
import pickle
import pickletools
import shutil

import pytest

import asynclog
from asynclog import recordio
from tests.release.test_stored_data import FOLDERS, PICTURE
from tests.support.logs import steps_of


@pytest.fixture(params=FOLDERS, ids=lambda folder: folder.name)
def load(request, tmp_path, monkeypatch):
    # The pickles name their files through /proc/self/cwd, so that they load from any folder.
    monkeypatch.chdir(shutil.copytree(request.param, tmp_path / "stored"))
    return lambda name: pickle.loads((request.param / "pickles" / f"{name}.pickle").read_bytes())


def test_a_config(load):
    config = load("config")
    order = vars(config).get("out_of_order", "auto")  # 1.0 had no such setting
    settings = {"auto_flush": False, "max_file_bytes": 1000, "out_of_order": order}
    assert config == asynclog.EventWriterConfig(**settings)


def test_a_scalar_log(load):
    log = load("scalar_log")
    assert (type(log), type(log["."]["loss"])) == (asynclog.ScalarLog, asynclog.ScalarSeries)
    assert log["."]["loss"].values.tolist() == [1, 0.5, 0.25]


def test_logged_values(load):
    frame, tone, weights = load("values")
    assert (type(frame), frame.tag) == (asynclog.LoggedValue, "frame")
    assert frame.value.to_array().tolist() == PICTURE.tolist()
    assert (tone.value.sample_rate, weights.value.counts.sum()) == (8000, 4)


def test_tuples_and_errors(load):
    assert load("tuples") == [(3, 1.5), (1, 2, 3, 4), (0, 1, 2, 3)]
    kinds = [asynclog.EventMeta, asynclog.WriterStats, recordio.IRHeader]
    assert [*map(type, load("tuples"))] == kinds
    cut, full = load("errors")
    assert (type(cut), cut.offset, full.errno) == (asynclog.TruncatedDataError, 7, 28)


def test_datasets(load):
    images = load("image_dataset")
    assert [(image[0, 0, 0], label) for image, label in images] == [(0, 0), (1, 1), (2, 2)]
    by_number, by_text = load("indexed_recordio")
    assert (by_number.read_idx(5), by_text.read_idx("900000")) == (b"5", b"900000")
    assert list(by_number.keys) == [900000, 5]
    assert load("recordio").read() == b"5"
    assert [(len(records), records[1]) for records in load("indexed_records")] == [(2, b"")] * 2


def test_writers(load, tmp_path):
    sync, awaited, nowait = load("writers")
    with sync, load("summary_writer") as summaries:
        sync.write_scalar("x", 1, 1.0)
        summaries.add_scalar("x", 1.0, 2)
        summaries.add_scalars("s", {"a": 1.0, "b": 1.0}, 3)
        with pytest.warns(asynclog.AsynclogWarning, match="'new'"):
            summaries.add_scalar("new", "text", 2)
    asyncio.run(awaited.write_scalar("x", 4, 1.0))
    asyncio.run(awaited.close())
    assert type(nowait) is asynclog.NoWaitWriter
    runs = ["sync", "summaries", "summaries/s_a", "summaries/s_b", "async"]
    children = [next((tmp_path / "stored" / run).glob("*-[0-9]*")) for run in runs]
    assert [*map(steps_of, children)] == [[1], [2], [3], [3], [4]]


@pytest.mark.parametrize("load", FOLDERS[1:], indirect=True)
def test_rows_and_metrics(load):
    (row,) = load("rows")
    assert (type(row), row.metrics["loss"], row.last_step) == (asynclog.RunRow, 0.25, 2)
    metrics = load("metrics")
    metrics.observe("loss", 7)
    expected = {"loss/count": 4, "loss/mean": 4, "loss/max": 7, "tokens/count": 5, "lr": 0.25}
    assert metrics.summary().items() >= (expected | {"many/mean": 4999.5}).items()
    assert metrics.summary()["many/p50"] == pytest.approx(5000, rel=0.01)


@pytest.mark.parametrize("load", FOLDERS[1:], indirect=True)
@pytest.mark.parametrize("name", sorted(path.stem for path in FOLDERS[1].glob("*/*.pickle")))
def test_a_new_pickle_names_nothing_private(load, name):
    texts = [text for _, text, _ in pickletools.genops(pickle.dumps(load(name)))]
    modules = {text for text in texts if isinstance(text, str) and text.startswith("asynclog")}
    assert modules
    assert {module for module in modules if "._" in module} == set()
