import importlib
import subprocess
import sys

import pytest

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
