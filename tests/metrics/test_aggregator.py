import asyncio
import contextlib
import json
import math
import os
import threading
import time
import tracemalloc
import warnings

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from asynclog import (
    Aggregator,
    AsyncEventWriter,
    AsynclogWarning,
    InvalidValueError,
    Metrics,
    WriteError,
    read_events,
    read_scalars,
    read_values,
)
from asynclog._metrics.sketch import Sketch
from asynclog.proto import Event
from tests.metrics.clocked import step_at, worker
from tests.support.logs import steps_of
from tests.support.tensorboard import LOADERS, TensorBoard
from tests.support.waiting import eventually, until


@contextlib.asynccontextmanager
async def aggregating(logdir, interval=math.inf):
    async with AsyncEventWriter(logdir) as writer, Aggregator(writer, interval=interval) as metrics:
        yield metrics


def logged(logdir):
    if not any(logdir.iterdir()):
        return {}
    run = read_scalars(logdir).get(".", {})
    return {tag: series.values.tolist() for tag, series in run.items()}


def histograms(logdir):
    values = [v for file in logdir.iterdir() for e in read_events(file) for v in e.summary.value]
    return [(value.tag, value.histo) for value in values if value.HasField("histo")]


async def test_exit_writes_one_step_of_each_kind(tmp_path):
    began_at = time.perf_counter()
    async with aggregating(tmp_path) as metrics:
        entered_at = time.perf_counter()
        for value in range(1, 101):
            metrics.observe("size", value)
        metrics.count("hits")
        metrics.count("hits", np.int64(4))
        metrics.gauge("depth", 7)
        metrics.gauge("depth", np.float16(3))
        inside = time.perf_counter() - entered_at
    found = logged(tmp_path)
    (rate,) = found.pop("hits/rate")
    assert 5 / (time.perf_counter() - began_at) <= rate <= 5 / inside
    assert found == {
        "size/count": [100],
        "size/mean": [50.5],
        "size/max": [100],
        "size/p50": [50],
        "size/p95": [95],
        "size/p99": [99],
        "hits/count": [5],
        "hits/total": [5],
        "depth": [3],
    }
    assert len({int(series.steps[0]) for series in read_scalars(tmp_path)["."].values()}) == 1
    ((tag, histogram),) = histograms(tmp_path)
    assert (tag, histogram.min, histogram.max, histogram.sum) == ("size", 1, 100, 5050)
    assert np.cumsum(histogram.bucket).tolist() == np.floor(histogram.bucket_limit).tolist()


async def test_an_idle_interval_counts_zero_and_keeps_the_gauge(tmp_path):
    async with aggregating(tmp_path, 0.01) as metrics:
        metrics.observe("size", 2)
        metrics.count("hits")
        metrics.gauge("depth", 7)
        await eventually(lambda: len(logged(tmp_path).get("depth", [])) >= 3)
    found = logged(tmp_path)
    idle = len(found["depth"]) - 1
    assert found["size/count"] == found["hits/count"] == [1] + [0] * idle
    assert set(found["depth"]) == {7}
    assert set(found["hits/total"]) == {1}
    assert found["size/p99"] == [2]
    assert len(histograms(tmp_path)) == 1


async def test_steps_rise_across_restarts(tmp_path):
    for restart in range(10):
        async with aggregating(tmp_path) as metrics:
            metrics.gauge("restart", restart)
    series = read_scalars(tmp_path)["."]["restart"]
    assert series.values.tolist() == list(range(10))
    assert (np.diff(series.steps) > 0).all()


async def test_threads_lose_no_count_while_intervals_end(tmp_path):
    def measure():
        for index in range(5000):
            metrics.observe("size", 1.0)
            metrics.count("hits")
            if index % 1000 == 0:  # go on once another interval has ended
                until(lambda before=metrics._began_at: metrics._began_at > before)

    async with aggregating(tmp_path, 0.001) as metrics:
        await asyncio.gather(*(asyncio.to_thread(measure) for _ in range(4)))
    found = logged(tmp_path)
    assert len(found["hits/count"]) > 1
    assert sum(found["size/count"]) == sum(found["hits/count"]) == 20_000
    assert sum(sum(histogram.bucket) for _, histogram in histograms(tmp_path)) == 20_000


async def test_a_count_is_exact_up_to_the_limit_of_float32(tmp_path):
    async with aggregating(tmp_path) as metrics:
        metrics.count("hits", 2**24 - 2)
        metrics.count("hits")
    assert logged(tmp_path)["hits/count"] == [2**24 - 1]


async def test_a_timer_covers_awaits_and_failures(tmp_path):
    async with aggregating(tmp_path) as metrics:
        began_at = time.perf_counter()
        with pytest.raises(KeyError), metrics.timer("work"):
            await asyncio.sleep(0.02)
            raise KeyError
        outer = time.perf_counter() - began_at
    assert 0.015 < logged(tmp_path)["work/max"][0] <= outer


def check_quantiles(values):
    sketch = Sketch()
    for value in values:
        sketch.add(value)
    sketch = sketch.fold()
    exact = np.quantile(values, [0.5, 0.95, 0.99], method="inverted_cdf")
    assert sketch.quantiles(0.5, 0.95, 0.99) == pytest.approx(exact, rel=0.004, abs=1e-38)
    histogram = sketch.histogram()
    assert sum(histogram.bucket) == len(values)
    assert (np.diff(histogram.bucket_limit) > 0).all()
    assert (histogram.min, histogram.bucket_limit[-1]) == (min(values), max(values))


@settings(derandomize=True, deadline=None, database=None)
@given(st.lists(st.floats(-3.4028234e38, 3.4028234e38), min_size=1))
def test_percentiles_of_any_numbers_are_within_their_bound(values):
    check_quantiles(values)


@pytest.mark.parametrize("shape", ["lognormal", "normal", "standard_cauchy", "poisson"])
def test_percentiles_of_long_streams_are_within_their_bound(shape):
    check_quantiles(getattr(np.random.default_rng(0), shape)(size=20_000).tolist())


@pytest.mark.slow
async def test_memory_does_not_grow_with_traffic(tmp_path):
    values = np.random.default_rng(0).lognormal(size=10_000).tolist()
    async with aggregating(tmp_path) as metrics:
        for value in values:
            metrics.observe("size", value)
        tracemalloc.start()
        for value in values * 5:
            metrics.observe("size", value)
        grown, _ = tracemalloc.get_traced_memory()
        tracemalloc.stop()
    assert grown < 50_000  # keeping the values would take 400,000


async def test_tags_past_the_limit_are_dropped_with_one_warning(tmp_path):
    async with aggregating(tmp_path) as metrics:
        with pytest.warns(AsynclogWarning, match="'t1000'.*limit of 1,000 tags") as said:
            for index in range(1100):
                metrics.gauge(f"t{index}", 1)
        metrics.gauge("t0", 2)
    found = logged(tmp_path)
    assert (len(said), len(found), found["t0"]) == (1, 1000, [2])


@pytest.mark.parametrize("method", ["observe", "count", "gauge"])
@pytest.mark.parametrize(
    ("tag", "value", "message"),
    [
        ("x", 10**400, "expected one number"),
        ("x", "1", "expected one number, got '1'"),
        ("x", None, "expected one number, got None"),
        ("x", np.zeros(2), "expected one number"),
        ("", 1, "the tag is empty"),
        (404, 1, "a tag is a string"),
        (["x"], 1, "a tag is a string"),
    ],
)
async def test_bad_input_warns_once_and_spoils_nothing(tmp_path, method, tag, value, message):
    if method == "observe" and isinstance(value, np.ndarray):
        value, message = value.astype(str), "expected real numbers"  # it takes arrays of numbers
    async with aggregating(tmp_path) as metrics:
        measure = getattr(metrics, method)
        measure("x", 1)
        with pytest.warns(AsynclogWarning, match=message) as said:
            measure(tag, value)
            measure(tag, value)
    assert [warning.filename for warning in said] == [__file__]
    assert logged(tmp_path)["x" if method == "gauge" else "x/count"] == [1]


@pytest.mark.parametrize(("method", "tag"), [("count", "x"), ("gauge", "x"), ("gauge", "x/max")])
async def test_two_calls_cannot_share_a_chart(tmp_path, method, tag):
    async with aggregating(tmp_path) as metrics:
        metrics.observe("x", 1)
        with pytest.warns(AsynclogWarning, match=r"is taken by observe\('x'\)"):
            getattr(metrics, method)(tag, 5)
    assert logged(tmp_path)["x/max"] == logged(tmp_path)["x/count"] == [1]


async def test_a_warning_that_is_an_error_still_fails_no_request(tmp_path, capsys):
    async with aggregating(tmp_path) as metrics:
        with warnings.catch_warnings():
            warnings.simplefilter("error")
            metrics.observe("x", None)
    assert "expected one number" in capsys.readouterr().err


async def test_values_outside_the_block_are_dropped_with_a_warning(tmp_path):
    async with aggregating(tmp_path) as metrics:
        metrics.count("hits")
    with pytest.warns(AsynclogWarning, match="not running"):
        metrics.count("hits")


async def test_steps_wait_out_failing_storage(tmp_path):
    (tmp_path / "run").touch()
    with pytest.warns(AsynclogWarning, match="keeps its records"):
        writer = AsyncEventWriter(tmp_path / "run", flush_interval=0.01)
        async with Aggregator(writer, interval=0.01) as metrics:
            metrics.count("hits", 2)
            await eventually(lambda: writer.stats().errors >= 2)
            metrics.count("hits", 3)
            (tmp_path / "run").unlink()
        await writer.close()
    assert sum(logged(tmp_path / "run")["hits/count"]) == 5


async def test_exit_does_not_hang_on_stalled_storage():
    class Stalled:
        async def write(self, data):
            await release.wait()

    release = asyncio.Event()
    writer = AsyncEventWriter.from_writer(Stalled(), close_timeout=0.3)
    with pytest.warns(AsynclogWarning, match="queued but not stored"):
        async with Aggregator(writer) as metrics:
            metrics.count("hits")
    release.set()
    await writer.flush()
    assert writer.stats().written == 1
    with contextlib.suppress(WriteError):  # closing itself may miss so short a limit
        await writer.close()


async def test_a_closed_writer_is_a_warning(tmp_path):
    writer = AsyncEventWriter(tmp_path)
    with pytest.warns(AsynclogWarning, match="the writer is closed"):
        async with Aggregator(writer) as metrics:
            metrics.count("hits")
            await writer.close()


async def test_a_tag_that_the_writer_refuses_spares_the_others(tmp_path):
    async with AsyncEventWriter(tmp_path) as writer:
        await writer.write_histogram("x", 0, [1, 2])
        with pytest.warns(AsynclogWarning, match="already holds histograms"):
            async with Aggregator(writer) as metrics:
                metrics.gauge("x", 1)
                metrics.gauge("y", 2)
    assert logged(tmp_path) == {"y": [2]}


async def test_cancelling_twice_still_writes_the_last_step(tmp_path):
    async def serve():
        async with Aggregator(writer) as metrics:
            for index in range(20):
                metrics.gauge(f"t{index}", 1)
            await asyncio.Event().wait()

    async with AsyncEventWriter(tmp_path) as writer:
        task = asyncio.create_task(serve())
        for _ in range(2):
            await asyncio.sleep(0)
            task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task
    assert len(logged(tmp_path)) == 20


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
async def test_a_forked_child_is_told_and_does_not_hang(tmp_path):
    class Slow(str):
        def __hash__(self):  # runs under the aggregator's lock
            inside.set()
            release.wait()
            return super().__hash__()

    inside, release = threading.Event(), threading.Event()
    async with aggregating(tmp_path) as metrics:
        thread = threading.Thread(target=metrics.count, args=[Slow("hits")])
        thread.start()
        inside.wait()
        if (child := os.fork()) == 0:
            with warnings.catch_warnings(record=True) as said:
                warnings.simplefilter("always")
                metrics.count("hits")
            os._exit(0 if said and "not running" in str(said[0].message) else 1)
        release.set()
        thread.join()
        assert os.waitpid(child, 0)[1] == 0
    assert logged(tmp_path)["hits/count"] == [1]


@pytest.mark.parametrize("interval", [0, -1, math.nan, "10", None, True])
def test_a_bad_interval_is_refused(tmp_path, interval):
    with pytest.raises(InvalidValueError, match="interval is"):
        Aggregator(AsyncEventWriter(tmp_path), interval=interval)


def test_a_directory_is_no_writer(tmp_path):
    with pytest.raises(InvalidValueError, match="expected an AsyncEventWriter, got a str"):
        Aggregator(str(tmp_path))


@pytest.mark.parametrize("tag", [None, 0.5, ["a"]])
async def test_a_tag_that_is_no_string_gets_no_hint_of_a_step(tmp_path, tag):
    async with aggregating(tmp_path) as metrics:
        with pytest.warns(AsynclogWarning, match="a tag is a string, not [^;]*$"):
            metrics.count(tag)


async def test_intervals_end_on_multiples_of_the_wall_clock(tmp_path):
    async with aggregating(tmp_path, 0.05) as metrics:
        metrics.count("hits")
        await eventually(lambda: len(logged(tmp_path).get("hits/count", [])) >= 3)
    series = read_scalars(tmp_path)["."]["hits/count"]
    assert not ((series.wall_times[:-1] * 1000).round() % 50).any()
    assert (np.diff(series.steps) > 0).all()


async def test_aggregators_that_start_apart_share_steps_in_seconds(tmp_path):
    for name, start in (("a", 1), ("b", 7)):
        async with worker(tmp_path / name, start) as metrics:
            metrics.count("hits")
            await metrics.run_until(25)
        assert steps_of(tmp_path / name) == [step_at(10), step_at(20), step_at(25)]


@pytest.mark.parametrize("padding", [0, 200_000])
async def test_a_restart_stays_above_the_stored_steps_when_the_clock_is_behind(tmp_path, padding):
    async with worker(tmp_path, 100) as metrics:
        metrics.count("hits")
    async with AsyncEventWriter(tmp_path) as writer:
        await writer.write_text("notes", 2**30, "x" * padding)
    async with worker(tmp_path, 50) as metrics:
        metrics.count("hits")
    assert steps_of(tmp_path, "hits/count") == [step_at(100), step_at(100) + 1]


async def test_a_run_with_millisecond_steps_goes_on_in_milliseconds(tmp_path):
    earlier = Event(step=step_at(0) * 1000, wall_time=step_at(0))
    earlier.summary.value.add(tag="hits/count", simple_value=1)
    async with AsyncEventWriter(tmp_path) as writer:
        await writer.write_event(earlier)
    for start in (5, 25):
        async with worker(tmp_path, start) as metrics:
            metrics.count("hits")
            await metrics.run_until(start + 7)
    found = read_scalars(tmp_path)
    assert list(found) == ["."]
    expected = [step_at(seconds) * 1000 for seconds in (0, 10, 12, 30, 32)]
    assert found["."]["hits/count"].steps.tolist() == expected
    with pytest.warns(AsynclogWarning, match="HParams table fails.*new directory"):
        async with worker(tmp_path, 40) as metrics:
            await metrics._writer.write_hparams({"lr": 0.1})


@pytest.mark.slow
@pytest.mark.parametrize("loader", LOADERS)
async def test_the_hparams_table_shows_an_aggregators_charts(tmp_path, loader):
    async with AsyncEventWriter(tmp_path / "run") as writer:
        async with Aggregator(writer, interval=0.01) as metrics:
            metrics.gauge("depth", 7)
            await eventually(lambda: writer.stats().written > 1)
        await writer.write_hparams({"lr": 0.5})
    request = json.dumps({"allowedStatuses": ["STATUS_UNKNOWN"], "sliceSize": 10})

    def is_complete(answer):
        groups = answer["sessionGroups"]
        return [[metric["value"] for metric in group["metricValues"]] for group in groups] == [[7]]

    with TensorBoard(tmp_path, loader) as board:
        answer = board.json("hparams/session_groups", is_complete, request=request)
    assert answer["sessionGroups"][0]["hparams"] == {"lr": 0.5}


async def test_if_the_run_cannot_be_read_in_time_the_last_step_hides_nothing(tmp_path, monkeypatch):
    async def serve():
        async with Aggregator(writer) as metrics:
            metrics.count("hits")

    def stalled(size):
        release.wait()
        return []

    release = threading.Event()
    async with AsyncEventWriter(tmp_path) as writer:
        monkeypatch.setattr(writer._handle, "last_events", stalled)
        task = asyncio.create_task(serve())
        await asyncio.sleep(0)
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task
        release.set()
    (step,) = steps_of(tmp_path, "hits/count")
    assert step > 10**12  # above any earlier step, in either unit


async def test_it_has_every_gathering_method_of_metrics(tmp_path):
    theirs = Metrics()
    theirs.observe("loss", 1)
    async with worker(tmp_path) as metrics:
        metrics.observe("loss", 2, weight=3)
        metrics.merge(theirs)
        metrics.sample("queries", {"text": "red shoes"}, keep=2)
        await metrics.run_until(15)
        with pytest.warns(AsynclogWarning) as said:
            metrics.sample("queries", None)
            metrics.merge({})
            metrics.observe("loss", 1, weight=-1)
    assert [str(warning.message).split()[0] for warning in said] == ["sample", "merge", "observe"]
    assert logged(tmp_path)["loss/mean"] == [1.75]
    (table,) = read_values(tmp_path, kinds="text")
    assert (table.step, table.value) == (step_at(10), [["text"], ["red shoes"]])


async def test_divergence_shows_and_passes(tmp_path):
    async with worker(tmp_path) as metrics:
        metrics.observe("loss", [math.nan] * 99 + [1])
        metrics.gauge("norm", math.nan)
        metrics.count("tokens", math.inf)
        await metrics.run_until(10)
        metrics.observe("loss", 2)
        metrics.count("tokens", 3)
        await metrics.run_until(11)
    found = logged(tmp_path)
    assert found["loss/mean"] == pytest.approx([math.nan, 2], nan_ok=True)
    assert (found["loss/count"], found["loss/nonfinite"]) == ([100, 1], [99])
    assert found["loss/p99"] == [1, 2]
    assert np.isnan(found["norm"]).all()
    assert (found["tokens/count"], found["tokens/total"]) == ([math.inf, 3], [0, 3])


async def test_idle_tags_give_their_places_to_new_ones_the_longest_idle_first(tmp_path):
    async with worker(tmp_path) as metrics:
        for interval, (name, size) in enumerate([("a", 500), ("b", 500), ("c", 500)], 1):
            for index in range(size):
                metrics.gauge(f"{name}{index}", 1)
            await metrics.run_until(10 * interval)
    found = logged(tmp_path)
    lengths = {(tag[0], len(values)) for tag, values in found.items()}
    assert (len(found), lengths) == (1500, {("a", 2), ("b", 3), ("c", 2)})


async def test_an_idle_tag_can_be_used_by_another_method(tmp_path):
    async with worker(tmp_path) as metrics:
        metrics.observe("x", 5)
        await metrics.run_until(10)
        metrics.gauge("x/count", 8)
    assert logged(tmp_path)["x/count"] == [1, 8]


async def test_the_packages_tags_and_the_programs_do_not_crowd_each_other_out(tmp_path):
    async with worker(tmp_path) as metrics:
        metrics._reserve("routes/")
        for index in range(1000):
            metrics.gauge(f"routes/before{index}", 1)
            metrics.gauge(f"own{index}", 1)
        with pytest.warns(AsynclogWarning, match="limit of 1,000"):
            metrics.gauge("one more", 1)
        metrics.gauge("routes/after", 1)
    assert len(logged(tmp_path)) == 2001


async def test_a_gauge_of_the_programs_own_keeps_the_name_total(tmp_path):
    async with worker(tmp_path) as metrics:
        metrics.count("jobs")
        metrics.gauge("jobs/total", 40)
    assert [value.value for value in read_values(tmp_path, tags="jobs/total")] == [40]


async def test_stats_histograms_and_arrays(tmp_path):
    async with worker(tmp_path, stats=["sum", "p99.9"], histograms=False) as metrics:
        metrics.observe("x", np.arange(6).reshape(2, 3))
        metrics.gauge("x/max", 1)
        await metrics.run_until(3)
    assert logged(tmp_path) == {"x/sum": [15], "x/p99.9": [5], "x/max": [1]}
    assert histograms(tmp_path) == []
    assert read_scalars(tmp_path)["."]["x/sum"].steps.tolist() == [step_at(3)]


async def test_a_step_that_stands_still_or_fails_loses_nothing(tmp_path):
    steps = iter([np.int64(5), 5, None, 8, 8])
    with pytest.warns(AsynclogWarning, match="step= failed.*not None"):
        async with worker(tmp_path, step=steps.__next__) as metrics:
            for seconds in (10, 20, 30, 40, 45):
                metrics.count("hits", 9)
                await metrics.run_until(seconds)
    run = read_scalars(tmp_path)["."]
    assert dict(zip(run["hits/count"].steps, run["hits/count"].values, strict=True)) == {
        5: 9,
        8: 36,
    }
    assert run["hits/rate"].values[-1] == pytest.approx(36 / 35)
    assert run["hits/total"].values.tolist() == [9, 45]
    assert steps_of(tmp_path) == [5, 8]


async def test_a_step_that_never_comes_is_a_warning(tmp_path):
    with pytest.warns(AsynclogWarning) as said:
        async with worker(tmp_path, step=lambda: 1 / 0) as metrics:
            metrics.count("hits")
    assert "never got a step" in str(said[-1].message)


async def test_clock_steps_warn_of_a_purge_step_and_name_step(tmp_path):
    async def serve(run, **settings):
        async with AsyncEventWriter(run, purge_step=5) as writer, Aggregator(writer, **settings):
            pass

    await serve(tmp_path / "own", step=lambda: 5)
    with pytest.warns(AsynclogWarning, match="purge_step.*step=lambda") as said:
        await serve(tmp_path / "clock")
    assert len(said) == 1


def test_a_step_is_a_function(tmp_path):
    with pytest.raises(InvalidValueError, match="step is 5; use a function"):
        Aggregator(AsyncEventWriter(tmp_path), step=5)
