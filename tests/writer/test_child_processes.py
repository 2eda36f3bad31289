import copy
import pickle

import pytest

from asynclog import AsyncEventWriter, EventWriter
from tests.support import programs
from tests.support.logs import files_of, steps_of


def sub_runs(run):
    return [path for path in run.iterdir() if path.is_dir()]


@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
@pytest.mark.slow
def test_a_child_writes_its_own_sub_run_and_nothing_of_the_parents(tmp_path, method):
    source = f"""
        import multiprocessing

        def child(writer):
            for step in range(50):
                asyncio.run(writer.write_scalar("x", step, 1.0))

        if __name__ == "__main__":
            writer = AsyncEventWriter(logdir, auto_flush=False, flush_interval=3600)
            writer.nowait.write_scalar("x", 100, 1.0)
            process = multiprocessing.get_context({method!r}).Process(target=child, args=[writer])
            process.start()
            process.join()
            writer.nowait.write_scalar("x", 101, 1.0)
            sys.exit(process.exitcode)
    """
    run = tmp_path / "run"
    programs.run(tmp_path, source, run)
    assert steps_of(run) == [100, 101]
    assert [steps_of(child) for child in sub_runs(run)] == [list(range(50))]


@pytest.mark.parametrize("method", ["fork", "spawn"])
@pytest.mark.slow
def test_the_tasks_of_a_pool_worker_share_one_file(tmp_path, method):
    source = f"""
        import multiprocessing
        from concurrent.futures import ProcessPoolExecutor

        def task(writer, step):
            writer.write_scalar("x", step, 1.0)

        if __name__ == "__main__":
            writer = EventWriter(logdir, auto_flush=False, flush_interval=3600)
            with ProcessPoolExecutor(1, multiprocessing.get_context({method!r})) as pool:
                list(pool.map(task, [writer] * 5, range(5)))
    """
    run = tmp_path / "run"
    programs.run(tmp_path, source, run)
    (child,) = sub_runs(run)
    assert (len(files_of(child)), steps_of(child)) == (1, [0, 1, 2, 3, 4])


@pytest.mark.slow
def test_a_pool_worker_does_not_keep_every_writer_it_was_sent(tmp_path):
    source = """
        import multiprocessing, threading, time
        from concurrent.futures import ProcessPoolExecutor

        def trial(writer):
            writer.write_scalar("x", 0, 1.0)

        def wait_for_threads_to_end():
            while threading.active_count() > 40:
                time.sleep(0.01)

        if __name__ == "__main__":
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
                list(pool.map(trial, (EventWriter(f"{logdir}/{n}") for n in range(100))))
                pool.submit(wait_for_threads_to_end).result()
    """
    programs.run(tmp_path, source, tmp_path)
    assert len([*tmp_path.glob("*/*/*tfevents*")]) == 100


@pytest.mark.slow
def test_forking_while_other_threads_write_never_deadlocks(tmp_path):
    source = """
        import itertools, threading
        writer = EventWriter(logdir)

        def busy(tag):
            for step in itertools.count():
                writer.write_histogram(tag, step, [1.0, 2.0])

        for tag in "ab":
            threading.Thread(target=busy, args=[tag], daemon=True).start()
        for step in range(20):
            if not os.fork():
                writer.write_scalar("child", step, 1.0)
                os._exit(0)
            assert os.wait()[1] == 0
    """
    run = tmp_path / "run"
    programs.run(tmp_path, source, run)
    assert sorted(steps_of(child) for child in sub_runs(run)) == [[step] for step in range(20)]
    assert steps_of(run, "child") == []


@pytest.mark.parametrize("make", ["create(logdir", "from_writer(open(logdir, 'wb')"])
def test_one_file_or_stream_stays_the_parents(tmp_path, make):
    source = f"""
        writer = EventWriter.{make}, auto_flush=False, flush_interval=3600)
        writer.write_scalar("x", 1, 1.0)
        if not os.fork():
            try:
                writer.write_scalar("x", 2, 1.0)
            except WriterClosedError as error:
                print(error)
            writer.close()
            sys.exit()
        assert os.wait()[1] == 0
        writer.write_scalar("x", 3, 1.0)
    """
    output, _ = programs.run(tmp_path, source, tmp_path / "tfevents")
    assert "belongs to the parent process" in output
    assert steps_of(tmp_path) == [1, 3]


def test_one_file_cannot_be_pickled(tmp_path):
    with EventWriter.create(tmp_path / "log") as writer, pytest.raises(TypeError, match="share"):
        pickle.dumps(writer)


async def test_a_copy_in_the_same_process_shares_the_file(tmp_path):
    async with AsyncEventWriter(tmp_path) as writer:
        await copy.deepcopy(writer).write_scalar("x", 0, 1.0)
        await writer.write_scalar("x", 1, 1.0)
    assert (list(tmp_path.iterdir()), steps_of(tmp_path)) == ([writer.path], [0, 1])


def test_a_forked_child_that_closes_and_writes_again_stays_in_its_own_runs(tmp_path):
    source = """
        writer = SummaryWriter(logdir)
        writer.add_scalar("x", 1.0, 100)
        if not os.fork():
            for step in range(2):
                writer.add_scalar("x", 1.0, step)
                writer.add_scalars("s", {"a": 1.0}, step)
                writer.close()
            os._exit(0)
        os.wait()
        writer.add_scalar("x", 1.0, 101)
        writer.add_scalars("s", {"a": 1.0}, 101)
    """
    run = tmp_path / "run"
    _, errors = programs.run(tmp_path, source, run)
    (child,) = sub_runs(run / "s_a")
    assert (steps_of(run), steps_of(run / "s_a")) == ([100, 101], [101])
    assert (steps_of(run / child.name), steps_of(child)) == ([0, 1], [0, 1])
    assert "AsynclogWarning" not in errors


@pytest.mark.parametrize("method", ["spawn", "forkserver"])
@pytest.mark.slow
def test_a_module_level_writer_gives_each_child_a_run_of_its_own(tmp_path, method):
    source = f"""
        import multiprocessing
        shared = EventWriter(logdir + "/shared")
        own = EventWriter(logdir + "/" + os.environ.get("RANK", "main"))
        def work():
            shared.write_scalar("x", 0, 1)
            own.write_scalar("x", 7, 1)
        if __name__ == "__main__":
            os.environ["RANK"] = "worker"
            shared.write_scalar("x", 0, 0)
            multiprocessing.set_forkserver_preload([])
            child = multiprocessing.get_context({method!r}).Process(target=work)
            child.start()
            child.join()
            for step in (1, 2):
                shared.write_scalar("x", step, 0)
    """
    programs.run(tmp_path, source, tmp_path)
    assert (steps_of(tmp_path / "shared"), steps_of(tmp_path / "worker")) == ([0, 1, 2], [7])
    assert [steps_of(child) for child in sub_runs(tmp_path / "shared")] == [[0]]
