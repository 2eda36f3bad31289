import contextlib
import sys
import traceback
from pathlib import Path

import fsspec
import pytest
from fsspec.implementations.memory import MemoryFileSystem

from asynclog import CorruptDataError, InvalidValueError, follow, read_events, read_scalars
from asynclog._io.urls import as_url, is_url, redact
from tests.reading.logs import NAME, flipped, framed, points, scalar, write


class LockedFileSystem(MemoryFileSystem):
    """Quotes its key and the path in its errors, as real back ends do."""

    protocol = "locked"

    def __init__(self, key=None):
        super().__init__()
        self.key = key

    @classmethod
    def _strip_protocol(cls, path):
        return super()._strip_protocol(path.removeprefix("locked://"))

    def info(self, path, **options):
        if self.key != "open sesame":
            raise RuntimeError(f"key {self.key} is refused for {path}")
        return super().info(path, **options)


fsspec.register_implementation("locked", LockedFileSystem, clobber=True)


@pytest.fixture
def bucket(tmp_path):
    """A name of its own in the process-wide memory filesystem, with one run in it."""
    put(f"{tmp_path.name}/a/b/{NAME}", framed(scalar("x", 1, 2)))
    yield tmp_path.name
    fsspec.filesystem("memory").rm(f"/{tmp_path.name}", recursive=True)


def put(path, data):
    fsspec.filesystem("memory").pipe_file(f"/{path}", data)


@pytest.mark.parametrize(
    ("location", "url"),
    [
        ("s3://b/x", "s3://b/x"),
        (Path("s3://b/x"), "s3://b/x"),
        (Path("memory://"), "memory://"),
        (Path("file:///logs"), "file:///logs"),
        (Path("simplecache::gs://b"), "simplecache::gs://b"),
        ("C:/logs", None),
        ("runs/12:30/a", None),
        ("lr:0.1/a", None),
    ],
)
def test_urls_are_told_from_paths(location, url):
    assert (as_url(location) if is_url(location) else None) == url


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("s3://KEY:se/cr@et@bucket/run", "s3://***@bucket/run"),
        ("no 'https://token@host/a?sig=abc' here", "no 'https://***@host/a?***' here"),
        ("s3://KEY:12/34@bucket", "s3://***@bucket"),
        ("s3://bucket/run@2", "s3://bucket/run@2"),
    ],
)
def test_credentials_are_redacted(text, shown):
    assert redact(text) == shown


@pytest.mark.parametrize("spell", [str, Path, lambda url: url + "/"])
def test_a_url_reads_like_a_folder(bucket, spell):
    assert points(read_scalars(spell(f"memory://{bucket}"))["a/b"]["x"]) == [(1, 2)]


def test_a_url_may_be_one_file(bucket):
    assert list(read_events(f"memory://{bucket}/a/b/{NAME}")) == [scalar("x", 1, 2)]


def test_a_file_url_reads_the_local_folder(tmp_path):
    write(tmp_path / "a", scalar("x", 1, 2))
    assert points(read_scalars(tmp_path.as_uri())["a"]["x"]) == [(1, 2)]


def test_errors_name_the_url(bucket):
    with pytest.raises(FileNotFoundError, match=f"memory://{bucket}/typo"):
        read_scalars(f"memory://{bucket}/typo")
    put(f"{bucket}/{NAME}", flipped(framed(scalar("x", 1, 2)), 20))
    with pytest.raises(CorruptDataError, match=f"memory://{bucket}/{NAME}, offset 0"):
        read_scalars(f"memory://{bucket}")


async def test_follow_sees_new_objects(bucket):
    async with contextlib.aclosing(follow(f"memory://{bucket}", poll_interval=0.005)) as values:
        assert (await anext(values)).step == 1
        put(f"{bucket}/a/b/{NAME}.2", framed(scalar("x", 2, 3)))
        assert (await anext(values)).step == 2


def test_storage_options_reach_the_filesystem(bucket):
    log = read_scalars(f"locked://{bucket}", storage_options={"key": "open sesame"})
    assert list(log) == ["a/b"]


def test_credentials_stay_out_of_the_whole_traceback():
    url, options = "locked://user:hunter2@bucket/run", {"key": "swordfish"}
    with pytest.raises(OSError, match=r"locked://\*\*\*@bucket/run.* is refused") as caught:
        read_scalars(url, storage_options=options)
    shown = "".join(traceback.format_exception(caught.value))
    assert "hunter2" not in shown
    assert "swordfish" not in shown


@pytest.mark.parametrize("location", ["s3://bucket/run", Path("s3://bucket/run")])
def test_without_fsspec_the_error_names_the_extra(location, tmp_path, monkeypatch):
    write(tmp_path / "s3:/bucket/run", scalar("x", 1, 2))
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(sys.modules, "fsspec", None)
    with pytest.raises(InvalidValueError, match=r"s3://bucket/run is a URL.*`remote` extra"):
        read_scalars(location)


def test_a_missing_protocol_package_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "gcsfs", None)
    with pytest.raises(InvalidValueError, match="gcsfs"):
        read_scalars("gs://bucket/run")
