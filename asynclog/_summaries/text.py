"""Text and tables.

TensorBoard renders every string as Markdown, but leaves a block of HTML alone. So text that has to
show as typed is escaped and wrapped in one, which also holds when the viewer turns Markdown off.
"""

from __future__ import annotations

import html
import itertools
import re
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from asynclog._formats import wire
from asynclog._summaries import tensor_proto
from asynclog._summaries.draft import Draft, Note, check_tag, invalid, show
from asynclog._summaries.inputs import cells
from asynclog._summaries.pacing import joined, paced, slices
from asynclog._summaries.tensor_proto import plugin_value
from asynclog.proto.plugins_pb2 import TextPluginData
from asynclog.proto.tensor_pb2 import DT_STRING

KIND = "text"
# TensorBoard serves all the steps of a tag in one reply of at most 256 MiB.
MAX_CHARACTERS = 2**26

_SHORT_CELL = 24  # any float64 fits
_SLICE_CHARACTERS = 2**15
_COLLAPSING_SPACE = re.compile(r"(?<![^ \n]) ")  # at the start of a line, or after another
_ELEMENT = re.compile(r"</?(?:p|pre|code|strong)>")
_UNESCAPES = {
    "&amp;": "&",
    "&lt;": "<",
    "&gt;": ">",
    "&nbsp;": " ",
    "&emsp;": "\t",
    "&#9;": "\t",
    "<br>": "\n",
}
_ESCAPE = re.compile("|".join(_UNESCAPES))


def draft(tag: str, text: Any, markdown: bool) -> Draft:
    tag = check_tag(tag)
    if not isinstance(text, str):
        raise invalid(tag, f"text is a string, not {show(text)}")
    _check_length(tag, len(text))
    text = str.__str__(text)
    return Draft(KIND, (tag,), _encode_text, (tag, text, bool(markdown)))


def table_draft(tag: str, rows: Any, columns: Any) -> Draft:
    tag = check_tag(tag)
    grid = cells.as_grid(tag, rows, columns, partial(_check_length, tag))
    return Draft(KIND, (tag,), _encode_table, (tag, grid))


def unwrap(stored: str) -> str:
    """What was typed, from a string whose metadata says `as_typed`."""
    return _ESCAPE.sub(lambda match: _UNESCAPES[match[0]], _ELEMENT.sub("", stored))


def _check_length(tag: str, characters: int) -> None:
    if characters > MAX_CHARACTERS:
        raise invalid(tag, f"{characters:,} characters is over the limit of {MAX_CHARACTERS:,}")


def _encode_text(note: Note, tag: str, text: str, markdown: bool) -> wire.Parts:
    item = (
        _item("", text, str, "")
        if markdown
        else _item("<pre><code>", text, _rigid, "</code></pre>")
    )
    return _event(tag, (), item, as_typed=not markdown)


def _encode_table(note: Note, tag: str, grid: cells.Grid) -> wire.Parts | None:
    shape = grid.row_count + (grid.header is not None), len(grid.columns)
    if 0 in shape:
        note(tag, "empty", "a table without cells was skipped")
        return None
    return _event(tag, shape, joined(_table_items(tag, grid)), as_typed=True)


def _table_items(tag: str, grid: cells.Grid) -> Iterator[wire.Part]:
    # The dashboard breaks lines anywhere, so a column of long text would squeeze a column of
    # numbers down to one digit a line. Short columns and headings are therefore made rigid.
    for name in paced(grid.header or []):
        yield from _cell(name, _is_short(name), bold=True)
    are_short = [_is_short_column(column) for column in paced(grid.columns)]
    characters = 0
    texts = itertools.chain.from_iterable(grid.rows())
    for text, is_short in paced(zip(texts, itertools.cycle(are_short))):
        # The call could count only the strings, not the digits of the numbers.
        characters += len(text)
        _check_length(tag, characters)
        yield from _cell(text, is_short)


def _is_short_column(column: Any) -> bool:
    if isinstance(column, list):
        return all(type(cell) is not str or _is_short(cell) for cell in paced(column))
    return cells.are_short_numbers(column) or all(_is_short(str(cell)) for cell in paced(column))


def _is_short(text: str) -> bool:
    return len(text) <= _SHORT_CELL and "\n" not in text


def _cell(text: str, is_short: bool, *, bold: bool = False) -> wire.Parts:
    opening, escape, closing = (
        ("<pre>", _rigid, "</pre>") if is_short else ("<p>", _flowing, "</p>")
    )
    if bold:
        opening, closing = opening + "<strong>", "</strong>" + closing
    return _item(opening, text, escape, closing)


def _item(opening: str, text: str, escape: Callable[[str], str], closing: str) -> wire.Parts:
    """One string of the tensor: the escaped text, between two pieces of HTML."""
    if len(text) <= _SLICE_CHARACTERS:
        return tensor_proto.string_item(cells.utf8(opening + escape(text) + closing))

    def escaped(part: slice) -> bytes:
        # What becomes of a space depends on the character before it.
        before = text[part.start - 1] if part.start else ""
        return cells.utf8(escape(before + text[part])[len(escape(before)) :])

    content = joined(map(escaped, slices(len(text), _SLICE_CHARACTERS)))
    return tensor_proto.string_item(opening.encode(), *content, closing.encode())


def _rigid(text: str) -> str:
    """The content of a `pre` element. Markdown would turn a plain tab into spaces."""
    return html.escape(text, quote=False).replace("\t", "&#9;")


def _flowing(text: str) -> str:
    """HTML that keeps line breaks and indents, yet wraps to the width of its cell."""
    escaped = _COLLAPSING_SPACE.sub("&nbsp;", html.escape(text, quote=False))
    return escaped.replace("\t", "&emsp;").replace("\n", "<br>")


def _event(tag: str, shape: tuple[int, ...], items: wire.Parts, *, as_typed: bool) -> wire.Parts:
    content = TextPluginData(as_typed=as_typed).SerializeToString()
    tensor = [tensor_proto.header(DT_STRING, shape), *items]
    return wire.summary(*plugin_value(KIND, tag, tensor, content))
