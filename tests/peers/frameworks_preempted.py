"""A job in each framework that is killed at step 10, and resumed from step 4 until step 8.

Each charts which attempt logged the step. The attempts are forked, so the imports happen once.
"""

import multiprocessing
import os
import signal

import lightning
import torch
import transformers
from lightning.pytorch.callbacks import ModelCheckpoint
from lightning.pytorch.demos.boring_classes import BoringModel
from stable_baselines3 import A2C
from stable_baselines3.common.callbacks import BaseCallback
from transformers import GPT2Config, GPT2LMHeadModel, Trainer, TrainingArguments

from asynclog.integrations.lightning import AsynclogLogger
from asynclog.integrations.sb3 import configure_logger
from asynclog.integrations.transformers import AsynclogCallback

CHECKPOINT, KILLED, LAST = 4, 10, {1: 20, 2: 8}


def die_at(step):
    if step == KILLED:
        os.kill(os.getpid(), signal.SIGKILL)


def lightning_job(attempt):
    class Model(BoringModel):
        def __init__(self, lr=0.5):
            super().__init__()
            self.save_hyperparameters({"lr": lr})

        def training_step(self, batch, index):
            die_at(self.global_step)
            self.log("attempt", float(attempt))
            return super().training_step(batch, index)

        def test_step(self, batch, index):
            self.log("tested", 7.0)

    saving = ModelCheckpoint("saved", "{step}", every_n_train_steps=CHECKPOINT, save_top_k=-1)
    trainer = lightning.Trainer(
        logger=AsynclogLogger("runs", name="lightning", version=0),
        callbacks=[saving],
        max_steps=LAST.get(attempt, 1),
        log_every_n_steps=1,
        limit_train_batches=2,
        limit_val_batches=0,
        limit_test_batches=1,
    )
    checkpoint = f"saved/step={CHECKPOINT}.ckpt"
    if attempt == 3:  # a later job that only tests
        trainer.test(Model(), ckpt_path=checkpoint)
    else:
        trainer.fit(Model(), ckpt_path=checkpoint if attempt == 2 else None)


def transformers_job(attempt):
    class Marking(transformers.TrainerCallback):
        def on_step_begin(self, args, state, control, **_):
            die_at(state.global_step)

        def on_log(self, args, state, control, logs, **_):
            logs["attempt"] = attempt

    sizes = {"vocab_size": 16, "n_positions": 8, "n_embd": 8, "n_layer": 1, "n_head": 1}
    settings = {"logging_steps": 1, "save_steps": CHECKPOINT, "max_steps": LAST[attempt]}
    Trainer(
        GPT2LMHeadModel(GPT2Config(**sizes)),
        TrainingArguments("output", report_to="none", use_cpu=True, **settings),
        train_dataset=[{"input_ids": [1, 2, 3, 4], "labels": [1, 2, 3, 4]}] * 16,
        callbacks=[Marking(), AsynclogCallback("runs/transformers")],
    ).train(f"output/checkpoint-{CHECKPOINT}" if attempt == 2 else None)


def sb3_job(attempt):
    class Marking(BaseCallback):
        def _on_rollout_start(self):
            die_at(self.num_timesteps)
            if self.num_timesteps == CHECKPOINT:
                self.model.save("a2c")

        def _on_step(self):
            self.logger.record("attempt", attempt)
            return True

    is_first = attempt == 1
    model = A2C("MlpPolicy", "CartPole-v1", n_steps=1, seed=0)
    if not is_first:
        model = A2C.load("a2c", model.env)
    model.set_logger(configure_logger("runs", "A2C", reset_num_timesteps=is_first))
    steps = LAST[attempt] - model.num_timesteps
    model.learn(steps, Marking(), log_interval=1, reset_num_timesteps=is_first)


torch.set_num_threads(1)
for job, attempts in ((lightning_job, 3), (transformers_job, 2), (sb3_job, 2)):
    for attempt in range(1, attempts + 1):
        process = multiprocessing.get_context("fork").Process(target=job, args=[attempt])
        process.start()
        process.join()
        assert process.exitcode == (-signal.SIGKILL if attempt == 1 else 0), (job, attempt)
