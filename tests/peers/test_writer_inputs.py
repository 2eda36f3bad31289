"""Real tensors, figures and messages of other libraries."""

import io
import subprocess
import sys
from types import SimpleNamespace

import jax.numpy as jnp
import mlx.core as mx
import numpy as np
import pandas as pd
import pytest
import tensorboardX.proto.event_pb2
import tensorboardX.summary
import torch
from matplotlib.figure import Figure
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tensorboard.compat.proto import event_pb2
from tensorboard.util.tensor_util import make_ndarray

from asynclog import EventWriter, InvalidValueError, read_values
from tests.support.environments import python_of
from tests.support.logs import pixels_of, samples_of, steps_of, values_of

VALUES = [[0.0, 0.25, 0.5], [1.0, 0.75, 0.5]]
ARRAYS = {
    "torch": lambda: torch.tensor(VALUES),
    "needs grad": lambda: torch.tensor(VALUES, requires_grad=True) * 1,
    "parameter": lambda: torch.nn.Parameter(torch.tensor(VALUES)),
    "half": lambda: torch.tensor(VALUES).half(),
    "bfloat16": lambda: torch.tensor(VALUES, requires_grad=True).bfloat16(),
    "float8": lambda: torch.tensor(VALUES).to(torch.float8_e4m3fn),
    "transposed": lambda: torch.tensor(VALUES).T.contiguous().T,
    "negated view": lambda: (-1j * torch.tensor(VALUES)).conj().imag,
    "sparse": lambda: torch.tensor(VALUES).to_sparse(),
    "list of tensors": lambda: [*torch.tensor(VALUES, requires_grad=True)],
    "jax": lambda: jnp.array(VALUES),
    "jax bfloat16": lambda: jnp.array(VALUES, jnp.bfloat16),
    "jax float8": lambda: jnp.array(VALUES, jnp.float8_e5m2),
    "mlx": lambda: mx.array(VALUES),
    "mlx bfloat16": lambda: mx.array(VALUES, mx.bfloat16),
    "pandas": lambda: pd.DataFrame(VALUES),
}


def accumulated(run):
    return EventAccumulator(str(run), {"tensors": 0}).Reload()


@pytest.mark.parametrize("name", ARRAYS)
def test_the_true_values_are_written(tmp_path, name):
    array = ARRAYS[name]()
    with EventWriter(tmp_path) as writer:
        writer.write_scalar("scalar", torch.tensor(3), array[1][1])
        writer.write_histogram("histogram", jnp.array(3), array)
        writer.write_image("image", 3, array)
        writer.write_audio("audio", 3, array, sample_rate=8000)
        writer.write_tensor("tensor", 3, array)
    log = accumulated(tmp_path)
    assert [(point.step, point.value) for point in log.Scalars("scalar")] == [(3, 0.75)]
    histogram = log.Histograms("histogram")[0].histogram_value
    assert (histogram.min, histogram.max, histogram.num, histogram.sum) == (0, 1, 6, 3)
    pixels = pixels_of(log.Images("image")[0].encoded_image_string)
    assert pixels.tolist() == [[0, 64, 128], [255, 191, 128]]
    samples = samples_of(log.Audio("audio")[0].encoded_audio_string)[1]
    assert samples.T.tolist() == [[0, 8192, 16384], [32767, 24575, 16384]]
    tensor = log.Tensors("tensor")[0].tensor_proto
    if "bfloat16" in name:
        assert tensor.dtype == 14
        bits = torch.frombuffer(bytearray(tensor.tensor_content), dtype=torch.bfloat16)
        assert bits.reshape(2, 3).tolist() == VALUES
    else:
        assert make_ndarray(tensor).tolist() == VALUES


@pytest.mark.parametrize(
    ("make", "dtype", "values"),
    [
        (lambda values: jnp.array(values, jnp.int4), "int8", [-8, 7]),
        (lambda values: jnp.array(values, jnp.uint4), "uint8", [0, 15]),
        (lambda values: jnp.array(values, jnp.float8_e4m3fn), "float32", [-448, 2**-9]),
        (lambda values: torch.tensor(values).to(torch.float8_e5m2), "float32", [57344, 2**-16]),
        (lambda values: torch.tensor(values).chalf(), "complex64", [1 + 2j, 0.5j]),
        (lambda values: mx.array(values, mx.bfloat16), "float32", [2.0**100, -1.5]),
    ],
)
@pytest.mark.filterwarnings("ignore:ComplexHalf")
def test_a_narrow_tensor_widens_exactly(tmp_path, make, dtype, values):
    with EventWriter(tmp_path) as writer:
        writer.write_tensor("x", 0, make(values))
    tensor = next(read_values(tmp_path)).value
    assert (tensor.dtype, tensor.tolist()) == (dtype, values)


def test_an_optimiser_step_after_the_call_changes_nothing(tmp_path):
    weights = torch.nn.Parameter(torch.tensor([2.0, 1.0]))
    with EventWriter(tmp_path, auto_flush=False, flush_interval=3600) as writer:
        writer.write_histogram("weights", 0, weights)
        weights.data += 10
    assert (values_of(tmp_path)[0].histo.max, weights.tolist()) == (2, [12, 11])


def test_a_tensor_with_no_data_or_a_float_step_is_refused(tmp_path):
    with EventWriter(tmp_path) as writer:
        with pytest.raises(InvalidValueError, match=r"'x'.*meta"):
            writer.write_histogram("x", 0, torch.zeros(3, device="meta"))
        with pytest.raises(InvalidValueError, match=r"\(tag, step, value\)"):
            writer.write_scalar("x", torch.tensor(0.5), 3)


def test_a_figure_is_drawn_as_it_is_at_the_call(tmp_path):
    figure = Figure(figsize=(2, 1), dpi=50, facecolor="red")
    figure.subplots().plot([0, 1])
    canvas, expected = figure.canvas, io.BytesIO()
    figure.savefig(expected)
    with EventWriter(tmp_path, auto_flush=False, flush_interval=3600) as writer:
        writer.write_image("figure", 0, figure)
        figure.clear()
    assert figure.canvas is canvas
    shown = pixels_of(values_of(tmp_path)[0].image.encoded_image_string)
    np.testing.assert_array_equal(shown, pixels_of(expected.getvalue()))


def test_a_grid_that_holds_a_figure_is_drawn(tmp_path):
    figure = Figure(figsize=(2, 1), dpi=10)
    with EventWriter(tmp_path) as writer:
        writer.write_image("grid", 0, SimpleNamespace(figure=figure, savefig=figure.savefig))
    assert values_of(tmp_path)[0].image.width == 20


def test_messages_of_other_libraries(tmp_path):
    summary = tensorboardX.summary.histogram("theirs", np.arange(10.0), bins=3)
    with EventWriter(tmp_path) as writer:
        writer.write_event(tensorboardX.proto.event_pb2.Event(step=1, summary=summary))
        writer.write_event(
            event_pb2.Event(step=2, summary={"value": [{"tag": "a", "simple_value": 1}]})
        )
        writer.write_histogram("ready", 3, summary.value[0].histo)
    assert steps_of(tmp_path) == [1, 2, 3]
    assert values_of(tmp_path)[0].histo == values_of(tmp_path)[2].histo


def test_tensorflow_tensors_go_in_and_tensorflow_reads_the_log(tmp_path):
    program = """if True:
        import sys, asynclog, tensorflow as tf
        with asynclog.EventWriter(sys.argv[1]) as writer:
            writer.write_scalar("a", tf.constant(1), tf.Variable(0.5))
            writer.write_histogram("b", tf.Variable(2), tf.constant([1, 3], tf.bfloat16))
            writer.write_tensor("c", 3, tf.constant([1.5, 3], tf.bfloat16))
            writer.write_event(tf.compat.v1.Event(step=4))
        _, a, b, c, d = tf.compat.v1.train.summary_iterator(str(writer.path))
        tensor = tf.make_ndarray(c.summary.value[0].tensor)
        print(a.summary.value[0].simple_value, b.summary.value[0].histo.sum, tensor.dtype, *tensor)
        print(a.step, b.step, c.step, d.step)
    """
    output = subprocess.check_output([python_of("tensorflow"), "-c", program, tmp_path], text=True)
    assert output.splitlines() == ["0.5 4.0 bfloat16 1.5 3", "1 2 3 4"]


@pytest.mark.parametrize("order", [1, -1])
def test_the_package_imports_before_or_after_the_other_writers(order):
    modules = ["asynclog", "tensorboard.compat.proto.event_pb2", "tensorboardX"][::order]
    program = f"import {', '.join(modules)}; print(asynclog.proto.Event.DESCRIPTOR.full_name)"
    assert subprocess.check_output([sys.executable, "-c", program]).strip() == b"asynclog.Event"
