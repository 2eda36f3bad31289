"""Small datasets for the commands to look at."""

import numpy as np

from asynclog import recordio
from tests.reading.logs import png


def picture(shade):
    return png(np.full((4, 6, 3), shade))


def write_recordio(path, keys=(0, 1, 2, 3)):
    """Each image has its key for a shade, and the key's parity for a label. Returns the offsets."""
    with recordio.MXIndexedRecordIO(path.with_suffix(".idx"), path, "w") as writer:
        for key in keys:
            writer.write_idx(key, recordio.pack((0, key % 2, key, 0), picture(key)))
        return dict(writer.idx)


def shades(path):
    """The shade and the label under each key."""
    with recordio.ImageRecordDataset(path) as dataset:
        samples = [(int(image[0, 0, 0]), label) for image, label in dataset]
        return dict(zip(dataset.keys.tolist(), samples, strict=True))


def snapshot(folder):
    return {
        path.relative_to(folder).as_posix(): path.read_bytes()
        for path in folder.rglob("*")
        if path.is_file()
    }
