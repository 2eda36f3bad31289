"""Several writers of one run at the same time, in other processes and in this one."""

import errno
import fcntl
import gc
import itertools
import os
import pickle
import pickletools
import shutil
import socket
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import asynclog
from asynclog import (
    AsyncEventWriter,
    AsynclogWarning,
    EventWriter,
    SummaryWriter,
    WriterClosedError,
    read_scalars,
    read_values,
)
from asynclog._io.locks import is_locked
from asynclog.proto import Event
from tests.events.curves import attempt, curve, shown, sub_runs
from tests.support import programs
from tests.support.logs import events_of, files_of

NEIGHBOUR = """
    writer = EventWriter(logdir)
    for step in range(5):
        writer.write_scalar("x", step, 2)
    print(flush=True)
    sys.stdin.read()
"""


@pytest.mark.slow
def test_the_later_of_two_processes_writes_its_own_sub_run(tmp_path):
    run = tmp_path / "run"
    with programs.start(tmp_path, NEIGHBOUR, run) as process:
        process.stdout.readline()
        with EventWriter(run) as writer:
            writer.write_embedding("words", 0, np.eye(2))
            for step in range(3):
                writer.write_scalar("x", step, 1)
        process.kill()
    (own,) = sub_runs(run)
    assert own.endswith(f"-{os.getpid()}") and (run / own / "projector_config.pbtxt").exists()
    assert (shown(run), shown(run / own)) == ([0, 1, 2, 3, 4], [0, 1, 2])

    attempt(run, [5])  # the lock has died with its process
    assert shown(run) == list(range(6))


@pytest.mark.slow
def test_ranks_that_start_together_each_keep_their_curve(tmp_path):
    source = """
        import multiprocessing
        def rank(number, barrier):
            with SummaryWriter(logdir) as writer:
                barrier.wait()
                for step in range(50):
                    writer.add_scalar("x", number, step)
                writer.flush()
                barrier.wait()
        context = multiprocessing.get_context("fork")
        barrier = context.Barrier(4)
        ranks = [context.Process(target=rank, args=(number, barrier)) for number in range(4)]
        for process in ranks:
            process.start()
        for process in ranks:
            process.join()
    """
    programs.run(tmp_path, source, tmp_path / "run")
    log = read_scalars(tmp_path / "run")
    assert sorted(curves["x"].values.sum() for curves in log.values()) == [0, 50, 100, 150]
    assert ("." in log, {len(curves["x"]) for curves in log.values()}) == (True, {50})


@pytest.mark.slow
def test_a_second_writer_behind_a_link_is_a_neighbour(tmp_path):
    (tmp_path / "run").mkdir()
    (tmp_path / "link").symlink_to("run")
    with EventWriter(tmp_path / "run") as first, EventWriter(tmp_path / "link") as second:
        for step in range(10):
            first.write_scalar("loss", step, 1)
            second.write_scalar("loss", step // 2, 2)
    runs = read_scalars(tmp_path / "run").values()
    assert [run["loss"].values.tolist() for run in runs] == [[1] * 10, [2] * 5]


SHARED_WRITES = {
    "floats": lambda writer, step: writer.write_scalar("x", step, 1.0),
    "both paths": lambda writer, step: writer.write_scalar(
        "x", step, np.array(1.0) if step % 2 else 1.0
    ),
    # The copy of a large array lets another thread run.
    "histograms": lambda writer, step: writer.write_histogram(
        "x", step, np.ones(100_000 if step % 10 == 0 else 2)
    ),
    "events": lambda writer, step: writer.write_event(
        Event(step=step, summary={"value": [{"tag": "x", "simple_value": 1}]})
    ),
}


@pytest.mark.parametrize("max_pending_bytes", [2**26, 1], ids=["room", "full"])
@pytest.mark.parametrize("write", SHARED_WRITES.values(), ids=SHARED_WRITES)
def test_threads_that_share_a_tag_hide_no_point(tmp_path, write, max_pending_bytes):
    steps = itertools.count(1)
    all_ready = threading.Barrier(3)

    def write_some():
        for _ in range(60):
            all_ready.wait(60)  # so that no step comes very late
            write(writer, next(steps))

    interval = sys.getswitchinterval()
    writer = EventWriter(tmp_path, auto_flush=False, max_pending_bytes=max_pending_bytes)
    with writer, ThreadPoolExecutor(3) as pool:
        write(writer, 0)
        sys.setswitchinterval(1e-6)
        try:
            for call in [pool.submit(write_some) for _ in range(3)]:
                call.result()
        finally:
            sys.setswitchinterval(interval)
    standing = read_values(tmp_path, as_written=False)
    assert [value.step for value in standing] == list(range(181))


@pytest.mark.slow
@pytest.mark.parametrize("convert", [float, np.array], ids=["plain", "arrays"])
def test_threads_that_run_freely_under_one_tag_hide_no_point(tmp_path, convert):
    steps = itertools.count(1)

    def write():
        for number in range(150):
            writer.write_scalar("loss", next(steps), convert(1.0) if number % 2 else 1.0)

    interval = sys.getswitchinterval()
    with EventWriter(tmp_path, auto_flush=False) as writer, ThreadPoolExecutor(3) as pool:
        writer.write_scalar("loss", 0, 1.0)
        sys.setswitchinterval(1e-6)
        try:
            for call in [pool.submit(write) for _ in range(3)]:
                call.result()
        finally:
            sys.setswitchinterval(interval)
    assert read_scalars(tmp_path)["."]["loss"].steps.tolist() == list(range(451))


def test_an_idle_writer_makes_no_file_and_displaces_nobody(tmp_path):
    run = tmp_path / "run"
    with SummaryWriter(run) as idle:
        idle.flush()
        assert os.listdir(run) == []
        programs.run(tmp_path, NEIGHBOUR, run)
    assert (len(os.listdir(run)), shown(run)) == (1, [0, 1, 2, 3, 4])


@pytest.mark.slow
def test_two_ranks_keep_all_their_lines_apart(tmp_path):
    source = """
        writer = SummaryWriter(logdir)
        writer.add_scalars("x", dict.fromkeys(map(str, range(30)), 2), 0)
        writer.flush()
        print(flush=True)
        sys.stdin.read()
    """
    with programs.start(tmp_path, source, tmp_path / "run") as process:
        process.stdout.readline()
        with SummaryWriter(tmp_path / "run") as writer:
            writer.add_scalars("x", dict.fromkeys(map(str, range(30)), 1), 0)
    values = [curves["x"].values[0] for curves in read_scalars(tmp_path / "run").values()]
    assert sorted(values) == [1] * 30 + [2] * 30


@pytest.mark.slow
def test_a_forked_child_does_not_keep_its_parents_lock(tmp_path):
    source = """
        writer = EventWriter(logdir)
        writer.write_scalar("x", 0, 1)
        if os.fork() == 0:
            print(flush=True)
            sys.stdin.read()
        os._exit(0)
    """
    with programs.start(tmp_path, source, tmp_path / "run") as process:
        process.stdout.readline()
        process.wait()
        attempt(tmp_path / "run", [1])
    assert shown(tmp_path / "run") == [0, 1]


def test_a_file_that_another_machine_has_just_made_shows_a_neighbour(tmp_path, monkeypatch):
    with EventWriter(tmp_path / "run") as writer:
        with monkeypatch.context() as patch:
            patch.setattr(socket, "gethostname", lambda: "other.node")
            attempt(tmp_path / "run", range(5))
        writer.write_scalar("x", 0, 1)
    (own,) = sub_runs(tmp_path / "run")
    assert (own.endswith(f"-{os.getpid()}"), shown(tmp_path / "run")) == (True, [0, 1, 2, 3, 4])


def test_where_locks_do_not_work_logging_goes_on(tmp_path, monkeypatch):
    def refuse(*_):
        raise OSError(errno.ENOLCK, "No locks available")

    monkeypatch.setattr(fcntl, "flock", refuse)
    with pytest.warns(AsynclogWarning, match="cannot be locked.*No locks") as caught:
        attempt(tmp_path, range(5), max_file_bytes=1)
    assert (shown(tmp_path), len(caught)) == ([0, 1, 2, 3, 4], 1)


@pytest.mark.parametrize("is_url", [False, True])
@pytest.mark.parametrize("closed_first", [0, 1])
async def test_open_writers_of_one_process_are_one_writer(tmp_path, closed_first, is_url):
    run = tmp_path / "run"
    place = run.as_uri() if is_url else str(run)
    writers = [EventWriter(place), EventWriter(place + "/", auto_flush=False)]
    for count, step in enumerate([0, 1, 2, 5, 6, 3]):
        writers[count % 2].write_scalar("x", step, 1)
    async with AsyncEventWriter(place) as third:
        await third.write_scalar("x", 4, 1)
    closed = writers.pop(closed_first)
    closed.close()
    with pytest.raises(WriterClosedError):
        closed.write_scalar("x", 99, 1)
    with writers[0] as left:
        for step in (8, 7):
            left.write_scalar("x", step, 1)
    assert (shown(run), sub_runs(run)) == (list(range(9)), [])
    assert is_url or files_of(run) == [closed.path]


def test_a_writer_outlives_the_forgotten_one_whose_file_it_shares(tmp_path):
    first, second = EventWriter(tmp_path), EventWriter(tmp_path)
    first.write_scalar("x", 0, 1)
    second.write_scalar("x", 1, 1)
    del first
    gc.collect()
    with second:
        second.write_scalar("x", 2, 1)
    assert (shown(tmp_path), len(files_of(tmp_path))) == ([0, 1, 2], 1)


@pytest.mark.parametrize("is_url", [False, True])
def test_a_notebook_cell_that_is_run_again_is_a_rerun(tmp_path, is_url):
    place = tmp_path.as_uri() if is_url else tmp_path
    with pytest.warns(AsynclogWarning, match="previous-1"):
        for value in (1, 2):
            writer = EventWriter(place, auto_flush=False)  # the one before is never closed
            for step in range(4 - value):
                writer.write_scalar("x", step, value)
        writer.close()
    assert (curve(tmp_path), shown(tmp_path / "previous-1")) == ([(0, 2), (1, 2)], [0, 1, 2])


@pytest.mark.slow
def test_many_writers_that_visit_a_pools_worker_in_turn_purge_once(tmp_path):
    source = """
        import multiprocessing
        def write(writer, step):
            writer.write_scalar("x", step, 1)
        if __name__ == "__main__":
            with multiprocessing.get_context("spawn").Pool(1) as pool:
                writers = [EventWriter(f"{logdir}/{n}", purge_step=0) for n in range(17)]
                for step in (0, 1, 3, 2):
                    for writer in writers:
                        pool.apply(write, (writer, step))
    """
    programs.run(tmp_path, source, tmp_path / "runs")
    children = list(tmp_path.glob("runs/*/*"))
    assert [shown(child) for child in children] == [[0, 1, 2, 3]] * 17
    assert {sum(e.HasField("session_log") for e in events_of(each)) for each in children} == {2}


@pytest.mark.slow
def test_the_lines_that_a_pools_tasks_add_share_one_file(tmp_path):
    source = """
        import multiprocessing
        def write(writer, step):
            writer.add_scalars("x", {"line": 1}, step)
            writer.flush()
        if __name__ == "__main__":
            with multiprocessing.get_context("spawn").Pool(1) as pool:
                writer = SummaryWriter(logdir)
                for step in (0, 1, 3, 2):
                    pool.apply(write, (writer, step))
    """
    programs.run(tmp_path, source, tmp_path / "run")
    (child,) = (tmp_path / "run/x_line").iterdir()
    assert (shown(child), len(files_of(child))) == ([0, 1, 2, 3], 1)


def test_a_run_is_locked_however_many_lines_came_first(tmp_path):
    with SummaryWriter(tmp_path) as writer:
        writer.add_scalars("lines", dict.fromkeys("abcdefghij", 1), 0)
        writer.flush()
        writer.add_scalar("x", 1, 0)
        writer.flush()
        assert is_locked(tmp_path)


def test_a_deleted_run_does_not_get_the_hparams_of_a_writer_that_is_still_open(tmp_path):
    run = tmp_path / "run"
    with pytest.warns(AsynclogWarning), EventWriter(run) as old:
        old.write_hparams({"lr": 1})
        shutil.rmtree(run)
        attempt(run, [0], hparams={"lr": 2})
    assert {each.value["lr"] for each in read_values(run, kinds=["hparams"])} == {2}


def test_a_pickle_names_only_public_classes(tmp_path):
    with SummaryWriter(tmp_path / "a") as summaries, EventWriter(tmp_path / "b") as writer:
        summaries.add_scalars("x", {"line": 1}, 0)
        writers = [summaries, writer, writer.nowait, AsyncEventWriter(tmp_path / "c")]
        pickled = pickle.dumps(writers, protocol=2)
        pickle.loads(pickled)[0].add_scalars("x", {"line": 1}, 1)
    named = {name for op, name, _ in pickletools.genops(pickled) if op.name == "GLOBAL"}
    ours = {name.split()[1] for name in named if name.startswith("asynclog")}
    assert {"SummaryWriter", "EventWriterConfig"} <= ours <= set(asynclog.__all__)
    assert not [name for name in named if "._" in name]
    assert (shown(tmp_path / "a" / "x_line"), sub_runs(tmp_path / "a" / "x_line")) == ([0, 1], [])
