"""Nested mappings and configs as one flat mapping, whose names are joined with `/`."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

from asynclog._summaries.draft import explain, show
from asynclog.errors import InvalidValueError

MAX_NESTING = 64

# One level's keys and the way to read each: one value that raises must not hide the others.
Fields = tuple[list[Any], Callable[[Any], Any]]


class Rules(NamedTuple):
    """What differs between the kinds that nest."""

    noun: str  # what messages call an entry
    max_entries: int
    name_of: Callable[[Any], str]  # a key's part of the name
    fields_of: Callable[[Any], Fields | None]  # None for a value that does not nest
    stored_as: Callable[[Any], Any]  # for such a value; None leaves it out


def mapping_fields(mapping: Mapping[Any, Any], max_entries: int) -> Fields:
    if len(mapping) > max_entries:
        raise InvalidValueError(f"a mapping has more than {max_entries:,} entries")
    return list(mapping), mapping.__getitem__


def flatten(
    top: object,
    fields: Fields,
    prefix: str,
    rules: Rules,
    skip: Callable[[str], None] | None = None,
) -> dict[str, Any]:
    """The entries of `top`, whose first level is `fields`.

    One that cannot be written raises `InvalidValueError`. With `skip`, it is left out instead, and
    `skip` is told why.
    """
    noun, max_entries, name_of, fields_of, stored_as = rules
    flat: dict[str, Any] = {}
    count = 0
    # From the top down to the level being read: its path, unread keys, reader and object.
    levels: list[tuple[str, Iterator[Any], Callable[[Any], Any], object]]
    levels = [(prefix, iter(fields[0]), fields[1], top)]
    while levels:
        path, keys, read, _ = levels[-1]
        for key in keys:
            name = None
            try:
                name = path + name_of(key)
                value = read(key)
                nested = fields_of(value)
                if nested and nested[0]:
                    if len(levels) == MAX_NESTING or any(value is level[3] for level in levels):
                        raise InvalidValueError(
                            f"it is nested more than {MAX_NESTING} deep, or holds itself"
                        )
                    levels.append((name + "/", iter(nested[0]), nested[1], value))
                    break
                value = stored_as(value)
                if value is not None:
                    if name in flat:
                        raise InvalidValueError(f"two keys give the {noun} {show(name)}")
                    flat[name] = value
            except Exception as error:
                subject = f"the {noun} {show(name)}" if name else _describe_key(key, path)
                problem = explain(error)
                problem = problem if subject in problem else f"{subject}: {problem}"
                if skip is None:
                    raise InvalidValueError(problem) from error
                skip(problem)
            count += 1
            if count > max_entries:
                raise InvalidValueError(f"there are more than {max_entries:,} {noun}s")
        else:
            levels.pop()
    return flat


def _describe_key(key: object, path: str) -> str:
    return f"the key {show(key)}" + (f" under {show(path)}" if path else "")
