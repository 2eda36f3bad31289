"""What the ASGI middleware costs a web server, and what one call of the Aggregator costs.

Each contender serves the route of examples/server.py from a uvicorn process of its own. They take
turns under the same load, in short rounds, so that a change in the machine's speed reaches all.
A ratio is the median of the rounds' ratios to the server without logging. The handler does next to
nothing, which is the worst case for the middleware's share of a request.
"""

from __future__ import annotations

import asyncio
import contextlib
import itertools
import re
import socket
import statistics
import subprocess
import sys
import tempfile
import time
import timeit
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import uvicorn
from fastapi import FastAPI

from asynclog import Aggregator, AsyncEventWriter, read_scalars
from asynclog.integrations.asgi import AsynclogMiddleware
from benchmarks.report import duration, print_table
from examples.server import read_item

BASELINE, PYTORCH = "no logging", "PyTorch add_scalar per request"
OURS = "AsynclogMiddleware with total, keep and system"
CONTROL = "no logging, a second process"  # shows the noise
CONTENDERS = (BASELINE, CONTROL, OURS, PYTORCH)
ROUNDS, CONNECTIONS, REQUESTS_EACH = 48, 16, 40
REQUEST = b"GET /items/7 HTTP/1.1\r\nHost: 127.0.0.1\r\n\r\n"


class ScalarPerRequest:
    """The usual middleware for PyTorch's writer. It writes one scalar, in PyTorch's favour."""

    def __init__(self, app: Any, logdir: str) -> None:
        from torch.utils.tensorboard import SummaryWriter

        self._app = app
        self._writer = SummaryWriter(logdir)
        self._steps = itertools.count()

    async def __call__(self, scope: Any, receive: Any, send: Any) -> None:
        began_at = time.perf_counter()
        await self._app(scope, receive, send)
        self._writer.add_scalar("seconds", time.perf_counter() - began_at, next(self._steps))


def serve(contender: str, descriptor: int, logdir: str) -> None:
    app = FastAPI()
    app.get("/items/{item_id}")(read_item)
    if contender == OURS:
        # Ten times as many steps as by default, so that many fall into the rounds.
        options = {"total": f"{logdir}/total", "keep": 3600, "system": True, "interval": 1}
        app.add_middleware(AsynclogMiddleware, logdir=logdir, **options)
    elif contender == PYTORCH:
        app.add_middleware(ScalarPerRequest, logdir=logdir)
    server = uvicorn.Server(uvicorn.Config(app, log_level="warning"))
    server.run([socket.socket(fileno=descriptor)])


@contextlib.contextmanager
def serving(contender: str, logdir: Path) -> Iterator[int]:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        descriptor, port = listener.fileno(), listener.getsockname()[1]
        process = subprocess.Popen(
            [sys.executable, "-m", "benchmarks.server", contender, str(descriptor), logdir],
            pass_fds=[descriptor],
        )
    try:
        yield port
    finally:
        process.terminate()
        process.wait()


async def load(port: int) -> tuple[float, float]:
    """Requests per second and the p99 latency. The client is bare, to leave the server the work."""

    async def connection() -> list[float]:
        reader, writer = await asyncio.open_connection("127.0.0.1", port)
        latencies = []
        for _ in range(REQUESTS_EACH):
            sent_at = time.perf_counter()
            writer.write(REQUEST)
            head = await reader.readuntil(b"\r\n\r\n")
            length = re.search(rb"content-length: (\d+)", head)
            assert head.startswith(b"HTTP/1.1 200") and length, head
            await reader.readexactly(int(length[1]))
            latencies.append(time.perf_counter() - sent_at)
        writer.close()
        await writer.wait_closed()
        return latencies

    began_at = time.perf_counter()
    latencies = await asyncio.gather(*(connection() for _ in range(CONNECTIONS)))
    seconds = time.perf_counter() - began_at
    return CONNECTIONS * REQUESTS_EACH / seconds, float(np.quantile(latencies, 0.99))


def compare_servers(folder: Path) -> None:
    rounds: dict[str, list[tuple[float, float]]] = {name: [] for name in CONTENDERS}
    with contextlib.ExitStack() as stack:
        ports = {name: stack.enter_context(serving(name, folder / name)) for name in CONTENDERS}
        for port in ports.values():
            asyncio.run(load(port))  # waits for the start, and warms up
        for order in itertools.islice(itertools.cycle(itertools.permutations(CONTENDERS)), ROUNDS):
            for name in order:
                rounds[name].append(asyncio.run(load(ports[name])))
    (run,) = read_scalars(folder / OURS / "total").values()
    assert (
        run["routes/GET /items/{item_id}/2xx/count"].values.sum()
        == (ROUNDS + 1) * CONNECTIONS * REQUESTS_EACH
    )

    rows = []
    for name, results in rounds.items():
        rate, p99 = np.median(results, axis=0)
        rate_ratio, p99_ratio = np.median(np.divide(results, rounds[BASELINE]), axis=0)
        rows.append([name, f"{rate:,.0f}", f"{rate_ratio:.2f}", duration(p99), f"{p99_ratio:.2f}"])
    print_table(
        f"FastAPI under uvicorn, {CONNECTIONS} connections: medians of {ROUNDS} rounds",
        ["Logging", "Requests/s", "Ratio", "p99 latency", "Ratio"],
        rows,
    )


async def compare_calls(folder: Path) -> None:
    from torch.utils.tensorboard import SummaryWriter

    calls = {
        'observe("a", value)': 'metrics.observe("a", value)',
        'count("b")': 'metrics.count("b")',
        'gauge("c", value)': 'metrics.gauge("c", value)',
        'with timer("d")': 'with metrics.timer("d"): pass',
        "PyTorch add_scalar": 'pytorch.add_scalar("e", value, 0)',
    }
    values = np.random.default_rng(0).lognormal(-5, 1, 5000).tolist()
    times: dict[str, list[float]] = {name: [] for name in calls}
    async with AsyncEventWriter(folder / "ours") as writer, Aggregator(writer) as metrics:
        with SummaryWriter(str(folder / "pytorch")) as pytorch:
            names = {"metrics": metrics, "pytorch": pytorch, "values": values}
            for _, (name, call) in itertools.product(range(5), calls.items()):
                seconds = timeit.timeit(f"for value in values:\n {call}", number=1, globals=names)
                times[name].append(seconds / len(values))
                pytorch.flush()
    medians = {name: statistics.median(samples) for name, samples in times.items()}
    peer = medians["PyTorch add_scalar"]
    print_table(
        "One call, on the caller's thread",
        ["Call", "Time", "PyTorch's time over this"],
        [[name, duration(seconds), f"{peer / seconds:.0f}"] for name, seconds in medians.items()],
    )


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        compare_servers(Path(folder))
        asyncio.run(compare_calls(Path(folder)))


if __name__ == "__main__":
    if len(sys.argv) > 1:
        serve(sys.argv[1], int(sys.argv[2]), sys.argv[3])
    else:
        main()
