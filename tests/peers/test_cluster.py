"""The Ray and torchrun examples, on loopback."""

import collections
import contextlib
import ipaddress
import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import psutil

from asynclog import read_scalars
from tests.support.environments import ROOT

# PyTorch looks up the name of each peer's address. With no attempts, glibc asks no name server.
OFFLINE = {"no_proxy": "*", "RES_OPTIONS": "attempts:0"}


def run_on_loopback(arguments, folder, **settings):
    """Run Python to its end, and check every address that it or a descendant is seen to use."""
    log, deadline, addresses = folder / "output", time.monotonic() + 150, set()
    with log.open("wb") as output:
        process = psutil.Popen(
            [sys.executable, *map(str, arguments)],
            cwd=folder,
            env=os.environ | OFFLINE | settings,
            stdout=output,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )
    try:
        while process.poll() is None:
            assert time.monotonic() < deadline, log.read_text()
            with contextlib.suppress(psutil.Error):
                for member in (process, *process.children(recursive=True)):
                    for link in member.net_connections():
                        addresses.update(end.ip for end in (link.laddr, link.raddr) if end)
            time.sleep(0.1)
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
    assert process.returncode == 0, log.read_text()
    assert addresses
    assert {ip for ip in addresses if not is_loopback(ip)} == set()
    return log.read_text()


def is_loopback(text):
    address = ipaddress.ip_address(text)
    return (getattr(address, "ipv4_mapped", None) or address).is_loopback


def test_every_awaited_write_survives_ray_kill(tmp_path):
    # Ray's sockets live here, and their paths must be short.
    with tempfile.TemporaryDirectory() as short:
        script = ROOT / "examples/ray_rollouts.py"
        output = run_on_loopback([script, "run"], tmp_path, RAY_TMPDIR=short)
    assert "200 of 200 episodes" in output
    run = read_scalars(tmp_path / "run")["."]
    assert run["episode/reward"].steps.tolist() == list(range(1, 201))
    assert collections.Counter(run["episode/worker"].values) == dict.fromkeys(range(4), 50)
    counts, means = run["action/reward/count"].values, run["action/reward/mean"].values
    actions = 10 * (run["episode/worker"].values + 1)
    assert counts.sum() == actions.sum() == 5000
    np.testing.assert_allclose(counts @ means, actions @ run["episode/reward"].values, rtol=1e-5)


def test_torchrun_gives_a_run_for_each_rank_and_one_from_rank_0(tmp_path):
    loopback = next(name for _, name in socket.if_nameindex() if name.startswith("lo"))
    launcher = Path(__file__).with_name("cluster_torchrun.py")
    arguments = [launcher, "--nproc-per-node=2", ROOT / "examples/torchrun_ranks.py", "runs"]
    run_on_loopback(arguments, tmp_path, GLOO_SOCKET_IFNAME=loopback)
    losses = {name: run["loss"].values for name, run in read_scalars(tmp_path / "runs").items()}
    assert {name: len(values) for name, values in losses.items()} == dict.fromkeys(
        ["all", "rank-0", "rank-1"], 50
    )
    assert not np.array_equal(losses["rank-0"], losses["rank-1"])
    np.testing.assert_allclose(losses["all"], (losses["rank-0"] + losses["rank-1"]) / 2, rtol=1e-6)
    merged = read_scalars(tmp_path / "runs/all")["."]
    assert merged["train/squared_error/count"].values.tolist() == [2 * 32 * 10] * 5
    means = losses["all"].reshape(5, 10).mean(1)
    np.testing.assert_allclose(merged["train/squared_error/mean"].values, means, rtol=1e-5)
    assert len(list((tmp_path / "runs/all").iterdir())) == 1
