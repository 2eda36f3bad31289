"""Reads logs back: ours, and those of PyTorch, tensorboardX and TensorFlow."""

from asynclog._reading.hparams import read_hparams
from asynclog._reading.live import follow
from asynclog._reading.scalars import ScalarLog, ScalarSeries, read_scalars
from asynclog._reading.streams import read_events, read_values
from asynclog._reading.values import LoggedAudio, LoggedHistogram, LoggedImage, LoggedValue

__all__ = [
    "LoggedAudio",
    "LoggedHistogram",
    "LoggedImage",
    "LoggedValue",
    "ScalarLog",
    "ScalarSeries",
    "follow",
    "read_events",
    "read_hparams",
    "read_scalars",
    "read_values",
]
