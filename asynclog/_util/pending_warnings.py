"""Warnings that are found on any thread and emitted on the caller's."""

from __future__ import annotations

import sys
from collections import deque
from collections.abc import Hashable, Iterator
from typing import Any

from asynclog._util.warn import warn
from asynclog.errors import AsynclogWarning

# Bounds the memory of a program that earns a warning for each of endless tags.
_MAX_CAUSES = 10_000


class PendingWarnings:
    """Messages that wait for a caller, once for each cause.

    It takes no lock: each change is one atomic operation, and a race at worst repeats a message.
    """

    def __init__(self) -> None:
        self.pending: deque[str] = deque()
        self.causes: set[Hashable] = set()

    def __setstate__(self, state: dict[str, Any]) -> None:
        # In a `SummaryWriter` that 1.0 or 1.1 pickled. The messages were the sender's to emit.
        self.pending, self.causes = deque(), state["_causes"]

    @property
    def is_full(self) -> bool:
        return len(self.causes) >= _MAX_CAUSES

    def add(self, cause: Hashable, message: str, *, is_loss: bool = False) -> None:
        """Keep `message` for the next `emit`, unless this cause has come up before.

        A loss is said however many warnings came before it, so its causes must be few.
        """
        was_full = self.is_full
        if cause in self.causes or (was_full and not is_loss):
            return
        self.causes.add(cause)
        self.pending.append(message)
        if self.is_full and not was_full:
            limit = f"this writer has warned {_MAX_CAUSES:,} times and now stops, except for losses"
            self.pending.append(limit)

    def take(self) -> Iterator[str]:
        while self.pending:
            try:
                message = self.pending.popleft()
            except IndexError:  # another thread was quicker
                return
            yield message

    def emit(self) -> None:
        for message in self.take():
            warn(message)

    def emit_without_raising(self) -> None:
        """Print the warnings that a filter has turned into errors."""
        while self.pending:
            try:
                self.emit()
            except AsynclogWarning as warning:
                print(f"AsynclogWarning: {warning}", file=sys.stderr)
