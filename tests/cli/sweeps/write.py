"""Writes the sweeps beside this file, each with the real framework. The tests only read them.

    .venvs/peers/bin/python tests/cli/sweeps/write.py pytorch lightning accelerate sb3 ray
    .venvs/tensorflow/bin/python tests/cli/sweeps/write.py keras keras_tuner

`ray` also needs pyarrow, and `keras_tuner` needs keras-tuner. The files here are from PyTorch 2.13,
Lightning 2.6, Accelerate 1.16, Stable-Baselines3 2.9, Ray 2.61, TensorFlow 2.22 and KerasTuner 1.4.
"""

import itertools
import shutil
import socket
import sys
import tempfile
from pathlib import Path

import numpy as np

GRID = list(itertools.product([0.1, 0.01], [0, 1]))  # a learning rate and a seed


def loss(lr, seed, step):
    return 100 * lr + seed + 3 - step


def pytorch(root):
    from torch.utils.tensorboard import SummaryWriter

    for lr, seed in GRID:
        with SummaryWriter(root / f"lr{lr}-seed{seed}") as writer:
            for step in range(3):
                value = loss(lr, seed, step)
                writer.add_scalars("gan/loss", {"generator": value, "critic": 100 + value}, step)
            writer.add_hparams({"lr": lr, "seed": seed}, {"best": value})


def lightning(root):
    import lightning as pl
    import torch

    class Model(pl.LightningModule):
        def __init__(self, lr, seed):
            super().__init__()
            self.save_hyperparameters()
            self.layer = torch.nn.Linear(1, 1)

        def training_step(self, batch):
            self.log("hp_metric", float(loss(**self.hparams, step=self.global_step)))
            return self.layer(batch).sum()

        def test_step(self, batch):
            self.log("test_loss", float(loss(**self.hparams, step=3)))

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), self.hparams.lr)

    batches = torch.utils.data.DataLoader(torch.ones(3, 1))
    for lr, seed in GRID:
        logger = pl.pytorch.loggers.TensorBoardLogger(root, name="")
        trainer = pl.Trainer(
            logger=logger, max_epochs=1, log_every_n_steps=1, enable_checkpointing=False
        )
        model = Model(lr, seed)
        trainer.fit(model, batches)
        if seed:  # this writes the placeholder of hp_metric again, after the curve
            trainer.test(model, batches)


def accelerate(root):
    from accelerate import Accelerator

    for lr, seed in GRID:
        for steps in range(2), range(2, 4):  # a start and a resume, which both store the config
            accelerator = Accelerator(log_with="tensorboard", project_dir=root)
            accelerator.init_trackers(f"lr{lr}-seed{seed}", {"lr": lr, "seed": seed})
            for step in steps:
                accelerator.log({"loss": loss(lr, seed, step)}, step)
            accelerator.end_training()


def sb3(root):
    from stable_baselines3 import DQN

    for seed in range(3):  # DQN logs when an episode ends, so the seeds share few steps
        model = DQN("MlpPolicy", "CartPole-v1", seed=seed, tensorboard_log=str(root))
        model.learn(300, log_interval=1)


def ray(root):
    """Tune's own logger, called as Tune calls it. The trials are stand-ins, to need no cluster."""
    from ray.tune.logger import TBXLoggerCallback

    class Trial:
        def __init__(self, number, lr, seed):
            tag = f"{number}_lr={lr:.4f},seed={seed}"
            self.local_path = str(root / f"train_5f3a1_{number:05}_{tag}_2026-01-05_09-30-00")
            self.evaluated_params = {"lr": lr, "seed": seed}

        def init_local_path(self):
            Path(self.local_path).mkdir(exist_ok=True)

    logger = TBXLoggerCallback()
    for number, (lr, seed) in enumerate(GRID):
        trial = Trial(number, lr, seed)
        for step in 1, 2, 3:
            result = {"training_iteration": step, "done": False, "loss": loss(lr, seed, step)}
            logger.log_trial_result(step, trial, result)
        logger.log_trial_end(trial)


def keras_model(units):
    import keras

    model = keras.Sequential([keras.Input([1]), keras.layers.Dense(units), keras.layers.Dense(1)])
    model.compile("sgd", "mse")
    return model


def keras_fit(fit, folder, *callbacks):
    import keras

    x = np.linspace(0, 1, 8).reshape(8, 1)
    board = keras.callbacks.TensorBoard(str(folder), write_graph=False)
    fit(x, x, epochs=3, validation_data=(x, x + 5), callbacks=[board, *callbacks], verbose=0)


def keras(root):
    from tensorboard.plugins.hparams import api

    for units, seed in itertools.product([2, 4], [0, 1]):
        folder = root / f"units{units}-seed{seed}"
        hparams = api.KerasCallback(str(folder), {"units": units, "seed": seed})
        keras_fit(keras_model(units).fit, folder, hparams)


def keras_tuner(root):
    import keras_tuner

    with tempfile.TemporaryDirectory() as checkpoints:
        tuner = keras_tuner.GridSearch(
            lambda choices: keras_model(choices.Choice("units", [2, 4])),
            "val_loss",
            executions_per_trial=2,
            directory=checkpoints,
        )
        keras_fit(tuner.search, root)


if __name__ == "__main__":
    socket.gethostname = lambda: "host"
    for name in sys.argv[1:]:
        folder = Path(__file__).parent / name
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir()
        globals()[name](folder)
        for path in sorted(filter(Path.is_file, folder.rglob("*"))):
            if "tfevents" not in path.name:
                path.unlink()
            else:  # TensorFlow asks the system for the host's name by itself
                parts = path.name.split(".")
                path.rename(path.with_name(".".join([*parts[:4], "host", *parts[5:]])))
