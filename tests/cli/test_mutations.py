"""However a file is damaged, a command ends with a status, and a repair checks clean."""

import io
import random

import numpy as np
import pytest

from asynclog import idx, tfrecord
from asynclog._commands import main
from tests.cli.datasets import write_recordio
from tests.reading.logs import event, framed, image_value, scalar, tensor_value


def sample(name, folder):
    if name == "a.rec":
        write_recordio(folder / "sample.rec")
        return (folder / "sample.rec").read_bytes()
    if name == "a-idx2-short":
        idx.write_idx(stream := io.BytesIO(), np.ones((9, 2), np.int16))
        return stream.getvalue()
    if name == "a.tfrecord":
        return framed(*[tfrecord.encode_example({"label": 1})] * 4)
    media = event(2, image_value("i", b"GIF8"), tensor_value("t", [1, 2]))
    return framed(scalar("x", 1, 1), media, scalar("x", 3, 3))


@pytest.mark.parametrize("name", ["a.tfevents", "a.tfrecord", "a.rec", "a-idx2-short"])
@pytest.mark.slow
def test_seeded_mutations(cli, tmp_path, name):
    rng, data, repaired = random.Random(0), sample(name, tmp_path), 0
    for attempt in range(20):
        start = rng.randrange(len(data))
        end = start + rng.choice([0, 1, 4, len(data)])
        (tmp_path / name).write_bytes(data[:start] + rng.randbytes(rng.randrange(5)) + data[end:])
        assert main(["info", name]) in (0, 1)
        copy = tmp_path / f"{attempt}{name}"
        repaired += main(["check", name, "--repair-to", str(copy)])
        if copy.stat().st_size:
            cli("check", copy)
    assert repaired > 10
