"""Storage that stalls or fails."""

import contextlib
import ctypes
import errno
import os
import shutil
import subprocess
import sys
import threading
import zlib
from pathlib import Path

import pytest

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


class _Controls(ctypes.Structure):
    """`disk` in faulty_disk.c."""

    _fields_ = tuple(
        (name, ctypes.c_int64) for name in ("is_on", "is_stalled", "budget", "piece", "errno")
    )


class FaultyDisk:
    """Real files behind a `write` that takes `budget` more bytes, at most `piece` at a time.

    It is the C library's `write` that is replaced, so the compiled appender meets the faults too.
    They apply to named regular files that are opened to append, or written off the main thread.
    """

    def __init__(self, monkeypatch):
        self._shim = ctypes.CDLL(None) if sys.platform == "linux" else None
        if not hasattr(self._shim, "faulty_disk"):
            pytest.skip("faults need Linux and a C compiler")
        self._controls = _Controls.in_dll(self._shim, "faulty_disk")
        self.repair()
        monkeypatch.setattr(self._controls, "is_on", True)

    @property
    def budget(self):
        return self._controls.budget

    def fail(self, after=0, number=errno.ENOSPC):
        with self._between_writes():
            self._controls.budget, self._controls.errno = after, number

    def stall(self):
        """Writes block until `repair`."""
        self._controls.is_stalled = True

    def is_blocking_a_write(self):
        return ctypes.c_int.in_dll(self._shim, "faulty_disk_blocked").value > 0

    def repair(self, piece=2**62):
        with self._between_writes():
            self._controls.budget, self._controls.piece = 2**62, piece
        self._controls.is_stalled = False

    @contextlib.contextmanager
    def _between_writes(self):
        self._shim.faulty_disk_lock()
        try:
            yield
        finally:
            self._shim.faulty_disk_unlock()


def restart_with_faulty_disk(config):
    """Run pytest again, with faulty_disk.c compiled and preloaded."""
    source = Path(__file__).with_name("faulty_disk.c")
    library = config.rootpath / "build" / f"faulty_disk-{zlib.crc32(source.read_bytes()):x}.so"
    preloaded = os.environ.get("LD_PRELOAD", "")
    if sys.platform != "linux" or "faulty_disk" in preloaded or not shutil.which("cc"):
        return
    if not library.exists():
        library.parent.mkdir(exist_ok=True)
        draft = library.with_suffix(f".{os.getpid()}")
        command = ["cc", "-shared", "-fPIC", "-pthread", "-o", draft, source]
        subprocess.run(command, env={**os.environ, "LD_PRELOAD": ""}, check=True)
        draft.replace(library)
    if capture := config.pluginmanager.getplugin("capturemanager"):
        capture.stop_global_capturing()
    os.environ["LD_PRELOAD"] = f"{preloaded} {library}".strip()
    os.execv(sys.executable, [sys.executable, *sys.orig_argv[1:]])
