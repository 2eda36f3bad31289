"""What every async writer does besides writing."""

from __future__ import annotations

from pathlib import Path

from asynclog._core.core import WriterStats
from asynclog._core.handle import Handle
from asynclog._util.typing import Self


class AsyncWriter:
    _handle: Handle

    @property
    def path(self) -> Path | None:
        """The current file, or None before there is one."""
        return self._handle.path

    def stats(self) -> WriterStats:
        """How many records are written, dropped and pending, and how often storage has failed."""
        return self._handle.stats()

    async def flush(self, *, durable: bool = False) -> None:
        """Wait until every earlier call is stored.

        It does not suspend when there is nothing to do. If it is cancelled, the records are
        stored all the same.

        Args:
            durable: Also make the records safe from a power loss, and upload them to a URL.

        Raises:
            WriteError: Storage is failing. The records are still queued.
        """
        await self._handle.flush(durable=durable)

    async def close(self) -> None:
        """Store what is pending and let go of the file. Closing twice is fine.

        If it is cancelled, closing goes on in the background.

        Raises:
            WriteError: Storage made no progress for `close_timeout`, or failed for good. The
                message says how many records were lost.
        """
        await self._handle.close()

    async def aclose(self) -> None:
        """The same as `close`."""
        await self.close()

    async def __aenter__(self) -> Self:
        await self._handle.start(make_file=False)
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        await self.close()
