"""Data-parallel training that logs both ways: a run for each rank, and one run from rank 0.

torchrun --standalone --nproc-per-node 2 examples/torchrun_ranks.py [LOGDIR]
"""

from __future__ import annotations

import asyncio
import sys

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel

from asynclog import AsyncEventWriter, Metrics
from asynclog.integrations.torch import gather_metrics

STEPS, STEPS_PER_SUMMARY = 50, 10


async def train(logdir: str) -> None:
    rank = dist.get_rank()
    torch.manual_seed(rank)
    model = DistributedDataParallel(torch.nn.Linear(4, 1))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    metrics = Metrics()
    async with (
        AsyncEventWriter(f"{logdir}/rank-{rank}") as own,
        AsyncEventWriter(f"{logdir}/all", enabled=rank == 0) as shared,
    ):
        for step in range(STEPS):
            inputs = torch.randn(32, 4)
            errors = (model(inputs) - inputs.sum(1, keepdim=True)).square()
            loss = errors.mean()
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            await own.log(step, {"loss": loss})

            # Every rank runs the same lines, so none can miss the collective.
            total = loss.detach().clone()
            dist.all_reduce(total)
            await shared.log(step, {"loss": total / dist.get_world_size()})

            # The spread and the extremes over all ranks' examples, which no average of ranks gives.
            metrics.observe("squared_error", errors)
            if (step + 1) % STEPS_PER_SUMMARY == 0:
                await shared.log(step, {"train": gather_metrics(metrics)})


if __name__ == "__main__":
    dist.init_process_group("gloo")
    try:
        asyncio.run(train(sys.argv[1] if len(sys.argv) > 1 else "runs/ranks"))
    finally:
        dist.destroy_process_group()
