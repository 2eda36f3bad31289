"""The interpreters of the environments that the Makefile creates."""

from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]


def python_of(name):
    python = ROOT / ".venvs" / name / "bin" / "python"
    assert python.exists(), f"{python} is missing: run `make .venvs/{name}/.ready`"
    return str(python)
