"""Calls that write several events, `log` and `write_histograms`, as lists of simpler calls.

Everything is checked while the list is made, so that bad input writes nothing.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping
from operator import methodcaller
from typing import Any

from asynclog._events.tags import TagTable
from asynclog._summaries import histogram, image, scalar, text
from asynclog._summaries.draft import Draft, invalid, reading_input, show
from asynclog._summaries.inputs import cells, pixels
from asynclog.errors import InvalidValueError
from asynclog.meta import Step, resolve

# Makes one call on a sync or an async writer.
Call = Callable[[Any], Any]


def log_calls(tags: TagTable, step: Any, mapping: Any, prefix: Any) -> list[Call]:
    """The numbers as one event, and then an event for each other value."""
    with reading_input():
        when = resolve(step)
        values = scalar.flatten(mapping, prefix)
    numbers = {}
    calls: list[Call] = []
    for tag, value in values.items():
        with reading_input(tag):
            if _is_metrics(value):
                calls.append(methodcaller("write_metrics", when, value, prefix=tag))
            elif _is_empty(value):  # such as the returns of a step in which no episode ended
                continue
            elif _is_number(value) and not _continues_histogram(tags, tag, value):
                numbers[tag] = value
            else:
                calls.append(_draft_call(tags, when, _draft_of(tag, value)))
    # The numbers go first, since `write_scalars` is what checks them.
    return [methodcaller("write_scalars", when, numbers), *calls]


def disabled_calls(mapping: Any) -> list[Call]:
    """A disabled writer checks nothing, but it empties a `Metrics` as any other writer does."""
    try:
        values = scalar.flatten(mapping, "").values()
    except InvalidValueError:
        return []
    return [methodcaller("write_metrics", 0, value) for value in values if _is_metrics(value)]


def histogram_calls(tags: TagTable, step: Any, named: Any, prefix: Any) -> list[Call]:
    with reading_input():
        when = resolve(step)
        arrays = scalar.flatten(_as_mapping(named), prefix)
        drafts = [histogram.draft(tag, array) for tag, array in arrays.items()]
    return [_draft_call(tags, when, draft) for draft in drafts]


def _draft_call(tags: TagTable, when: Step, draft: Draft) -> Call:
    tags.check(draft.tags[0], draft.kind)
    return methodcaller("_write", when, lambda: draft)


def _is_metrics(value: Any) -> bool:
    return hasattr(value, "_put_back")  # its module is in a later layer


def _is_empty(value: Any) -> bool:
    return not value if isinstance(value, list | tuple) else 0 in getattr(value, "shape", ())


def _is_number(value: Any) -> bool:
    if not hasattr(value, "shape"):
        return hasattr(value, "__float__")
    # Only NumPy's dtypes have a kind. bfloat16's is V.
    is_real = getattr(getattr(value, "dtype", None), "kind", "f") in "biufV"
    return is_real and math.prod(value.shape) == 1 and not cells.is_frame(value)


def _continues_histogram(tags: TagTable, tag: str, value: Any) -> bool:
    """An array whose length varies, such as a step's episode returns, may have one item."""
    if not len(getattr(value, "shape", ())):
        return False
    try:
        tags.check(tag, scalar.KIND)
    except InvalidValueError:
        return True
    return False


def _draft_of(tag: str, value: Any) -> Draft:
    is_list = isinstance(value, list | tuple)
    if isinstance(value, str):
        return text.draft(tag, value, False)
    if pixels.is_picture_object(value):
        return image.draft(tag, value, None, None, "png")
    if cells.is_frame(value) or (is_list and cells.are_records(value)):
        return text.table_draft(tag, value, None)
    # NumPy would read a list of PIL images as numbers.
    if is_list and pixels.is_picture_object(value[0]):
        raise invalid(tag, "log takes one image; use write_image_list or write_video for several")
    try:
        return histogram.draft(tag, value)
    except InvalidValueError as error:
        problem = f"log cannot tell what {show(value)} is; use {_method_for(value)}"
        raise invalid(tag, problem) from error


def _method_for(value: Any) -> str:
    if hasattr(value, "observe"):
        return "a Metrics, as an Aggregator writes by itself"
    if isinstance(value, bytes | bytearray | memoryview):
        return "write_image or write_audio for a file's bytes"
    if isinstance(value, complex) or "complex" in str(getattr(value, "dtype", "")):
        return "write_tensor"
    if isinstance(value, Iterable):
        return "write_table for rows, or write_histogram for an array of real numbers"
    return "write_text for its text, or write_hparams for a config"


def _as_mapping(named: Any) -> Mapping[Any, Any]:
    if isinstance(named, Mapping):
        return named
    mapping = {}
    pairs = named if isinstance(named, Iterable) and not hasattr(named, "shape") else [None]
    for pair in pairs:
        if not (isinstance(pair, tuple | list) and len(pair) == 2 and isinstance(pair[0], str)):
            raise InvalidValueError(
                "expected a mapping or pairs of tags and arrays, such as named_parameters() "
                f"gives, not {show(named if pair is None else pair)}"
            )
        if pair[0] in mapping:
            raise invalid(pair[0], "two pairs have this tag")
        mapping[pair[0]] = pair[1]
    return mapping
