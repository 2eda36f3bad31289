"""A jitted JAX training loop that logs its loss at every step.

Each step is dispatched, logged, and followed by a turn of the loop. JAX lets at most 32 steps run
ahead and then blocks the caller, whatever the logging, so the loop waits for the step from 8 steps
ago without blocking, as an async trainer would. Lag is how late a 1 ms timer is.
"""

from __future__ import annotations

import asyncio
import collections
import gc
import tempfile
import time
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import tensorboardX

import asynclog
from benchmarks.loop_lag import lag_during
from benchmarks.report import duration, print_table
from benchmarks.writing import ROUNDS

STEPS, STEPS_AHEAD, WIDTH = 60, 8, 512
CONTENDERS = [
    "no logging",
    "asynclog, buffered",
    "asynclog, `nowait`",
    "asynclog, awaited",
    "tensorboardX",
]
BATCH = jax.random.normal(jax.random.key(0), (WIDTH, WIDTH))


@jax.jit(donate_argnums=0)
def train_step(weights: Any) -> tuple[Any, Any]:
    def loss_of(weights: Any) -> Any:
        return jnp.mean((jnp.tanh(BATCH @ weights[0]) @ weights[1] - BATCH) ** 2)

    loss, gradient = jax.value_and_grad(loss_of)(weights)
    return weights - 0.1 * gradient, loss


async def train(name: str, logdir: str, calls: list[float]) -> None:
    weights = jax.random.normal(jax.random.key(1), (2, WIDTH, WIDTH)) / WIDTH**0.5
    ours = asynclog.AsyncEventWriter(logdir, auto_flush="buffered" not in name)
    theirs = tensorboardX.SummaryWriter(logdir) if name == "tensorboardX" else None
    running: collections.deque[Any] = collections.deque()
    for step in range(STEPS):
        weights, loss = train_step(weights)
        running.append(loss)
        start = time.perf_counter()
        if theirs:
            theirs.add_scalar("loss", loss, step)
        elif "nowait" in name:
            ours.nowait.write_scalar("loss", step, loss)
        elif name != "no logging":
            await ours.write_scalar("loss", step, loss)
        calls.append(time.perf_counter() - start)
        await asyncio.sleep(0)
        while len(running) > (STEPS_AHEAD if step < STEPS - 1 else 0):
            running.popleft() if running[0].is_ready() else await asyncio.sleep(0.001)
    await ours.close()
    if theirs:
        theirs.close()


async def measure(name: str) -> tuple[float, float, str]:
    """Steps a second, the median time of a call, and the lag."""
    calls: list[float] = []
    with tempfile.TemporaryDirectory() as logdir:
        start = time.perf_counter()
        lag = await lag_during(train(name, logdir, calls))
        rate = STEPS / (time.perf_counter() - start)
        assert sum(1 for _ in asynclog.read_values(logdir)) == STEPS * (name != "no logging")
    return rate, float(np.median(calls)), lag


async def main() -> None:
    gc.freeze()
    rounds = [[await measure(name) for name in CONTENDERS] for _ in range(1 + ROUNDS)][1:]
    rates, calls = np.array([[result[:2] for result in results] for results in rounds]).T
    rows = [
        [
            name,
            f"{np.median(rates[index]):.0f}",
            f"{np.median(rates[index] / rates[0]):.0%}",
            "suspends" if "awaited" in name else duration(np.median(calls[index])) * bool(index),
            rounds[-1][index][2],
        ]
        for index, name in enumerate(CONTENDERS)
    ]
    columns = ["Logging", "Steps a second", "Share", "The call", "Lag, p99 / maximum"]
    print_table(f"JAX on {jax.default_backend()}, logging the loss at every step", columns, rows)


if __name__ == "__main__":
    asyncio.run(main())
