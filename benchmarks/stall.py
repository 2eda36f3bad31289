"""Event-loop lag while the disk stalls for seconds.

The stall is real: the event file is a named pipe that is already full, and nobody reads it yet.
"""

from __future__ import annotations

import asyncio
import contextlib
import fcntl
import gc
import os
import tempfile
import threading
from collections.abc import Iterator
from pathlib import Path
from unittest import mock

import asynclog
from benchmarks.loop_lag import lag_during
from benchmarks.report import print_table
from benchmarks.writing import PEERS

STALL_SECONDS = 3
STEPS = 1000


@contextlib.contextmanager
def stall_on(pipe: Path) -> Iterator[int]:
    """Gives a descriptor that writes to the pipe."""
    os.mkfifo(pipe)
    reader = os.open(pipe, os.O_RDONLY | os.O_NONBLOCK)
    os.set_blocking(reader, True)
    writer = os.open(pipe, os.O_WRONLY)
    fcntl.fcntl(writer, fcntl.F_SETPIPE_SZ, 4096)
    os.write(writer, bytes(4000))  # leaves room for a file's first record

    def drain() -> None:
        while os.read(reader, 2**16):
            pass
        os.close(reader)

    recovery = threading.Timer(STALL_SECONDS, drain)
    recovery.start()
    yield writer
    os.close(writer)
    recovery.join()


async def ours(logdir: Path, tasks: int = 1, **settings: bool | int) -> None:
    async def log(tag: str) -> None:
        for step in range(STEPS // tasks):
            await writer.write_scalar(tag, step, 0.25)
            await asyncio.sleep(0.001)

    with stall_on(logdir / "pipe"):
        async with await asynclog.AsyncEventWriter.create(logdir / "pipe", **settings) as writer:
            await asyncio.gather(*(log(f"loss_{task}") for task in range(tasks)))
    assert writer.stats().written == STEPS


async def theirs(logdir: Path, name: str) -> None:
    writer = PEERS[name](str(logdir))
    writer.flush()
    (file,) = logdir.iterdir()
    # PyTorch opens its file by name for each record; tensorboardX keeps it open.
    held = [int(fd.name) for fd in Path("/proc/self/fd").iterdir() if fd.resolve() == file]
    file.unlink()
    with stall_on(file) as pipe:
        for descriptor in held:
            os.dup2(pipe, descriptor)
        for step in range(STEPS):
            writer.add_scalar("loss", 0.25, step)
            await asyncio.sleep(0.001)
        with mock.patch("os.fsync"):  # tensorboardX calls it, and a pipe has none
            writer.close()


async def main() -> None:
    contenders = {
        "asynclog, `auto_flush`": ours,
        "asynclog, `auto_flush`, 200 tasks": lambda logdir: ours(logdir, 200),
        "asynclog, buffered": lambda logdir: ours(logdir, auto_flush=False),
        "asynclog, buffered, queue full": lambda logdir: ours(
            logdir, auto_flush=False, max_pending_bytes=10_000
        ),
        **{name: lambda logdir, name=name: theirs(logdir, name) for name in PEERS},
    }
    gc.freeze()
    rows = []
    for name, run in contenders.items():
        with tempfile.TemporaryDirectory() as logdir:
            rows.append([name, await lag_during(run(Path(logdir)))])
    print_table(f"The disk stalls for {STALL_SECONDS} s", ["Writer", "Lag, p99 / maximum"], rows)


if __name__ == "__main__":
    asyncio.run(main())
