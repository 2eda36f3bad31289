"""Real training steps, logged through the adapters and through the recipes of release 1.0."""

import json
import os
import pickle
import re
import subprocess
import sys

import numpy as np
import pytest
import torch

from asynclog import (
    AsynclogWarning,
    InvalidValueError,
    Metrics,
    SummaryWriter,
    read_events,
    read_hparams,
    read_scalars,
    read_values,
)
from tests.support.environments import ROOT
from tests.support.tensorboard import LOADERS, TensorBoard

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


def run_on_two_ranks(script, folder):
    launcher = [sys.executable, ROOT / "tests/peers/cluster_torchrun.py", "--nproc-per-node=2"]
    result = subprocess.run(
        [*launcher, ROOT / "tests" / "peers" / script],
        cwd=folder,
        # PyTorch looks up each peer's name. With no attempts, glibc asks no name server.
        env=os.environ | {"GLOO_SOCKET_IFNAME": "lo", "RES_OPTIONS": "attempts:0"},
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stderr
    assert "AsynclogWarning" not in result.stderr


def test_of_two_ranks_only_the_first_writes(tmp_path):
    run_on_two_ranks("frameworks_on_ranks.py", tmp_path)
    for name in "lightning", "accelerate":
        assert logged(tmp_path / name)["ranks"] == {0: 2, 1: 2}
    assert list(logged(tmp_path / "transformers")["train/loss"]) == [1, 2]
    for name in "lightning", "accelerate", "transformers":
        assert len(list((tmp_path / name).rglob("*tfevents*"))) == 1


def test_gather_metrics_on_two_gloo_ranks(tmp_path):
    run_on_two_ranks("gather_on_ranks.py", tmp_path)
    found = logged(tmp_path)
    assert found["all/tokens/count"] == {0: 200, 1: 200, 2: 200}
    assert sorted(found["all/rows"][2]) == [["0"], ["1"]]


def test_gather_metrics_in_one_process_and_with_a_failing_collective(monkeypatch):
    from asynclog.integrations.torch import gather_metrics

    metrics = Metrics()
    metrics.count("tokens")
    metrics = gather_metrics(metrics)
    with pytest.raises(InvalidValueError, match="expected a Metrics"):
        gather_metrics({"tokens": 1})
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    torch.distributed.init_process_group(
        "gloo", store=torch.distributed.HashStore(), rank=0, world_size=1
    )
    try:
        monkeypatch.setattr(torch.distributed, "all_gather_object", lambda *_: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            gather_metrics(metrics)
    finally:
        torch.distributed.destroy_process_group()
    assert metrics.summary() == {"tokens/count": 1}


def test_preempted_jobs_resume_as_one_curve(tmp_path):
    run_program(tmp_path, (ROOT / "tests/peers/frameworks_preempted.py").read_text())
    from_zero = [(step, 1 + (step >= 4)) for step in range(8)]
    from_one = [(step + 1, attempt) for step, attempt in from_zero]
    curves = {
        ("lightning/version_0", "attempt"): from_zero,
        ("transformers", "train/attempt"): from_one,
        ("A2C_1", "attempt"): from_one,
    }
    runs = read_scalars(tmp_path / "runs")
    assert runs.keys() == {run for run, _ in curves}
    assert runs["lightning/version_0"]["tested"].values.tolist() == [7]
    for (run, tag), expected in curves.items():
        assert list(zip(runs[run][tag].steps, runs[run][tag].values, strict=True)) == expected
    for loader in LOADERS:
        with TensorBoard(tmp_path / "runs", loader) as board:
            for (run, tag), expected in curves.items():
                board.expect_scalars(run, tag, expected)


def test_lightning_writes_results_and_no_placeholder(tmp_path):
    import lightning
    from lightning.pytorch.demos.boring_classes import BoringModel

    from asynclog.integrations.lightning import AsynclogLogger

    class Model(BoringModel):
        def __init__(self):
            super().__init__()
            self.save_hyperparameters({"lr": 0.5})

        def on_train_start(self):  # as Lightning's manual advises
            self.logger.log_hyperparams(self.hparams, {"hp/later": 0, "hp_metric": -1})

        def on_train_batch_end(self, *_):
            self.log("hp_metric", float(self.global_step))

    logger = AsynclogLogger(tmp_path)
    settings = {"max_steps": 3, "log_every_n_steps": 1, "limit_test_batches": 1}
    trainer = lightning.Trainer(logger=logger, enable_checkpointing=False, **settings)
    trainer.fit(Model())
    trainer.test(Model())
    logger.log_hyperparams({}, {"hp_metric": 0, "errors": 0})
    logger.log_hyperparams({}, 9.0)
    logger.finalize("success")
    found = logged(tmp_path)
    assert found["hp_metric"] == {0: 1, 1: 2, 2: 3, 3: 9}
    assert (found["errors"], "hp/later" in found) == ({0: 0}, False)
    assert "lr: 0.5" in (tmp_path / "lightning_logs/version_0/hparams.yaml").read_text()


def test_lightning_jobs_on_a_url_take_their_own_versions_and_save_hparams_at_once(tmp_path):
    import fsspec

    from asynclog.integrations.lightning import AsynclogLogger

    url = f"memory://{tmp_path.name}"
    loggers = []
    for number in range(2):
        loggers.append(AsynclogLogger(url))
        loggers[-1].log_hyperparams({"job": number})
        loggers[-1].save()
    for number, logger in enumerate(loggers):
        saved = fsspec.filesystem("memory").cat(
            f"{url}/lightning_logs/version_{number}/hparams.yaml"
        )
        assert (logger.version, saved.split()) == (number, [b"job:", b"%d" % number])
    for logger in loggers:
        logger.finalize("success")


@pytest.mark.parametrize("loader", LOADERS)
def test_every_hparam_and_metric_of_every_adapter_has_its_column(tmp_path, loader):
    from stable_baselines3.common.logger import HParam

    from asynclog.integrations.accelerate import AsynclogTracker
    from asynclog.integrations.lightning import AsynclogLogger
    from asynclog.integrations.sb3 import configure_logger

    expected = {}
    for number, name in enumerate(["first", "second"]):
        logger = AsynclogLogger(tmp_path, name="lightning")
        logger.log_hyperparams({f"lightning_{name}": 1})
        logger.log_metrics({"loss": 0.5}, 7)
        logger.finalize("success")
        expected[f"lightning/version_{number}"] = {f"lightning_{name}": 1}, {"loss": 0.5}

        logger = configure_logger(tmp_path, "A2C")
        logger.record("hparams", HParam({f"sb3_{name}": 1}, {"score": 0.75, "later": 0}))
        logger.record("hidden", HParam({"hidden": 1}, {"hidden": 1}), exclude="tensorboard")
        logger.dump(5)
        logger.close()
        expected[f"A2C_{number + 1}"] = {f"sb3_{name}": 1}, {"score": 0.75}

        tracker = AsynclogTracker(name, tmp_path)
        tracker.start()
        tracker.store_init_configuration({f"accelerate_{name}": 1})
        tracker.log({"loss": 0.25}, step=3)
        tracker.finish()
        expected[name] = {f"accelerate_{name}": 1}, {"loss": 0.25}

    def rows(answer):
        return {
            group["sessions"][0]["name"]: (
                group["hparams"],
                {cell["name"]["tag"]: cell["value"] for cell in group["metricValues"]},
            )
            for group in answer["sessionGroups"]
        }

    request = json.dumps({"allowedStatuses": ["STATUS_UNKNOWN", "STATUS_SUCCESS"], "sliceSize": 99})
    with TensorBoard(tmp_path, loader) as board:
        board.json("hparams/session_groups", lambda found: rows(found) == expected, request=request)
        columns = board.json("hparams/experiment", request="{}")["hparamInfos"]
    assert len(columns) == 6
    assert len(list(tmp_path.glob("*/*/hparams.yml"))) == 2


def test_accelerate_drops_no_number(tmp_path):
    from asynclog.integrations.accelerate import AsynclogTracker

    tracker = AsynclogTracker("run", tmp_path)
    tracker.start()
    ones = {"a": np.float32(1), "b": torch.ones(1), "c": [1], "d": torch.ones(()).bfloat16()}
    tracker.log(ones | {"many": torch.arange(5), "none": None}, step=4)
    for value in (2, 3):
        tracker.log({"a": value})
    with pytest.warns(AsynclogWarning, match="'odd'"):
        tracker.log({"odd": object()})
    tracker.finish()
    found = logged(tmp_path)
    assert found.pop("many")[4].counts.sum() == 5
    assert found == {"a": {4: 1, 5: 2, 6: 3}, "b": {4: 1}, "c": {4: 1}, "d": {4: 1}}


@pytest.mark.parametrize("has_directory", [True, False])
def test_transformers_drops_no_number_and_evaluates_in_its_own_directory(tmp_path, has_directory):
    import transformers

    from asynclog.integrations.transformers import AsynclogCallback

    callback = AsynclogCallback(tmp_path / "mine" if has_directory else None)
    arguments = transformers.TrainingArguments(str(tmp_path), report_to="none")
    call = arguments, transformers.TrainerState(), None
    callback.on_log(*call, logs={"eval_a": np.float32(1), "eval_b": torch.ones(1)})
    callback.on_train_end(*call)
    found = logged(tmp_path / ("mine" if has_directory else "runs"))
    assert found == {"eval/a": {0: 1}, "eval/b": {0: 1}}


def test_the_trials_of_a_search_get_runs_below_the_chosen_directory(tmp_path):
    import transformers

    from asynclog.integrations.transformers import AsynclogCallback

    callback = AsynclogCallback(tmp_path / "mine")
    arguments = transformers.TrainingArguments(str(tmp_path), report_to="none")
    for name in ("a", "b"):
        state = transformers.TrainerState(is_hyper_param_search=True, trial_name=name)
        callback.on_train_begin(arguments, state, None)
        callback.on_log(arguments, state, None, logs={"loss": 1})
        callback.on_train_end(arguments, state, None)
    assert list(read_scalars(tmp_path)) == ["mine/a", "mine/b"]


@pytest.mark.parametrize("place", ["{}", "memory:/{}"])
def test_stable_baselines3_runs_are_numbered_and_a_final_zero_is_a_result(tmp_path, place, capsys):
    from stable_baselines3.common.logger import HParam

    from asynclog.integrations.sb3 import configure_logger

    root = place.format(tmp_path / "runs")
    for resets, step in ((True, 1), (True, 1), (False, 3)):
        logger = configure_logger(root, "A2C", reset_num_timesteps=resets, verbose=1)
        logger.record("reward", 5)
        logger.dump(step)
        logger.record("hparams", HParam({"gamma": 0.5}, {"reward": 0, "failures": 0}), "stdout")
        logger.dump(step + 1)
        logger.close()
    runs = read_scalars(root)
    assert {name: run["reward"].steps.tolist() for name, run in runs.items()} == {
        "A2C_1": [1],
        "A2C_2": [1, 3],
    }
    assert runs["A2C_1"]["failures"].values.tolist() == [0]
    assert read_hparams(root)["A2C_2"] == {"gamma": 0.5}
    assert "reward" in capsys.readouterr().out


def run_program(folder, source):
    command = [sys.executable, "-c", source]
    result = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    assert result.returncode == 0 and "AsynclogWarning" not in result.stderr, result.stderr


def test_after_install_a_framework_builds_our_writer(tmp_path):
    page = (ROOT / "docs" / "integrations.md").read_text()
    code = re.search(r"^## Any other framework.*?^```python\n(.*?)^```", page, re.M | re.S)[1]
    run_program(tmp_path, code)  # it needs a new process
    assert list(logged(tmp_path / "other" / "A2C_1")["time/fps"]) == [5, 10, 15, 20]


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
