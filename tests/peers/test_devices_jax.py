"""Values that JAX is still computing. A callback holds a real computation until it is let go."""

import asyncio
import threading
from textwrap import dedent

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from asynclog import (
    AsyncEventWriter,
    AsynclogWarning,
    EventWriter,
    InvalidValueError,
    QueueFullError,
    SummaryWriter,
    read_scalars,
    read_values,
)
from tests.support import programs
from tests.support.environments import ROOT
from tests.support.logs import events_of, steps_of

RANDOM = np.random.default_rng(0).random((2, 16, 12, 3), np.float32)


@jax.jit
def add(x, zero):
    return x + zero.astype(x.dtype)


class Device:
    """`held(x)` is x, as the result of a computation that ends after `finish`."""

    def __init__(self):
        self._gate, self.error = threading.Event(), None
        self.finish = self._gate.set

        def wait(_):
            self._gate.wait(20)
            if self.error:
                raise self.error
            return np.float32(0)

        # A callback runs on the caller unless its input is unfinished, so a long sum comes first.
        shape = jax.ShapeDtypeStruct((), np.float32)
        gated = jax.jit(lambda _: jax.pure_callback(wait, shape, _)).lower(shape).compile()
        self._zero = gated(jax.jit(lambda x: jnp.tanh(x @ x @ x).sum())(jnp.ones((1500, 1500))))

    def held(self, x):
        result = add(x, self._zero)
        assert not result.is_ready()
        return result


@pytest.fixture
def device():
    yield (device := Device())
    device.finish()


def write_every_kind(writer, put):
    writer.write_scalar("scalar", (1, 1e9), put(np.float32(0.25)))
    writer.write_scalars((2, 1e9), {"a": put(np.ones(1)), "b": 2, "c": {"d": put(np.int32(3))}})
    writer.write_histogram("histogram", (3, 1e9), put(RANDOM))
    writer.write_histograms((4, 1e9), {"h": put(jnp.asarray(RANDOM, jnp.bfloat16))})
    writer.write_image("image", (5, 1e9), put(RANDOM[0]), value_range=[0, 2])
    writer.write_image_list("images", (6, 1e9), put(RANDOM))
    writer.write_video("video", (7, 1e9), put(RANDOM), fps=4)
    writer.write_audio("audio", (8, 1e9), put(RANDOM.ravel()), sample_rate=8000)
    writer.write_tensor("tensor", (9, 1e9), put(jnp.asarray(RANDOM, jnp.bfloat16)))
    writer.write_scalar("last", (10, 1e9), 1.0)


def add_every_kind(writer, put):
    when = {"global_step": 1, "walltime": 1e9}
    writer.add_scalar("scalar", put(np.float32(0.25)), **when)
    writer.add_scalar("styled", put(np.float32(0.25)), new_style=True, **when)
    writer.add_histogram("histogram", put(RANDOM), bins=[0, 0.5, 1], **when)
    writer.add_image("image", put(RANDOM[0]), dataformats="HWC", **when)
    writer.add_images("mask", put((RANDOM > 0.5).astype(np.int32)), dataformats="NHWC", **when)
    writer.add_video("video", put(RANDOM[None]), dataformats="NTHWC", **when)
    writer.add_audio("audio", put(RANDOM.ravel()), **when)
    writer.add_tensor("tensor", put(RANDOM), **when)


def test_every_kind_is_accepted_at_once_and_written_as_if_it_were_ready(tmp_path, device):
    with EventWriter(tmp_path / "held") as writer, SummaryWriter(tmp_path / "held2") as drop_in:
        write_every_kind(writer.nowait, device.held)
        add_every_kind(drop_in, device.held)
        assert writer.stats()[:3] == (0, 0, 10)
        device.finish()
    with EventWriter(tmp_path / "ready") as writer, SummaryWriter(tmp_path / "ready2") as drop_in:
        write_every_kind(writer, np.asarray)
        add_every_kind(drop_in, np.asarray)
    assert events_of(tmp_path / "held")[1:] == events_of(tmp_path / "ready")[1:]
    assert events_of(tmp_path / "held2")[1:] == events_of(tmp_path / "ready2")[1:]


async def test_an_awaited_write_suspends_while_the_loop_goes_on(tmp_path, device):
    async with AsyncEventWriter(tmp_path) as writer:
        await writer.write_scalar("x", 0, 1.0)
        write = asyncio.create_task(writer.write_scalar("x", 1, device.held(2.0)))
        assert not (await asyncio.wait([write], timeout=0.05))[0]
        device.finish()
        await write
        assert [value.value for value in read_values(tmp_path)] == [1, 2]


def test_the_next_step_may_donate_the_buffer(tmp_path, device):
    step = jax.jit(lambda x: x + 1, donate_argnums=0)
    x, loss = device.held(np.zeros(10**5, np.float32)), device.held(0.0)
    with EventWriter(tmp_path, auto_flush=False) as writer:
        for number in range(3):
            writer.write_tensor("x", number, x)
            writer.write_scalar("loss", number, loss)
            (x, loss), donated = (step(x), step(loss)), x
            assert donated.is_deleted()
        device.finish()
    assert [np.max(value.value) for value in read_values(tmp_path)] == [0, 0, 1, 1, 2, 2]


def test_an_unfinished_step_is_deferred_with_its_value(tmp_path, device):
    with EventWriter(tmp_path) as writer:  # an attempt to resume
        for step in range(9):
            writer.write_scalar("loss", step, 0)
    step = device.held(np.int32(5))
    advance = jax.jit(lambda step: step + 1, donate_argnums=0)
    with EventWriter(tmp_path) as writer, SummaryWriter(tmp_path / "drop-in") as drop_in:
        for _ in range(2):
            writer.nowait.log(step, {"loss": device.held(1.0), "weights": [1, 2]})
            writer.nowait.write_scalar("lr", (step, 1e9), 0.5)
            drop_in.add_scalar("loss", 1.0, step)
            step = advance(step)
        writer.nowait.write_scalar("loss", 7, 1.0)
        assert (writer.stats().written, step.is_ready()) == (0, False)
        device.finish()
    runs = read_scalars(tmp_path)
    assert runs["."]["loss"].values.tolist() == [0] * 5 + [1] * 3
    assert runs["."]["lr"].steps.tolist() == runs["drop-in"]["loss"].steps.tolist() == [5, 6]
    assert [value.step for value in read_values(tmp_path, tags="weights")] == [5, 6]


def test_a_step_whose_computation_fails_costs_only_its_event(tmp_path, device):
    with pytest.warns(AsynclogWarning, match="'x'.*its step"), EventWriter(tmp_path) as writer:
        writer.nowait.write_scalar("x", device.held(np.int32(1)), 1.0)
        writer.nowait.write_scalar("x", 2, 1.0)
        device.error = ValueError("diverged")
        device.finish()
    assert (steps_of(tmp_path), writer.stats().dropped) == ([2], 1)


def test_an_old_jax_is_read_at_the_call(tmp_path, monkeypatch):
    monkeypatch.setattr(jax, "__version_info__", (0, 5, 3))
    monkeypatch.setattr(jax, "device_put", None)  # whose copy would not outlive a donation
    with EventWriter(tmp_path) as writer:
        writer.write_histogram("x", 0, jnp.ones(10**5))
    assert [value.value.counts.sum() for value in read_values(tmp_path)] == [10**5]


def test_shape_and_dtype_are_checked_at_the_call(tmp_path, device):
    with EventWriter(tmp_path) as writer:
        with pytest.raises(InvalidValueError, match="one number"):
            writer.write_scalar("x", 0, device.held(np.ones(2)))
        with pytest.raises(InvalidValueError, match=r"shape \(2, 16, 12, 3\)"):
            writer.write_image("x", 0, device.held(RANDOM))
        with pytest.raises(InvalidValueError, match="real numbers"):
            writer.write_histogram("x", 0, device.held(np.ones(2, np.complex64)))


def test_a_failed_computation_is_dropped_counted_and_reported(tmp_path, device):
    failing = device.held(1.0)
    with pytest.warns(AsynclogWarning) as caught, EventWriter(tmp_path) as writer:
        writer.nowait.write_scalar("before", 0, failing)
        device.error = ValueError("diverged")
        device.finish()
        writer.flush()
        writer.write_scalar("after", 1, failing)
        writer.write_scalar("fine", 2, 1.0)
    reports = [str(warning.message).partition(" and was dropped")[0] for warning in caught]
    assert reports == [
        f"tag '{tag}': an event could not be computed" for tag in ("before", "after")
    ]
    assert (steps_of(tmp_path), writer.stats()[:3]) == ([2], (1, 2, 0))


def test_a_device_that_never_answers_costs_only_its_own_events(tmp_path, device):
    writer = EventWriter(tmp_path, auto_flush=False, close_timeout=1)
    for step in range(20):
        writer.write_scalar("stuck", step, device.held(1.0))
        writer.write_scalar("fine", step, 1.0)
    with pytest.warns(AsynclogWarning, match="'stuck'.*did not answer"):
        writer.close()
    assert (steps_of(tmp_path), writer.stats()[:3]) == (list(range(20)), (20, 20, 0))


def test_snapshots_count_against_the_bound(tmp_path, device):
    with EventWriter(tmp_path, max_pending_bytes=2**20) as writer:
        with pytest.raises(QueueFullError):
            for step in range(9):
                writer.nowait.write_histogram("x", step, device.held(np.ones(10**5, np.float32)))
        device.finish()
    assert steps_of(tmp_path) == [0, 1]


def test_exit_and_a_forked_child_do_not_wait_for_the_device(tmp_path):
    source = """
        import atexit
        from tests.peers.test_devices_jax import Device
        atexit.register((device := Device()).finish)
        writer = EventWriter(logdir, auto_flush=False, close_timeout=1)
        writer.write_scalar("stuck", 0, device.held(1.0))
        writer.write_scalar("fine", 1, 1.0)
        if not os.fork():
            writer.write_scalar("child", 2, 1.0)
            writer.close()
            os._exit(0)
        assert os.wait()[1] == 0
    """
    _, errors = programs.run(tmp_path, f"sys.path.append({str(ROOT)!r})" + dedent(source), tmp_path)
    assert "'stuck': an event was dropped" in errors
    assert sorted(value.tag for value in read_values(tmp_path)) == ["child", "fine"]
