"""Run by torchrun: two training steps with each framework that knows of ranks."""

import os

import accelerate
import lightning
import torch
import transformers
from lightning.pytorch.demos.boring_classes import BoringModel

from asynclog.integrations.accelerate import AsynclogTracker
from asynclog.integrations.lightning import AsynclogLogger
from asynclog.integrations.transformers import AsynclogCallback


class Model(BoringModel):
    def on_train_batch_end(self, *_):
        self.log("ranks", 1.0, sync_dist=True, reduce_fx="sum")
        self.logger.experiment.add_text("rank", str(self.global_rank), self.global_step)


lightning.Trainer(
    logger=AsynclogLogger("lightning"),
    accelerator="cpu",
    strategy="ddp",
    devices=2,
    max_steps=2,
    log_every_n_steps=1,
).fit(Model())

sizes = {"vocab_size": 16, "n_positions": 8, "n_embd": 8, "n_layer": 1, "n_head": 1}
transformers.Trainer(
    transformers.GPT2LMHeadModel(transformers.GPT2Config(**sizes)),
    transformers.TrainingArguments(
        "transformers", report_to="none", logging_steps=1, max_steps=2, use_cpu=True
    ),
    train_dataset=[{"input_ids": [1, 2, 3, 4], "labels": [1, 2, 3, 4]}] * 32,
    callbacks=[AsynclogCallback()],
).train()

accelerator = accelerate.Accelerator(cpu=True, log_with=AsynclogTracker("run", "accelerate"))
accelerator.init_trackers("run")
model = torch.nn.Linear(2, 1)
model, optimizer = accelerator.prepare(model, torch.optim.SGD(model.parameters(), 0.1))
for step in range(2):
    accelerator.backward(model(torch.ones(2)).sum())
    optimizer.step()
    accelerator.log({"ranks": accelerator.reduce(torch.ones(()), "sum").item()}, step=step)
accelerator.end_training()

# gloo's threads can abort a process while Python shuts down. Every writer is closed by now.
os._exit(0)
