"""Run by torchrun on two ranks, each of which checks what `gather_metrics` gives it."""

import math
import os

import numpy as np
import pytest
import torch
import torch.distributed as dist

from asynclog import AsynclogWarning, EventWriter, InvalidValueError, Metrics
from asynclog.integrations.torch import gather_metrics

dist.init_process_group("gloo")
rank = dist.get_rank()
metrics = Metrics(["count", "mean", "std", "p50"])

with EventWriter("run", enabled=rank == 0) as writer:
    for step in range(3):  # one `Metrics` throughout, as in a training loop
        metrics.count("tokens", 100)
        metrics.sample("rows", [rank])
        writer.log(step, {"all": gather_metrics(metrics)})

values = [[1.0], [2.0, 4.0, 8.0, 16.0]]
metrics.observe("loss", torch.tensor(values[rank]))
metrics.observe("diverged", [1.0, math.nan][rank])
metrics.gauge("rank", rank)
(metrics.count, metrics.gauge)[rank]("clash", 5)
with pytest.warns(AsynclogWarning, match="gauge dropped values: tag 'clash'"):
    found = gather_metrics(metrics).summary()
assert metrics.summary() == {}
assert (found["loss/count"], found["loss/mean"], found["loss/p50"]) == (5, 6.2, 4)
assert found["loss/std"] == pytest.approx(np.std(values[0] + values[1]))
assert math.isnan(found["diverged/mean"]) and found["diverged/nonfinite"] == 1
assert (found["rank"], found["clash/count"]) == (1, 5)

only_second = dist.new_group([1])
metrics.count("own", 3)
if rank == 1:
    assert gather_metrics(metrics, only_second).summary() == {"own/count": 3}
else:
    with pytest.raises(InvalidValueError, match="rank 0 is not in the group"):
        gather_metrics(metrics, only_second)
    assert metrics.summary() == {"own/count": 3}

dist.barrier()
os._exit(0)  # gloo's threads can abort a process while Python shuts down
