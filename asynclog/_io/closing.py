"""`with` for the classes that hold a file."""

from __future__ import annotations

from asynclog._util.typing import Self


class ClosedOnExit:
    """Makes a class a context manager that calls its `close` at the end of the block."""

    def close(self) -> None:
        raise NotImplementedError

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
