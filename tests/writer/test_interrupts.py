"""Ctrl-C and signal handlers can land between any two steps of a call."""

import json

import pytest

from tests.support import programs
from tests.support.logs import steps_of

pytestmark = pytest.mark.slow

MODES = ["", "auto_flush=False", "inline=True", "max_pending_bytes=1"]


@pytest.mark.parametrize("settings", MODES)
@pytest.mark.parametrize("face", ["sync", "async"])
def test_a_caught_ctrl_c_at_random_moments_leaves_the_writer_usable(tmp_path, face, settings):
    source = f"""
        import itertools, json, random, signal
        armed, rng = False, random.Random(0)
        def interrupt(_, frame):
            global armed
            # asyncio's own code cannot take an interrupt at every point, and is not under test.
            while frame and frame.f_code.co_name != "round":
                frame = None if "asyncio" in frame.f_code.co_filename else frame.f_back
            if frame is None:
                return signal.setitimer(signal.ITIMER_REAL, 1e-4)
            armed = False
            raise KeyboardInterrupt
        signal.signal(signal.SIGALRM, interrupt)

        async def round(writer, steps, returned):
            global armed
            armed = True
            signal.setitimer(signal.ITIMER_REAL, rng.uniform(1e-6, 6e-4))
            while armed:  # a finaliser may swallow the interrupt
                step = next(steps)
                write = writer.write_scalar if step % 7 else writer.write_histogram
                if call := write("x" if step % 7 else "h", step, 1.0):
                    await call
                returned.append(step)

        for run in range(20):  # some interrupts land in the start of the thread
            kind = EventWriter if {face!r} == "sync" else AsyncEventWriter
            writer, steps, returned = kind(f"{{logdir}}/{{run}}", {settings}), itertools.count(), []
            for _ in range(15):
                loop = asyncio.new_event_loop()
                loop.set_exception_handler(lambda *_: None)
                task = loop.create_task(round(writer, steps, returned))
                try:
                    loop.run_until_complete(task)
                except KeyboardInterrupt:
                    pass
                loop.close()
            for call in (lambda: writer.write_scalar("x", 10**9, 1), writer.flush, writer.close):
                if (result := call()) is not None:
                    asyncio.run(result)
            print(json.dumps([[*returned, 10**9], writer.stats()]))
    """
    output, _ = programs.run(tmp_path, source, tmp_path)
    assert len(output.splitlines()) == 20
    for run, (returned, stats) in enumerate(map(json.loads, output.splitlines())):
        stored = steps_of(tmp_path / str(run))
        assert stored == sorted(set(stored))
        assert set(returned) <= set(stored)
        assert stats == [len(stored), 0, 0, 0]


def test_a_handler_that_interrupts_an_inline_write_may_write_and_close(tmp_path):
    source = """
        import signal
        def finish(*_):
            writer.write_scalar("last", 0, 1.0)
            writer.close()
        signal.signal(signal.SIGALRM, finish)
        for run in range(150):
            writer = EventWriter(f"{logdir}/{run}", inline=True)
            writer.write_scalar("x", 0, 1.0)
            step = 1
            try:
                signal.setitimer(signal.ITIMER_REAL, 0.0005 + run * 1e-6)
                while True:
                    writer.write_scalar("x", step, 1.0)
                    step += 1
            except WriterClosedError:
                print(step, writer.stats().written)
    """
    output, _ = programs.run(tmp_path, source, tmp_path)
    assert len(output.splitlines()) == 150
    for run, line in enumerate(output.splitlines()):
        count, written = map(int, line.split())
        assert steps_of(tmp_path / str(run), "x") == list(range(count))
        assert (steps_of(tmp_path / str(run), "last"), written) == ([0], count + 1)
