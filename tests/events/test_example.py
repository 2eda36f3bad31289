import subprocess
import sys

import pytest

from asynclog import read_scalars, read_values
from tests.support.environments import ROOT

pytestmark = pytest.mark.slow


def test_the_example_learns_and_logs_every_kind(tmp_path):
    command = [sys.executable, "-W", "error::UserWarning", ROOT / "examples" / "train.py"]
    subprocess.run([*command, f"--logdir={tmp_path}", "--steps=300"], check=True)
    loss = read_scalars(tmp_path)["."]["loss/eval"].values
    assert loss[-1] < loss[0] / 4
    assert {value.kind for value in read_values(tmp_path)} >= {
        *("scalar", "histogram", "image", "audio", "tensor", "text", "hparams", "pr_curve", "mesh")
    }
    assert (tmp_path / "projector_config.pbtxt").exists()
