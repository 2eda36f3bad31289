"""What earlier writers left in a run, for a writer that resumes it."""

from __future__ import annotations

import contextlib
import io
import os
from collections.abc import Iterator

from google.protobuf.message import DecodeError

from asynclog._formats.tfrecord_scan import FrameScanner
from asynclog._io.storage import ROOT_RUN, StoredFile, event_files, open_storage
from asynclog._io.urls import StorageOptions, is_url
from asynclog._summaries import hparams
from asynclog._util.forks import holding_back_forks
from asynclog.proto import Event
from asynclog.proto.plugins_pb2 import HParamsPluginData

_READ_BYTES = 2**17  # a scan of this much holds the interpreter lock for about a millisecond
# Hparams are written at the start of a run. These bound the search for them.
_HEAD_BYTES, _HEAD_FILES = 2**20, 16


class EarlierFiles:
    """A run's event files, as they were when this was made."""

    def __init__(self, location: str, options: StorageOptions | None) -> None:
        self._files: list[StoredFile] = []
        with contextlib.suppress(FileNotFoundError):
            if is_url(location):
                with holding_back_forks():  # a back end imports until its first request is done
                    self._storage = open_storage(location, options)
                    self._files = [f for f in event_files(self._storage) if f.run == ROOT_RUN]
            else:  # not `event_files`, which would walk all the folders below
                self._storage = open_storage(location)
                names = sorted(name for name in os.listdir(location) if "tfevents" in name)
                self._files = [*filter(None, map(self._storage.find, names))]
        self.size = sum(file.size for file in self._files)

    def last_events(self, size: int) -> Iterator[Event]:
        """Those of the run's last `size` bytes, in order."""
        skip = max(self.size - size, 0)
        for file in self._files:
            if skip < file.size:
                yield from _parsed(self._payloads(file, skip, file.size))
            skip = max(skip - file.size, 0)

    def first_hparams(self) -> dict[str, bytes] | None:
        """What TensorBoard shows, in the form that `hparams_of` gives."""
        for file in self._files[:_HEAD_FILES]:
            payloads = self._payloads(file, 0, _HEAD_BYTES)
            for event in _parsed(payload for payload in payloads if _HPARAMS_TAG in payload):
                if (found := hparams_of(event)) is not None:
                    return found
        return None

    def _payloads(self, file: StoredFile, start: int, end: int) -> Iterator[bytes]:
        scanner = FrameScanner(resync=True)  # it finds the first whole record after `start`
        with self._storage.open(file) as stream:
            position = stream.seek(start) if isinstance(stream, io.BufferedReader) else 0
            while position < end and (chunk := stream.read(_READ_BYTES)):
                position += len(chunk)
                yield from scanner.feed(chunk).payloads()
        yield from scanner.finish().payloads()


_HPARAMS_TAG = hparams.TAG.encode()


def hparams_of(event: Event) -> dict[str, bytes] | None:
    for value in event.summary.value:
        if value.tag == hparams.TAG:
            data = HParamsPluginData.FromString(value.metadata.plugin_data.content)
            return {k: v.SerializeToString() for k, v in data.session_start_info.hparams.items()}
    return None


def _parsed(payloads: Iterator[bytes]) -> Iterator[Event]:
    for payload in payloads:
        with contextlib.suppress(DecodeError, UnicodeDecodeError):
            yield Event.FromString(payload)
