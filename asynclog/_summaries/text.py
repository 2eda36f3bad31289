"""Text and tables.

TensorBoard renders every string as Markdown, but leaves a block of HTML alone. So text that has to
show as typed is escaped and wrapped in one, which also holds when the viewer turns Markdown off.
"""

from __future__ import annotations

import html
import re
from functools import partial
from typing import Any

import numpy as np

from asynclog._formats import wire
from asynclog._summaries import tensor_proto
from asynclog._summaries.draft import Draft, Note, check_tag, invalid, show
from asynclog._summaries.inputs import cells
from asynclog._summaries.plugin import plugin_value
from asynclog.proto.plugins_pb2 import TextPluginData

KIND = "text"
# TensorBoard serves all the steps of a tag in one reply of at most 256 MiB.
MAX_CHARACTERS = 2**26

_SHORT_CELL = 24  # any float64 fits
_CELL_BYTES = 40  # its elements, and the field that holds it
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
        raise invalid(tag, f"text is a string, not {show(text)}; write_table takes rows")
    _check_length(tag, len(text))
    text = str.__str__(text)
    size = cells.utf8_size(text) if markdown else _escaped_size(text)
    return Draft(KIND, (tag,), _encode_text, (tag, text, bool(markdown)), encoded_size=size)


def table_draft(tag: str, rows: Any, columns: Any) -> Draft:
    tag = check_tag(tag)
    grid = cells.as_grid(tag, rows, columns, partial(_check_length, tag))
    size = sum(
        _escaped_size("".join(texts)) + _CELL_BYTES * len(texts)
        for texts in (grid.header or [], *grid.columns)
    )
    return Draft(KIND, (tag,), _encode_table, (tag, grid), encoded_size=size)


def unwrap(stored: str) -> str:
    """What was typed, from a string whose metadata says `as_typed`."""
    return _ESCAPE.sub(lambda match: _UNESCAPES[match[0]], _ELEMENT.sub("", stored))


def _check_length(tag: str, characters: int) -> None:
    if characters > MAX_CHARACTERS:
        raise invalid(tag, f"{characters:,} characters is over the limit of {MAX_CHARACTERS:,}")


def _escaped_size(text: str) -> int:
    """The most bytes for this text as HTML: an escape adds up to five."""
    escapes = sum(map(text.count, "&<>\t\n")) + 2 * text.count("  ")
    return cells.utf8_size(text) + 5 * escapes


def _encode_text(note: Note, tag: str, text: str, markdown: bool) -> wire.Parts:
    if not markdown:
        text = f"<pre><code>{_rigid(text)}</code></pre>"
    return _event(tag, _utf8(text), as_typed=not markdown)


def _encode_table(note: Note, tag: str, grid: cells.Grid) -> wire.Parts | None:
    # The dashboard breaks lines anywhere, so a column of long text would squeeze a column of
    # numbers down to one digit a line. Short columns and headings are therefore made rigid.
    are_short = [all(map(_is_short, column)) for column in grid.columns]
    rows = [list(map(_cell, row, are_short)) for row in zip(*grid.columns, strict=True)]
    if grid.header is not None:
        rows.insert(0, [_cell(name, _is_short(name), bold=True) for name in grid.header])
    if not (rows and rows[0]):
        note(tag, "empty", "a table without cells was skipped")
        return None
    return _event(tag, rows, as_typed=True)


def _is_short(text: str) -> bool:
    return len(text) <= _SHORT_CELL and "\n" not in text


def _cell(text: str, is_short: bool, *, bold: bool = False) -> bytes:
    element, content = ("pre", _rigid(text)) if is_short else ("p", _flowing(text))
    if bold:
        content = f"<strong>{content}</strong>"
    return _utf8(f"<{element}>{content}</{element}>")


def _rigid(text: str) -> str:
    """The content of a `pre` element. Markdown would turn a plain tab into spaces."""
    return html.escape(text, quote=False).replace("\t", "&#9;")


def _flowing(text: str) -> str:
    """HTML that keeps line breaks and indents, yet wraps to the width of its cell."""
    escaped = _COLLAPSING_SPACE.sub("&nbsp;", html.escape(text, quote=False))
    return escaped.replace("\t", "&emsp;").replace("\n", "<br>")


def _utf8(text: str) -> bytes:
    # A lone surrogate, as a tokenizer can produce, would make TensorBoard fail for the whole tag.
    return text.encode(errors="backslashreplace")


def _event(tag: str, strings: bytes | list[list[bytes]], *, as_typed: bool) -> wire.Parts:
    content = TextPluginData(as_typed=as_typed).SerializeToString()
    tensor = tensor_proto.encode(np.array(strings, object))
    return wire.summary(*plugin_value(KIND, tag, tensor, content))
