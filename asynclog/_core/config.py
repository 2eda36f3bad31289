"""The settings of a writer that has a queue and a worker thread."""

from __future__ import annotations

import dataclasses
import threading
from collections.abc import Mapping
from typing import Any, Literal, TypedDict, TypeVar

from asynclog._util.checks import positive_number
from asynclog.errors import InvalidValueError


@dataclasses.dataclass(frozen=True, kw_only=True)
class WriterConfig:
    auto_flush: bool = True
    flush_interval: float = 0.5
    fsync_interval: float | None = None
    max_pending_bytes: int = 64 * 2**20
    on_full: Literal["wait", "drop"] = "wait"
    on_error: Literal["raise", "warn"] = "raise"
    close_timeout: float = 30.0
    inline = False  # each subclass makes it a field, after its own

    def __post_init__(self) -> None:
        self._expect_one_of("auto_flush", True, False)
        self._expect_one_of("inline", True, False)
        self._expect_one_of("on_full", "wait", "drop")
        self._expect_one_of("on_error", "raise", "warn")
        self._expect_positive("flush_interval", "seconds")
        self._expect_positive("close_timeout", "seconds")
        self._expect_positive("max_pending_bytes", "bytes")
        if self.fsync_interval is not None:
            self._expect_positive("fsync_interval", "seconds")

    def _expect_one_of(self, name: str, *choices: object) -> None:
        if (value := getattr(self, name)) not in choices:
            raise InvalidValueError(f"{name} is {value!r}; use {' or '.join(map(repr, choices))}")

    def _expect_positive(self, name: str, unit: str) -> None:
        number = positive_number(name, value := getattr(self, name), unit)
        if type(value) is not int:
            object.__setattr__(self, name, number)


@dataclasses.dataclass(frozen=True, kw_only=True)
class RecordWriterConfig(WriterConfig):
    inline: bool = False


class WriterSettings(TypedDict, total=False):
    """`RecordWriterConfig` as keyword arguments."""

    auto_flush: bool
    flush_interval: float
    fsync_interval: float | None
    max_pending_bytes: int
    on_full: Literal["wait", "drop"]
    on_error: Literal["raise", "warn"]
    close_timeout: float
    inline: bool


Config = TypeVar("Config", bound=WriterConfig)


def combine(kind: type[Config], config: Config | None, settings: Mapping[str, Any]) -> Config:
    """`config`, or the defaults, with the keyword settings laid over it."""
    if config is not None and not isinstance(config, kind):
        # Only the type: a mapping passed here by mistake may hold credentials.
        found = type(config).__name__
        raise InvalidValueError(f"config is a {found}; use an {kind.__name__} or keywords")
    known = [field.name for field in dataclasses.fields(kind)]
    if unknown := sorted(settings.keys() - known):
        raise TypeError(f"unknown setting {unknown[0]!r}; the settings are {', '.join(known)}")
    return kind(**settings) if config is None else dataclasses.replace(config, **settings)


def as_timeout(seconds: float) -> float:
    """Locks refuse a negative or an infinite timeout."""
    return min(max(seconds, 0.0), threading.TIMEOUT_MAX)
