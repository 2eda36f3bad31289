import os
from types import SimpleNamespace

import pytest

from asynclog._util import folder_names


@pytest.mark.skipif(os.name == "nt", reason="the escapes differ there")
@pytest.mark.parametrize(
    ("text", "in_a_run", "portable"),
    [("a/b c", "a%2fb c", "a_b_c"), ("..", "%2e.", "__"), ("Con.txt", "Con.txt", "_Con.txt")],
)
def test_names_in_a_run_and_in_an_export(text, in_a_run, portable):
    assert folder_names.folder_name(text) == in_a_run
    assert folder_names.portable_folder_name(text) == portable


def test_on_windows_no_folder_in_a_run_is_named_like_a_device(monkeypatch):
    monkeypatch.setattr(folder_names, "os", SimpleNamespace(name="nt"))
    assert folder_names.folder_name("aux") == "_aux"
