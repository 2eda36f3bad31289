"""examples/convert_dataset.py."""

import io
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

from asynclog import idx, recordio, tfrecord
from asynclog.proto import Event
from tests.support.environments import ROOT


@pytest.mark.slow
def test_the_example_converts_without_loss_and_logs_what_it_stored(tmp_path):
    subprocess.run([sys.executable, ROOT / "examples/convert_dataset.py", tmp_path], check=True)
    images, labels = idx.load_mnist(tmp_path / "digits")
    assert images.shape == (100, 28, 28) and images.any(axis=(1, 2)).all()

    pixels, classes = zip(*recordio.ImageRecordDataset(tmp_path), strict=True)
    assert np.array_equal(np.stack(pixels)[..., 0], images)
    assert list(classes) == labels.tolist()

    examples = list(
        map(tfrecord.decode_example, tfrecord.RecordReader(tmp_path / "train.tfrecord"))
    )
    assert b"".join(example["image"][0] for example in examples) == images.tobytes()
    assert [example["label"].item() for example in examples] == labels.tolist()

    (log,) = (tmp_path / "log").iterdir()
    events = map(Event.FromString, tfrecord.RecordReader(log))
    logged = {value.tag: value.image for event in events for value in event.summary.value}
    assert list(logged) == ["sample/recordio", "sample/tfrecord"]
    for image in logged.values():
        shown = Image.open(io.BytesIO(image.encoded_image_string)).convert("L")
        assert np.array_equal(shown, np.hstack(images[:8]))
