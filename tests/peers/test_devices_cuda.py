"""Tensors that a GPU is still computing. These are skipped where there is none."""

import asyncio

import numpy as np
import pytest
import torch

from asynclog import AsyncEventWriter, AsynclogWarning, EventWriter, SummaryWriter, read_values
from tests.support import programs
from tests.support.logs import events_of, steps_of

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")

RANDOM = torch.rand(2, 3, 16, 12, generator=torch.Generator().manual_seed(0))


@pytest.fixture(autouse=True)
def turned_on(monkeypatch):
    monkeypatch.setenv("ASYNCLOG_ASYNC_CUDA", "1")


def keep_busy(seconds=1.0):
    """Queue a kernel that spins on the current stream. The event tells when it has ended."""
    torch.cuda._sleep(int(seconds * 2e9))
    return torch.cuda.current_stream().record_event()


def write_every_kind(writer, drop_in, x):
    when = {"global_step": 1, "walltime": 1e9}
    writer.write_scalar("scalar", (1, 1e9), x[0, 0, 0, 0])
    writer.write_scalars((2, 1e9), {"a": x.max(), "b": 2, "c": (x > 0.5).sum()})
    writer.write_histograms((3, 1e9), {"h": x.bfloat16(), "grad": x.clone().requires_grad_() * 2})
    writer.write_image("image", (4, 1e9), x[0].permute(1, 2, 0))
    writer.write_video("video", (5, 1e9), x, fps=4)
    writer.write_audio("audio", (6, 1e9), x.ravel().half(), sample_rate=8000)
    writer.write_tensor("tensor", (7, 1e9), x.bfloat16())
    drop_in.add_scalar("scalar", x.max(), **when)
    drop_in.add_histogram("histogram", x, **when)
    drop_in.add_images("images", x, **when)
    drop_in.add_audio("audio", x.ravel(), **when)


def test_every_kind_is_accepted_at_once_and_later_changes_do_not_show(tmp_path):
    def log(name, x):
        with (
            EventWriter(tmp_path / name) as writer,
            SummaryWriter(tmp_path / f"{name}2") as drop_in,
        ):
            busy = keep_busy()
            write_every_kind(writer.nowait, drop_in, x)
            x.zero_()
            is_still_busy = not busy.query()
        return is_still_busy, events_of(tmp_path / name)[1:], events_of(tmp_path / f"{name}2")[1:]

    log("warm-up", RANDOM.cuda())  # loading a kernel waits for the device
    assert log("cuda", RANDOM.cuda()) == (True, *log("cpu", RANDOM.clone())[1:])


def test_the_copy_follows_the_current_stream_also_when_it_waits_for_room(tmp_path):
    x = torch.zeros(10**5, device="cuda")
    with EventWriter(tmp_path, auto_flush=False, max_pending_bytes=1) as writer:
        torch.cuda.synchronize()
        with torch.cuda.stream(torch.cuda.Stream()):
            for step in range(3):
                keep_busy(0.1)
                writer.write_tensor("x", step, x.add_(1))
    assert [np.unique(value.value).tolist() for value in read_values(tmp_path)] == [[1], [2], [3]]


async def test_an_awaited_write_suspends_while_the_loop_goes_on(tmp_path):
    x = torch.ones((), device="cuda")
    async with AsyncEventWriter(tmp_path) as writer:
        await writer.write_scalar("x", 0, x)
        busy, write = keep_busy(), asyncio.create_task(writer.write_scalar("x", 1, x))
        await asyncio.sleep(0.05)
        assert not (busy.query() or write.done())
        await write
        assert steps_of(tmp_path) == [0, 1]


def test_a_pending_value_does_not_spoil_the_capture_of_a_graph(tmp_path):
    x, graph = torch.ones((), device="cuda"), torch.cuda.CUDAGraph()
    with EventWriter(tmp_path, auto_flush=False, flush_interval=60) as writer:
        writer.write_scalar("x", 0, x)
        with torch.cuda.graph(graph):
            x += 1
            writer.flush()
            x += 1
        graph.replay()
        writer.write_scalar("x", 1, x)
    assert [value.value for value in read_values(tmp_path)] == [1, 3]


def test_a_device_that_does_not_answer_costs_only_its_own_events(tmp_path):
    x = torch.ones((), device="cuda")
    writer = EventWriter(tmp_path, auto_flush=False, close_timeout=0.5)
    writer.write_scalar("x", 0, x)
    writer.flush()
    busy = keep_busy(3)
    writer.write_scalar("x", 1, x)
    writer.write_scalar("fine", 2, 1.0)
    with pytest.warns(AsynclogWarning, match="'x'.*did not answer"):
        writer.close()
    assert (busy.query(), steps_of(tmp_path)) == (False, [0, 2])
    busy.synchronize()


def test_a_forked_child_leaves_the_parents_copies_alone(tmp_path):
    source = """
        import gc, torch
        writer = EventWriter(logdir, auto_flush=False, flush_interval=60)
        writer.write_tensor("parent", 0, torch.ones(9, device="cuda"))
        if not os.fork():
            gc.collect()
            writer.write_scalar("child", 0, 1.0)
            writer.close()
            os._exit(0)
        assert os.wait()[1] == 0
    """
    _, errors = programs.run(tmp_path, source, tmp_path)
    assert "CUDA" not in errors
    found = {value.tag: np.sum(value.value) for value in read_values(tmp_path)}
    assert found == {"parent": 9, "child": 1}


def test_a_failed_kernel_is_reported_under_the_tag(tmp_path):
    source = """
        import torch
        x, index = torch.ones(3, device="cuda"), torch.tensor([7], device="cuda")
        writer = EventWriter(logdir, auto_flush=False)
        writer.write_scalar("loss", 0, x[index * 0])
        writer.flush()
        torch.cuda._sleep(10**9)
        writer.write_scalar("loss", 1, x[index])
        writer.write_scalar("fine", 2, 1.0)
        writer.close()
        print(*writer.stats()[:3], flush=True)
        os._exit(0)
    """
    output, errors = programs.run(tmp_path, source, tmp_path)
    assert "tag 'loss': an event could not be computed" in errors
    assert (output, steps_of(tmp_path)) == ("2 1 0\n", [0, 2])


def test_a_replicated_dtensor(tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    from torch.distributed.tensor import DTensor, Replicate, init_device_mesh

    torch.distributed.init_process_group(
        "gloo", f"file://{tmp_path}/rendezvous", rank=0, world_size=1
    )
    try:
        mesh = init_device_mesh("cuda", (1,))
        norm = DTensor.from_local(torch.full((), 3.0, device="cuda"), mesh, [Replicate()])
        with EventWriter(tmp_path) as writer:
            writer.write_scalar("norm", 0, norm)
    finally:
        torch.distributed.destroy_process_group()
    assert [value.value for value in read_values(tmp_path)] == [3]
