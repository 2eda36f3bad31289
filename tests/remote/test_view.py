"""`asynclog view`, with a real TensorBoard."""

import importlib.util
import os
import signal
import socket
import subprocess
import sys

import pytest

from asynclog import EventWriter
from asynclog._commands import main
from tests.remote.viewer import Viewer
from tests.support.waiting import until


def needs_tensorboard(test):
    """The environments of the oldest and newest Pythons have none."""
    is_missing = importlib.util.find_spec("tensorboard") is None
    return pytest.mark.slow(pytest.mark.skipif(is_missing, reason="needs TensorBoard")(test))


def test_without_tensorboard_the_error_names_the_extra(tmp_path, monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "tensorboard", None)
    assert main(["view", str(tmp_path)]) == 2
    assert "`view` extra" in capsys.readouterr().err


@needs_tensorboard
def test_it_shows_every_point_of_a_long_run_that_begins_later(tmp_path):
    with Viewer(tmp_path / "runs") as board:
        with EventWriter(tmp_path / "runs/a", auto_flush=False) as writer:
            for step in range(100_000):
                writer.write_scalar("loss", step, step % 7)
            for step in range(150):
                writer.write_text("sample", step, "text")
        board.expect_scalars("a", "loss", [(step, step % 7) for step in range(100_000)])
        board.json("text/text", lambda texts: len(texts) == 150, run="a", tag="sample")


@needs_tensorboard
@pytest.mark.parametrize("limit", ["-Sn 300", "-n 300"], ids=["soft limit", "hard limit"])
def test_it_shows_more_segments_than_there_are_descriptors(tmp_path, limit):
    with EventWriter(tmp_path / "run", max_file_bytes=1) as writer:
        for step in range(700):
            writer.write_scalar("loss", step, 1)
    with Viewer(tmp_path / "run", ulimit=limit) as board:
        board.expect_scalars(".", "loss", [(step, 1) for step in range(700)])


@needs_tensorboard
@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM", "SIGKILL"])
def test_it_listens_on_loopback_and_leaves_no_process(tmp_path, name):
    def has_ended(child):
        try:
            return child.status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    psutil = pytest.importorskip("psutil")
    with Viewer(tmp_path) as board:
        process = psutil.Process(board.process.pid)
        (loader,) = process.children()
        links = process.net_connections()
        assert [link.laddr.ip for link in links if link.status == "LISTEN"] == ["127.0.0.1"]
        os.kill(process.pid, getattr(signal, name))
        board.process.wait(60)
        until(lambda: has_ended(loader))


@needs_tensorboard
def test_a_port_in_use_and_a_wrong_flag_are_named(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        for flag, said in [(f"--port={port}", "already in use"), ("--colour", "--colour")]:
            command = [sys.executable, "-m", "asynclog", "view", tmp_path, flag]
            result = subprocess.run(command, capture_output=True, text=True, timeout=120)
            assert result.returncode and said in result.stderr
            assert "Traceback" not in result.stderr
