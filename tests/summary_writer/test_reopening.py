import pytest

from asynclog import AsynclogWarning, SummaryWriter
from tests.support.logs import values_of


def test_a_tag_keeps_its_kind_across_close(tmp_path):
    with SummaryWriter(tmp_path) as writer:
        writer.add_scalar("x", 1.0, 0)
    with writer, pytest.warns(AsynclogWarning, match="x/histogram"):
        writer.add_histogram("x", [1.0], 1)
    assert [value.tag for value in values_of(tmp_path)] == ["x", "x/histogram"]
