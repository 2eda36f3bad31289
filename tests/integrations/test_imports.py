import importlib
import subprocess
import sys

import pytest

from asynclog.integrations._frameworks import LOWEST_VERSIONS
from tests.support.environments import ROOT

FRAMEWORKS = {
    "accelerate": "accelerate",
    "lightning": "lightning",
    "sb3": "stable-baselines3",
    "torch": "torch",
    "transformers": "transformers",
}


@pytest.mark.parametrize(("adapter", "distribution"), FRAMEWORKS.items())
def test_a_missing_framework_is_named(adapter, distribution, monkeypatch):
    hidden = ("pytorch_lightning", distribution.replace("-", "_"))
    for name in [*hidden, *(name for name in sys.modules if name.partition(".")[0] in hidden)]:
        monkeypatch.setitem(sys.modules, name, None)
    module = f"asynclog.integrations.{adapter}"
    monkeypatch.delitem(sys.modules, module, raising=False)
    with pytest.raises(
        ModuleNotFoundError, match=f"^{module} needs .* pip install {distribution}$"
    ):
        importlib.import_module(module)


@pytest.mark.parametrize(
    ("adapter", "version", "lowest"),
    [
        ("accelerate", "1.7.0", "1.8"),
        ("lightning", "2.1.4", "2.2"),
        ("sb3", "2.4.0a1", "2.5"),
        ("transformers", "4.9.0.dev0", "4.57"),
    ],
)
def test_a_framework_that_is_too_old_names_the_lowest_version(
    adapter, version, lowest, tmp_path, monkeypatch
):
    package = FRAMEWORKS[adapter].replace("-", "_")
    (tmp_path / f"{package}.py").write_text(f"__version__ = {version!r}")
    monkeypatch.syspath_prepend(tmp_path)
    module = f"asynclog.integrations.{adapter}"
    for name in (package, module):
        monkeypatch.setitem(sys.modules, name, None)  # so that the stand-in is gone afterwards
        monkeypatch.delitem(sys.modules, name)
    with pytest.raises(ImportError, match=f"{lowest} or later, and {version} is installed"):
        importlib.import_module(module)


def test_ci_installs_the_lowest_versions_that_the_adapters_take():
    pinned = (ROOT / "requirements/lowest-frameworks.txt").read_text().replace("-", "_")
    for package, (major, minor) in LOWEST_VERSIONS.items():
        assert f"\n{package}=={major}.{minor}." in pinned


def test_a_broken_framework_keeps_its_own_error(tmp_path, monkeypatch):
    (tmp_path / "accelerate.py").write_text("import its_own_dependency")
    monkeypatch.syspath_prepend(tmp_path)
    for name in [name for name in sys.modules if "accelerate" in name]:
        monkeypatch.delitem(sys.modules, name)
    with pytest.raises(ModuleNotFoundError, match=r"^No module named 'its_own_dependency'"):
        importlib.import_module("asynclog.integrations.accelerate")


def test_no_adapter_is_imported_unasked():
    program = "import sys, asynclog.integrations; from asynclog import *; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert [name for name in loaded if "integrations" in name] == ["asynclog.integrations"]
