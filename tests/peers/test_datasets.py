"""The dataset formats against mxnet, TensorFlow, idx2numpy and torch.

mxnet and TensorFlow run in environments of their own. Each is handed our files and plain data,
and hands back what it read and its own files. All comparing happens here.
"""

import asyncio
import io
import pickle
import random
import subprocess

import idx2numpy
import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader

from asynclog import recordio, tfrecord
from asynclog._formats.recordio import MAGIC, MAGIC_WORD
from asynclog.idx import mmap_idx, read_idx, write_idx
from tests.datasets.support import GOLDEN, MANIFEST, largest_difference
from tests.support.environments import ROOT, python_of

COMPRESSIONS = ["", "GZIP", "ZLIB"]
JPEG_TOLERANCE = 3  # Pillow may be built on another JPEG library than OpenCV's

_random = random.Random(0)
PAYLOADS = [
    b"".join(
        _random.choice([MAGIC, _random.randbytes(4), _random.randbytes(_random.randrange(3000))])
        for _ in range(_random.randrange(6))
    )
    for _ in range(300)
] + [_random.randbytes(3_000_000) + MAGIC]
KEYS = _random.sample(range(-(2**40), 2**40), len(PAYLOADS))
HEADERS = [(0, 3, 1, 0), (7, 0.1, MAGIC_WORD, 2**64 - 1), (0, [1, 2.5], 2, 0), (0, [4], 3, 5)]
IMAGES = [
    (
        np.random.default_rng(seed).integers(0, 256**size, (9 + seed, 31, *pixel), f"u{size}"),
        options,
    )
    for seed, pixel in enumerate([(), (1,), (3,), (4,)])
    for size, options in [(1, (95, ".jpg")), (1, (30, ".jpg")), (1, (95, ".png")), (2, (1, ".png"))]
]
EXAMPLE = {"ints": [-(2**63), 0, 7], "floats": [0.5, -1e30] * 100, "bytes": [b"", b"a\0"]}
STEPS = {"tokens": [[1, 2], [3]], "words": [[b"a"], [b"b", b"c"]]}


def ask(peer, directory, **question):
    (directory / "question").write_bytes(pickle.dumps(question))
    command = [python_of(peer), ROOT / f"tests/peers/datasets_{peer}.py"]
    result = subprocess.run(command, cwd=directory, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return {"directory": directory, **pickle.loads((directory / "answer").read_bytes())}


def plain(features):
    return {name: np.array(values, object).tolist() for name, values in features.items()}


@pytest.fixture(scope="module")
def mxnet(tmp_path_factory):
    directory = tmp_path_factory.mktemp("mxnet")
    with recordio.MXIndexedRecordIO(directory / "ours.idx", directory / "ours.rec", "w") as writer:
        for key, payload in zip(KEYS, PAYLOADS, strict=True):
            writer.write_idx(key, payload)
    red = np.full((8, 8, 3), (0, 0, 255), np.uint8)
    with recordio.RecBuilder(directory / "faces") as builder:
        builder.add_image(red, [5, 1])
        builder.add([red, red])
    return ask(
        "mxnet",
        directory,
        keys=KEYS,
        payloads=PAYLOADS,
        headers=HEADERS,
        images=[(image.tolist(), image.dtype.name, options) for image, options in IMAGES],
        our_images=[recordio.pack_img(HEADERS[0], image, *options) for image, options in IMAGES],
    )


def test_our_recordio_files_are_mxnets_byte_for_byte(mxnet):
    for suffix in ("rec", "idx"):
        ours, theirs = (mxnet["directory"] / f"{who}.{suffix}" for who in ("ours", "theirs"))
        assert ours.read_bytes() == theirs.read_bytes()
    assert [recordio.pack(header, b"body") for header in HEADERS] == mxnet["packed"]


def test_mxnet_reads_our_records(mxnet):
    assert mxnet["in_order"] == PAYLOADS
    assert mxnet["by_key"] == dict(zip(KEYS, PAYLOADS, strict=True))


def test_we_read_mxnets_records(mxnet):
    paths = (mxnet["directory"] / f"theirs.{suffix}" for suffix in ("idx", "rec"))
    with recordio.MXIndexedRecordIO(*paths, "r") as reader:
        assert list(iter(reader.read, None)) == list(map(reader.read_idx, KEYS)) == PAYLOADS


@pytest.mark.parametrize("number", range(len(IMAGES)))
def test_images_cross_in_both_directions(mxnet, number):
    their_payload, their_views, view_of_ours = mxnet["images"][number]
    tolerance = JPEG_TOLERANCE if IMAGES[number][1][1] == ".jpg" else 0
    assert largest_difference(np.array(*view_of_ours), np.array(*their_views[-1])) <= tolerance
    for iscolor, view in their_views.items():
        image = recordio.unpack_img(their_payload, iscolor)[1]
        assert largest_difference(image, np.array(*view)) <= max(tolerance, iscolor == 0)


def test_insightfaces_way_of_loading_finds_every_built_image(mxnet):
    assert [label for label, _ in mxnet["faces"]] == [5, 0, 0]
    assert np.allclose([colour for _, colour in mxnet["faces"]], [255, 0, 0], atol=JPEG_TOLERANCE)


async def write_both_ways(path, compression):
    with tfrecord.RecordWriter(path, compression=compression) as writer:
        async with tfrecord.AsyncRecordWriter(f"{path}.async", compression=compression) as twin:
            for payload in PAYLOADS:
                writer.write(payload)
                await twin.write(payload)


@pytest.fixture(scope="module")
def tensorflow(tmp_path_factory):
    directory = tmp_path_factory.mktemp("tensorflow")
    for compression in COMPRESSIONS:
        asyncio.run(write_both_ways(directory / f"ours{compression}", compression or None))
    return ask(
        "tensorflow",
        directory,
        compressions=COMPRESSIONS,
        payloads=PAYLOADS,
        example=EXAMPLE,
        steps=STEPS,
        our_example=tfrecord.encode_example(EXAMPLE),
        our_sequence=tfrecord.encode_sequence_example(EXAMPLE, STEPS),
    )


@pytest.mark.parametrize("compression", COMPRESSIONS)
async def test_tfrecord_files_cross_in_both_directions(tensorflow, compression):
    assert tensorflow["read"][f"ours{compression}"] == PAYLOADS
    assert tensorflow["read"][f"ours{compression}.async"] == PAYLOADS
    theirs = tensorflow["directory"] / f"theirs{compression}"
    assert list(tfrecord.RecordReader(theirs)) == PAYLOADS
    assert [payload async for payload in tfrecord.AsyncRecordReader(theirs)] == PAYLOADS


def test_our_plain_tfrecord_files_are_tensorflows_byte_for_byte(tensorflow):
    names = ("theirs", "ours", "ours.async")
    assert len({(tensorflow["directory"] / name).read_bytes() for name in names}) == 1


def test_examples_cross_in_both_directions(tensorflow):
    expected = {**EXAMPLE, "floats": np.float32(EXAMPLE["floats"]).tolist()}
    assert tensorflow["parsed_example"] == tensorflow["parsed_context"] == expected
    assert tensorflow["parsed_steps"] == STEPS
    assert plain(tfrecord.decode_example(tensorflow["example"])) == expected
    context, lists = tfrecord.decode_sequence_example(tensorflow["sequence"])
    assert plain(context) == expected
    assert {name: list(map(list, steps)) for name, steps in lists.items()} == STEPS


@pytest.mark.parametrize("dtype", ["u1", "i1", "i2", "i4", "f4", "f8"])
@pytest.mark.parametrize("shape", [(300,), (5, 7), (2, 3, 4, 5)])
def test_idx_files_cross_in_both_directions(dtype, shape, tmp_path):
    array = np.nan_to_num(np.ndarray(shape, dtype, random.Random(0).randbytes(4096)))
    (theirs := tmp_path / "theirs").write_bytes(idx2numpy.convert_to_string(array))
    write_idx(ours := io.BytesIO(), array)
    assert ours.getvalue() == theirs.read_bytes()
    assert np.array_equal(idx2numpy.convert_from_string(ours.getvalue()), array)
    assert np.array_equal(mmap_idx(theirs), array)
    assert np.array_equal(torch.from_numpy(read_idx(theirs)), array)


@pytest.mark.parametrize("start_method", ["fork", "spawn"])
def test_datasets_work_in_dataloader_workers(start_method, tmp_path):
    name = "insightface/ms1m_pair"
    workers = {"num_workers": 2, "multiprocessing_context": start_method}
    with recordio.ImageRecordDataset(GOLDEN / name) as dataset:
        expected = np.stack([image for image, _ in dataset])
        batches = DataLoader(dataset, batch_size=2, **workers)
        images, labels = map(torch.cat, zip(*batches, strict=True))
    assert np.array_equal(images, expected)
    assert (labels.dtype, labels.tolist()) == (
        torch.int64,
        MANIFEST["datasets"][name]["image_labels"],
    )

    with tfrecord.RecordWriter(tmp_path / "records") as writer:
        for payload in PAYLOADS:
            writer.write(payload)
    with tfrecord.IndexedRecords(tmp_path / "records") as records:
        batches = DataLoader(records, batch_size=50, collate_fn=list, **workers)
        assert [payload for batch in batches for payload in batch] == PAYLOADS
