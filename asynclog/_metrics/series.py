"""What an `Aggregator` keeps for one tag, and what it writes for it at the end of an interval."""

from __future__ import annotations

from typing import ClassVar, Protocol

from asynclog._metrics.sketch import Sketch
from asynclog.proto import HistogramProto


class Series(Protocol):
    METHOD: ClassVar[str]  # of `Aggregator`, for messages
    SUFFIXES: ClassVar[tuple[str, ...]]  # of every tag that it may write

    def add(self, number: float) -> None: ...

    def successor(self) -> Series:
        """The series that the next interval starts with."""

    def summarise(self, seconds: float) -> tuple[dict[str, float], HistogramProto | None]:
        """The scalars by suffix, and the histogram, of an interval that was this long."""


class Observations(Sketch):
    METHOD: ClassVar[str] = "observe"
    SUFFIXES: ClassVar[tuple[str, ...]] = ("", "/count", "/mean", "/p50", "/p95", "/p99", "/max")

    def successor(self) -> Series:
        return Observations()

    def summarise(self, seconds: float) -> tuple[dict[str, float], HistogramProto | None]:
        self.fold()
        if not self.count:
            return {"/count": 0}, None
        p50, p95, p99 = self.quantiles(0.5, 0.95, 0.99).tolist()
        scalars = {"/count": self.count, "/mean": self.total / self.count, "/max": self.high}
        return scalars | {"/p50": p50, "/p95": p95, "/p99": p99}, self.histogram()


class Counter:
    METHOD: ClassVar[str] = "count"
    SUFFIXES: ClassVar[tuple[str, ...]] = ("/count", "/rate")

    def __init__(self) -> None:
        self._total = 0.0

    def add(self, number: float) -> None:
        self._total += number

    def successor(self) -> Series:
        return Counter()

    def summarise(self, seconds: float) -> tuple[dict[str, float], None]:
        return {"/count": self._total, "/rate": self._total / seconds}, None


class Gauge:
    METHOD: ClassVar[str] = "gauge"
    SUFFIXES: ClassVar[tuple[str, ...]] = ("",)

    def __init__(self, last: float = 0.0) -> None:
        self._last = last

    def add(self, number: float) -> None:
        self._last = number

    def successor(self) -> Series:
        return Gauge(self._last)

    def summarise(self, seconds: float) -> tuple[dict[str, float], None]:
        return {"": self._last}, None
