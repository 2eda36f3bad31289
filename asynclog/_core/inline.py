"""`inline=True`: the idle worker lends its file to callers, who append small records themselves."""

from __future__ import annotations

import enum
import io
import os
from threading import get_ident
from time import monotonic, sleep

from asynclog._core.file import AppendFile
from asynclog._core.records import Chunk
from asynclog._formats.tfrecord import TFRECORD

_MAX_PAYLOAD_BYTES = 16 * 2**10
_SLOW_SECONDS = 0.005  # the worst append beside a large checkpoint on ext4 took about half of this
_CHECK_SECONDS = 0.001  # how often a burst of writes checks that the file has not been deleted


class Appended(enum.Enum):
    """How much of a record a caller has written."""

    NOT = enum.auto()
    PARTLY = enum.auto()  # the record is accepted, and the worker writes the rest
    WHOLLY = enum.auto()


class _Claim:
    """One caller's exclusive use of the file."""

    __slots__ = ("is_over", "payload", "thread")

    def __init__(self, payload: bytes) -> None:
        self.payload = payload
        self.thread = get_ident()
        self.is_over = False


class Loan:
    """Owns what callers have appended since the worker lent the file.

    A caller claims the file with one atomic operation, and gives the claim up only after a whole
    write. A claim that Ctrl-C or a short write leaves behind keeps other callers out, and the
    worker settles it from the position of the file.
    """

    def __init__(self, file: AppendFile, room: int) -> None:
        self._file = file
        # Closing this object ends the loan: its `write` checks and writes in one C call.
        self._stream = io.FileIO(file.fileno(), "w", closefd=False)
        self._room = room
        self._claims: dict[None, _Claim] = {}
        self._check_at = 0.0
        self.count = self._size = 0  # of the records that are whole
        self.was_slow = False

    @property
    def is_claimed(self) -> bool:
        return bool(self._claims)

    def append(self, payload: bytes) -> Appended:
        if len(payload) > _MAX_PAYLOAD_BYTES:
            return Appended.NOT
        record, claim = TFRECORD.encode(payload), _Claim(payload)
        try:
            if self._claims.setdefault(None, claim) is not claim:
                return Appended.NOT
            size, began_at = self._size + len(record), monotonic()
            if size >= self._room or self.was_slow:
                return Appended.NOT
            if began_at > self._check_at:
                self._check_at = began_at + _CHECK_SECONDS
                if not self._file.is_in_place():
                    return Appended.NOT
            if self._stream.write(record) != len(record):
                return Appended.PARTLY
            self.count, self._size = self.count + 1, size
            del self._claims[None]
        except (OSError, ValueError):  # the loan has ended, or the worker will meet the error too
            return Appended.NOT
        finally:
            claim.is_over = True
        self.was_slow = monotonic() - began_at > _SLOW_SECONDS
        return Appended.WHOLLY

    def revoke_own_claim(self) -> None:
        """For a signal handler, whose interrupted `append` cannot go on until it returns."""
        claim = self._claims.get(None)
        if claim is not None and claim.thread == get_ident():
            self._stream.close()
            claim.is_over = True

    def end(self) -> Chunk | None:
        """Take the file back. Gives the record of an unsettled claim, if any of it is written."""
        self._stream.close()
        while (claim := self._claims.get(None)) is not None and not claim.is_over:
            sleep(1e-4)
        self._file.size += self._size
        if claim is None:
            return None
        chunk = Chunk.of_payloads([claim.payload])
        chunk.advance(os.lseek(self._file.fileno(), 0, os.SEEK_CUR) - self._file.size)
        self._file.size += chunk.position
        return chunk if chunk.position else None
