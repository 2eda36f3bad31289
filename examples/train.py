"""Train a small network on three spirals, evaluate it concurrently, and log every kind.

python examples/train.py [--logdir DIR] [--steps N] [--pause SECONDS]
"""

from __future__ import annotations

import argparse
import asyncio
import copy
import time

import numpy as np

from asynclog import AsyncEventWriter
from asynclog.proto import Event, GraphDef, Summary

CLASSES, HIDDEN, BATCH, LEARNING_RATE = 3, 48, 96, 0.25
COLOURS = np.array([[0.95, 0.45, 0.25], [0.2, 0.6, 0.9], [0.35, 0.8, 0.45]])
SAMPLE_RATE = 16_000


def spirals(rng: np.random.Generator, count: int) -> tuple[np.ndarray, np.ndarray]:
    labels, radius = rng.integers(CLASSES, size=count), rng.uniform(0.1, 1, count)
    angle = 2 * np.pi * labels / CLASSES + 5 * radius + rng.normal(0, 0.25, count)
    return radius[:, None] * np.stack([np.cos(angle), np.sin(angle)], axis=1), labels


class Network:
    """One hidden layer, trained by gradient descent with momentum."""

    def __init__(self, rng: np.random.Generator) -> None:
        self.weights = {
            "hidden": rng.normal(0, 2, (2, HIDDEN)),
            "bias": rng.normal(0, 1, HIDDEN),
            "output": rng.normal(0, 0.05, (HIDDEN, CLASSES)),
        }
        self._velocity = {name: np.zeros_like(array) for name, array in self.weights.items()}

    def features(self, points: np.ndarray) -> np.ndarray:
        return np.tanh(points @ self.weights["hidden"] + self.weights["bias"])

    def predict(self, points: np.ndarray) -> np.ndarray:
        scores = self.features(points) @ self.weights["output"]
        odds = np.exp(scores - scores.max(axis=1, keepdims=True))
        return odds / odds.sum(axis=1, keepdims=True)

    def learn(self, points: np.ndarray, labels: np.ndarray) -> tuple[float, dict[str, float]]:
        """One step. Gives the loss and the norm of each gradient."""
        features, chances = self.features(points), self.predict(points)
        error = (chances - np.eye(CLASSES)[labels]) / len(labels)
        inner = error @ self.weights["output"].T * (1 - features**2)
        gradients = {"hidden": points.T @ inner, "bias": inner.sum(0), "output": features.T @ error}
        for name, gradient in gradients.items():
            self._velocity[name] = 0.8 * self._velocity[name] + gradient
            self.weights[name] -= LEARNING_RATE * self._velocity[name]
        norms = {name: float(np.linalg.norm(gradient)) for name, gradient in gradients.items()}
        return cross_entropy(chances, labels), norms


def cross_entropy(chances: np.ndarray, labels: np.ndarray) -> float:
    return float(-np.log(chances[np.arange(len(labels)), labels] + 1e-12).mean())


def plane(side: int) -> np.ndarray:
    axis = np.linspace(-1, 1, side)
    return np.stack(np.meshgrid(axis, -axis), axis=-1).reshape(-1, 2)


Checkpoints = asyncio.Queue[tuple[int, Network] | None]


async def train(
    writer: AsyncEventWriter, checkpoints: Checkpoints, steps: int, pause: float
) -> None:
    rng = np.random.default_rng(0)
    network = Network(rng)
    for step in range(steps):
        loss, norms = network.learn(*spirals(rng, BATCH))
        await writer.write_scalar("loss/train", step, loss)
        await writer.write_scalars(step, norms, prefix="gradient_norm")
        if step % 50 == 0 or step == steps - 1:
            await writer.write_histogram("weights/output", step, network.weights["output"])
            checkpoints.put_nowait((step, copy.deepcopy(network)))
        await asyncio.sleep(pause)  # stands for waiting on data or on rollouts
    checkpoints.put_nowait(None)


async def evaluate(writer: AsyncEventWriter, checkpoints: Checkpoints) -> None:
    points, labels = spirals(np.random.default_rng(1), 600)
    frames = []
    while checkpoint := await checkpoints.get():
        step, network = checkpoint
        chances = network.predict(points)
        guesses = chances.argmax(axis=1)
        loss, accuracy = cross_entropy(chances, labels), float(np.mean(guesses == labels))
        print(f"step {step:5}  loss {loss:.3f}  accuracy {accuracy:.1%}", flush=True)

        regions = (await asyncio.to_thread(network.predict, plane(128))).reshape(128, 128, CLASSES)
        frames.append(regions @ COLOURS)
        confusion = np.bincount(labels * CLASSES + guesses, minlength=CLASSES**2)
        tone = np.sin(2 * np.pi * (220 + 660 * accuracy) * np.arange(8000) / SAMPLE_RATE) / 4

        await writer.write_scalars(step, {"loss": {"eval": loss}, "accuracy": accuracy})
        await writer.write_image("regions", step, frames[-1])
        await writer.write_image_list("class_chance", step, regions.transpose(2, 0, 1))
        await writer.write_audio("accuracy_as_pitch", step, tone, sample_rate=SAMPLE_RATE)
        await writer.write_tensor("confusion", step, confusion.reshape(CLASSES, CLASSES))
        await writer.write_pr_curve("class_0", step, labels == 0, chances[:, 0])
        mistakes = np.flatnonzero(guesses != labels)[:5]
        rows = [[points[index].round(2), labels[index], guesses[index]] for index in mistakes]
        await writer.write_table("mistakes", step, rows, columns=["point", "label", "guess"])

    await writer.write_video("regions_over_time", step, np.stack(frames), fps=5)
    await writer.write_embedding("features", step, network.features(points), labels=labels)
    confidence = network.predict(plane(48)).max(axis=1)
    await writer.write_mesh("confidence", step, np.column_stack([plane(48), confidence]))


async def describe(writer: AsyncEventWriter, steps: int) -> None:
    await writer.write_hparams({"hidden": HIDDEN, "lr": LEARNING_RATE, "steps": steps})
    await writer.write_text("about", 0, "A **two-layer network** learns three spirals.")
    await writer.write_layout({"Progress": {"loss": ["loss/train", "loss/eval"]}})
    names = ["points", "hidden", "tanh", "output", "softmax"]
    layers = [{"name": name, "op": name, "input": names[:at][-1:]} for at, name in enumerate(names)]
    await writer.write_graph(GraphDef(node=layers))
    chance = Summary.Value(tag="loss/by_chance", simple_value=np.log(CLASSES))
    await writer.write_event(Event(wall_time=time.time(), summary=Summary(value=[chance])))


async def main(logdir: str, steps: int, pause: float) -> None:
    checkpoints: Checkpoints = asyncio.Queue()
    async with AsyncEventWriter(logdir) as writer:
        await describe(writer, steps)
        await asyncio.gather(
            train(writer, checkpoints, steps, pause), evaluate(writer, checkpoints)
        )
    print(f"wrote {writer.stats().written} events to {logdir}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--logdir", default=time.strftime("runs/spirals-%Y%m%d-%H%M%S"))
    parser.add_argument("--steps", type=int, default=1500)
    parser.add_argument("--pause", type=float, default=0.0, help="seconds between two steps")
    asyncio.run(main(**vars(parser.parse_args())))
