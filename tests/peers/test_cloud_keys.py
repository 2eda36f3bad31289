"""The real gcsfs and adlfs, with keys of limited rights, against servers on 127.0.0.1."""

import errno
import os
import sys
import traceback

import numpy as np
import pytest

from asynclog import AsyncEventWriter, AsynclogWarning, WriteError, read_scalars
from tests.peers import cloud_servers
from tests.remote.conftest import patient_start  # noqa: F401
from tests.remote.store import steps_in

OBJECTS = {"list", "read", "write", "delete"}
EVERYTHING = OBJECTS | {"bucket", "list all"}

# Keys that may not list cannot see an earlier run, and a writer says so.
pytestmark = pytest.mark.filterwarnings("ignore:what .* holds cannot be read")

# Without these, gcsfs asks Google about the token, probes the metadata server, and looks for a
# client certificate. It also reads a file in the home folder, so it is imported only in the tests.
STAY_LOCAL = {
    "FETCH_RAW_TOKEN_EXPIRY": "false",
    "DO_NOT_TRACK": "1",
    "NO_GCE_CHECK": "true",
    "GOOGLE_API_USE_CLIENT_CERTIFICATE": "false",
    "no_proxy": "*",
}


@pytest.fixture(autouse=True)
def own_settings_only(tmp_path, monkeypatch):
    for name in list(os.environ):
        if name.upper().startswith(("AZURE_", "GOOGLE_", "GCSFS_", "GCE_", "STORAGE_", "FSSPEC_")):
            monkeypatch.delenv(name)
    homes = dict.fromkeys(("HOME", "XDG_CACHE_HOME"), str(tmp_path))
    for name, value in (STAY_LOCAL | homes).items():
        monkeypatch.setenv(name, value)


@pytest.fixture(params=["gs", "az"])
def server(request, own_settings_only):
    __import__({"gs": "gcsfs", "az": "adlfs"}[request.param])  # slower than `async with` waits
    server = cloud_servers.start(request.param)
    yield server
    server.shutdown()
    server.server_close()
    # Other tests hide these packages. A class left registered would take them to the real cloud.
    sys.modules["fsspec.registry"]._registry.pop(request.param, None)


def writer_to(server, bucket=cloud_servers.BUCKET):
    return AsyncEventWriter(f"{server.scheme}://{bucket}/runs/a", storage_options=server.options)


@pytest.mark.parametrize(
    ("rights", "empty_files"),
    [
        (EVERYTHING, 0),
        (OBJECTS | {"list all"}, 0),
        (OBJECTS, 0),
        ({"write", "delete"}, 0),
        ({"write"}, 1),
    ],
    ids=["everything", "objects or container", "prefix", "no listing", "write only"],
)
async def test_keys_that_may_write_upload_the_run(server, tmp_path, rights, empty_files):
    server.rights = rights
    async with writer_to(server) as writer:
        await writer.write_scalar("x", 1, 1)
        await writer.flush(durable=True)
        await writer.write_scalar("x", 2, 1)
        if "read" in rights:
            await writer.write_embedding("words", 3, np.eye(3))
    assert writer.stats().errors == 0
    for name, content in server.objects.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_bytes(content)
    assert steps_in(tmp_path / "runs/a") == [1, 2]
    if "read" in rights:
        assert b"words" in server.objects["runs/a/projector_config.pbtxt"]
    assert list(server.objects.values()).count(b"") == empty_files


async def test_keys_that_may_not_list_keep_the_embeddings_of_a_resumed_run(server):
    server.rights = {"read", "write"}
    for step in (1, 2):
        async with writer_to(server) as writer:
            await writer.write_embedding("words", step, np.eye(3))
    assert server.objects["runs/a/projector_config.pbtxt"].count(b"tensor_name") == 2


async def test_keys_that_may_only_write_leave_the_earlier_embeddings_alone(server):
    server.rights = OBJECTS
    async with writer_to(server) as writer:
        await writer.write_embedding("words", 1, np.eye(3))
    config = server.objects["runs/a/projector_config.pbtxt"]
    server.rights = {"write"}
    with pytest.warns(AsynclogWarning) as said:
        async with writer_to(server) as writer:
            await writer.write_embedding("words", 2, np.eye(3))
            await writer.write_scalar("x", 2, 1)
    assert any("the keys may not read" in str(each.message) for each in said)
    assert server.objects["runs/a/projector_config.pbtxt"] == config
    assert writer.stats().written == 1


@pytest.mark.parametrize("rights", [None, set()], ids=["unknown keys", "no rights"])
async def test_refused_keys_are_reported_on_entry_and_by_readers(server, rights):
    server.rights = rights
    with pytest.raises(WriteError, match=r"Auth\w+Fail|Anonymous caller") as caught:
        await writer_to(server).__aenter__()
    assert "made-up-keys" not in "".join(traceback.format_exception(caught.value))
    with pytest.raises(PermissionError):
        read_scalars(f"{server.scheme}://logs/runs", storage_options=server.options)


@pytest.mark.filterwarnings("ignore:what could not be uploaded:asynclog.AsynclogWarning")
async def test_keys_that_may_only_read_fail_at_the_upload_without_a_wait(server):
    server.rights = {"list", "read"}
    with pytest.raises(WriteError, match="AuthorizationFailure") as caught:
        async with writer_to(server) as writer:
            await writer.write_scalar("x", 1, 1)
    assert caught.value.errno == errno.EACCES


async def test_a_missing_bucket_is_reported_on_entry(server):
    server.rights = EVERYTHING
    with pytest.raises(WriteError, match="the bucket does not exist"):
        await writer_to(server, "typo").__aenter__()
