"""PyTorch's distributed tensors, on gloo with two ranks."""

import socket
from pathlib import Path

from asynclog import read_values
from tests.peers.test_cluster import run_on_loopback


def test_a_replicated_dtensor_is_written_with_no_collective_and_others_are_refused(tmp_path):
    loopback = next(name for _, name in socket.if_nameindex() if name.startswith("lo"))
    here = Path(__file__).parent
    arguments = [here / "cluster_torchrun.py", "--nproc-per-node=2", here / "dtensor_ranks.py"]
    run_on_loopback([*arguments, "run"], tmp_path, GLOO_SOCKET_IFNAME=loopback)
    values = {value.tag: value.value for value in read_values(tmp_path / "run")}
    assert values.pop("histogram").sum == 7
    assert values.pop("tensor").tolist() == values.pop("bfloat16").tolist() == [3, 4]
    assert values == {"norm": 5, "mapping/norm": 5, "compatible": 5}
