"""Warnings that are found on any thread and emitted on the caller's."""

from __future__ import annotations

import re
import sys
from collections import deque
from collections.abc import Hashable
from typing import Any

from asynclog._util.warn import warn
from asynclog.errors import AsynclogWarning

# Bounds the memory of a program that earns a warning for each of endless tags.
_MAX_CAUSES = 10_000
_SETTING = re.compile(r" \(max_\w+_bytes=[^)]*\)")


class PendingWarnings:
    """Owns the messages that are not yet emitted, and the causes seen so far. Takes no lock."""

    names_settings = True  # False where the user cannot change them

    def __init__(self) -> None:
        self.pending: deque[str] = deque()
        self._causes: set[Hashable] = set()

    def __setstate__(self, state: dict[str, Any]) -> None:
        # A pickled `SummaryWriter` brings the causes along. The messages were the sender's to emit.
        self.pending, self._causes = deque(), state["_causes"]

    def add(self, cause: Hashable, message: str) -> None:
        """Keep `message` for the next `emit`, unless this cause has come up before."""
        if cause in self._causes or len(self._causes) >= _MAX_CAUSES:
            return
        self._causes.add(cause)
        self.pending.append(message if self.names_settings else _SETTING.sub("", message))
        if len(self._causes) == _MAX_CAUSES:
            self.pending.append(f"this writer has warned {_MAX_CAUSES:,} times and now stops")

    def emit(self) -> None:
        while self.pending:
            try:
                message = self.pending.popleft()
            except IndexError:  # another thread was quicker
                return
            warn(message)

    def emit_without_raising(self) -> None:
        """Print the warnings that a filter has turned into errors."""
        while self.pending:
            try:
                self.emit()
            except AsynclogWarning as warning:
                print(f"AsynclogWarning: {warning}", file=sys.stderr)
