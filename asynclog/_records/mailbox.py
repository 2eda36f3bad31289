"""How a thread resumes tasks on a loop.

`call_soon_threadsafe` writes to a socket, which the loop then reads until it raises: a quarter of
an awaited write. Where there is an eventfd, a mailbox takes one short system call on each side.
"""

from __future__ import annotations

import asyncio
import contextlib
import os
import sys
import weakref
from collections import deque
from collections.abc import Callable

Futures = list[asyncio.Future[None]]

_ONE = (1).to_bytes(8, sys.byteorder)


class Mailbox:
    """Make it on its loop. After that it is safe from any thread."""

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self.loop = loop
        self._posted: deque[Futures] = deque()
        self._descriptor = -1
        self._is_listening = False

    def listen(self) -> None:
        """Take the quick way from now on, where the system and the loop have it."""
        with contextlib.suppress(NotImplementedError, OSError):
            if sys.platform == "linux" and hasattr(os, "eventfd"):
                self._descriptor = os.eventfd(0, os.EFD_CLOEXEC | os.EFD_NONBLOCK)
                # Not in `close`, or a thread about to post could write to a reused number.
                weakref.finalize(self, os.close, self._descriptor).atexit = False
                self.loop.add_reader(self._descriptor, self._receive)
                self._is_listening = True

    def post(self, futures: Futures) -> None:
        self._posted.append(futures)
        if self._is_listening:
            os.write(self._descriptor, _ONE)
        else:
            self._call_soon(self._deliver)

    def close(self) -> None:
        """Have the loop let go. Later posts still arrive."""
        if self._is_listening:
            self._is_listening = False
            self._call_soon(self._stop_listening)

    def _receive(self) -> None:
        os.read(self._descriptor, len(_ONE))
        self._deliver()

    def _deliver(self) -> None:
        while self._posted:
            for future in self._posted.popleft():
                if not future.done():
                    future.set_result(None)

    def _stop_listening(self) -> None:
        self.loop.remove_reader(self._descriptor)
        self._deliver()

    def _call_soon(self, callback: Callable[[], None]) -> None:
        with contextlib.suppress(RuntimeError):  # the loop is closed, so nobody is waiting
            self.loop.call_soon_threadsafe(callback)
