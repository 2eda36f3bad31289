"""Two ranks hold DTensors, and only the first logs them, so a collective would never finish."""

import datetime
import os
import sys

import pytest
import torch
from torch import distributed
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor import DTensor, Partial, Replicate, Shard

from asynclog import EventWriter, InvalidValueError, SummaryWriter

distributed.init_process_group("gloo", timeout=datetime.timedelta(seconds=20))
mesh, rank = init_device_mesh("cpu", (2,)), distributed.get_rank()
local = torch.tensor([[3.0], [4.0]][rank], requires_grad=True)
sharded, partial = (DTensor.from_local(local, mesh, [how]) for how in (Shard(0), Partial()))
whole = sharded.redistribute(mesh, [Replicate()])
norm = torch.linalg.vector_norm(sharded).redistribute(mesh, [Replicate()])

if rank == 0:
    with EventWriter(sys.argv[1]) as writer:
        writer.write_scalar("norm", 0, norm)
        writer.write_scalars(0, {"mapping": {"norm": norm}})
        writer.write_histogram("histogram", 0, whole.bfloat16())
        writer.write_tensor("tensor", 0, whole)
        writer.write_tensor("bfloat16", 0, whole.bfloat16())
        for spread in (sharded, partial, sharded.bfloat16()):
            for write in (writer.write_scalar, writer.write_histogram, writer.write_tensor):
                with pytest.raises(InvalidValueError, match="spread over ranks"):
                    write("spread", 0, spread)
    with SummaryWriter(sys.argv[1]) as summaries:
        summaries.add_scalar("compatible", norm, 0)
distributed.barrier()
distributed.destroy_process_group()

# gloo's threads can abort a process while Python shuts down. Every writer is closed by now.
os._exit(0)
