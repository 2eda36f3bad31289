import itertools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from asynclog import AsynclogWarning, EventWriter, read_values
from asynclog._summaries import text
from asynclog._summaries.inputs import cells

AWKWARD = st.lists(
    st.sampled_from([*" \t\n\r`|<>&*_\\é\xa0", "<br>", "<p>", "&nbsp;", "&amp;", "</code>", "a"])
).map("".join)


def test_markdown_is_stored_unchanged(log):
    log.writer.write_text("notes", 1, "**a** <p>&amp;")
    assert log.value() == "**a** <p>&amp;"


@settings(derandomize=True, max_examples=25, deadline=None, database=None)
@given(AWKWARD)
def test_typed_text_and_cells_read_back_as_typed(tmp_path_factory, typed):
    directory = tmp_path_factory.mktemp("text")
    with EventWriter(directory) as writer:
        writer.write_text("text", 1, typed, markdown=False)
        writer.write_table("table", 1, [[typed]], columns=[typed])
    assert [value.value for value in read_values(directory)] == [typed, [[typed], [typed]]]


def test_a_lone_surrogate_is_spelled_out(log):
    log.writer.write_text("text", 1, "a\ud83d")
    log.writer.write_table("table", 1, [["a\ud83d", b"\xff"]])
    assert log.values() == {"text": r"a\ud83d", "table": [[r"a\ud83d", r"\xff"]]}


@pytest.mark.parametrize(
    ("rows", "columns", "expected"),
    [
        ([("a", 1), ("b", None)], None, [["a", "1"], ["b", ""]]),
        ([("a", np.float32(0.1))], ("x", "y"), [["x", "y"], ["a", "0.1"]]),
        (zip("ab", [1, 2], strict=True), None, [["a", "1"], ["b", "2"]]),
        ([{"x": 1}, {"y": [2]}], None, [["x", "y"], ["1", ""], ["", "[2]"]]),
        ([{"x": 1, "y": 2, "z": 3}], ["z", "x"], [["z", "x"], ["3", "1"]]),
        ({"x": ["a", "b"], 7: np.arange(2)}, None, [["x", "7"], ["a", "0"], ["b", "1"]]),
        (np.eye(2, dtype=int), None, [["1", "0"], ["0", "1"]]),
        (["one", "two"], ["x"], [["x"], ["one"], ["two"]]),
        ([], ["x", "y"], [["x", "y"]]),
    ],
)
def test_a_table_takes_rows_in_any_usual_form(log, rows, columns, expected):
    log.writer.write_table("table", 1, rows, columns=columns)
    assert log.value() == expected


@pytest.mark.parametrize("rows", [[], [[]], {}])
def test_an_empty_table_is_skipped_with_a_warning(log, rows):
    with pytest.warns(AsynclogWarning, match="without cells"):
        log.writer.write_table("table", 1, rows)
    assert log.writer.stats().written == 0


@pytest.mark.parametrize(
    ("rows", "columns", "message"),
    [
        ([[1, 2], [3]], None, "'t'.*row 1 has 1 cells, but there are 2"),
        ([[1, 2]], ["x"], "row 0 has 2 cells"),
        (["text", "more"], None, "list for row 0"),
        ("text", None, "list for the rows"),
        ([[1, 2]], "xy", "list for columns"),
        ([{"x": 1}], ["y"], "no column 'y'"),
        ({"x": [1], "y": [1, 2]}, None, "differ in length"),
        ({"x": 1}, None, "list for the column 'x'"),
    ],
)
def test_a_bad_table_is_refused(log, rows, columns, message):
    log.refuses(message, "write_table", "t", 1, rows, columns=columns)


def test_endless_rows_are_refused(log, monkeypatch):
    monkeypatch.setattr(cells, "MAX_CELLS", 100)
    log.refuses("more than 100 cells", "write_table", "t", 1, itertools.repeat([1]))


def test_text_is_a_string_of_bounded_length(log, monkeypatch):
    monkeypatch.setattr(text, "MAX_CHARACTERS", 3)
    log.refuses("text is a string, not 5", "write_text", "t", 1, 5)
    log.refuses("4 characters is over the limit", "write_text", "t", 1, "four")
