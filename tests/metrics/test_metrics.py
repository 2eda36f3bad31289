import collections
import dataclasses
import decimal
import math
import os
import pickle
import random
import tempfile
import threading
import tracemalloc
import warnings

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from asynclog import AsynclogWarning, EventWriter, InvalidValueError, Metrics, read_values
from asynclog._metrics.sketch import Sketch

EXACT = ("count", "mean", "std", "min", "max", "sum")
ALL = (*EXACT, "p1", "p50", "p99", "p99.9")


def check(metrics, values, weights=None):
    values = np.asarray(values, np.float64)
    weights = np.ones(len(values)) if weights is None else np.asarray(weights, np.float64)
    found = {tag.removeprefix("x/"): value for tag, value in metrics.summary().items()}
    total = math.fsum(values * weights)
    mean, scale = total / weights.sum(), np.abs(values).max()
    std = math.sqrt(math.fsum(weights * (values - mean) ** 2) / weights.sum())
    assert (found["count"], found["min"], found["max"]) == (len(values), min(values), max(values))
    assert found["sum"] == pytest.approx(total, rel=1e-12, abs=1e-13 * scale * weights.sum())
    assert found["mean"] == pytest.approx(mean, rel=1e-12, abs=1e-13 * scale)
    assert found["std"] == pytest.approx(std, rel=1e-9, abs=1e-14 * scale + 1e-150)
    order = values.argsort()
    below = weights[order].cumsum()
    for stat in ALL[len(EXACT) :]:
        exact = values[order][below.searchsorted(float(stat[1:]) / 100 * below[-1])]
        assert found[stat] == pytest.approx(exact, rel=0.004, abs=1e-38)


def written(metrics, prefix=""):
    """The values that a write stores, by tag."""
    with tempfile.TemporaryDirectory() as logdir:
        with EventWriter(logdir) as writer:
            writer.write_metrics(1, metrics, prefix=prefix)
        return {value.tag: value.value for value in read_values(logdir)}


def table(metrics):
    return metrics.take()._table.series["rows"].rows()


def test_each_kind_gives_its_scalars_and_a_summary_takes_nothing():
    metrics = Metrics()
    for value in (1, np.float32(2), True, decimal.Decimal(4)):
        metrics.observe("reward", value)
    metrics.count("tokens", 5)
    metrics.count("tokens")
    metrics.gauge("queue", 9)
    metrics.gauge("queue", np.array([3]))
    metrics.sample("rows", ["a"])
    assert (
        metrics.summary()
        == metrics.summary()
        == {
            "reward/count": 4,
            "reward/mean": 2,
            "reward/std": np.std([1, 2, 1, 4]),
            "reward/min": 1,
            "reward/max": 4,
            "tokens/count": 6,
            "queue": 3,
        }
    )


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("shape", ["offset", "lognormal", "standard_cauchy", "poisson", "constant"])
def test_statistics_hold_however_the_values_are_split_and_merged(shape, weighted):
    rng = np.random.default_rng(0)
    made = {"offset": rng.normal(1e6, 2, 90_000), "constant": np.full(90_000, 0.1)}
    values = made[shape] if shape in made else getattr(rng, shape)(size=90_000)
    weights = rng.integers(1, 500, len(values))
    metrics = Metrics(ALL)
    for part in np.split(np.arange(len(values)), [3, 40, 1500, 3500, 9000]):
        worker = Metrics()
        for index in part if len(part) < 1500 else [part]:
            worker.observe("x", values[index], weights[index] if weighted else None)
        metrics.merge(pickle.loads(pickle.dumps(worker)))
    check(metrics, values, weights if weighted else None)


@pytest.mark.slow
@settings(derandomize=True, deadline=None, database=None)
@given(st.lists(st.lists(st.floats(-3e38, 3e38), min_size=1), min_size=1, max_size=5))
def test_statistics_of_any_merged_numbers(parts):
    metrics = Metrics(ALL)
    for part in parts:
        worker = Metrics()
        worker.observe("x", part)
        metrics.merge(worker)
    check(metrics, [value for part in parts for value in part])


@pytest.mark.parametrize("dtype", [bool, np.uint8, np.int64, np.float16, np.float32, ">f8"])
def test_arrays_of_any_type_and_layout(dtype):
    values = (np.arange(6000).reshape(60, 100) % 250).astype(dtype).T[::-1]
    metrics = Metrics(ALL)
    metrics.observe("x", values)
    metrics.observe("x", values[:2], weight=np.ones(60, dtype))
    check(metrics, [*values.ravel(), *values[:2].ravel()])


def test_an_array_may_change_after_the_call():
    metrics, values = Metrics(ALL), np.array([1.0, 2.0])
    metrics.observe("x", values)
    values[:] = 9
    check(metrics, [1, 2])


def test_a_weight_of_zero_masks_even_nan():
    metrics = Metrics(ALL)
    metrics.observe("x", [[1, math.nan], [3, 99]], weight=[True, False])
    metrics.observe("x", 50, weight=0)
    check(metrics, [1, 3])


def test_an_empty_array_counts_zero():
    metrics = Metrics()
    metrics.observe("x", [])
    assert written(metrics) == {"x/count": 0}


def test_a_narrow_distribution_keeps_its_shape_in_the_histogram():
    values = np.random.default_rng(0).normal(1e6, 2, 20_000)
    metrics = Metrics()
    for part in values.reshape(20, -1):
        metrics.observe("x", part)
    histogram = written(metrics)["x"]
    below = np.searchsorted(np.sort(values), histogram.right, "right")
    assert len(below) > 50
    assert np.abs(np.cumsum(histogram.counts) - below).max() < 0.02 * len(values)


@pytest.mark.parametrize("way", ["numbers", "array", "weighted", "merged"])
@pytest.mark.parametrize("finite", [[], [1.0, 2.0, 4.0]])
@pytest.mark.parametrize(
    "others",
    [[math.nan] * 99, [math.inf], [-math.inf], [math.inf, -math.inf], [math.inf, math.nan]],
)
def test_values_that_are_not_finite_give_what_numpy_gives(way, finite, others):
    metrics, values = Metrics([*EXACT, "p50"]), np.array(others + finite)
    for part in [values] if way == "array" else values.tolist():
        worker = Metrics() if way == "merged" else metrics
        worker.observe("x", part, 1 if way == "weighted" else None)
        if way == "merged":
            metrics.merge(pickle.loads(pickle.dumps(worker)))
    with np.errstate(invalid="ignore"):
        expected = {f"x/{stat}": getattr(np, stat)(values) for stat in EXACT[1:]}
    expected |= {"x/count": len(values), "x/nonfinite": len(others)}
    if finite:
        expected["x/p50"] = 2
    assert metrics.summary() == pytest.approx(expected, nan_ok=True)


def test_a_diverged_step_shows_in_the_log_and_its_histogram_has_the_finite_values():
    metrics = Metrics(["count", "mean"])
    metrics.observe("loss", [math.nan] * 99 + [1.0])
    metrics.observe("lost", math.nan)
    metrics.observe("huge", [1e39, 1])
    metrics.observe("weight", 1, weight=math.inf)
    metrics.gauge("norm", 1)
    metrics.gauge("norm", math.nan)
    metrics.count("tokens", math.inf)
    found = written(metrics)
    assert found.pop("loss").counts.sum() == found.pop("huge").counts.sum() == 1
    expected = {"norm": math.nan, "tokens/count": math.inf}
    for tag, count, mean, nonfinite in [
        ("loss", 100, math.nan, 99),
        ("lost", 1, math.nan, 1),
        ("huge", 2, math.inf, 1),
        ("weight", 1, math.nan, 1),
    ]:
        expected |= {f"{tag}/count": count, f"{tag}/mean": mean, f"{tag}/nonfinite": nonfinite}
    assert found == pytest.approx(expected, nan_ok=True)


def test_a_gauge_of_the_programs_own_keeps_the_name_nonfinite():
    metrics = Metrics(["count"], histograms=False)
    metrics.observe("x", math.nan)
    metrics.gauge("x/nonfinite", 7)
    assert written(metrics) == {"x/count": 1, "x/nonfinite": 7}


def test_take_moves_everything_and_keeps_the_settings():
    metrics = Metrics(["sum"], histograms=False)
    metrics.observe("x", [1, 2])
    metrics.gauge("level", 5)
    taken = metrics.take()
    assert metrics.summary() == {}
    metrics.count("x")
    assert written(taken) == {"x/sum": 3, "level": 5}
    assert metrics.summary() == {"x/count": 1}


@pytest.mark.parametrize("has_company", [True, False])
def test_a_tag_that_changes_its_kind_costs_only_itself(tmp_path, has_company):
    metrics = Metrics()
    with EventWriter(tmp_path) as writer:
        metrics.gauge("lr", 0.5)
        writer.write_metrics(0, metrics)
        metrics.observe("lr", 0.25)
        if has_company:
            metrics.count("tokens")
        with pytest.warns(AsynclogWarning, match="observe gathered is dropped.*already holds"):
            writer.write_metrics(1, metrics)
        metrics.gauge("lr", 0.125)
        writer.write_metrics(2, metrics)
    found = [(value.tag, value.step) for value in read_values(tmp_path)]
    assert sorted(found) == [("lr", 0), ("lr", 2)] + [("tokens/count", 1)] * has_company


def test_the_caller_of_a_write_computes_no_statistic(tmp_path, monkeypatch):
    def fold(self):
        threads.add(threading.current_thread())
        return real_fold(self)

    metrics, threads, real_fold = Metrics(ALL), set(), Sketch.fold
    metrics.observe("x", [1, 2, math.nan])
    monkeypatch.setattr(Sketch, "fold", fold)
    with EventWriter(tmp_path) as writer:
        writer.write_metrics(0, metrics)
    assert threads and threading.current_thread() not in threads


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_starts_empty():
    metrics = Metrics()
    metrics.count("tokens", 200)
    child = os.fork()
    if child == 0:
        metrics.count("tokens")
        os._exit(0 if metrics.summary() == {"tokens/count": 1} else 1)
    assert os.waitpid(child, 0)[1] == 0
    assert metrics.summary() == {"tokens/count": 200}


@dataclasses.dataclass
class Named(Metrics):
    name: str

    def __post_init__(self):
        super().__init__(["mean"])


def test_a_dataclass_subclass_gathers_and_is_pickled_with_its_fields():
    metrics = Named("actor")
    metrics.observe("x", [1, 2])
    metrics.sample("rows", ["a"], keep=3)
    copy = pickle.loads(pickle.dumps(metrics))
    assert (copy, table(copy)) == (Named("actor"), [["a"]])
    assert written(metrics)["x/mean"] == 1.5


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda m: m.observe("x", "1"), "expected one number, got '1'"),
        (lambda m: m.observe("x", [1, None]), "expected real numbers"),
        (lambda m: m.observe("x", 1j), "expected one number"),
        (lambda m: m.observe("x", 1, -1), "a weight is 0 or more, not -1"),
        (lambda m: m.observe("x", [1, 2], [1, 2, 3]), r"weights of shape \(3,\) do not fit"),
        (lambda m: m.observe(0.5, "x"), "0.5"),
        (lambda m: m.observe(["x"], 1), "a tag is a string"),
        (lambda m: m.count("x"), r"'x' is taken by observe\('x'\)"),
        (lambda m: m.gauge("x/mean", 1), r"'x/mean' is taken by observe\('x'\)"),
        (lambda m: m.gauge("y", [1, 2]), r"one number, got an array of shape \(2,\)"),
        (lambda m: m.sample("x", ["a"]), "is taken by"),
        (lambda m: m.sample("y", None), "expected a list for the row"),
        (lambda m: m.sample("y", {}), "1 to 1,000 cells"),
        (lambda m: m.sample("y", ["a"], keep=0), "keep is 0"),
        (lambda m: m.sample("y", ["a" * 70_000], keep=1000), "over the limit"),
        (lambda m: m.sample("y", {"a" * 70_000: 1}, keep=1000), "over the limit"),
        (lambda m: m.merge({"x": 1}), "merge takes another Metrics"),
        (lambda m: m.merge(m), "not the same one"),
        (lambda m: Metrics("mean"), "use a list"),
        (lambda m: Metrics(["p101"]), "stats holds 'p101'"),
        (lambda m: Metrics([], histograms=False), "would write nothing"),
    ],
)
def test_bad_input_raises_and_spoils_nothing(call, message):
    metrics = Metrics(["count", "mean"])
    metrics.observe("x", 1)
    with pytest.raises(InvalidValueError, match=message):
        call(metrics)
    assert metrics.summary() == {"x/count": 1, "x/mean": 1}


def test_a_merge_adds_counts_takes_gauges_and_leaves_the_other_alone():
    ours, theirs = Metrics(), Metrics()
    for metrics, number in ((ours, 1), (theirs, 2)):
        metrics.count("n", number)
        metrics.gauge("level", number)
    theirs.count("new")
    ours.merge(theirs)
    ours.count("new")
    assert ours.summary() == {"n/count": 3, "level": 2, "new/count": 2}
    assert theirs.summary() == {"n/count": 2, "level": 2, "new/count": 1}


def test_a_merge_with_a_clash_merges_nothing():
    ours, theirs = Metrics(), Metrics()
    ours.gauge("b", 1)
    theirs.count("a")
    theirs.count("b")
    with pytest.raises(InvalidValueError, match="taken by gauge"):
        ours.merge(theirs)
    assert ours.summary() == {"b": 1}


def test_tags_past_the_limit_are_dropped_until_the_next_write():
    metrics = Metrics()
    with pytest.warns(AsynclogWarning, match="'t1000'.*limit of 1,000 tags") as said:
        for index in range(1100):
            metrics.count(f"t{index}")
    assert (len(said), len(metrics.take().summary())) == (1, 1000)
    metrics.count("t1000")
    assert metrics.summary() == {"t1000/count": 1}


def test_a_sample_is_fair_across_workers_of_unequal_size():
    kept = collections.Counter()
    for _ in range(400):
        small, large = Metrics(), Metrics()
        random.seed(0)  # as workers often do
        for index in range(20):
            (small if index < 4 else large).sample("rows", [index], keep=4)
        small.merge(large)
        rows = table(small)
        assert len({cell for (cell,) in rows}) == 4
        kept.update(cell for (cell,) in rows)
    assert len(kept) == 20
    assert all(abs(count - 80) < 50 for count in kept.values())  # six standard deviations
    assert random.random() == random.Random(0).random()


def test_rows_of_any_form_become_text_at_once():
    metrics, row = Metrics(), {"prompt": ["a"]}
    metrics.sample("rows", row)
    row["prompt"].append("b")
    metrics.sample("rows", dataclasses.make_dataclass("Row", ["reward"])(np.array(0.5)))
    metrics.sample("rows", collections.namedtuple("Row", "answer")("c"))
    assert sorted(table(metrics), key=str) == [
        {"answer": "c"},
        {"prompt": "['a']"},
        {"reward": "0.5"},
    ]
    metrics.sample("rows", "text")
    metrics.sample("rows", (1, 2))
    assert sorted(table(metrics)) == [["1", "2"], ["text", ""]]


def test_putting_back_keeps_both_the_taken_and_the_newer():
    metrics = Metrics(["count", "mean"])
    for number in (1, 3):
        metrics.observe("x", number)
        metrics.count("n", number)
        metrics.gauge("level", number)
        metrics.gauge(f"only{number}", 0)
        metrics.sample("rows", [number])
        if number == 1:
            taken = metrics.take()
            assert metrics.summary() == {}
    metrics._put_back(taken)
    found = written(metrics, "a/")
    histogram, rows = found.pop("a/x"), found.pop("a/rows")
    assert found == {
        "a/x/count": 2,
        "a/x/mean": 2,
        "a/n/count": 4,
        "a/level": 3,
        "a/only1": 0,
        "a/only3": 0,
    }
    assert (histogram.counts.sum(), sorted(rows)) == (2, [["1"], ["3"]])


def test_putting_back_over_a_clash_warns_and_never_raises(capsys):
    metrics = Metrics()
    metrics.count("x")
    taken = metrics.take()
    metrics.gauge("x", 5)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        metrics._put_back(taken)
    assert "gauge dropped values" in capsys.readouterr().err
    assert metrics.summary() == {"x/count": 1}


def test_threads_lose_nothing_while_it_is_taken_and_put_back():
    def measure():
        for _ in range(3000):
            metrics.observe("x", 1.0)
            metrics.observe("x", [1.0, 1.0])

    metrics, total = Metrics(), Metrics()
    threads = [threading.Thread(target=measure) for _ in range(4)]
    for thread in threads:
        thread.start()
    while any(thread.is_alive() for thread in threads):
        metrics._put_back(metrics.take())
        total.merge(metrics.take())
    total.merge(metrics)
    assert total.summary()["x/count"] == 36_000


@pytest.mark.slow
def test_memory_does_not_grow_with_the_values():
    metrics, values = Metrics(), np.random.default_rng(0).lognormal(size=(2000, 100))
    tracemalloc.start()
    for row in values:
        metrics.observe("x", row, weight=2)
        metrics.sample("rows", ["text" * len(row)])
    grown, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert grown < 150_000  # keeping the values would take 1,600,000
