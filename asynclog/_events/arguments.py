"""The types of the writers' arguments. An array may be any library's, so it is `Any`."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Protocol, SupportsFloat

from typing_extensions import Self

from asynclog._summaries.draft import Draft, Note


class _SupportsArray(Protocol):
    def __array__(self) -> Any: ...


Scalar = SupportsFloat | _SupportsArray | Sequence[SupportsFloat]
NamedArrays = Mapping[str, Any] | Iterable[tuple[str, Any]]
Chart = str | re.Pattern[str] | Sequence[str | re.Pattern[str]] | Mapping[str, str]


class Gathered(Protocol):
    """A `Metrics`, as the writers use it. That class is in a later layer."""

    def take(self) -> Self: ...

    def _put_back(self, taken: Self, tags: Sequence[str]) -> None: ...

    def _parts(self, several: bool) -> Sequence[Sequence[str]]:
        """The tags of each event, of which there is at least one."""

    def _draft(
        self, tags: Sequence[str], prefix: str, check: Callable[[str, str], None], note: Note
    ) -> Draft | None:
        """One event of what `take` gave, without the tags that `check(chart, kind)` refuses."""
