"""Logging to and reading from real FTP and SFTP servers, whose connections drop."""

import asyncio
import contextlib
import gc
import json
import pickle
import signal
import subprocess
import sys
from multiprocessing.reduction import ForkingPickler
from pathlib import Path

import fsspec
import numpy as np
import psutil
import pytest

from asynclog import (
    AsynclogWarning,
    EventWriter,
    WriteError,
    follow,
    read_events,
    read_scalars,
)
from tests.peers.file_servers import PASSWORD, USER
from tests.reading.logs import scalar, write
from tests.remote.conftest import patient_start  # noqa: F401
from tests.remote.store import steps_in
from tests.remote.viewer import Viewer
from tests.support.waiting import eventually, until

# A writer waits only so long for the listing of its run, which a busy machine may not make.
pytestmark = pytest.mark.filterwarnings("ignore:what .* holds cannot be read")
may_warn = pytest.mark.filterwarnings("ignore:what could not be uploaded:asynclog.AsynclogWarning")


class Server:
    def __init__(self, scheme, folder):
        self.scheme, self.folder, self.port = scheme, folder, 0
        self.start()
        self.url = f"{scheme}://127.0.0.1:{self.port}/logs"
        self.logs = folder / "logs"
        self.options = {"username": USER, "password": PASSWORD}
        if scheme == "sftp":
            self.options |= {"allow_agent": False, "look_for_keys": False}

    def start(self):
        script = Path(__file__).with_name("file_servers.py")
        command = [sys.executable, script, self.scheme, str(self.port), self.folder]
        self.process = subprocess.Popen(command, stdout=subprocess.PIPE)
        self.port = int(self.process.stdout.readline())

    def stop(self):
        self.process.kill()
        self.process.communicate()

    def restart(self):
        self.stop()
        self.start()

    def connections(self):
        sockets = psutil.Process(self.process.pid).net_connections()
        return sum(each.status == psutil.CONN_ESTABLISHED for each in sockets)


@pytest.fixture(params=["ftp", "sftp"])
def server(request, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    (tmp_path / "served").mkdir()
    server = Server(request.param, tmp_path / "served")
    yield server
    server.stop()


@may_warn
def test_uploads_go_on_after_a_drop_and_after_an_outage(server):
    with EventWriter(server.url, storage_options=server.options) as writer:
        writer.write_scalar("x", 1, 1)
        writer.flush(durable=True)
        server.restart()
        writer.write_scalar("x", 2, 1)
        writer.flush(durable=True)
        assert writer.stats().errors == 0
        server.stop()
        writer.write_scalar("x", 3, 1)
        try:
            with pytest.raises(WriteError, match=server.url):
                writer.flush(durable=True)
        finally:
            server.start()
        until(lambda: steps_in(server.logs) == [1, 2, 3])


def test_a_link_that_goes_silent_is_given_up(server):
    write(server.logs, scalar("x", 1, 2), scalar("x", 2, 2))
    options = server.options | {"timeout": 0.5}
    if server.scheme == "sftp":
        options["banner_timeout"] = 0.5
    with EventWriter(server.url, storage_options=options):
        server.process.send_signal(signal.SIGSTOP)
        with pytest.raises(OSError, match=server.url):
            read_scalars(server.url, storage_options=options)
        server.process.send_signal(signal.SIGCONT)
        assert len(read_scalars(server.url, storage_options=options)["."]["x"]) == 2


def test_runs_share_one_connection_which_ends_with_them(server):
    with contextlib.ExitStack() as stack:
        for run in range(5):
            writer = EventWriter(f"{server.url}/{run}", storage_options=server.options)
            stack.enter_context(writer).write_scalar("x", run, 1)
        until(lambda: server.connections() == 1)
    assert sorted(steps_in(server.logs)) == [0, 1, 2, 3, 4]
    del writer
    until(lambda: gc.collect() >= 0 and server.connections() == 0)


def test_a_wrong_password_is_reported_on_entry(server):
    writer = EventWriter(server.url, storage_options=server.options | {"password": "mistaken"})
    with pytest.raises(WriteError, match="Authentication failed"):
        writer.__enter__()


def test_a_file_is_read_to_its_end_through_a_drop(server):
    with EventWriter(server.logs) as writer:
        for step in range(12):
            writer.write_tensor("x", step, np.zeros(2**16))
    steps = []
    for event in read_events(server.url, storage_options=server.options):
        steps += [event.step] if event.summary.value else []
        if steps == [0]:
            server.restart()
    assert steps == list(range(12))


def test_a_drop_within_a_listing_leaves_no_run_out(server, monkeypatch):
    for run in "abc":
        write(server.logs / run, scalar("x", 1, 2))
    backend = fsspec.get_filesystem_class(server.scheme)
    ls, drops = backend.ls, [server.restart]

    def dropping(self, path, *arguments, **options):
        if path == "/logs/b" and drops:
            drops.pop()()
        return ls(self, path, *arguments, **options)

    monkeypatch.setattr(backend, "ls", dropping)
    assert list(read_scalars(server.url, storage_options=server.options)) == ["a", "b", "c"]
    assert not drops


async def test_follow_gives_each_value_once_through_an_outage(server):
    write(server.logs, scalar("x", 1, 2))
    values = follow(server.url, storage_options=server.options, poll_interval=0.01)
    async with contextlib.aclosing(values):
        assert (await anext(values)).step == 1
        with pytest.warns(AsynclogWarning, match="still trying") as said:
            server.stop()
            write(server.logs, scalar("x", 2, 2))
            waiting = asyncio.ensure_future(anext(values))
            await eventually(lambda: len(said))
            await asyncio.to_thread(server.start)
            assert (await waiting).step == 2
        assert sum(each.category is AsynclogWarning for each in said) == 1


def test_exit_uploads_without_close(server):
    source = f"""if True:
        from asynclog import EventWriter
        writer = EventWriter({server.url!r}, storage_options={server.options!r})
        writer.write_scalar("x", 1, 1)
        writer.flush(durable=True)
        writer.write_scalar("x", 2, 1)
    """
    result = subprocess.run([sys.executable, "-c", source], capture_output=True, timeout=60)
    assert (result.returncode, result.stderr, steps_in(server.logs)) == (0, b"", [1, 2])


def test_view_shows_a_run_as_it_grows(server):
    server.logs.mkdir()
    with (
        Viewer(server.url, "--storage-options", json.dumps(server.options)) as board,
        EventWriter(f"{server.url}/a", storage_options=server.options) as writer,
    ):
        for step in range(2):
            writer.write_scalar("x", step, 1)
            writer.flush(durable=True)
            board.expect_scalars("a", "x", [(each, 1) for each in range(step + 1)])


@pytest.mark.parametrize("server", ["ftp"], indirect=True)
def test_only_multiprocessing_gets_the_password_of_a_pickled_adapter(server):
    from asynclog.integrations.accelerate import AsynclogTracker
    from asynclog.integrations.lightning import AsynclogLogger
    from asynclog.integrations.sb3 import configure_logger
    from asynclog.integrations.transformers import AsynclogCallback

    url = server.url.replace("://", f"://{USER}:{PASSWORD}@")
    logger, tracker = AsynclogLogger(url), AsynclogTracker("run", url)
    tracker.start()
    for adapter in (logger, tracker, AsynclogCallback(url), configure_logger(url, "run")):
        assert PASSWORD.encode() not in pickle.dumps(adapter)
        assert PASSWORD.encode() in bytes(ForkingPickler.dumps(adapter))
    (server.logs / "lightning_logs/version_4").mkdir(parents=True)
    assert pickle.loads(ForkingPickler.dumps(logger)).version == 5
    assert PASSWORD not in pickle.loads(pickle.dumps(logger)).save_dir
