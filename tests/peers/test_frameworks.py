"""Real training steps, logged through the adapters and through the recipes of release 1.0."""

import os
import pickle
import re
import subprocess
import sys

import pytest
import torch

from asynclog import AsynclogWarning, SummaryWriter, read_events, read_values
from tests.support.environments import ROOT

# Read when the Hugging Face libraries are imported.
os.environ.update(HF_HUB_OFFLINE="1", HF_HUB_DISABLE_TELEMETRY="1")


@pytest.fixture(params=["docs/integrations.md", "tests/peers/recipes_of_1.0.md"])
def recipe(request, tmp_path, monkeypatch):
    """Runs the code under a heading of the page, and gives the names that it defined."""
    monkeypatch.chdir(tmp_path)

    def run(heading):
        page = (ROOT / request.param).read_text()
        code = re.search(rf"^#+ {heading}\n.*?^```python\n(.*?)^```", page, re.M | re.S)[1]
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


def test_the_logger_pickles_and_serves_fabric(tmp_path):
    import lightning

    from asynclog.integrations.lightning import AsynclogLogger

    logger = AsynclogLogger(tmp_path, name="trial", filename_suffix=".mine")
    lightning.Fabric(loggers=logger).log("loss", 2.0, step=0)
    copy = pickle.loads(pickle.dumps(logger))
    logger.finalize("success")
    copy.log_metrics({"loss": 1.0}, 1)
    copy.finalize("success")
    assert logged(tmp_path / "trial" / "version_0") == {"loss": {0: 2, 1: 1}}
    assert len(list(tmp_path.rglob("*.mine"))) == 2


def test_the_callback_pickles_takes_a_directory_and_warns_of_a_second_writer(tmp_path):
    import transformers

    from asynclog.integrations.transformers import AsynclogCallback

    callback = pickle.loads(pickle.dumps(AsynclogCallback(tmp_path / "mine")))
    call = (
        transformers.TrainingArguments(tmp_path, report_to="tensorboard"),
        transformers.TrainerState(),
        None,
    )
    with pytest.warns(AsynclogWarning, match="report_to"):
        callback.on_train_begin(*call)
    copy = pickle.loads(pickle.dumps(callback))
    copy.on_log(*call, logs={"loss": 0.5})
    copy.on_train_end(*call)
    assert logged(tmp_path / "mine")["train/loss"] == {0: 0.5}


def test_the_tracker_and_the_format_pickle(tmp_path):
    from asynclog.integrations.accelerate import AsynclogTracker
    from asynclog.integrations.sb3 import AsynclogFormat

    tracker = pickle.loads(pickle.dumps(AsynclogTracker("run", tmp_path)))
    tracker.start()
    tracker = pickle.loads(pickle.dumps(tracker))
    tracker.log({"a": 1}, step=1)
    tracker.finish()
    output = pickle.loads(pickle.dumps(AsynclogFormat(tmp_path / "sb3")))
    output.write({"b": 2, "hidden": 3}, {"b": ("",), "hidden": ("tensorboard",)}, step=2)
    output.close()
    assert logged(tmp_path) == {"a": {1: 1}, "b": {2: 2}}


def test_of_two_ranks_only_the_first_writes(tmp_path):
    launcher = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
    launcher += ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    result = subprocess.run(
        [*launcher, ROOT / "tests" / "peers" / "frameworks_on_ranks.py"],
        cwd=tmp_path,
        env=os.environ | {"GLOO_SOCKET_IFNAME": "lo"},
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stderr
    assert "AsynclogWarning" not in result.stderr
    for name in "lightning", "accelerate":
        assert logged(tmp_path / name)["ranks"] == {0: 2, 1: 2}
    assert list(logged(tmp_path / "transformers")["train/loss"]) == [1, 2]
    for name in "lightning", "accelerate", "transformers":
        assert len(list((tmp_path / name).rglob("*tfevents*"))) == 1


def run_program(folder, source):
    command = [sys.executable, "-c", source]
    result = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    assert result.returncode == 0 and "AsynclogWarning" not in result.stderr, result.stderr


def test_after_install_a_framework_builds_our_writer(tmp_path):
    page = (ROOT / "docs" / "integrations.md").read_text()
    run_program(
        tmp_path, re.search(r"^```py\n(.*?)^```", page, re.M | re.S)[1]
    )  # needs a new process
    assert list(logged(tmp_path / "runs" / "A2C_1")["time/fps"]) == [5, 10, 15, 20]


def test_install_names_who_came_too_early_and_uninstall_undoes_it():
    import stable_baselines3.common.logger
    from torch.utils import tensorboard

    from asynclog.integrations.torch import install, uninstall

    original = tensorboard.SummaryWriter
    assert original is stable_baselines3.common.logger.SummaryWriter is not SummaryWriter
    try:
        with pytest.warns(
            AsynclogWarning, match="stable_baselines3.common.logger.* before install"
        ):
            install()
        install()
        assert tensorboard.SummaryWriter is tensorboard.writer.SummaryWriter is SummaryWriter
    finally:
        uninstall()
    uninstall()
    assert tensorboard.SummaryWriter is tensorboard.writer.SummaryWriter is original


def test_the_logger_needs_only_one_of_lightnings_two_packages(tmp_path):
    run_program(
        tmp_path,
        """
import sys
sys.modules["lightning"] = None
from pytorch_lightning import Trainer
from pytorch_lightning.demos.boring_classes import BoringModel
from asynclog.integrations.lightning import AsynclogLogger
model = BoringModel()
model.on_train_batch_end = lambda *_: model.log("seen", 1.0)
Trainer(logger=AsynclogLogger("runs"), max_steps=2, log_every_n_steps=1).fit(model)
""",
    )
    assert logged(tmp_path / "runs")["seen"] == {0: 1, 1: 1}
