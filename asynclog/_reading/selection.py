"""The `tags=` and `kinds=` arguments."""

from __future__ import annotations

import fnmatch
import re
from collections.abc import Iterable
from typing import get_args

from asynclog._reading.values import Kind
from asynclog.errors import InvalidValueError

Names = str | Iterable[str] | None

KINDS: tuple[Kind, ...] = get_args(Kind)


class Selection:
    def __init__(self, tags: Names = None, kinds: Names = None) -> None:
        self.kinds = frozenset(KINDS if kinds is None else _as_list(kinds, "kinds"))
        if unknown := sorted(self.kinds.difference(KINDS)):
            raise InvalidValueError(f"unknown kind {unknown[0]!r}: use {', '.join(KINDS)}")
        globs = ["*"] if tags is None else _as_list(tags, "tags")
        self._everything = "*" in globs
        # A tag such as `loss[0]` is also a glob that does not match itself.
        self._literals = frozenset(globs)
        self._patterns = [re.compile(fnmatch.translate(glob)) for glob in globs]
        self._answers: dict[str, bool] = {}

    def has_tag(self, tag: str) -> bool:
        if self._everything:
            return True
        if tag not in self._answers:
            matches = any(pattern.match(tag) for pattern in self._patterns)
            self._answers[tag] = matches or tag in self._literals
        return self._answers[tag]


def _as_list(names: str | Iterable[str], argument: str) -> list[str]:
    listed = [names] if isinstance(names, str) or not isinstance(names, Iterable) else list(names)
    if not all(isinstance(name, str) for name in listed):
        raise InvalidValueError(f"{argument} must be a string or a list of strings, got {names!r}")
    return listed
