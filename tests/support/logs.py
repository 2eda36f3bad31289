"""What a writer left on disk."""

import io
import wave
from pathlib import Path

import numpy as np
from PIL import Image

from asynclog import read_events


def files_of(run):
    return sorted(Path(run).glob("*tfevents*"))


def events_of(run):
    """Every event of the run's files, with checksums verified."""
    return [event for file in files_of(run) for event in read_events(file)]


def values_of(run):
    return [value for event in events_of(run) for value in event.summary.value]


def steps_of(run, tag=None):
    return [
        event.step
        for event in events_of(run)
        if any(tag in (None, value.tag) for value in event.summary.value)
    ]


def pixels_of(encoded):
    with Image.open(io.BytesIO(encoded)) as image:
        return np.asarray(image)


def samples_of(encoded):
    """The rate, and int16 of shape (frames, channels)."""
    with wave.open(io.BytesIO(encoded)) as file:
        assert file.getsampwidth() == 2
        samples = np.frombuffer(file.readframes(file.getnframes()), "<i2")
        return file.getframerate(), samples.reshape(-1, file.getnchannels())
