"""Warnings that are found on any thread and said on the caller's."""

from __future__ import annotations

from collections import deque
from collections.abc import Hashable

from asynclog._warn import warn

# Bounds the memory of a program that earns a warning for each of endless tags.
_MAX_CAUSES = 10_000


class Notices:
    def __init__(self) -> None:
        self.unsaid: deque[str] = deque()
        self._causes: set[Hashable] = set()

    def add(self, cause: Hashable, message: str) -> None:
        """Keep `message` for the next `say`, unless this cause has come up before."""
        if cause in self._causes or len(self._causes) >= _MAX_CAUSES:
            return
        self._causes.add(cause)
        self.unsaid.append(message)
        if len(self._causes) == _MAX_CAUSES:
            self.unsaid.append(f"this writer has warned {_MAX_CAUSES:,} times and now stops")

    def say(self) -> None:
        while self.unsaid:
            try:
                message = self.unsaid.popleft()
            except IndexError:  # another thread was quicker
                return
            warn(message)
