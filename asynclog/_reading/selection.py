"""The `runs=`, `tags=` and `kinds=` arguments, and others that choose what is read."""

from __future__ import annotations

import difflib
import fnmatch
import numbers
import posixpath
import re
from collections.abc import Iterable, Sequence
from typing import get_args

from asynclog._io.durability import is_temporary
from asynclog._io.storage import StoredFile
from asynclog._util.warn import warn
from asynclog.errors import InvalidValueError
from asynclog.logged import Kind

Names = str | Iterable[str] | None

KINDS: tuple[Kind, ...] = get_args(Kind)

_NAMES_IN_MESSAGE = 3


class Globs:
    """The names that match any of some globs; all names for None."""

    def __init__(self, globs: Names, argument: str) -> None:
        listed = ["*"] if globs is None else as_list(globs, argument)
        self._argument = argument
        self._matches_all = "*" in listed
        self._patterns = {glob: re.compile(fnmatch.translate(glob)) for glob in listed}
        self._answers: dict[str, bool] = {}  # for every name that was asked about

    def __contains__(self, name: str) -> bool:
        if self._matches_all:
            return True
        if name not in self._answers:
            # A name always matches itself, although `loss[0]` as a glob would not.
            self._answers[name] = name in self._patterns or any(
                pattern.match(name) for pattern in self._patterns.values()
            )
        return self._answers[name]

    def warn_of_unmatched(self) -> None:
        """Once the log is read: warn of each glob that matched none of the names in it."""
        names = [name for name in self._answers if name and not name.startswith("_hparams_/")]
        matched = [name for name, answer in self._answers.items() if answer]
        for glob, pattern in self._patterns.items():
            if names and glob not in self._answers and not any(map(pattern.match, matched)):
                (nearest,) = difflib.get_close_matches(glob, names, n=1, cutoff=0)
                warn(f"{glob!r} matches none of the {self._argument}; the nearest is {nearest!r}")


class Selection:
    """The runs, tags and kinds of values that a caller asked for."""

    def __init__(self, tags: Names = None, kinds: Names = None, runs: Names = None) -> None:
        self.kinds = as_kinds(kinds, KINDS)
        self.tags = Globs(tags, "tags")
        # A shell completes the run `first` as `first/` or `./first`.
        names = None if runs is None else map(posixpath.normpath, as_list(runs, "runs"))
        self.runs = Globs(names, "runs")

    def files(self, files: Iterable[StoredFile]) -> list[StoredFile]:
        """Those that belong to the selected runs. A draft that a killed command left is no run."""
        finished = (file for file in files if not any(map(is_temporary, file.run.split("/"))))
        return [file for file in finished if file.run in self.runs]

    def warn_of_unmatched(self) -> None:
        self.runs.warn_of_unmatched()
        self.tags.warn_of_unmatched()


def as_kinds(kinds: Names, known: tuple[str, ...]) -> frozenset[str]:
    chosen = frozenset(known if kinds is None else as_list(kinds, "kinds"))
    unknown = sorted(chosen.difference(known))
    if unknown:
        raise InvalidValueError(f"unknown kind {unknown[0]!r}: use {', '.join(known)}")
    return chosen


def as_list(names: str | Iterable[str], argument: str) -> list[str]:
    listed = [names] if isinstance(names, str) or not isinstance(names, Iterable) else list(names)
    if not all(isinstance(name, str) for name in listed):
        raise InvalidValueError(f"{argument} must be a string or a list of strings, got {names!r}")
    return listed


def positive_count(name: str, value: object) -> int:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or int(value) < 1:
        raise InvalidValueError(f"{name} is {value!r}; use a whole number above 0")
    return int(value)


def some_of(names: Sequence[str], noun: str) -> str:
    """The first few names, for a message."""
    named = ", ".join(map(repr, names[:_NAMES_IN_MESSAGE]))
    rest = len(names) - _NAMES_IN_MESSAGE
    if rest <= 0:
        return named
    return f"{named} and 1 more {noun}" if rest == 1 else f"{named} and {rest:,} more {noun}s"
