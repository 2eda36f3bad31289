import os
import signal
import tempfile
import uuid
from pathlib import Path

import pytest

from tests.support.guard import sitecustomize as guard
from tests.support.storage import FaultyDisk, restart_with_faulty_disk

# A shell starts a background job with Ctrl-C ignored, and the tests' programs would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.hookimpl(tryfirst=True)
def pytest_configure(config):
    restart_with_faulty_disk(config)


@pytest.fixture(scope="session", autouse=True)
def _surroundings():
    """Guard child processes too, and keep the spools of all tests out of the user's own cache."""
    with (
        tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder,
        pytest.MonkeyPatch.context() as patch,
    ):
        patch.setenv("PYTHONPATH", os.path.dirname(guard.__file__), prepend=os.pathsep)
        patch.setenv(guard.REFUSALS_VARIABLE, os.path.join(folder, "refusals"))
        patch.setenv("no_proxy", "*")  # a proxy on loopback would lead past the guard
        patch.setenv("XDG_CACHE_HOME", folder)
        patch.setenv("MPLCONFIGDIR", os.path.join(folder, "matplotlib"))  # one search for fonts
        yield Path(folder)


@pytest.fixture(autouse=True)
def refusals(_surroundings):
    """Fails a test that tried to leave this machine. Gives the file that lists its attempts."""
    # A writer uploads the spools that it finds, so no two tests share a folder for them.
    os.environ["XDG_CACHE_HOME"] = str(_surroundings / uuid.uuid4().hex)
    refusals = _surroundings / "refusals"
    yield refusals
    if refusals.exists():
        attempts = refusals.read_text()
        refusals.unlink()
        pytest.fail(f"the test tried to leave this machine:\n{attempts}")


@pytest.fixture
def disk(monkeypatch):
    return FaultyDisk(monkeypatch)
