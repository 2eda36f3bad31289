import pytest

from tests.support.storage import FaultyDisk, StalledDisk


@pytest.fixture
def disk(monkeypatch):
    return FaultyDisk(monkeypatch)


@pytest.fixture
def stalled(tmp_path):
    disk = StalledDisk(tmp_path / "pipe")
    yield disk
    disk.resume()
