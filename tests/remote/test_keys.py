"""Keys reach a `multiprocessing` child, and no other pickle."""

import copy
import pickle
import sys
from multiprocessing.reduction import ForkingPickler

import pytest
from fsspec.implementations.local import LocalFileSystem

from asynclog import AsyncEventWriter, EventWriter, EventWriterConfig, SummaryWriter
from asynclog._commands import main
from asynclog._io.storage import canonical_url
from tests.remote.store import steps_in
from tests.support import programs

PUBLIC = {"endpoint_url": "http://127.0.0.1:1", "client_kwargs": {"region_name": "north"}}
OPTIONS = {
    "endpoint_url": "http://me:hunter2@127.0.0.1:1",
    "client_kwargs": {"region_name": "north", "aws_secret_access_key": "hunter2"},
    "an_option_of_the_future": "hunter2",
}


@pytest.mark.parametrize("protocol", [0, 2, pickle.HIGHEST_PROTOCOL])
def test_a_pickled_config_keeps_its_server_and_loses_its_keys(protocol):
    stored = pickle.dumps(EventWriterConfig(storage_options=OPTIONS), protocol)
    assert b"hunter2" not in stored
    assert pickle.loads(stored) == EventWriterConfig(storage_options=PUBLIC)


@pytest.mark.parametrize(
    "duplicate",
    [copy.copy, copy.deepcopy, lambda config: pickle.loads(ForkingPickler.dumps(config))],
)
def test_a_copy_has_the_keys_and_guards_them_too(duplicate):
    config = duplicate(EventWriterConfig(storage_options=OPTIONS))
    assert config.storage_options == OPTIONS
    assert b"hunter2" not in pickle.dumps(config)


@pytest.mark.parametrize("kind", [AsyncEventWriter, EventWriter])
def test_a_pickled_writer_has_no_keys(store, kind):
    writer = kind(f"store://me:hunter2@{store.folder}?sig=hunter2", storage_options=OPTIONS)
    assert b"hunter2" not in pickle.dumps(writer)
    assert bytes(ForkingPickler.dumps(writer)).count(b"hunter2") > 2


def test_a_pickled_summary_writer_has_no_keys_in_its_sub_runs(store):
    with SummaryWriter(f"store://me:hunter2@{store.folder}") as writer:
        writer.add_scalars("loss", {"train": 1, "test": 2}, 0)
        assert b"hunter2" not in pickle.dumps(writer)


@pytest.mark.slow
def test_a_spawned_child_gets_the_keys(tmp_path):
    source = """
        import fsspec, multiprocessing
        from fsspec.implementations.local import LocalFileSystem

        class Locked(LocalFileSystem):
            def __init__(self, key=None):
                super().__init__()
                assert key == "hunter2"

        def write(writer):
            writer.write_scalar("x", 3, 1)

        fsspec.register_implementation("file", Locked, clobber=True)
        if __name__ == "__main__":
            with EventWriter(f"file://{logdir}", storage_options={"key": "hunter2"}) as writer:
                spawn = multiprocessing.get_context("spawn")
                child = spawn.Process(target=write, args=(writer,))
                child.start()
                child.join()
    """
    assert programs.run(tmp_path, source, tmp_path / "run") == ("", "")
    assert steps_in(tmp_path / "run") == [3]


@pytest.mark.parametrize(
    ("url", "place"),
    [
        ("abfss://live@account/runs?sig=hunter2", "abfss://live@account/runs"),
        ("sftp://me:hunter2@host:22/runs/", "sftp://me@host:22/runs"),
        ("s3a://KEY:hun/ter2@bucket/runs", "s3://bucket/runs"),
        ("file:///runs/lr@0.1", "file:///runs/lr@0.1"),
    ],
)
def test_a_place_has_its_container_or_login_and_no_keys(url, place):
    assert canonical_url(url) == place


def test_a_log_is_copied_between_two_containers_of_one_account(tmp_path, monkeypatch):
    class Containers(LocalFileSystem):
        @classmethod
        def _strip_protocol(cls, path):
            return path.replace("abfss://", f"{tmp_path}/")

    monkeypatch.setitem(sys.modules["fsspec.registry"]._registry, "abfss", Containers)
    with EventWriter(tmp_path / "live@account/runs") as writer:
        writer.write_scalar("x", 1, 1)
    assert main(["copy", "abfss://live@account/runs", "abfss://archive@account/runs"]) == 0
    assert steps_in(tmp_path / "archive@account") == [1]
    assert main(["copy", "abfss://live@account/runs", "abfss://live@account/runs/copy"]) == 2
