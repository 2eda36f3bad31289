"""Logging through s3fs to an S3 server on 127.0.0.1."""

import contextlib
import errno
import json
import os
import signal
import subprocess
import sys
import textwrap
import threading
import traceback
from http.server import ThreadingHTTPServer
from pathlib import Path

import numpy as np
import pytest
import s3fs

from asynclog import AsyncEventWriter, AsynclogWarning, EventWriter, WriteError, read_scalars
from asynclog._commands import main
from tests.peers import cloud_servers
from tests.remote.conftest import patient_start  # noqa: F401
from tests.remote.store import size_of, steps_in
from tests.remote.viewer import Viewer
from tests.support.environments import python_of
from tests.support.tensorboard import LOADERS, TensorBoard
from tests.support.waiting import eventually

KEY, SECRET = "made-up-key", "made-up-secret"

# A writer waits only so long for the listing of its run, which a busy machine may not make.
pytestmark = pytest.mark.filterwarnings("ignore:what .* holds cannot be read")


class Server:
    def __init__(self, folder):
        self._state = folder / "bucket"
        self.port = 0

    def start(self):
        script = Path(__file__).with_name("s3_server.py")
        self._process = subprocess.Popen(
            [python_of("s3"), script, str(self.port), self._state],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )
        self.port = int(self._process.stdout.readline())

    def stop(self):
        self._process.communicate(timeout=30)

    def options(self, host="127.0.0.1"):
        return {
            "key": KEY,
            "secret": SECRET,
            "endpoint_url": f"http://{host}:{self.port}",
            "client_kwargs": {"region_name": "us-east-1"},
            # botocore's own retries would hide a short outage.
            "config_kwargs": {"retries": {"total_max_attempts": 1}, "proxies": {}},
        }

    def download(self, url, folder):
        filesystem = s3fs.S3FileSystem(skip_instance_cache=True, **self.options())
        filesystem.get(url + "/", f"{folder}/", recursive=True)
        return folder

    def puts(self, url):
        """The name and size of every upload below the URL."""
        lines = map(str.split, self._state.with_suffix(".puts").read_text().splitlines())
        return [(name, int(size)) for name, size in lines if name.startswith(url[len("s3:/") :])]


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("s3")
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith(("AWS_", "FSSPEC_"))]:
            patch.delenv(name)
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        patch.setenv("AWS_CONFIG_FILE", os.devnull)
        patch.setenv("AWS_SHARED_CREDENTIALS_FILE", os.devnull)
        patch.setenv("no_proxy", "*")
        server = Server(folder)
        server.start()
        yield server
        server.stop()


@pytest.fixture(autouse=True)
def spool(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return tmp_path / "cache/asynclog/spool"


@pytest.fixture
def url(tmp_path):
    return f"s3://logs/{tmp_path.name}"


def run(script, url, options):
    header = f"""
        import atexit, os, signal, threading, time
        from asynclog import EventWriter
        writer = EventWriter({url!r}, storage_options={options!r}, close_timeout=60)
    """
    source = textwrap.dedent(header) + textwrap.dedent(script)
    command = [sys.executable, "-Wignore::DeprecationWarning", "-Wignore:what s3", "-c", source]
    return subprocess.run(command, capture_output=True, text=True, timeout=90)


def test_a_late_step_a_resume_and_a_rerun(server, url, tmp_path):
    def attempt(steps):
        with EventWriter(url, storage_options=server.options(), max_file_bytes=200) as writer:
            writer.write_embedding("words", steps[0], np.eye(2))
            for step in steps:
                writer.write_scalar("x", step, 1)

    attempt([0, 1, 3, 4, 2, 5, 6])
    attempt([4, 5])
    with pytest.warns(AsynclogWarning, match="previous-1"):
        attempt([0, 1])
    copy = server.download(url, tmp_path / "copy")
    steps = {run: curves["x"].steps.tolist() for run, curves in read_scalars(copy).items()}
    assert steps == {".": [0, 1], "previous-1": [0, 1, 2, 3, 4, 5]}
    vectors = {str(path.relative_to(copy).parent.parent) for path in copy.rglob("tensors.tsv")}
    assert vectors == {"00000", "previous-1/00000", "previous-1/00004"}


async def test_tensorboard_shows_a_run_through_a_restart_of_the_server(server, url, tmp_path):
    async def log(steps):
        for step in steps:
            await writer.write_scalar("loss", step, step / 2)
            await local.write_scalar("loss", step, step / 2)

    local = AsyncEventWriter(tmp_path / "local")
    writer = AsyncEventWriter(f"{url}/run", storage_options=server.options(), max_file_bytes=4000)
    with pytest.warns(AsynclogWarning, match="could not be uploaded"):
        async with writer, local:
            await log(range(1000))
            await writer.flush(durable=True)
            server.stop()
            try:
                await log(range(1000, 2000))
                with pytest.raises(WriteError, match="asynclog/spool") as caught:
                    await writer.flush(durable=True)
            finally:
                server.start()
            await log(range(2000, 3000))
            await eventually(lambda: len(server.puts(url)) >= 25, "uploads to resume by themselves")
    shown = "".join(traceback.format_exception(caught.value))
    assert KEY not in shown and SECRET not in shown

    names, sizes = zip(*server.puts(url), strict=True)
    assert list(names) == sorted(set(names))
    assert size_of(tmp_path / "local") <= sum(sizes) <= 1.1 * size_of(tmp_path / "local")

    expected = [(step, step / 2) for step in range(3000)]
    series = read_scalars(url, storage_options=server.options())["run"]["loss"]
    assert list(zip(series.steps, series.values, strict=True)) == expected
    for loader in LOADERS:
        with TensorBoard(server.download(url, tmp_path / loader), loader) as board:
            board.expect_scalars("run", "loss", expected)


async def test_the_command_reads_a_resumed_run(server, url):
    for step in (1, 2):
        async with AsyncEventWriter(url, storage_options=server.options()) as writer:
            await writer.write_scalar("loss", step, step + 0.5)
    options = ["--storage-options", json.dumps(server.options())]
    command = [sys.executable, "-m", "asynclog", "export", url, *options]
    rows = subprocess.check_output(command, text=True).splitlines()[1:]
    assert [row.rpartition(",")[2] for row in rows] == ["1.5", "2.5"]


async def test_embeddings_of_a_resumed_run_are_all_listed(server, url, tmp_path):
    for step in (1, 2):
        async with AsyncEventWriter(url, storage_options=server.options()) as writer:
            await writer.write_embedding("words", step, np.eye(3) * step)
    with TensorBoard(server.download(url, tmp_path / "copy"), "rust") as board:
        assert len(board.json("projector/info", run=".")["embeddings"]) == 2


async def test_a_missing_bucket_is_reported_on_entry_and_not_created(server):
    with pytest.raises(WriteError, match="s3://typo/run: the bucket does not exist"):
        await AsyncEventWriter("s3://typo/run", storage_options=server.options()).__aenter__()
    assert s3fs.S3FileSystem(skip_instance_cache=True, **server.options()).ls("") == ["logs"]


async def test_a_wrong_option_is_reported_on_entry(server, url):
    with pytest.raises(WriteError, match="regoin"):
        options = server.options() | {"regoin": "north"}
        await AsyncEventWriter(url, storage_options=options).__aenter__()


# A host name, unlike an address, is looked up in an executor, and those refuse work at exit.
@pytest.mark.parametrize(
    "script",
    [
        'writer.write_scalar("x", 1, 1); writer.nowait.write_scalar("x", 2, 1)',
        """
        atexit.register(writer.write_scalar, "x", 2, 1)
        writer.write_scalar("x", 1, 1)
        writer.flush(durable=True)
        """,
        'atexit.register(lambda: [writer.write_scalar("x", step, 1) for step in (1, 2)])',
        """
        def go_on():
            threading.main_thread().join()
            with writer:
                writer.write_scalar("x", 1, 1)
                writer.write_scalar("x", 2, 1)
        threading.Thread(target=go_on).start()
        """,
    ],
    ids=["no close", "exit handler", "only an exit handler", "thread that outlives main"],
)
def test_exit_uploads_through_a_host_name(server, url, spool, tmp_path, script):
    result = run(script, url, server.options("localhost"))
    assert (result.returncode, result.stderr) == (0, "")
    assert steps_in(server.download(url, tmp_path / "copy")) == [1, 2]
    assert list(spool.iterdir()) == []


KILLED = """
    for step in range(100):
        writer.write_scalar("x", step, 1)
        if step == 59:
            writer.flush(durable=True)
    os.kill(os.getpid(), signal.SIGKILL)
"""


def sync(options):
    return main(["sync", "--storage-options", json.dumps(options)])


def test_view_follows_a_run_through_a_kill_and_a_resume(server, url, spool):
    with Viewer(url, "--storage-options", json.dumps(server.options())) as board:
        assert run(KILLED, f"{url}/a", server.options()).returncode == -signal.SIGKILL
        board.expect_scalars("a", "x", [(step, 1) for step in range(60)])
        with EventWriter(f"{url}/a", storage_options=server.options()) as writer:
            for step in range(80, 90):
                writer.write_scalar("x", step, 2)
        board.expect_scalars("a", "x", [(step, 1 + (step >= 80)) for step in range(90)])
    assert list(spool.iterdir()) == []


def test_two_syncs_at_once_complete_a_killed_run_and_upload_nothing_twice(server, url, spool):
    assert run(KILLED, url, server.options()).returncode == -signal.SIGKILL
    stored = b"".join(path.read_bytes() for path in spool.rglob("*") if path.is_file())
    assert KEY.encode() not in stored and SECRET.encode() not in stored
    command = [sys.executable, "-m", "asynclog", "sync", "--storage-options"]
    syncs = [subprocess.Popen([*command, json.dumps(server.options())]) for _ in range(2)]
    assert [process.wait() for process in syncs] == [0, 0]
    steps = read_scalars(url, storage_options=server.options())["."]["x"].steps
    assert steps.tolist() == list(range(100))
    assert len(server.puts(url)) == 2


def test_a_spool_whose_bucket_is_gone_stays(server, spool, capsys):
    filesystem = s3fs.S3FileSystem(skip_instance_cache=True, **server.options())
    filesystem.call_s3("create_bucket", Bucket="doomed")
    assert run(KILLED, "s3://doomed/a", server.options()).returncode == -signal.SIGKILL
    filesystem.rm("doomed", recursive=True)
    assert sync(server.options()) == 1
    assert "the bucket does not exist" in capsys.readouterr().err
    assert steps_in(spool) == list(range(60, 100))


def test_sync_finds_the_place_of_a_spool_that_does_not_name_it(server, spool):
    url = "s3://logs/old-runs/lr=0.1"
    assert run(KILLED, url, server.options()).returncode == -signal.SIGKILL
    (place,) = spool.glob("*/.place")
    place.unlink()
    assert sync(server.options()) == 0
    assert len(read_scalars(url, storage_options=server.options())["."]["x"].steps) == 100


def test_exit_uploads_for_a_pool_through_a_host_name(server, url):
    script = """
        import multiprocessing
        def work(step):
            writer.write_scalar(f"x{step}", step, 1)
        pool = multiprocessing.get_context("fork").Pool(2)
        pool.map(work, range(10))
    """
    result = run(script, url, server.options("localhost"))
    assert (result.returncode, result.stderr) == (0, "")
    runs = read_scalars(url, storage_options=server.options())
    assert sorted(tag for run in runs.values() for tag in run) == [f"x{n}" for n in range(10)]


@pytest.mark.parametrize(
    ("code", "is_refusal"),
    [
        ("InvalidToken", True),
        ("TokenRefreshRequired", True),
        ("InvalidBucketName", True),
        ("AuthorizationHeaderMalformed", True),
        ("BadDigest", False),
    ],
)
@pytest.mark.filterwarnings("ignore::asynclog.AsynclogWarning")
def test_a_refusal_is_no_outage(server, code, is_refusal):
    class Refuser(cloud_servers.Handler):
        def do_GET(self):
            body = f"<Error><Code>{code}</Code><Message>{code}</Message></Error>"
            self.send(400, body.encode())

        do_HEAD = do_PUT = do_GET

    with ThreadingHTTPServer(("127.0.0.1", 0), Refuser) as refuser:
        threading.Thread(target=refuser.serve_forever, args=(0.01,), daemon=True).start()
        options = server.options() | {"endpoint_url": f"http://127.0.0.1:{refuser.server_port}"}
        writer = EventWriter("s3://logs/run", storage_options=options, close_timeout=0.1)
        writer.write_scalar("x", 1, 1)
        with pytest.raises(WriteError, match=code) as caught:
            writer.flush(durable=True)
        with contextlib.suppress(WriteError):
            writer.close()
        refuser.shutdown()
    assert caught.value.errno == (errno.EINVAL if is_refusal else errno.EIO)


def test_children_forked_at_any_moment_upload_runs_of_their_own(server, url):
    script = """
        import multiprocessing
        writer.write_scalar("x", 0, 1)
        children = []
        for step in range(1, 7):
            fork = multiprocessing.get_context("fork")
            children.append(fork.Process(target=writer.write_scalar, args=("x", step, 1)))
            children[-1].start()
            time.sleep(0.05)  # spreads the forks over the parent's connecting
            if step == 5:
                writer.flush(durable=True)
        for child in children:
            child.join()
    """
    result = run(script, url, server.options())
    assert (result.returncode, result.stderr) == (0, "")
    runs = read_scalars(url, storage_options=server.options())
    assert sorted(run["x"].steps.tolist() for run in runs.values()) == [[n] for n in range(7)]
