"""WAV files. The standard `wave` module reads neither float nor, before 3.12, extensible files."""

from __future__ import annotations

import struct
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from asynclog.errors import CorruptDataError

_PCM, _FLOAT, _EXTENSIBLE = 1, 3, 0xFFFE
_DECODABLE_BITS = {_PCM: (8, 16, 24, 32), _FLOAT: (32, 64)}

_RIFF_HEADER_BYTES = 12
_CHUNK = struct.Struct("<4sI")  # name and size
_FORMAT = struct.Struct("<HHIIHH")  # encoding, channels, rate, bytes a second, a frame, and bits
_EXTENSIBLE_ENCODING = struct.Struct("<24xH")


class Wav(NamedTuple):
    """What a file's header says, and its samples as they are stored."""

    encoding: int
    channels: int
    sample_rate: int
    frame_bytes: int
    bits: int
    samples: memoryview

    def to_array(self) -> NDArray[np.float32]:
        """(frames, channels), with full scale at -1 and 1.

        Raises `CorruptDataError` unless the samples are PCM or floats.
        """
        if self.bits not in _DECODABLE_BITS.get(self.encoding, ()):
            raise CorruptDataError(
                f"cannot decode a WAV file of encoding {self.encoding}, {self.bits} bits and "
                f"{self.channels} channels: expected PCM or float samples"
            )
        width, size = self.bits // 8, len(self.samples)
        raw = np.frombuffer(self.samples, np.uint8, size - size % (width * self.channels))
        if self.encoding == _FLOAT:
            return raw.view(f"<f{width}").astype(np.float32).reshape(-1, self.channels)
        words = np.zeros((len(raw) // width, 4), np.uint8)
        words[:, 4 - width :] = raw.reshape(-1, width)
        if width == 1:
            words[:, 3] ^= 0x80  # only 8-bit samples are unsigned
        scaled = words.view("<i4").astype(np.float32) / np.float32(2**31)
        return scaled.reshape(-1, self.channels)


def parse(data: bytes) -> Wav:
    """Copies no samples. Raises `CorruptDataError` if this is not a WAV file."""
    header = memoryview(b"")
    position = _RIFF_HEADER_BYTES if data[:4] == b"RIFF" and data[8:12] == b"WAVE" else len(data)
    while position + _CHUNK.size <= len(data):
        name, size = _CHUNK.unpack_from(data, position)
        position += _CHUNK.size
        content = memoryview(data)[position : position + size]
        if name == b"fmt ":
            header = content
        elif name == b"data" and len(header) >= _FORMAT.size:
            encoding, channels, rate, _, frame_bytes, bits = _FORMAT.unpack_from(header)
            if encoding == _EXTENSIBLE and len(header) >= _EXTENSIBLE_ENCODING.size:
                (encoding,) = _EXTENSIBLE_ENCODING.unpack_from(header)
            if channels and rate and frame_bytes:
                return Wav(encoding, channels, rate, frame_bytes, bits, content)
        position += size + size % 2
    raise CorruptDataError(f"not a WAV file: it starts with {data[:16]!r}")


def pcm16_header(sample_rate: int, channels: int, frames: int) -> bytes:
    """What comes before this many frames of little-endian 16-bit samples."""
    frame_bytes = 2 * channels
    chunks = (
        _CHUNK.pack(b"fmt ", _FORMAT.size)
        + _FORMAT.pack(_PCM, channels, sample_rate, sample_rate * frame_bytes, frame_bytes, 16)
        + _CHUNK.pack(b"data", frames * frame_bytes)
    )
    return _CHUNK.pack(b"RIFF", 4 + len(chunks) + frames * frame_bytes) + b"WAVE" + chunks
