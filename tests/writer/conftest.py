import pytest

from tests.support.storage import StalledDisk


@pytest.fixture
def stalled(tmp_path):
    disk = StalledDisk(tmp_path / "pipe")
    yield disk
    disk.resume()
