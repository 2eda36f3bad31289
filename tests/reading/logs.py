"""Builds event files of any shape, right or wrong, without the writers."""

import io
import random

import numpy as np
from google.protobuf.struct_pb2 import Struct
from PIL import Image

from asynclog._formats.tfrecord import TFRECORD
from asynclog._summaries.tensor_proto import to_proto
from asynclog.proto import Event, SessionLog, Summary
from asynclog.proto.plugins_pb2 import HParamsPluginData

NAME = "events.out.tfevents.1700000000.host"
TIME = 1700000000.5


def event(step, *values):
    return Event(wall_time=TIME + step, step=step, summary=Summary(value=values))


def scalar(tag, step, number):
    return event(step, Summary.Value(tag=tag, simple_value=number))


def tensor_value(tag, array, plugin=None):
    value = Summary.Value(tag=tag, tensor=to_proto(np.asarray(array)))
    if plugin:
        value.metadata.plugin_data.plugin_name = plugin
    return value


def image_value(tag, data):
    return Summary.Value(tag=tag, image=Summary.Image(encoded_image_string=data))


def purge(step):
    return Event(wall_time=TIME, step=step, session_log=SessionLog(status=SessionLog.START))


def png(pixels):
    stream = io.BytesIO()
    Image.fromarray(np.asarray(pixels, np.uint8)).save(stream, "PNG")
    return stream.getvalue()


def framed(*records):
    return TFRECORD.encode_many(
        [each if isinstance(each, bytes) else each.SerializeToString() for each in records]
    )


def flipped(data, position):
    copy = bytearray(data)
    copy[position] ^= 0x40
    return bytes(copy)


def write_bytes(folder, data, name=NAME):
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / name).open("ab") as file:
        file.write(data)
    return folder / name


def write(folder, *records, name=NAME):
    return write_bytes(folder, framed(*records), name)


def points(curve):
    return list(zip(curve.steps.tolist(), curve.values.tolist(), strict=True))


def hparams(**values):
    data = HParamsPluginData()
    struct = Struct()
    struct.update(values)
    data.session_start_info.hparams.MergeFrom(struct.fields)
    value = Summary.Value(tag="_hparams_/session_start_info")
    value.metadata.plugin_data.plugin_name = "hparams"
    value.metadata.plugin_data.content = data.SerializeToString()
    return event(0, value)


def curve(tag, numbers, start=0):
    return [scalar(tag, step, number) for step, number in enumerate(numbers, start)]


def write_history(folder, seed):
    """Steps that fall and repeat, over several files. Returns the points that stand, by tag."""
    rng = random.Random(seed)
    standing = {}
    for index in range(40):
        step, tag = index // 3 + rng.choice([0, 0, 0, 1, -3]), rng.choice("aaaabbbb!?")
        if tag == "!":
            records = [purge(step)] * 2
        elif tag == "?":
            records = [Event(wall_time=TIME, file_version="brain.Event:1"), event(2**40)]
        else:
            earlier = [point for point in standing.get(tag, []) if point[0] < step]
            standing[tag] = [*earlier, (step, index)]
            as_tensor = event(step, tensor_value(tag, np.float32(index), "scalars"))
            records = [rng.choice([as_tensor, scalar(tag, step, index)])]
        write(folder, *records, name=f"{NAME}.{index // 15}")
    return standing
