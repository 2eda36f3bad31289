"""The `runs=`, `tags=` and `kinds=` arguments, and others that choose what is read."""

from __future__ import annotations

import fnmatch
import numbers
import posixpath
import re
from collections.abc import Iterable
from typing import get_args

from asynclog._io.storage import StoredFile
from asynclog._reading.values import Kind
from asynclog.errors import InvalidValueError

Names = str | Iterable[str] | None

KINDS: tuple[Kind, ...] = get_args(Kind)


class Globs:
    """The names that match any of some globs; all names for None. Owns a cache of its answers."""

    def __init__(self, globs: Names, argument: str) -> None:
        listed = ["*"] if globs is None else as_list(globs, argument)
        self._matches_all = "*" in listed
        self._patterns = [re.compile(fnmatch.translate(glob)) for glob in listed]
        # A name always matches itself, although `loss[0]` as a glob would not.
        self._answers = dict.fromkeys(listed, True)

    def __contains__(self, name: str) -> bool:
        if self._matches_all:
            return True
        if name not in self._answers:
            self._answers[name] = any(pattern.match(name) for pattern in self._patterns)
        return self._answers[name]


class Selection:
    """The runs, tags and kinds of values that a caller asked for."""

    def __init__(self, tags: Names = None, kinds: Names = None, runs: Names = None) -> None:
        self.kinds = as_kinds(kinds, KINDS)
        self.tags = Globs(tags, "tags")
        # A shell completes the run `first` as `first/` or `./first`.
        names = None if runs is None else map(posixpath.normpath, as_list(runs, "runs"))
        self.runs = Globs(names, "runs")

    def files(self, files: Iterable[StoredFile]) -> list[StoredFile]:
        """Those that belong to the selected runs."""
        return [file for file in files if file.run in self.runs]


def as_kinds(kinds: Names, known: tuple[str, ...]) -> frozenset[str]:
    chosen = frozenset(known if kinds is None else as_list(kinds, "kinds"))
    if unknown := sorted(chosen.difference(known)):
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
