"""Storage that stalls or fails."""

import errno
import os
import stat
import threading

from asynclog._formats.tfrecord import TFRECORD
from asynclog.proto import Event


def parse(data):
    """The events of these bytes, which must be whole records."""
    events, position = [], 0
    while position < len(data):
        payload, position = TFRECORD.decode(data, position)
        assert payload is not None, "the last record is cut"
        events.append(Event.FromString(payload))
    return events


class StalledDisk:
    """A named pipe that nobody reads until `resume`: `write` really blocks."""

    def __init__(self, path):
        self.path = path
        os.mkfifo(path)
        self._descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
        os.set_blocking(self._descriptor, True)
        self._reader = threading.Thread(target=self._read, daemon=True)

    def _read(self):
        with open(self._descriptor, "rb") as pipe:
            self._data = pipe.read()

    def resume(self):
        if self._reader.ident is None:
            self._reader.start()

    def events(self):
        """Returns once the writer has closed the file."""
        self.resume()
        self._reader.join()
        return [event for event in parse(self._data) if event.HasField("summary")]


def is_file_of_a_writer(descriptor):
    """The test runner writes too, but from the main thread or to pipes."""
    is_ours = threading.current_thread().name.startswith("asynclog-")
    return is_ours and stat.S_ISREG(os.fstat(descriptor).st_mode)


class FaultyDisk:
    """Real files behind a `write` that takes `budget` more bytes, at most `piece` at a time."""

    def __init__(self, monkeypatch):
        self.repair()
        write = os.write

        def faulty_write(descriptor, data):
            if not is_file_of_a_writer(descriptor):
                return write(descriptor, data)
            with self._lock:
                if self.budget <= 0:
                    raise OSError(self.errno, os.strerror(self.errno))
                count = write(descriptor, data[: min(self.budget, self.piece)])
                self.budget -= count
                return count

        monkeypatch.setattr(os, "write", faulty_write)

    _lock = threading.Lock()

    def fail(self, after=0, number=errno.ENOSPC):
        with self._lock:
            self.budget, self.errno = after, number

    def repair(self, piece=2**62):
        with self._lock:
            self.budget, self.piece = 2**62, piece
