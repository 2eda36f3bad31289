"""Each Python block of a page runs as pasted into a script, and the page's links work."""

import os
import re
import subprocess
import sys

import pytest

from tests.support.environments import ROOT

PAGES = [*ROOT.glob("*.md"), *sorted(ROOT.glob("docs/*.md"))]


def blocks_of(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


@pytest.mark.parametrize("page", [*filter(blocks_of, PAGES)], ids=lambda page: page.name)
def test_the_code_runs(page, tmp_path):
    offline = {**os.environ, "HF_HUB_OFFLINE": "1", "XDG_CACHE_HOME": str(tmp_path)}
    # In order and in one folder, so that a block can read what an earlier one wrote.
    for block in blocks_of(page):
        (tmp_path / "pasted.py").write_text(block)
        command = [sys.executable, "pasted.py"]
        result = subprocess.run(command, cwd=tmp_path, env=offline, capture_output=True, text=True)
        assert result.returncode == 0, block + result.stderr
        says_it_warns = "warn" in block
        assert says_it_warns or "AsynclogWarning" not in result.stderr, block + result.stderr


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_links_lead_somewhere(page):
    for name, anchor in re.findall(r"\]\((?!https?:)([^)#]*)(?:#([^)]*))?\)", page.read_text()):
        target = page.parent / name if name else page
        assert target.exists(), name
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text().lower(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", text).replace(" ", "-") for text in headings]
