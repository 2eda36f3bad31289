"""What holds for every kind: three faces, a copy at the call, and encoding on the worker."""

import threading

import numpy as np
import pytest

from asynclog import AsyncEventWriter, EventWriter, InvalidValueError, read_events
from asynclog._formats import wire
from asynclog._summaries import embedding, mesh, pr_curve, text, video
from asynclog.proto import GraphDef
from tests.support.logs import events_of

WHEN = (3, 1e9)


def calls(writer, array, rows):
    yield writer.write_text("text", WHEN, "words", markdown=False)
    yield writer.write_table("table", WHEN, rows)
    yield writer.write_pr_curve("pr", WHEN, array > 0.5, array, weights=array)
    yield writer.write_video("video", WHEN, array, fps=4)
    yield writer.write_mesh("mesh", WHEN, array, colors=array)
    yield writer.write_embedding("vectors", WHEN, array[:, 0], labels=rows, images=array)
    yield writer.write_layout({"a": {"b": ["c"]}})
    yield writer.write_graph(GraphDef(node=[{"name": "x"}]))


def inputs():
    return np.random.default_rng(0).random((2, 5, 3)), [["a"], ["b"]]


def stored(writer):
    events = [(event.step, event.summary, event.graph_def) for event in read_events(writer.path)]
    files = {path.name: path.read_bytes() for path in writer.path.parent.glob("*/*/*")}
    assert (len(events), len(files)) == (9, 3)
    return events, files


async def test_all_faces_store_the_input_as_it_was_at_the_call(tmp_path):
    with EventWriter(tmp_path / "sync") as plain:
        list(calls(plain, *inputs()))
    async with AsyncEventWriter(tmp_path / "async") as awaited:
        for call in calls(awaited, *inputs()):
            await call
    array, rows = inputs()
    async with AsyncEventWriter(tmp_path / "nowait", auto_flush=False, flush_interval=60) as queued:
        list(calls(queued.nowait, array, rows))
        np.testing.assert_array_equal(array, inputs()[0])
        array[:], rows[0][0] = 0, "changed"
    assert stored(plain) == stored(awaited) == stored(queued)


def test_encoding_runs_off_the_calling_thread(log, monkeypatch):
    threads = []

    def spy_on(module, name):
        encode = getattr(module, name)

        def spy(*args):
            threads.append(threading.current_thread())
            return encode(*args)

        monkeypatch.setattr(module, name, spy)

    for module in (embedding, mesh, pr_curve, video):
        spy_on(module, "_encode")
    spy_on(text, "_encode_table")
    list(calls(log.writer, *inputs()))
    assert len(threads) == 5
    assert threading.current_thread() not in threads


@pytest.mark.parametrize("side", [8, 300])
def test_a_waiting_caller_encodes_only_what_is_small(tmp_path, monkeypatch, side):
    threads = []
    monkeypatch.setattr(wire, "summary", lambda *values: spy(values))

    def spy(values):
        threads.append(threading.current_thread())
        return wire.field(wire.EVENT_SUMMARY, *values)

    array = np.random.default_rng(0).random((side, side))
    original = array.copy()
    for auto_flush in True, False:
        with EventWriter(tmp_path / str(auto_flush), auto_flush=auto_flush) as writer:
            writer.write_scalar("first", WHEN, 1)
            writer.flush()
            threads.clear()
            writer.write_histogram("histogram", WHEN, array)
            writer.write_image("image", WHEN, array)
            writer.write_audio("audio", WHEN, array.ravel(), sample_rate=8000)
        assert threads.count(threading.current_thread()) == (3 if auto_flush and side == 8 else 0)
    np.testing.assert_array_equal(array, original)
    assert events_of(tmp_path / "True")[1:] == events_of(tmp_path / "False")[1:]


def test_a_disabled_writer_looks_at_nothing(tmp_path):
    with EventWriter(tmp_path / "run", enabled=False) as writer:
        writer.write_hparams(None)
        writer.write_embedding("vectors", 0.5, None)
    assert list(tmp_path.iterdir()) == []


def test_a_tag_holds_one_kind(log):
    log.writer.write_text("tag", 0, "text")
    log.writer.write_table("tag", 1, [["a table is text too"]])
    with pytest.raises(InvalidValueError, match="already holds text"):
        log.writer.write_pr_curve("tag", 2, [1], [1])
