"""Every test here runs on the appender that is installed, and again on its Python twin."""

import functools
import importlib.util
import threading

import pytest

from tests.support.storage import StalledDisk
from tests.support.waiting import DEADLINE


@functools.cache
def load_twin():
    spec = importlib.util.find_spec("asynclog._core.appender")
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    assert not module.IS_COMPILED
    return module.Appender


@pytest.fixture(autouse=True, params=["installed", pytest.param("twin", marks=pytest.mark.slow)])
def implementation(request, monkeypatch):
    if request.param == "twin":
        monkeypatch.setenv("ASYNCLOG_PURE_PYTHON", "1")
        monkeypatch.setattr("asynclog._core.queue.Appender", load_twin())


@pytest.fixture
def stalled(tmp_path):
    disk = StalledDisk(tmp_path / "pipe")
    yield disk
    disk.resume()


class EncoderGate:
    """Holds the worker in the encoding of each picture, until `open` lets that one through."""

    def __init__(self):
        self._entered, self._opened = threading.Semaphore(0), threading.Semaphore(0)

    def encode(self, _):
        self._entered.release()
        assert self._opened.acquire(timeout=DEADLINE)
        return [b"png"]

    def wait_for_worker(self):
        assert self._entered.acquire(timeout=DEADLINE)

    def open(self):
        self._opened.release()


@pytest.fixture
def gate(monkeypatch):
    gate = EncoderGate()
    monkeypatch.setattr("asynclog._formats.png.encode", gate.encode)
    return gate
