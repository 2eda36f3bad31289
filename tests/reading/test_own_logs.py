"""What our own writer wrote comes back."""

import asyncio
import contextlib

import numpy as np

from asynclog import AsyncEventWriter, EventWriter, follow, read_scalars, read_values
from tests.reading.logs import points


def test_every_core_kind(tmp_path):
    pixels = np.arange(240, dtype=np.uint8).reshape(8, 10, 3)
    with EventWriter(tmp_path) as writer:
        writer.write_scalars(0, {"a": {"b": 0.5}})
        writer.write_histogram("histogram", 1, [1, 2, 4])
        writer.write_image("image", 2, pixels)
        writer.write_audio("audio", 3, np.int16([16384, -32768]), sample_rate=8000)
        writer.write_tensor("tensor", 4, np.float64([[0.1]]))
    scalar, histogram, image, audio, tensor = (each.value for each in read_values(tmp_path))
    assert scalar == 0.5
    assert (histogram.left[0], histogram.right[-1]) == (1, 4)
    assert (histogram.counts.sum(), histogram.sum) == (3, 7)
    np.testing.assert_array_equal(image.to_array(), pixels)
    assert (audio.sample_rate, audio.to_array().tolist()) == (8000, [[0.5], [-1]])
    assert tensor.tolist() == [[0.1]]


def test_a_resume_over_rotated_files(tmp_path):
    with EventWriter(tmp_path, max_file_bytes=200) as writer:
        for step in range(30):
            writer.write_scalar("x", step, 0)
    with EventWriter(tmp_path, purge_step=25) as writer:
        writer.write_scalar("x", 25, 1)
    assert len(list(tmp_path.iterdir())) > 3
    assert points(read_scalars(tmp_path)["."]["x"]) == [*((step, 0) for step in range(25)), (25, 1)]


async def test_follow_keeps_up_with_a_writer_that_rotates(tmp_path):
    async def write():
        async with AsyncEventWriter(tmp_path / "run", max_file_bytes=1000) as writer:
            for step in range(300):
                await writer.write_scalar("x", step, 0)

    writing = asyncio.create_task(write())
    async with contextlib.aclosing(follow(tmp_path, poll_interval=0.001)) as values:
        assert [(await anext(values)).step for _ in range(300)] == list(range(300))
    await writing
