import contextlib
import itertools
import json
import shutil
import signal
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from asynclog import (
    AsynclogWarning,
    EventWriter,
    InvalidValueError,
    copy_log,
    merge_runs,
    read_scalars,
    read_values,
)
from asynclog._commands import main
from asynclog._metrics import merge, merged_run, packed_levels
from asynclog._metrics.sketch import distribution_of
from tests.metrics.clocked import EPOCH, step_at, worker
from tests.support.logs import files_of
from tests.support.tensorboard import LOADERS, TensorBoard
from tests.support.waiting import until

HERE = Path(__file__).parent
DAY = 86_400
SHAPES = {
    "lognormal": lambda rng, size: rng.lognormal(-4, 2, size),
    "pareto": lambda rng, size: rng.pareto(0.8, size),
    "cauchy": lambda rng, size: rng.standard_cauchy(size) + 3,
    "two peaks": lambda rng, size: (
        rng.choice([0.002, 5], size, p=[0.95, 0.05]) * rng.gamma(9, 1, size)
    ),
    "narrow": lambda rng, size: rng.normal(1e6, 2, size),
    "constant": lambda rng, size: np.full(size, 0.3),
}


@pytest.fixture
def clock(monkeypatch):
    """That of the merging machine."""
    clock = SimpleNamespace(now=EPOCH, time=lambda: clock.now)
    monkeypatch.setattr(merge, "time", clock)
    return clock


def charts(run):
    return {tag: series.values.tolist() for tag, series in read_scalars(run)["."].items()}


async def serve(run, start, stop, per_second=100, **settings):
    async with worker(run, start, **settings) as metrics:
        metrics.gauge("queue", per_second)
        for second in range(start, stop):
            metrics.count("hits", per_second)
            await metrics.run_until(second + 1 - 1e-6 * (second + 1 == stop))


@pytest.mark.parametrize("histograms", [True, False])
@pytest.mark.parametrize("shape", SHAPES)
async def test_statistics_are_those_of_all_the_values(tmp_path, shape, histograms):
    rng, parts = np.random.default_rng(0), []
    stats = ["count", "mean", "std", "min", "max", "sum", "p50", "p95", "p99"]
    for index, size in enumerate([30, 2000, 50_000]):
        parts.append(SHAPES[shape](rng, size) * (1 if shape == "narrow" else 3 - index))
        async with worker(tmp_path / f"{index}", stats=stats, histograms=histograms) as metrics:
            metrics.observe("a/x", parts[-1])
            await metrics.run_until(5)
    assert merge_runs(tmp_path, tmp_path / "all") == 1
    found, values = charts(tmp_path / "all"), np.concatenate(parts)
    assert found.pop("a/x/count") == [len(values)]
    for stat in ("mean", "std", "min", "max", "sum"):
        assert found.pop(f"a/x/{stat}") == [pytest.approx(getattr(values, stat)(), rel=1e-6)]
    for percent in (50, 95, 99):
        exact = np.percentile(values, percent, method="inverted_cdf")
        assert found.pop(f"a/x/p{percent}") == [pytest.approx(exact, rel=0.02)]
    assert not found
    drawn = [
        logged.value.counts.sum() for logged in read_values(tmp_path / "all", kinds="histogram")
    ]
    assert drawn == [len(values)] * histograms


@pytest.mark.slow
@settings(derandomize=True, deadline=None, database=None)
@given(
    st.sampled_from(sorted(SHAPES)),
    st.integers(0, 5000),
    st.lists(st.tuples(st.floats(-3e38, 3e38), st.integers(1, 500)), min_size=1),
)
def test_storing_moves_no_number_by_two_percent(shape, size, repeated):
    smooth = SHAPES[shape](np.random.default_rng(size), size)
    values = np.sort([0.5, 7, *smooth, *np.repeat(*zip(*repeated, strict=True))])
    levels, counts = packed_levels.unpack(packed_levels.pack(distribution_of(values)))
    np.testing.assert_allclose(np.repeat(levels, counts.astype(int)), values, 0.02, 1.1e-38)


async def test_the_intervals_at_a_restart_count_once(tmp_path):
    await serve(tmp_path / "steady", 2, 35, per_second=10)
    await serve(tmp_path / "old", 2, 13)
    await serve(tmp_path / "new", 15, 35)
    merge_runs(tmp_path, tmp_path / "all")
    found = charts(tmp_path / "all")
    assert found["hits/count"] == [880, 900, 1100, 550]
    assert found["hits/rate"] == pytest.approx([110, 90, 110, 110], rel=1e-3)
    assert found["queue/sum"] == pytest.approx([110, 90, 110, 110], rel=1e-3)
    assert found["queue"] == pytest.approx([55, 50, 55, 55], rel=1e-3)
    steps = read_scalars(tmp_path / "all")["."]["queue"].steps
    assert steps.tolist() == [step_at(seconds) for seconds in (10, 20, 30, 40)]


async def test_a_restart_into_the_same_run_counts_once(tmp_path):
    await serve(tmp_path / "one", 0, 3)
    await serve(tmp_path / "one", 6, 9)
    merge_runs(tmp_path, tmp_path / "all")
    found = charts(tmp_path / "all")
    assert (found["hits/count"], found["hits/rate"]) == ([600], [pytest.approx(100, rel=1e-3)])


async def test_many_tags_span_several_events(tmp_path):
    for name in "ab":
        async with worker(tmp_path / name) as metrics:
            for index in range(45):
                metrics.observe(f"t{index}", index)
            await metrics.run_until(15)
    merge_runs(tmp_path, tmp_path / "all")
    found = charts(tmp_path / "all")
    assert [found[f"t{index}/count"] for index in range(45)] == [[2, 0]] * 45
    assert [found[f"t{index}/p99"] for index in range(45)] == [[index] for index in range(45)]


async def test_merging_again_adds_only_what_is_new(tmp_path):
    await serve(tmp_path / "a", 0, 700)
    assert [merge_runs(tmp_path, tmp_path / "all") for _ in range(2)] == [70, 0]
    await serve(tmp_path / "b", 680, 690)
    await serve(tmp_path / "c", 700, 710)
    assert [merge_runs(tmp_path, tmp_path / "all") for _ in range(2)] == [3, 0]
    merge_runs(tmp_path, tmp_path / "afresh")  # which must not count "all" as a worker
    assert charts(tmp_path / "all") == charts(tmp_path / "afresh")
    assert charts(tmp_path / "all")["hits/count"] == [1000] * 68 + [2000, 1000, 1000]


async def test_a_merge_that_was_cut_off_anywhere_is_completed(tmp_path):
    await serve(tmp_path / "logs/a", 0, 30)
    merge_runs(tmp_path / "logs", tmp_path / "all")
    await serve(tmp_path / "logs/b", 10, 40)
    merge_runs(tmp_path / "logs", tmp_path / "all")
    for size in range(0, files_of(tmp_path / "all")[-1].stat().st_size, 37):
        out = shutil.copytree(tmp_path / "all", tmp_path / f"cut{size}")
        files_of(out)[-1].write_bytes(files_of(out)[-1].read_bytes()[:size])
        merge_runs(tmp_path / "logs", out)
        assert charts(out)["hits/count"] == [1000, 2000, 2000, 1000]
        assert charts(out)["hits/total"] == [1000, 3000, 5000, 6000]


async def test_what_comes_too_late_counts_once_in_the_latest_step(tmp_path):
    await serve(tmp_path / "a", 0, 700)
    merge_runs(tmp_path, tmp_path / "all")
    await serve(tmp_path / "b", 0, 20)
    with pytest.warns(AsynclogWarning, match="'b' count in the latest.*over 60 steps late"):
        assert merge_runs(tmp_path, tmp_path / "all") == 1
    assert merge_runs(tmp_path, tmp_path / "all") == 0
    await serve(tmp_path / "c", 690, 710)
    merge_runs(tmp_path, tmp_path / "all")
    found = charts(tmp_path / "all")
    assert found["hits/count"] == [1000] * 69 + [4000, 1000]
    assert found["hits/total"] == np.cumsum(found["hits/count"]).tolist()
    assert found["queue"] == pytest.approx([100] * 71)


async def test_a_worker_whose_clock_is_a_day_ahead_costs_nobody_their_steps(tmp_path, clock):
    await serve(tmp_path / "ahead", DAY, DAY + 700, per_second=1)
    await serve(tmp_path / "right", 0, 700)
    clock.now = EPOCH + 700
    with pytest.warns(AsynclogWarning, match="'ahead' count in the latest step: its clock"):
        merge_runs(tmp_path, tmp_path / "all")
    await serve(tmp_path / "later", 700, 730)
    for clock.now in (EPOCH + 730, EPOCH + 2 * DAY):  # at the second, its time has come
        merge_runs(tmp_path, tmp_path / "all")
        hits = read_scalars(tmp_path / "all")["."]["hits/count"]
        assert hits.values.tolist() == [1000] * 69 + [1700] + [1000] * 3
        assert hits.steps.tolist() == [step_at(seconds) for seconds in range(10, 740, 10)]


async def test_a_merge_whose_own_clock_was_ahead_goes_on_when_it_is_set_right(tmp_path, clock):
    await serve(tmp_path / "before", DAY, DAY + 700)
    clock.now = EPOCH + DAY + 700
    merge_runs(tmp_path, tmp_path / "all")
    for start in (700, 720):
        await serve(tmp_path / f"from-{start}", start, start + 20, per_second=1)
        clock.now = EPOCH + start + 20
        merge_runs(tmp_path, tmp_path / "all")
    hits = read_scalars(tmp_path / "all")["."]["hits/count"]
    assert hits.values.tolist() == [1000] * 70 + [10] * 4
    assert hits.wall_times[-4:] - EPOCH == pytest.approx([710, 720, 730, 740], abs=0.01)


async def test_nan_and_infinities_show(tmp_path):
    stats = ["count", "mean", "min", "max", "p50"]
    values = {"a": [1, 2, 3], "b": [np.inf, np.inf], "c": [np.nan] * 4}
    for start, name in zip((0, 10, 20), values, strict=True):
        async with worker(tmp_path / name, start, stats=stats) as metrics:
            for end in range(start + 10, 40, 10):
                metrics.observe("x", values[name])
                metrics.gauge("level", values[name][0])
                metrics.count("n", values[name][0])
                await metrics.run_until(end - 1e-6 * (end == 30))
    merge_runs(tmp_path, tmp_path / "all")
    expected = {
        "x/count": [3, 5, 9],
        "x/nonfinite": [2, 6],
        "x/mean": [2, np.inf, np.nan],
        "x/min": [1, 1, np.nan],
        "x/max": [3, np.inf, np.nan],
        "x/p50": [2, 2, 2],
        "level": [1, np.inf, np.nan],
        "n/count": [1, np.inf, np.nan],
        "n/total": [1, 1, 1],
    }
    found = charts(tmp_path / "all")
    np.testing.assert_equal({tag: found[tag] for tag in expected}, expected)


async def test_weights_are_merged_and_tables_are_not(tmp_path):
    for name, values, weight in [("a", [1, 2], 0.25), ("b", [10, 11], 4.5)]:
        async with worker(tmp_path / name) as metrics:
            metrics.observe("x", values, weight=weight)
            metrics.sample("rows", {"name": name})
            await metrics.run_until(5)
    merge_runs(tmp_path, tmp_path / "all")
    found = charts(tmp_path / "all")
    assert (found["x/count"], found["x/p50"]) == ([4], [10])
    assert found["x/mean"] == [pytest.approx((3 * 0.25 + 21 * 4.5) / 9.5)]
    assert not list(read_values(tmp_path / "all", kinds="text"))


async def test_a_gauge_keeps_the_name_of_a_counters_total(tmp_path):
    async with worker(tmp_path / "a") as metrics:
        metrics.count("jobs", 2)
        metrics.gauge("jobs/total", 50)
        await metrics.run_until(5)
    merge_runs(tmp_path, tmp_path / "all")
    assert charts(tmp_path / "all")["jobs/total"] == [50]


@pytest.mark.parametrize("change", ["moved", "away for a while", "not selected"])
async def test_a_run_that_was_merged_long_ago_never_counts_again(tmp_path, change):
    logs = tmp_path / "logs"
    await serve(logs / "old", 0, 20)
    merge_runs(logs, tmp_path / "all")
    await serve(logs / "new", 20, 700)
    if change != "not selected":
        (logs / "old").rename(logs / "archive" if change == "moved" else tmp_path / "away")
    merge_runs(logs, tmp_path / "all", runs="new" if change == "not selected" else None)
    if change == "away for a while":
        (tmp_path / "away").rename(logs / "old")
    assert merge_runs(logs, tmp_path / "all") == 0
    assert charts(tmp_path / "all")["hits/total"][-1] == 70_000


async def test_a_merge_carries_on_over_many_files(tmp_path, monkeypatch):
    monkeypatch.setattr(merged_run, "FILE_BYTES", 2000)
    for start in (0, 700):
        await serve(tmp_path / f"{start}", start, start + 700)
        await serve(tmp_path / f"late-{start}", max(start - 300, 0), max(start - 290, 10))
        merge_runs(tmp_path, tmp_path / "all")
    assert len(files_of(tmp_path / "all")) > 10
    found = charts(tmp_path / "all")
    assert found["hits/count"] == [2000] + [1000] * 39 + [2000] + [1000] * 99
    assert found["hits/total"] == np.cumsum(found["hits/count"]).tolist()


async def test_carrying_on_reads_no_file_that_is_settled(tmp_path):
    await serve(tmp_path / "old", 0, 20)
    await serve(tmp_path / "new", 20, 700)
    merge_runs(tmp_path, tmp_path / "all")
    (file,) = files_of(tmp_path / "old")
    file.write_bytes(b"?" * file.stat().st_size)  # which would warn of damage
    assert merge_runs(tmp_path, tmp_path / "all") == 0


async def test_old_runs_can_be_cleared_out(tmp_path):
    await serve(tmp_path / "old", 0, 15)
    merge_runs(tmp_path, tmp_path / "all")
    shutil.rmtree(tmp_path / "old")
    await serve(tmp_path / "new", 20, 30)
    merge_runs(tmp_path, tmp_path / "all")
    await serve(tmp_path / "late", 16, 19)
    with pytest.warns(AsynclogWarning, match="a run that it was made of is gone"):
        merge_runs(tmp_path, tmp_path / "all")
    assert charts(tmp_path / "all")["hits/count"] == [1000, 500, 1300]


async def test_runs_with_steps_of_their_own_are_merged_by_step(tmp_path):
    for name in "ab":
        steps = iter([1, 2, 2, 2])
        await serve(tmp_path / name, 0, 35, step=steps.__next__)
    merge_runs(tmp_path, tmp_path / "all")
    series = read_scalars(tmp_path / "all")["."]["hits/count"]
    assert (series.steps.tolist(), series.values.tolist()) == ([1, 2], [2000, 5000])
    await serve(tmp_path / "clock", 0, 5)
    with pytest.raises(InvalidValueError, match="some of the runs have clock steps"):
        merge_runs(tmp_path, tmp_path / "mixed")


@pytest.mark.filterwarnings("ignore:.*(follows step|went back|previous-1):asynclog.AsynclogWarning")
@pytest.mark.parametrize("merges_meanwhile", [False, True])
@pytest.mark.parametrize(
    ("lives", "standing"),
    [
        ([([1, 3, 5, 7], {}), ([2, 4], {})], [1, 2, 4]),
        ([([1, 3, 5, 7], {}), ([3], {}), ([2, 7], {})], [1, 2, 7]),
        ([([1, 5, 7, 2, 4], {"out_of_order": "warn"})], [1, 2, 4]),
        ([([1, 5, 7, 2, 4], {})], [1, 2, 4, 5, 7]),
        ([([1, 2, 3, 4, 5, 6, 7, 2, 3, 4], {})], [1, 2, 3, 4]),
        ([([2, 3, 5, 7], {}), ([1, 3], {})], [1, 3]),
        ([([1, 3, 5, 7], {}), ([6], {"purge_step": 3})], [1, 6]),
        ([([1, 5], {}), ([7, 2], {"out_of_order": "insert"})], [1, 2, 5, 7]),
    ],
)
async def test_steps_that_a_resume_replaced_are_not_merged(
    tmp_path, lives, standing, merges_meanwhile
):
    await serve(tmp_path / "steady", 0, 70, per_second=1, step=itertools.count(1).__next__)
    for index, (steps, writing) in enumerate(lives):
        span = index * 100, index * 100 + 10 * len(steps)
        await serve(tmp_path / "resumed", *span, step=iter(steps).__next__, writing=writing)
        if merges_meanwhile or index == len(lives) - 1:
            merge_runs(tmp_path, tmp_path / "all")
    assert merge_runs(tmp_path, tmp_path / "all") == 0
    expected = [10 + 1000 * (step in standing) for step in range(1, 8)]
    assert charts(tmp_path / "all")["hits/count"] == expected


async def test_what_cannot_be_merged_is_named(tmp_path):
    await serve(tmp_path / "a", 0, 5)
    await serve(tmp_path / "slow", 0, 5, interval=60)
    async with worker(tmp_path / "b", stats=["count"], histograms=False) as metrics:
        metrics.observe("x", [1, 2])
        await metrics.run_until(5)
    async with worker(tmp_path / "c") as metrics:
        metrics.observe("x", 3)
        metrics.observe("queue", 3)
        await metrics.run_until(5)
    with EventWriter(tmp_path / "d") as writer:
        writer.write_scalar("loss", 1, 0.5)
    with pytest.warns(AsynclogWarning) as said:
        merge_runs(tmp_path, tmp_path / "all")
    text = "\n".join(str(warning.message) for warning in said)
    for words in ("such as 'loss'", "different intervals", "no percentiles of 'x'", "use 'queue'"):
        assert words in text
    found = {tag: value for tag, value in charts(tmp_path / "all").items() if tag[0] == "x"}
    assert found == {"x/count": [3], "x/mean": [2], "x/max": [3]}


async def test_damage_costs_only_its_step(tmp_path):
    await serve(tmp_path / "a", 0, 50)
    (file,) = files_of(tmp_path / "a")
    data = bytearray(file.read_bytes())
    data[len(data) // 2] ^= 1
    file.write_bytes(data)
    with pytest.warns(AsynclogWarning, match="damaged bytes"):
        assert merge_runs(tmp_path, tmp_path / "all") == 4


def test_logs_of_release_1_0_open_but_do_not_merge(tmp_path):
    logs = HERE / "written_by_1.0"
    counts = [run["requests/count"].values.sum() for run in read_scalars(logs).values()]
    assert sum(counts) == json.loads((logs / "observed.json").read_text())["count"]
    with (
        pytest.warns(AsynclogWarning, match="are not merged"),
        pytest.raises(InvalidValueError, match=r"nothing that an Aggregator of asynclog 1\.1"),
    ):
        merge_runs(logs, tmp_path / "all")


async def test_a_merge_of_release_1_1_is_carried_on(tmp_path):
    logs = shutil.copytree(HERE / "written_by_1.1", tmp_path / "logs")
    await serve(logs / "clock/new", 40, 50)
    assert [merge_runs(logs / "clock", logs / "merged") for _ in "12"] == [4, 0]
    merged = read_scalars(logs / "merged")["."]
    assert merged["hits/count"].values.tolist() == [10, 110, 110, 100, 1000]
    assert merged["hits/count"].steps.tolist() == [1000 * step_at(s) for s in range(10, 60, 10)]
    assert merged["hits/total"].values.tolist() == [120, 230, 330, 1330]
    assert merged["seconds/p99"].values.tolist() == [2, 20, 20, 20]


def test_a_late_step_that_release_1_1_inserted_replaces_nothing(tmp_path):
    merge_runs(HERE / "written_by_1.1/inserted", tmp_path)
    hits = read_scalars(tmp_path)["."]["hits/count"]
    assert (hits.steps.tolist(), hits.values.tolist()) == ([1, 2, 5, 7], [10] * 4)


async def test_a_copy_of_a_log_merges_like_the_log(tmp_path):
    for name in "ab":
        async with worker(tmp_path / "logs" / name) as metrics:
            metrics.observe("x", [1, 2, 3] if name == "a" else [4, 5])
            metrics.count("hits")
            await metrics.run_until(15)
    merge_runs(tmp_path / "logs", tmp_path / "all")
    copy_log(tmp_path / "logs", tmp_path / "copy")
    assert merge_runs(tmp_path / "copy", tmp_path / "of-copy") == 2
    assert charts(tmp_path / "of-copy") == charts(tmp_path / "all")
    copy_log(tmp_path / "logs", tmp_path / "part", tags="x/p95")
    with pytest.warns(AsynclogWarning, match="came with 'x/p95' are missing"):
        merge_runs(tmp_path / "part", tmp_path / "of-part")


async def test_urls(tmp_path):
    await serve(tmp_path / "a", 0, 20)
    assert [merge_runs(tmp_path.as_uri(), (tmp_path / "all").as_uri()) for _ in "12"] == [2, 0]
    assert charts(tmp_path / "all")["hits/count"] == [1000, 1000]
    await serve(tmp_path / "b", 0, 10)
    assert merge_runs(tmp_path.as_uri(), (tmp_path / "all").as_uri()) == 2
    assert charts(tmp_path / "all")["hits/total"] == [2000, 3000]


async def test_the_command(tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("web-1", "web-2", "batch"):
        await serve(tmp_path / "logs" / name, 0, 20)
    with EventWriter("training") as writer:
        writer.write_scalar("loss", 1, 0.5)
    for arguments, status, message in [
        ("logs all --runs web-*", 0, "wrote 2 steps to all"),
        ("logs logs/batch", 2, "holds a log that is not a merge"),
        (f"logs {files_of('training')[0]}", 2, "is a file"),
        ("training out", 2, "holds nothing that an Aggregator"),
        ("logs out --runs nobody", 2, "no run of logs is selected"),
        ("missing out", 2, "No such file"),
    ]:
        assert main(["merge", *arguments.split()]) == status
        assert message in capsys.readouterr().err
    assert charts("all")["hits/count"] == [2000, 2000]
    assert not Path("out").exists()


@pytest.mark.slow
@pytest.mark.parametrize("loader", LOADERS)
async def test_tensorboard_shows_workers_and_rewritten_steps(tmp_path, loader):
    async with worker(tmp_path / "a") as metrics:
        metrics.observe("x", [1, 2, 3])
        await metrics.run_until(25)
    merge_runs(tmp_path, tmp_path / "all")
    async with worker(tmp_path / "b", 10) as metrics:
        metrics.observe("x", 5)
        await metrics.run_until(15)
    merge_runs(tmp_path, tmp_path / "all")
    with TensorBoard(tmp_path, loader) as board:
        board.expect_scalars("a", "x/p50", [(step_at(10), 2)])
        board.expect_scalars(
            "all", "x/count", [(step_at(10), 3), (step_at(20), 1), (step_at(30), 0)]
        )
        for run in ("a", "all"):
            rows = board.json("histograms/histograms", run=run, tag="x")
            assert sum(count for _, _, count in rows[0][2]) == 3


@pytest.mark.slow
@pytest.mark.skipif(sys.platform == "win32", reason="needs signals")
def test_following_real_workers_through_restarts_of_both(tmp_path):
    def start(*arguments):
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        process = stack.enter_context(subprocess.Popen([sys.executable, *arguments], **pipes))
        stack.callback(process.kill)
        return process

    def serving(seed):
        process = start(HERE / "worker.py", tmp_path, str(seed), "0.5")
        until(lambda: files_of(tmp_path / f"worker-{seed}"))
        return process

    def shown(ready):
        query = {"run": "all", "tag": "requests/count"}
        return board.json("scalars/scalars", lambda rows: ready([row[2] for row in rows]), **query)

    follow = ("-m", "asynclog", "merge", tmp_path, tmp_path / "all", "--follow")
    with contextlib.ExitStack() as stack:
        merger, steady, old = start(*follow), serving(1), serving(2)
        board = stack.enter_context(TensorBoard(tmp_path, "rust"))
        shown(len)
        with pytest.raises(InvalidValueError, match="another merge"):
            merge_runs(tmp_path, tmp_path / "all")
        merger.kill()
        merger.wait()
        values = json.loads(old.communicate()[0])
        merger, new = start(*follow), serving(3)
        values += json.loads(steady.communicate()[0]) + json.loads(new.communicate()[0])
        rows = shown(lambda counts: sum(counts) == len(values))
        merger.send_signal(signal.SIGINT)
        assert (merger.communicate()[1], merger.returncode) == (b"", 130)
    assert all(step % 500 == 0 for _, step, _ in rows)
    merge_runs(tmp_path, tmp_path / "all")
    found = charts(tmp_path / "all")
    assert max(found["seconds/max"]) == np.float32(max(values))
    assert sum(found["requests/count"]) == found["requests/total"][-1] == len(values)


@pytest.mark.filterwarnings("ignore:.*(went back|previous-):asynclog.AsynclogWarning")
@pytest.mark.slow
@pytest.mark.parametrize("seed", range(25))
async def test_merging_along_the_way_gives_what_one_merge_gives(tmp_path, seed):
    rng, source = np.random.default_rng(seed), tmp_path / "workers"
    for life in range(5):
        steps = (1 + rng.permutation(9)[: rng.integers(1, 5)]).tolist()
        writing = [{}, {"out_of_order": "insert"}, {"purge_step": min(steps)}][rng.integers(3)]
        steps = steps if "out_of_order" in writing else sorted(steps)
        span = life * 100, life * 100 + 10 * len(steps)
        run = source / "abc"[rng.integers(3)]
        await serve(run, *span, 10**life, step=iter(steps).__next__, writing=writing)
        merge_runs(source, tmp_path / "along")
    merge_runs(source, tmp_path / "once")
    totals = {}
    for run in read_scalars(source, runs="?").values():  # without the earlier attempts
        hits = run["hits/count"]
        for step, count in zip(hits.steps, hits.values, strict=True):
            totals[step] = totals.get(step, 0) + count
    for name in ("once", "along"):
        merged = read_scalars(tmp_path / name)["."]["hits/count"]
        assert dict(zip(merged.steps, merged.values, strict=True)) == totals, name


@pytest.mark.filterwarnings("ignore:some values of the run:asynclog.AsynclogWarning")
@pytest.mark.slow
@pytest.mark.parametrize("seed", range(8))
async def test_all_counts_once_whatever_the_clocks_and_wherever_merges_are_cut_off(
    tmp_path, seed, clock, monkeypatch
):
    monkeypatch.setattr(merged_run, "OPEN_STEPS", 3)
    rng, logs, out, served = np.random.default_rng(seed), tmp_path / "logs", tmp_path / "all", 0
    for life in range(10):
        start = 30 * life + int(rng.integers(-60, 20)) + int(rng.choice([0, 0, 0, DAY, -DAY]))
        seconds = int(rng.integers(1, 60))
        await serve(logs / f"{life}", start, start + seconds, per_second=2**life)
        served += seconds * 2**life
        clock.now = EPOCH + 30 * life + 80 + int(rng.choice([0, 0, 0, DAY]))
        if merge_runs(logs, out) and rng.random() < 0.5:
            data = files_of(out)[-1].read_bytes()
            files_of(out)[-1].write_bytes(data[: rng.integers(len(data))])
    merge_runs(logs, out)
    found = charts(out)
    assert sum(found["hits/count"]) == served
    assert found["hits/total"] == np.cumsum(found["hits/count"]).tolist()
