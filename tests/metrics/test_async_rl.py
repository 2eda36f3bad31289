import subprocess
import sys

import pytest

from asynclog import read_scalars, read_values
from tests.support.environments import ROOT
from tests.support.tensorboard import TensorBoard
from tests.support.waiting import until


@pytest.mark.slow
def test_the_example_learns_and_its_charts_survive_a_kill(tmp_path):
    command = [sys.executable, "-W", "error::UserWarning", ROOT / "examples/async_rl.py"]
    command.append(f"--logdir={tmp_path}")
    with subprocess.Popen([*command, "--steps=100000"], stdout=subprocess.DEVNULL) as process:
        try:
            until((tmp_path / "checkpoint.pickle").exists)
            until(lambda: read_scalars(tmp_path)["."]["eval/running"].steps[-1] > 55)
        finally:
            process.kill()
    output = subprocess.check_output([*command, "--steps=150"], text=True)
    assert "starting at step 0" not in output

    run = read_scalars(tmp_path)["."]
    accuracy, reward = run["eval/accuracy"], run["rollout/reward/mean"]
    assert accuracy.steps.tolist() == list(range(0, 150, 10))
    assert run["train/entropy"].steps.tolist() == list(range(150))
    assert accuracy.values[0] < 0.05 < 0.5 < accuracy.values[-1]
    assert reward.values[-10:].mean() > 3 * reward.values[:3].mean()
    assert "prompt" in str(next(read_values(tmp_path, tags="rollout/samples")).value)
    with TensorBoard(tmp_path, "rust") as board:
        points = zip(accuracy.steps.tolist(), accuracy.values.tolist(), strict=True)
        board.expect_scalars(".", "eval/accuracy", list(points))
