"""What the readers return."""

from __future__ import annotations

import io
import re
import struct
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
from numpy.typing import NDArray

from asynclog.errors import CorruptDataError

if TYPE_CHECKING:
    from PIL.Image import Image

Kind = Literal[
    "scalar",
    "histogram",
    "image",
    "audio",
    "text",
    "tensor",
    "pr_curve",
    "mesh",
    "hparams",
    "graph",
    "other",
]

_IMAGE_SIGNATURES = {
    "png": rb"\x89PNG",
    "jpeg": rb"\xff\xd8\xff",
    "gif": rb"GIF8",
    "bmp": rb"BM",
    "webp": rb"RIFF....WEBP",
}
_ARRAY_MODES = ("L", "LA", "RGB", "RGBA", "I", "I;16", "F")

_RIFF_HEADER_BYTES = 12
_CHUNK = struct.Struct("<4sI")
_WAVE_FORMAT = struct.Struct("<HHI6xH")  # encoding, channels, rate, bits per sample
_PCM, _FLOAT, _EXTENSIBLE = 1, 3, 0xFFFE
_EXTENSIBLE_ENCODING = struct.Struct("<24xH")


@dataclass(slots=True)
class LoggedValue:
    """One value of a log. `kind` tells the type of `value`."""

    run: str
    tag: str
    step: int
    wall_time: float
    kind: Kind
    value: Any


@dataclass(frozen=True, eq=False)
class LoggedHistogram:
    """Bucket `i` spans `left[i]` to `right[i]`. The tensor form does not store the sums."""

    left: NDArray[np.float64]
    right: NDArray[np.float64]
    counts: NDArray[np.float64]
    sum: float | None = None
    sum_squares: float | None = None


@dataclass(frozen=True, repr=False)
class LoggedImage:
    """An image or an animation, as the bytes of its file."""

    data: bytes

    @property
    def format(self) -> str | None:
        """`"png"`, `"jpeg"`, `"gif"`, `"bmp"`, `"webp"`, or None for anything else."""
        signatures = _IMAGE_SIGNATURES.items()
        return next((name for name, start in signatures if re.match(start, self.data, re.S)), None)

    def to_array(self) -> NDArray[Any]:
        """(height, width) or (height, width, channels), after a frame axis if animated."""
        from PIL import Image, ImageSequence

        formats = [name.upper() for name in _IMAGE_SIGNATURES]
        try:
            with Image.open(io.BytesIO(self.data), formats=formats) as image:
                mode = _array_mode(image)
                frames = [np.array(frame.convert(mode)) for frame in ImageSequence.Iterator(image)]
        except (OSError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
            reason = f"cannot decode an image that starts with {self.data[:16]!r}: {error}"
            raise CorruptDataError(reason) from error
        return frames[0] if len(frames) == 1 else np.stack(frames)

    def __repr__(self) -> str:
        return f"<LoggedImage: {self.format or 'unknown format'}, {len(self.data):,} bytes>"


@dataclass(frozen=True, repr=False)
class LoggedAudio:
    """A clip, as the bytes of its WAV file."""

    data: bytes

    @property
    def sample_rate(self) -> int:
        return self._parse()[2]

    def to_array(self) -> NDArray[np.float32]:
        """(frames, channels), with full scale at -1 and 1."""
        encoding, channels, _, bits, samples = self._parse()
        width = bits // 8
        raw = np.frombuffer(samples, np.uint8, len(samples) - len(samples) % (width * channels))
        if encoding == _FLOAT:
            return raw.view(f"<f{width}").astype(np.float32).reshape(-1, channels)
        words = np.zeros((len(raw) // width, 4), np.uint8)
        words[:, 4 - width :] = raw.reshape(-1, width)
        if width == 1:
            words[:, 3] ^= 0x80  # only 8-bit samples are unsigned
        return (words.view("<i4").astype(np.float32) / np.float32(2**31)).reshape(-1, channels)

    def __repr__(self) -> str:
        return f"<LoggedAudio: {len(self.data):,} bytes>"

    def _parse(self) -> tuple[int, int, int, int, memoryview]:
        """The standard `wave` module reads neither float nor, before 3.12, extensible files."""
        chunks = {}
        position = _RIFF_HEADER_BYTES if self.data.startswith(b"RIFF") else len(self.data)
        while position + _CHUNK.size <= len(self.data):
            name, size = _CHUNK.unpack_from(self.data, position)
            position += _CHUNK.size
            chunks[name] = memoryview(self.data)[position : position + size]
            position += size + size % 2
        try:
            encoding, channels, rate, bits = _WAVE_FORMAT.unpack_from(chunks[b"fmt "])
            if encoding == _EXTENSIBLE:
                (encoding,) = _EXTENSIBLE_ENCODING.unpack_from(chunks[b"fmt "])
            samples = chunks[b"data"]
        except (KeyError, struct.error):
            raise CorruptDataError(f"not a WAV file: it starts with {self.data[:16]!r}") from None
        if not channels or bits not in {_PCM: (8, 16, 24, 32), _FLOAT: (32, 64)}.get(encoding, ()):
            raise CorruptDataError(
                f"cannot decode a WAV file of encoding {encoding}, {bits} bits and "
                f"{channels} channels: expected PCM or float samples"
            )
        return encoding, channels, rate, bits, samples


def _array_mode(image: Image) -> str:
    if image.mode in _ARRAY_MODES:
        return image.mode
    if image.mode == "1":
        return "L"
    return "RGBA" if image.has_transparency_data else "RGB"
