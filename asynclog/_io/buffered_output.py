"""Writing through a buffer on the caller's own thread.

When storage fails, `WriteError` is raised and the bytes stay in the buffer, so the next write,
flush or close carries on where it stopped. Only a stream that does not say how many bytes it took
fails for good.
"""

from __future__ import annotations

import errno
import io
import os
from pathlib import Path
from typing import Any, NoReturn

from asynclog._formats.compression import Compressor
from asynclog._io.durability import fsync, fsync_path
from asynclog._io.sources import StrPath, is_plain_file, stream_name
from asynclog._io.streams import StreamOutput, Writable
from asynclog._io.urls import local_path
from asynclog.errors import WriteError, WriterClosedError

_BUFFER_BYTES = 256 << 10  # makes system calls rare, and still fits the cache


class BufferedOutput:
    """Bytes on their way to a path or a stream.

    It owns the buffer, the compressor, and the file if it opened one. The caller does the locking.
    """

    def __init__(self, target: StrPath | Writable, compression: str | None = None) -> None:
        self._compressor = Compressor(compression) if compression else None
        self._stream: Any = target
        self._unsynced_folder: Path | None = None
        self._owns_stream = isinstance(target, str | os.PathLike)
        if isinstance(target, str | os.PathLike):
            self._stream = io.FileIO(local_path(target), "w")
            self._unsynced_folder = Path(os.path.realpath(self._stream.name)).parent
        self._output = StreamOutput(self._stream)
        self.name = stream_name(self._stream)
        self.position = 0  # counts bytes before compression
        self._pieces: list[bytes] = []
        self._spill_at = _BUFFER_BYTES
        self._owner_pid: int | None = os.getpid()  # None once closed

    def add(self, data: bytes) -> bool:
        """Take `data` without any I/O, and say whether it is time to `spill`."""
        if self._owner_pid != os.getpid():
            self._raise_closed()
        self._pieces.append(data)
        self.position += len(data)
        return self.position >= self._spill_at

    def spill(self) -> None:
        """Write the buffer out, without flushing the compressor or the stream."""
        self._collect()
        self._write(flush=False)
        self._spill_at = self.position + _BUFFER_BYTES

    def flush(self) -> None:
        if self._owner_pid != os.getpid():
            self._raise_closed()
        self._collect()
        if self._compressor:
            self._output.unwritten += self._compressor.flush()
        self._write(flush=True)

    def sync(self) -> None:
        """Make what was flushed survive a power loss, if the stream is a file."""
        try:
            if is_plain_file(self._stream):
                fsync(self._stream.fileno())
            if self._unsynced_folder:  # a new file's name lasts only once its folder is synced
                fsync_path(self._unsynced_folder)
                self._unsynced_folder = None
        except OSError as error:
            raise WriteError(error.errno or errno.EIO, error.strerror, self.name) from error

    def close(self) -> None:
        """Does nothing in a forked child, whose buffer is a copy of what the parent will write."""
        if self._owner_pid != os.getpid():
            return
        self._owner_pid = None
        try:
            self._collect()
            if self._compressor:
                self._output.unwritten += self._compressor.finish()
            self._write(flush=True)
        finally:
            if self._owns_stream:
                self._stream.close()

    def _collect(self) -> None:
        data, output = b"".join(self._pieces), self._output
        if self._compressor and output.failure is None:
            # If Ctrl-C lands here, the compressor's output is lost and the stream has a gap.
            # So mark the stream as failed until the output is in hand.
            output.failure = OSError(errno.EINTR, "compression was interrupted")
            data = self._compressor.compress(data)
            output.failure = None
        output.unwritten, self._pieces = output.unwritten + data, []

    def _write(self, *, flush: bool) -> None:
        try:
            self._output.write_out(flush=flush)
        except OSError as error:
            count = f"{len(self._output.unwritten):,} bytes"
            if self._output.failure is not None:
                fate = "the stream has failed for good, and its last records may be lost"
            elif self._owner_pid is None:
                fate = f"{count} were lost"
            else:
                fate = f"{count} are kept for the next attempt"
            reason = f"{error.strerror or error}; {fate}"
            raise WriteError(error.errno or errno.EIO, reason, self.name) from error

    def _raise_closed(self) -> NoReturn:
        state = "is closed" if self._owner_pid is None else "belongs to the process that opened it"
        raise WriterClosedError(f"the writer of {self.name} {state}")
