"""Asynchronous reinforcement learning: 100 rollout tasks, a trainer, and overlapping evaluations.

The policy learns to add two digits, from nothing but a reward. Stop the program at any moment, even
with `kill -9`, and run it again: it goes on from its last checkpoint, and so do the charts.

python examples/async_rl.py [--logdir runs/async_rl] [--steps 300]
asynclog view runs
"""

from __future__ import annotations

import argparse
import asyncio
import dataclasses
import pickle
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from asynclog import AsyncEventWriter, Metrics

ROLLOUT_TASKS, BATCH_SIZE, LEARNING_RATE = 100, 128, 1.0
EVALUATE_EVERY, CHECKPOINT_EVERY = 10, 30

Logits = NDArray[np.float64]  # for each pair of digits, a score for each answer from 0 to 18
rng = np.random.default_rng()


class Episode(NamedTuple):
    digits: tuple[int, int]
    answer: int
    reward: float
    policy_step: int


@dataclasses.dataclass
class State:
    """All that a checkpoint holds."""

    step: int = 0
    logits: Logits = dataclasses.field(default_factory=lambda: np.zeros((10, 10, 19)))


def softmax(logits: Logits) -> Logits:
    odds = np.exp(logits - logits.max(-1, keepdims=True))
    return odds / odds.sum(-1, keepdims=True)


async def roll_out(state: State, episodes: asyncio.Queue[Episode], metrics: Metrics) -> None:
    while True:
        a, b = rng.integers(10, size=2).tolist()
        policy_step, answer = state.step, int(rng.choice(19, p=softmax(state.logits[a, b])))
        with metrics.timer("seconds"):
            await asyncio.sleep(rng.lognormal(-5, 1))  # stands in for an inference server
        reward = max(0, 1 - abs(a + b - answer) / 3)
        metrics.observe("reward", reward)
        row = {"prompt": f"{a} + {b} =", "completion": answer, "reward": round(reward, 2)}
        metrics.sample("samples", row)
        await episodes.put(Episode((a, b), answer, reward, policy_step))


def learn(state: State, batch: list[Episode]) -> dict[str, object]:
    """One step of REINFORCE, with the batch's mean reward as the baseline. Gives what to log."""
    baseline = np.mean([episode.reward for episode in batch])
    policy = softmax(state.logits)
    for digits, answer, reward, _ in batch:
        gradient = np.eye(19)[answer] - policy[digits]
        state.logits[digits] += LEARNING_RATE * (reward - baseline) * gradient
    return {
        "entropy": -(policy * np.log(policy)).sum(-1).mean(),
        "staleness": [state.step - episode.policy_step for episode in batch],
    }


async def evaluate(logits: Logits, step: int, writer: AsyncEventWriter) -> None:
    """It takes a while, so it often ends after the evaluation of a later step."""
    await asyncio.sleep(rng.uniform(0, 0.5))
    accuracy = np.mean(logits.argmax(-1) == np.add.outer(range(10), range(10)))
    await writer.log(step, {"eval/accuracy": accuracy})


def save(checkpoint: Path, content: bytes) -> None:
    draft = checkpoint.with_suffix(".tmp")
    draft.write_bytes(content)
    draft.replace(checkpoint)


async def train(logdir: Path, steps: int) -> None:
    checkpoint = logdir / "checkpoint.pickle"
    state = State(**pickle.loads(checkpoint.read_bytes())) if checkpoint.exists() else State()
    print(f"starting at step {state.step}", flush=True)
    metrics, episodes = Metrics(), asyncio.Queue[Episode](BATCH_SIZE)
    async with AsyncEventWriter(logdir) as writer:
        rollouts = [roll_out(state, episodes, metrics) for _ in range(ROLLOUT_TASKS)]
        rollout_tasks = [*map(asyncio.create_task, rollouts)]
        evaluations = []
        for step in range(state.step, steps):
            if step % EVALUATE_EVERY == 0:
                evaluations.append(asyncio.create_task(evaluate(state.logits.copy(), step, writer)))
            learnt = learn(state, [await episodes.get() for _ in range(BATCH_SIZE)])
            running = sum(not task.done() for task in evaluations)
            await writer.log(step, {"train": learnt, "rollout": metrics, "eval/running": running})
            state.step = step + 1
            if state.step % CHECKPOINT_EVERY == 0 or state.step == steps:
                # A resume goes on from the checkpoint, so all that came before has to be logged.
                await asyncio.gather(*evaluations)
                evaluations.clear()
                await asyncio.to_thread(save, checkpoint, pickle.dumps(vars(state)))
        for task in rollout_tasks:
            task.cancel()
    print(f"trained to step {state.step}; the log is in {logdir}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--logdir", type=Path, default=Path("runs/async_rl"))
    parser.add_argument("--steps", type=int, default=300)
    arguments = parser.parse_args()
    asyncio.run(train(arguments.logdir, arguments.steps))
