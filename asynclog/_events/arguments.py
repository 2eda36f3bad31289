"""The types of the writers' arguments. An array may be any library's, so it is `Any`."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Protocol, SupportsFloat

from asynclog._util.typing import Self
from asynclog.proto import HistogramProto


class _SupportsArray(Protocol):
    def __array__(self) -> Any: ...


Scalar = SupportsFloat | _SupportsArray | Sequence[SupportsFloat]
NamedArrays = Mapping[str, Any] | Iterable[tuple[str, Any]]
Chart = str | re.Pattern[str] | Sequence[str | re.Pattern[str]] | Mapping[str, str]


class Gathered(Protocol):
    """A `Metrics`, as the writers use it. That class is in a later layer."""

    def _take(self) -> Self: ...

    def _put_back(self, taken: Self) -> None: ...

    def _contents(
        self, prefix: str
    ) -> tuple[Mapping[str, float], Mapping[str, HistogramProto], Mapping[str, Any]]:
        """The scalars, the histograms and the tables, by tag."""
