import pytest

from asynclog._core.remote import spool_sink
from tests.remote.store import Store, StoreFileSystem


@pytest.fixture(autouse=True)
def spool(tmp_path, monkeypatch):
    """The documented place of the spool, moved out of the real home."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return tmp_path / "cache/asynclog/spool"


@pytest.fixture
def store(tmp_path, monkeypatch):
    store = Store(tmp_path / "bucket")
    monkeypatch.setattr(StoreFileSystem, "store", store)
    yield store
    store.gate.set()


@pytest.fixture(autouse=True)
def patient_start(monkeypatch):
    """`with` reports only what the store answers within its wait, however busy this machine is."""
    monkeypatch.setattr(spool_sink, "_PREPARE_SECONDS", 60)
