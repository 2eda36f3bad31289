"""Convert an IDX dataset to RecordIO and TFRecord, and log a sample of each to TensorBoard.

    python examples/convert_dataset.py runs/converted [--mnist DIRECTORY]
    asynclog view runs/converted/log

Without `--mnist` it draws a small dataset of its own, so nothing is downloaded.
"""

from __future__ import annotations

import argparse
import asyncio
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw

from asynclog import AsyncEventWriter, idx, recordio, tfrecord

SAMPLE_SIZE = 8


def draw_digits(directory: Path, count: int = 100) -> Path:
    labels = np.arange(count, dtype=np.uint8) % 10
    corners = np.random.default_rng(0).integers(4, 14, (count, 2)).tolist()
    images = []
    for label, corner in zip(labels, corners, strict=True):
        image = Image.new("L", (28, 28))
        ImageDraw.Draw(image).text(corner, str(label), fill=255)
        images.append(np.asarray(image))
    directory.mkdir(exist_ok=True)
    idx.write_idx(directory / "train-images-idx3-ubyte.gz", images)
    idx.write_idx(directory / "train-labels-idx1-ubyte.gz", labels)
    return directory


def convert(images: NDArray[np.uint8], labels: NDArray[np.uint8], output: Path) -> None:
    with (
        recordio.MXIndexedRecordIO(output / "train.idx", output / "train.rec", "w") as rec,
        tfrecord.RecordWriter(output / "train.tfrecord", compression="gzip") as examples,
    ):
        for key, (image, label) in enumerate(zip(images, labels, strict=True)):
            header = recordio.IRHeader(flag=0, label=label, id=key, id2=0)
            rec.write_idx(key, recordio.pack_img(header, image, img_fmt=".png"))
            features = {"image": image.tobytes(), "shape": image.shape, "label": label}
            examples.write(tfrecord.encode_example(features))


async def log_samples(output: Path) -> None:
    """Both samples are read back from the new files, so TensorBoard shows what was stored."""
    with recordio.ImageRecordDataset(output / "train.rec") as dataset:
        from_rec = [dataset[position][0] for position in range(min(SAMPLE_SIZE, len(dataset)))]

    from_examples = []
    async with tfrecord.AsyncRecordReader(output / "train.tfrecord") as reader:
        async for payload in reader:
            features = tfrecord.decode_example(payload)
            pixels = np.frombuffer(features["image"][0], np.uint8)
            from_examples.append(pixels.reshape(features["shape"]))
            if len(from_examples) == SAMPLE_SIZE:
                break

    async with AsyncEventWriter(output / "log") as writer:
        await writer.write_image("sample/recordio", 0, np.hstack(from_rec))
        await writer.write_image("sample/tfrecord", 0, np.hstack(from_examples))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("output", type=Path, help="the directory to write to")
    parser.add_argument("--mnist", type=Path, help="a directory with the files of MNIST")
    arguments = parser.parse_args()
    output = arguments.output
    output.mkdir(parents=True, exist_ok=True)
    images, labels = idx.load_mnist(arguments.mnist or draw_digits(output / "digits"), "train")
    convert(images, labels, output)
    asyncio.run(log_samples(output))
    print(f"Converted {len(images):,} images. See them: asynclog view {output / 'log'}")


if __name__ == "__main__":
    main()
