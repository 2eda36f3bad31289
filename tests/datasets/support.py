"""The golden files with their expected values, and awkward streams."""

import contextlib
import errno
import io
import json
import random
import tracemalloc
from pathlib import Path

import numpy as np

from asynclog import CorruptDataError

GOLDEN = Path(__file__).parent / "golden"
MANIFEST = json.loads((GOLDEN / "manifest.json").read_text(encoding="utf-8"))
FILES = MANIFEST["files"]


def names_of(kind):
    return [name for name, entry in FILES.items() if entry["format"] == kind]


def payload_of(record):
    return bytes.fromhex(record.get("payload_hex", "00" * record.get("payload_zero_bytes", 0)))


def payloads_of(name):
    return [payload_of(record) for record in FILES[name]["records"]]


def array_of(entry):
    dtype = np.dtype(entry["dtype"]).newbyteorder("<")
    return np.frombuffer(bytes.fromhex(entry["hex"]), dtype).reshape(entry["shape"])


def largest_difference(first, second):
    assert (first.shape, first.dtype) == (second.shape, second.dtype)
    return np.abs(first.astype(int) - second).max()


def read_until_error(records):
    """The records, and the error that ended them or None."""
    found = []
    try:
        for record in records:
            found.append(record)
    except CorruptDataError as error:
        return found, error
    return found, None


def mutations(data, count):
    """Seeded copies of `data` with one byte changed, removed or added, and where."""
    generator = random.Random(len(data))
    for _ in range(count):
        position = generator.randrange(len(data))
        changed = bytes([data[position] ^ generator.randrange(1, 256)])
        middle = generator.choice([changed, changed, b"", changed + data[position : position + 1]])
        yield position, data[:position] + middle + data[position + 1 :]


@contextlib.contextmanager
def allocating_under(limit):
    tracemalloc.start()
    try:
        yield
        assert tracemalloc.get_traced_memory()[1] < limit
    finally:
        tracemalloc.stop()


class Pieces:
    """A stream that gives its bytes in these pieces, as a pipe may."""

    def __init__(self, *pieces):
        self.pieces = [piece for piece in reversed(pieces) if piece]

    def read(self, size):
        piece = self.pieces.pop() if self.pieces else b""
        if piece[size:]:
            self.pieces.append(piece[size:])
        return piece[:size]


def every_split(data):
    yield Pieces(*(data[position : position + 1] for position in range(len(data))))
    for position in range(len(data) + 1):
        yield Pieces(data[:position], data[position:])


class SmallDisk(io.RawIOBase):
    """Takes `room` bytes, then fails until it is given more."""

    def __init__(self, room):
        self.room = room
        self.data = b""

    def write(self, data):
        taken = bytes(data[: self.room - len(self.data)])
        if not taken:
            raise OSError(errno.ENOSPC, "No space left on device")
        self.data += taken
        return len(taken)
