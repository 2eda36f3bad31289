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

    def _put_back(self, taken: Self) -> None: ...

    def _draft(self, prefix: str, check: Callable[[str, str], None], note: Note) -> Draft | None:
        """The event of what `take` gave, without the tags that `check(tag, kind)` refuses."""
