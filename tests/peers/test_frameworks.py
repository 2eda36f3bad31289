"""Real training steps, logged through the recipes that docs/migrating.md prints."""

import os
import re

import pytest
import torch

from asynclog import read_events, read_values
from tests.support.environments import ROOT

# Read when the Hugging Face libraries are imported.
os.environ.update(HF_HUB_OFFLINE="1", HF_HUB_DISABLE_TELEMETRY="1")


@pytest.fixture
def recipe(tmp_path, monkeypatch):
    """Runs the code under a heading of the page, and gives the names that it defined."""
    monkeypatch.chdir(tmp_path)

    def run(heading):
        page = (ROOT / "docs" / "migrating.md").read_text()
        code = re.search(rf"^### {heading}\n.*?^```python\n(.*?)^```", page, re.M | re.S)[1]
        names = {"__name__": __name__}
        exec(code, names)
        return names

    return run


def logged(directory):
    """Values by tag and step, once it is clear that no other writer had a hand in them."""
    files = list(directory.rglob("*tfevents*"))
    assert {next(read_events(file)).source_metadata.writer for file in files} == {"asynclog"}
    found = {}
    for value in read_values(directory):
        found.setdefault(value.tag, {})[value.step] = value.value
    return found


def test_lightning(recipe, tmp_path):
    import lightning

    losses = []

    class Regression(lightning.LightningModule):
        def __init__(self, lr):
            super().__init__()
            self.save_hyperparameters({"lr": lr})
            self.layer = torch.nn.Linear(2, 1)

        def training_step(self, batch, _):
            loss = self.layer(batch).square().mean()
            losses.append(loss.item())
            self.log("loss", loss)
            self.logger.experiment.add_histogram("weight", self.layer.weight, self.global_step)
            return loss

        def test_step(self, batch, _):
            self.log("tested", 7.0)

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), self.hparams.lr)

    trainer, model = recipe("Lightning")["trainer"], Regression(0.125)
    batches = torch.utils.data.DataLoader(torch.ones(4, 2))
    trainer.fit(model, batches)
    trainer.test(model, batches)  # on the writer that `fit` closed
    found = logged(tmp_path)
    assert found["loss"] == dict(enumerate(losses))
    assert list(found["weight"]) == [0, 1, 2, 3]
    assert found["tested"] == {4: 7}
    assert found["_hparams_/session_start_info"][0] == {"lr": 0.125}


def test_hugging_face_trainer(recipe, tmp_path):
    import transformers

    names = recipe("Hugging Face Trainer")
    sizes = {"vocab_size": 16, "n_positions": 8, "n_embd": 8, "n_layer": 1, "n_head": 1}
    model = transformers.GPT2LMHeadModel(transformers.GPT2Config(**sizes))
    data = [{"input_ids": [1, 2, 3, 4], "labels": [1, 2, 3, 4]}] * 8
    trainer = transformers.Trainer(
        model, names["arguments"], train_dataset=data, callbacks=names["callbacks"]
    )
    trainer.train()
    metrics = trainer.evaluate(data)  # after the callback has dropped its writer
    found = logged(tmp_path)
    losses = {row["step"]: row["loss"] for row in trainer.state.log_history if "loss" in row}
    assert (found["train/loss"], len(losses)) == (pytest.approx(losses), 3)
    assert found["eval/loss"] == {3: pytest.approx(metrics["eval_loss"])}
    assert '"n_embd": 8' in found["model_config/text_summary"][0]


def test_accelerate(recipe, tmp_path):
    accelerator = recipe("Accelerate")["accelerator"]
    accelerator.log({"loss": 0.5, "note": "text", "pair": {"a": 2}}, step=3)
    accelerator.log({"no step": 1})
    accelerator.get_tracker("tensorboard").log_images({"grid": torch.zeros(2, 3, 5, 5)}, step=3)
    accelerator.end_training()
    found = logged(tmp_path)
    assert (found["loss"], found["pair"], found["no step"]) == ({3: 0.5}, {3: 2}, {0: 1})
    assert found["note/text_summary"] == {3: "text"}
    assert found["grid"][3].to_array().shape == (5, 10, 3)
    assert found["_hparams_/session_start_info"][0] == {"lr": 0.001}


def test_stable_baselines3(recipe, tmp_path):
    from stable_baselines3.common.logger import HParam, Image, Video

    model = recipe("Stable-Baselines3")["model"]
    model.learn(20, log_interval=1)
    model.logger.record("hparams", HParam({"gamma": 0.5}, {"train/value_loss": 0}))
    model.logger.record("video", Video(torch.rand(1, 2, 3, 8, 8), fps=4))
    model.logger.record("image", Image(torch.rand(8, 9, 3), "HWC"))
    model.logger.record("actions", torch.arange(5))
    loss = model.logger.name_to_value["train/value_loss"]
    model.logger.dump(25)
    found = logged(tmp_path)  # training never closes the writer
    model.logger.close()
    assert list(found["time/fps"]) == [5, 10, 15, 20]
    assert found["train/value_loss"][25] == pytest.approx(loss)
    assert (found["video"][25].format, found["image"][25].format) == ("gif", "png")
    assert found["actions"][25].counts.sum() == 5
    assert found["_hparams_/session_start_info"][0] == {"gamma": 0.5}
