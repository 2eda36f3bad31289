"""Several Ray rollout workers report to one async logger actor, which is then killed.

python examples/ray_rollouts.py [LOGDIR]
"""

from __future__ import annotations

import os
import random
import site
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from asynclog import AsyncEventWriter, Metrics, read_scalars

WORKERS, EPISODES = 4, 50
EPISODES_PER_SUMMARY = 20


class Logger:
    """The one owner of the run. It numbers the episodes of all the workers."""

    def __init__(self, logdir: str) -> None:
        self._writer = AsyncEventWriter(logdir)
        self._metrics = Metrics(stats=["count", "mean", "std", "p99"])
        self._episodes = 0

    async def report(self, episode: dict[str, float], gathered: Metrics) -> None:
        self._episodes = step = self._episodes + 1
        self._metrics.merge(gathered)
        summary = self._metrics if step % EPISODES_PER_SUMMARY == 0 else None
        # It returns once the operating system has the step.
        await self._writer.log(step, {"episode": episode, "action": summary})


def roll_out(logger: ray.actor.ActorHandle[Logger], worker: int) -> None:
    rng, metrics = random.Random(worker), Metrics()
    for episode in range(EPISODES):
        for _ in range(10 * (worker + 1)):
            metrics.observe("reward", episode / EPISODES + rng.gauss(0, 0.1))
        reward = metrics.summary()["reward/mean"]
        ray.get(logger.report.remote({"reward": reward, "worker": worker}, metrics.take()))


def main(logdir: str) -> None:
    logger = ray.remote(Logger).remote(logdir)
    ray.get([ray.remote(roll_out).remote(logger, worker) for worker in range(WORKERS)])
    ray.kill(logger)  # no close, no flush and no exit handler
    rewards = read_scalars(logdir)["."]["episode/reward"]
    print(f"{len(rewards.values)} of {WORKERS * EPISODES} episodes are in {logdir}")


@contextmanager
def loopback_only() -> Iterator[None]:
    """Keeps this demonstration off the network. On a real cluster, leave it out."""
    with tempfile.TemporaryDirectory() as home:
        # Even with usage statistics off, Ray asks the clouds' metadata services where it runs,
        # unless this file tells it.
        Path(home, "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
        os.environ.update(
            PYTHONUSERBASE=site.getuserbase(),
            HOME=home,
            RAY_USAGE_STATS_ENABLED="0",
            RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0",  # on any system: the node is 127.0.0.1
        )
        yield


if __name__ == "__main__":
    logdir = os.path.abspath(sys.argv[1] if len(sys.argv) > 1 else "runs/rollouts")
    with loopback_only():
        import ray  # it reads the environment on import

        # Looking for TPUs would ask a metadata service too.
        with ray.init("local", num_cpus=WORKERS, resources={"TPU": 0}, include_dashboard=False):
            main(logdir)
