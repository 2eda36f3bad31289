"""mxnet's half of test_datasets.py. It runs in mxnet's environment and uses nothing of ours."""

import pickle
from pathlib import Path

import mxnet as mx
import numpy as np
from mxnet import recordio


def view(payload, iscolor):
    image = recordio.unpack_img(payload, iscolor)[1]
    return image.tolist(), image.dtype.name


def exchange_image(pixels, dtype, options, our_payload):
    payload = recordio.pack_img((0, 0, 0, 0), np.array(pixels, dtype), *options)
    views = {iscolor: view(payload, iscolor) for iscolor in (-1, 0, 1)}
    return payload, views, view(our_payload, -1)


def load_faces():
    """Each sample's class and first pixel, by the rule of insightface's MXFaceDataset."""
    reader = recordio.MXIndexedRecordIO("faces/train.idx", "faces/train.rec", "r")
    first, _ = recordio.unpack(reader.read_idx(0))
    for key in range(1, int(first.label[0])) if first.flag > 0 else reader.keys:
        header, body = recordio.unpack(reader.read_idx(key))
        yield int(np.ravel(header.label)[0]), mx.image.imdecode(body).asnumpy()[0, 0].tolist()


def answer(keys, payloads, headers, images, our_images):
    writer = recordio.MXIndexedRecordIO("theirs.idx", "theirs.rec", "w")
    for key, payload in zip(keys, payloads, strict=True):
        writer.write_idx(key, payload)
    writer.close()
    reader = recordio.MXIndexedRecordIO("ours.idx", "ours.rec", "r")
    return {
        "by_key": {key: reader.read_idx(key) for key in reversed(reader.keys)},
        "in_order": list(iter(recordio.MXRecordIO("ours.rec", "r").read, None)),
        "packed": [recordio.pack(header, b"body") for header in headers],
        "images": [
            exchange_image(*each, ours) for each, ours in zip(images, our_images, strict=True)
        ],
        "faces": list(load_faces()),
    }


if __name__ == "__main__":
    Path("answer").write_bytes(pickle.dumps(answer(**pickle.loads(Path("question").read_bytes()))))
