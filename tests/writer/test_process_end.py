"""However a process ends, what it was promised is on disk."""

import gc
import os
import random
import signal
import threading
import weakref

import pytest

from asynclog import AsyncEventWriter, AsynclogWarning, EventWriter
from asynclog.tfrecord import RecordReader
from tests.support import programs
from tests.support.logs import steps_of
from tests.support.waiting import until

FIFTY = list(range(50))
NEVER = {"auto_flush": False, "flush_interval": 3600}


@pytest.mark.slow
def test_every_awaited_write_survives_kill_9(tmp_path):
    # One interpreter forks the victims, which makes many rounds cheap.
    source = """
        import numpy as np

        async def log(writer, tag):
            for step in range(10**6):
                if tag == "big":
                    await writer.write_tensor(tag, step, np.zeros(20_000))
                else:
                    await writer.write_scalar(tag, step, step)
                os.write(1, f"{os.getpid()} {tag} {step}\\n".encode())

        async def main(writer):
            await asyncio.gather(*(log(writer, tag) for tag in ("a", "b", "big")))

        for run in sys.stdin:
            if not os.fork():
                asyncio.run(main(AsyncEventWriter(os.path.join(logdir, run.strip()))))
            os.write(1, f"ended {os.wait()[1]}\\n".encode())
    """
    rng = random.Random(0)
    with programs.start(tmp_path, source, tmp_path) as parent:
        for run in map(str, range(25)):
            print(run, file=parent.stdin, flush=True)
            awaited, countdown = {}, rng.randrange(1, 100)
            while (line := parent.stdout.readline().split())[0] != "ended":
                awaited[line[1]] = int(line[2])
                if (countdown := countdown - 1) == 0:
                    os.kill(int(line[0]), signal.SIGKILL)
            assert int(line[1]) == signal.SIGKILL
            for tag, last in awaited.items():
                found = steps_of(tmp_path / run, tag)
                assert found in (list(range(last + 1)), list(range(last + 2)))


FILL = """
import signal
handlers = [signal.getsignal(number) for number in signal.Signals]
writer = AsyncEventWriter(logdir, auto_flush=False, flush_interval=3600)

async def fill():
    for step in range(49):
        await writer.write_scalar("x", step, 1.0)
    await writer.write_histogram("h", 49, [1, 2])

asyncio.run(fill())
assert handlers == [signal.getsignal(number) for number in signal.Signals]
"""


@pytest.mark.parametrize(
    ("ending", "status"),
    [("", 0), ("sys.exit(3)", 3), ("raise ValueError", 1), ("del writer", 0)],
)
def test_everything_is_written_without_close(tmp_path, ending, status):
    _, errors = programs.run(tmp_path, FILL + ending, tmp_path, status)
    assert steps_of(tmp_path) == FIFTY
    assert "Warning" not in errors


@pytest.mark.slow
def test_ctrl_c_in_a_tight_loop_loses_nothing(tmp_path):
    source = """
        import signal
        signal.signal(signal.SIGINT, signal.default_int_handler)
        writer = EventWriter(logdir, auto_flush=False, flush_interval=3600)
        def log():  # Python 3.14 can skip the `finally` around a loop that Ctrl-C ends
            global step
            for step in range(10**8):
                writer.write_scalar("x", step, 1.0)
                if step == 1000:
                    print("running", flush=True)
        try:
            log()
        finally:
            print(step)
    """
    with programs.start(tmp_path, source, tmp_path) as process:
        process.stdout.readline()
        process.send_signal(signal.SIGINT)
        interrupted_at = int(process.stdout.readline())
    assert process.returncode == -signal.SIGINT
    assert steps_of(tmp_path) in (list(range(interrupted_at)), list(range(interrupted_at + 1)))


@pytest.mark.slow
def test_a_signal_handler_may_write_and_close(tmp_path):
    source = """
        import signal
        writer = EventWriter(logdir, auto_flush=False)

        def finish(*_):
            writer.write_scalar("last", 7, 1.0)
            writer.close()
            os._exit(0)

        signal.signal(signal.SIGALRM, finish)
        signal.setitimer(signal.ITIMER_REAL, 0.02)
        for step in range(10**8):
            writer.write_scalar("x", step, 1.0)
    """
    programs.run(tmp_path, source, tmp_path)
    assert steps_of(tmp_path, "last") == [7]


@pytest.mark.slow
def test_a_signal_handler_that_writes_and_returns_hangs_nothing(tmp_path):
    source = """
        import signal
        writer, handled, step = EventWriter(logdir), [], 0

        def note(*_):
            writer.write_scalar("handler", len(handled), 1.0)
            handled.append(1)
            signal.setitimer(signal.ITIMER_REAL, 0.0002 * (len(handled) < 300))

        signal.signal(signal.SIGALRM, note)
        note()
        while len(handled) < 300:
            writer.write_scalar("x", step, 1.0)
            step += 1
        print(step)
    """
    output, _ = programs.run(tmp_path, source, tmp_path)
    assert steps_of(tmp_path, "handler") == list(range(300))
    assert steps_of(tmp_path, "x") == list(range(int(output)))


@pytest.mark.parametrize("auto_flush", [True, False])
@pytest.mark.slow
def test_a_write_that_a_closing_handler_interrupts_is_stored_or_refused(tmp_path, auto_flush):
    source = f"""
        import signal
        for run in range(100):
            writer = EventWriter(f"{{logdir}}/{{run}}", auto_flush={auto_flush})
            writer.write_scalars(0, {{"x": 1.0}})
            signal.signal(signal.SIGALRM, lambda *_: writer.close())
            signal.setitimer(signal.ITIMER_REAL, 0.0003 + run * 1e-6)
            try:
                for step in range(1, 10**8):
                    writer.write_scalars(step, {{"x": 1.0}})
            except WriterClosedError:
                print(step)
    """
    output, _ = programs.run(tmp_path, source, tmp_path)
    stored = [len(steps_of(tmp_path / str(run))) for run in range(100)]
    assert stored == [*map(int, output.split())]


@pytest.mark.slow
def test_an_endless_flush_interval_still_ends_at_exit(tmp_path):
    programs.run(tmp_path, FILL.replace("3600", "float('inf')"), tmp_path)
    assert steps_of(tmp_path) == FIFTY


def test_an_exit_handler_that_runs_after_ours_may_still_write(tmp_path):
    source = """
        import atexit
        writer = EventWriter(logdir, auto_flush=False, flush_interval=3600)
        atexit.unregister(sys.modules["asynclog._core.handle"].last_exit_hook)
        atexit.register(lambda: [writer.nowait.write_scalar("x", step, 1) for step in range(50)])
        atexit.register(sys.modules["asynclog._core.handle"].last_exit_hook)
    """
    programs.run(tmp_path, source, tmp_path)
    assert steps_of(tmp_path) == FIFTY


LAST_WORDS = """
class Logger:
    def __del__(self):
        {ending}
        self.writer.close()

logger = Logger()
logger.writer = {writer}
"""


@pytest.mark.parametrize("used", [True, False])
@pytest.mark.slow
def test_a_finaliser_may_write_flush_and_close_while_python_shuts_down(tmp_path, used):
    source = LAST_WORDS.format(
        writer="EventWriter(logdir, auto_flush=False, close_timeout=3600)",
        ending="self.writer.write_scalar('x', 1, 1.0); self.writer.flush(durable=True)",
    )
    first = "logger.writer.write_scalar('x', 0, 1.0)" if used else ""
    _, errors = programs.run(tmp_path, source + first, tmp_path)
    assert (errors, steps_of(tmp_path)) == ("", [0, 1] if used else [1])


@pytest.mark.parametrize("ending", ["pass", "self.writer.write_scalar('x', 1, 1.0)"])
@pytest.mark.slow
def test_a_finaliser_does_not_wait_for_an_upload_that_cannot_come(tmp_path, ending):
    writer = "EventWriter(f'file://{logdir}/run', spool_dir=logdir, close_timeout=3600)"
    source = LAST_WORDS.format(writer=writer, ending=ending)
    _, errors = programs.run(tmp_path, source + "logger.writer.write_scalar('x', 0, 1)", tmp_path)
    assert steps_of(tmp_path / "run") == [0]
    assert errors == "" if ending == "pass" else "Python is exiting" in errors


@pytest.mark.slow
def test_a_thread_that_outlives_the_main_thread_loses_nothing(tmp_path):
    source = """
        import threading
        writer = EventWriter(logdir, auto_flush=False, flush_interval=3600)

        def later():
            threading.main_thread().join()
            for step in range(50):
                writer.write_scalar("x", step, 1.0)

        threading.Thread(target=later).start()
    """
    programs.run(tmp_path, source, tmp_path)
    assert steps_of(tmp_path) == FIFTY


@pytest.mark.slow
def test_exit_gives_up_on_a_stalled_disk_and_says_what_it_lost(tmp_path, stalled):
    source = """
        writer = EventWriter.create(logdir, auto_flush=False, close_timeout=0.2)
        for step in range(3):
            writer.write_tensor("x", step, [0.0] * 100_000)
    """
    _, errors = programs.run(tmp_path, source, stalled.path)
    assert "no progress for 0.2 s; 3 events were lost" in errors


@pytest.mark.slow
def test_exit_does_not_wait_for_a_stream_whose_loop_is_gone(tmp_path):
    source = """
        import aiofiles

        async def main():
            file = await aiofiles.open(logdir, "wb")
            writer = AsyncEventWriter.from_writer(
                file, auto_flush=False, flush_interval=3600, close_timeout=3600
            )
            await writer.write_scalar("x", 0, 1.0)
            return writer

        writer = asyncio.new_event_loop().run_until_complete(main())
    """
    _, errors = programs.run(tmp_path, source, tmp_path / "log")
    assert "event loop has ended; 1 event was lost" in errors


def test_a_forgotten_writer_drains_and_ends_its_threads(tmp_path):
    others = set(threading.enumerate())
    nowait = AsyncEventWriter(tmp_path, **NEVER).nowait
    gc.collect()  # `nowait` alone keeps the log open
    for step in FIFTY:
        nowait.write_histogram("x", step, [1.0])
    threads = set(threading.enumerate()) - others
    del nowait
    gc.collect()
    for thread in threads:
        thread.join()
    assert threads and steps_of(tmp_path) == FIFTY


def test_a_forgotten_writer_says_its_warning_and_is_freed(tmp_path, gate, monkeypatch):
    monkeypatch.setattr("asynclog._formats.png.encode", lambda _: gate.encode(_) / 0)
    writer = EventWriter(tmp_path)
    writer.nowait.write_image("x", 0, [[0.0]])
    gate.open()
    until(lambda stats=writer.stats: stats().dropped)
    store = weakref.ref(writer._handle._store)
    with pytest.warns(AsynclogWarning, match="'x'.*dropped"):
        del writer
        gc.collect()

    def is_freed():
        gc.collect()
        return store() is None

    until(is_freed)


@pytest.mark.slow
def test_what_a_forgotten_writer_finds_later_is_said_at_exit(tmp_path):
    source = """
        from asynclog._formats import png
        png.encode = lambda _: 1 / 0
        writer = EventWriter(logdir, auto_flush=False, flush_interval=3600)
        writer.write_image("x", 0, [[0.0]])
        del writer
    """
    _, errors = programs.run(tmp_path, source, tmp_path)
    assert errors.count("could not be encoded") == 1


@pytest.mark.slow
def test_time_in_which_the_process_is_stopped_is_no_stall(tmp_path):
    # A day passes between two looks of `close`, while storage holds its write.
    source = """
        import threading, time
        from asynclog._core import queue
        looks, has_looked = [], threading.Event()

        def clock():
            if threading.current_thread() is threading.main_thread():
                looks.append(None)
                if len(looks) > 12:
                    has_looked.set()
            return time.monotonic() + 86400 * (len(looks) > 3)

        class Held:
            def write(self, data):
                has_looked.wait()

        writer = EventWriter.from_writer(Held(), auto_flush=False)
        writer.write_scalar("x", 0, 1.0)
        queue.monotonic = clock
        writer.close()
        print(*writer.stats()[:3])
    """
    assert programs.run(tmp_path, source, tmp_path) == ("1 0 0\n", "")


@pytest.mark.slow
@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_a_worker_that_returns_leaves_its_unclosed_datasets_whole(tmp_path, method):
    source = f"""
        import multiprocessing
        from asynclog.recordio import MXRecordIO
        from asynclog.tfrecord import AsyncRecordWriter, RecordWriter

        def work():
            global writers
            writers = (
                RecordWriter(logdir + "/sync"),
                MXRecordIO(logdir + "/mxnet", "w"),
                AsyncRecordWriter(logdir + "/async", compression="gzip", auto_flush=False),
            )
            writers[0].write(b"record")
            writers[1].write(b"record")
            asyncio.run(writers[2].write(b"record"))

        if __name__ == "__main__":
            process = multiprocessing.get_context({method!r}).Process(target=work)
            process.start()
            process.join()
            print(MXRecordIO(logdir + "/mxnet", "r").read())
    """
    assert programs.run(tmp_path, source, tmp_path) == ("b'record'\n", "")
    assert [list(RecordReader(tmp_path / name)) for name in ("sync", "async")] == [[b"record"]] * 2


async def test_buffered_records_arrive_while_the_loop_is_stuck(tmp_path):
    async with AsyncEventWriter(tmp_path, auto_flush=False, flush_interval=0.05) as writer:
        for step in range(2):
            await writer.write_scalar("x", step, 1.0)
            while writer.stats().pending:  # pure computation: the loop never runs
                pass
            assert steps_of(tmp_path) == list(range(step + 1))


def test_buffered_records_wait_for_their_interval_or_a_flush(tmp_path):
    with EventWriter(tmp_path / "slow", **NEVER) as slow:
        slow.write_scalar("x", 0, 1.0)
        with EventWriter(tmp_path / "quick", auto_flush=False, flush_interval=0.05) as quick:
            quick.write_scalar("x", 0, 1.0)
            until(lambda: steps_of(tmp_path / "quick"))
        assert (slow.stats().pending, steps_of(tmp_path / "slow")) == (1, [])
        slow.flush()
        assert steps_of(tmp_path / "slow") == [0]


@pytest.mark.parametrize("busy", ["down", "healthy"])
@pytest.mark.slow
def test_a_daemon_thread_that_keeps_writing_does_not_hold_up_exit(tmp_path, busy):
    source = f"""
        import itertools, threading, fsspec.implementations.local as local
        def refuse(*args, **kwargs):
            raise ConnectionError("the store is down")
        local.LocalFileSystem.put_file = refuse
        down = EventWriter(f"file://{{logdir}}/down", spool_dir=logdir, close_timeout=0.3)
        healthy = EventWriter(logdir + "/healthy")
        def log():
            for step in itertools.count():
                {busy}.write_scalar("x", step, 1.0)
        down.write_scalar("first", 0, 1.0)
        try:
            down.flush(durable=True)
        except WriteError:
            pass  # so the cause is known, however late the uploader runs at exit
        threading.Thread(target=log, daemon=True).start()
    """
    _, errors = programs.run(tmp_path, source, tmp_path)
    assert "at exit" in errors and "the store is down" in errors


@pytest.mark.slow
def test_an_awaited_write_after_the_last_exit_hook_is_uploaded(tmp_path):
    source = """
        import atexit
        writer = AsyncEventWriter(f"file://{logdir}/run", spool_dir=logdir + "/spool")
        asyncio.run(writer.write_scalar("x", 0, 1.0))
        atexit.unregister(sys.modules["asynclog._core.handle"].last_exit_hook)
        atexit.register(lambda: asyncio.run(writer.write_scalar("x", 1, 1.0)))
        atexit.register(sys.modules["asynclog._core.handle"].last_exit_hook)
    """
    programs.run(tmp_path, source, tmp_path)
    assert steps_of(tmp_path / "run") == [0, 1]


def test_a_writer_that_joins_another_frees_its_own_store(tmp_path):
    with EventWriter(tmp_path) as first, EventWriter(tmp_path) as second:
        store = weakref.ref(second._handle._store)
        first.write_scalar("x", 0, 1)
        second.write_scalar("x", 1, 1)
        until(lambda: gc.collect() is None or store() is None)
