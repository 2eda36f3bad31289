"""Audio, stored as a 16-bit WAV file."""

from __future__ import annotations

from typing import Any, Literal

import numpy as np

from asynclog._formats import wav, wire
from asynclog._summaries.draft import Draft, Note, check_size, check_tag, invalid, show
from asynclog._summaries.inputs.arrays import Array, as_real_array, as_real_or_bfloat16, widened
from asynclog._summaries.on_device import accepts_device_array
from asynclog.errors import CorruptDataError
from asynclog.proto import Summary

KIND = "audio"
AudioLayout = Literal["NC", "CN"]

MAX_CHANNELS = 8
MAX_SAMPLE_RATE = 2**24  # the summary holds the rate as a float32
_FULL_SCALE = 32767
_QUICK_SAMPLES = 30_000


@accepts_device_array
def draft(tag: str, audio: Any, sample_rate: Any, layout: str | None) -> Draft:
    tag = check_tag(tag)
    if isinstance(audio, bytes | bytearray | memoryview):
        return _ready_made(tag, bytes(audio), sample_rate)
    rate = _check_rate(tag, sample_rate)
    samples = as_real_or_bfloat16(tag, audio)
    if samples.dtype.kind == "b":
        raise invalid(tag, "audio samples are floats or integers, not booleans")
    frames = _arrange(tag, samples, layout)
    check_size(tag, 2 * frames.size)
    return Draft(KIND, (tag,), _encode, (tag, frames, rate), is_quick=frames.size <= _QUICK_SAMPLES)


def _check_rate(tag: str, sample_rate: Any) -> int:
    if sample_rate is None:
        raise invalid(tag, "samples need sample_rate=, in Hz")
    rate = as_real_array(tag, sample_rate)
    if rate.size != 1 or not 1 <= rate.item() <= MAX_SAMPLE_RATE or rate.item() % 1:
        raise invalid(
            tag, f"sample_rate={show(sample_rate)}; use whole Hz from 1 to {MAX_SAMPLE_RATE:,}"
        )
    return int(rate.item())


def _arrange(tag: str, samples: Array, layout: str | None) -> Array:
    """A view of shape (frames, channels)."""
    if layout not in (None, "NC", "CN"):
        raise invalid(tag, f"layout={show(layout)}; use 'NC' (frames first) or 'CN'")
    if samples.ndim not in (1, 2) or not samples.size:
        raise invalid(tag, f"audio has 1 or 2 axes and some samples, not the shape {samples.shape}")
    if samples.ndim == 1:
        return samples[:, None]
    rows, columns = samples.shape
    if layout is None and rows == columns > 1:
        raise invalid(tag, f"the shape {samples.shape} is ambiguous; pass layout='NC' or 'CN'")
    frames = samples.T if layout == "CN" or (layout is None and rows < columns) else samples
    if frames.shape[1] > MAX_CHANNELS:
        raise invalid(tag, f"{frames.shape[1]} channels is over the limit of {MAX_CHANNELS}")
    return frames


def _encode(note: Note, tag: str, frames: Array, rate: int) -> wire.Parts:
    length, channels = frames.shape
    data = wire.view_of(_to_int16(note, tag, widened(frames)))
    return _event(tag, rate, channels, length, wav.pcm16_header(rate, channels, length), data)


def _to_int16(note: Note, tag: str, frames: Array) -> Array:
    kind, bits = frames.dtype.kind, 8 * frames.dtype.itemsize
    if kind == "f":
        if bits < 32:
            frames = frames.astype(np.float32)
        if not (frames.min() >= -1 and frames.max() <= 1):
            note(tag, "range", "audio samples outside -1 to 1 were clipped, and NaN is silence")
            frames = np.nan_to_num(frames, copy=False).clip(-1, 1)
        frames *= _FULL_SCALE
        np.rint(frames, out=frames)
    elif bits == 64:  # no PCM is this wide: these are 16-bit samples from a list
        if int(frames.min()) < -_FULL_SCALE - 1 or int(frames.max()) > _FULL_SCALE:
            note(tag, "range", "64-bit audio samples outside the range of int16 were clipped")
            frames = frames.clip(-_FULL_SCALE - 1 if kind == "i" else 0, _FULL_SCALE)
    elif (kind, bits) != ("i", 16):
        centred = frames.astype(np.int64) - (2 ** (bits - 1) if kind == "u" else 0)
        frames = centred << 16 >> bits
    return frames.astype("<i2", order="C", copy=False)


def _ready_made(tag: str, file: bytes, sample_rate: Any) -> Draft:
    check_size(tag, len(file))
    try:
        _, channels, rate, frame_bytes, _, samples = wav.parse(file)
    except CorruptDataError:
        raise invalid(tag, f"bytes that start {file[:12]!r} are not a usable WAV file") from None
    if sample_rate is not None and _check_rate(tag, sample_rate) != rate:
        raise invalid(tag, f"sample_rate={sample_rate}, but the WAV file says {rate}")
    length = len(samples) // frame_bytes
    return Draft(KIND, (tag,), lambda _, data: _event(tag, rate, channels, length, data), (file,))


def _event(tag: str, rate: int, channels: int, length: int, *file: wire.Part) -> wire.Parts:
    details = Summary.Audio(
        sample_rate=rate, num_channels=channels, length_frames=length, content_type="audio/wav"
    )
    data = wire.field(Summary.Audio.ENCODED_AUDIO_STRING_FIELD_NUMBER, *file)
    return wire.summary(*wire.value(tag, wire.VALUE_AUDIO, details.SerializeToString(), *data))
