import os
import signal
import subprocess
import sys
import textwrap

import pytest

from tests.remote.store import steps_in

pytestmark = pytest.mark.slow


def run(script, url):
    header = f"""
        import atexit, os, signal
        from asynclog import EventWriter
        writer = EventWriter({url!r}, close_timeout=20)
    """
    source = textwrap.dedent(header) + textwrap.dedent(script)
    return subprocess.run(
        [sys.executable, "-W", "ignore::DeprecationWarning", "-c", source],
        capture_output=True,
        text=True,
        timeout=60,
    )


@pytest.fixture
def bucket(tmp_path):
    return tmp_path / "bucket"


def test_exit_uploads_even_what_an_exit_handler_writes(bucket, spool):
    result = run(
        """
        atexit.register(writer.write_scalar, "x", 2, 1)
        writer.nowait.write_scalar("x", 1, 1)
        """,
        bucket.as_uri(),
    )
    assert (result.returncode, result.stderr) == (0, "")
    assert steps_in(bucket) == [1, 2]
    assert list(spool.iterdir()) == []


def test_exit_says_where_the_rest_is(spool):
    result = run('writer.write_scalar("x", 1, 1)', "typo://bucket/run")
    (folder,) = spool.glob("[!.]*")
    assert f"is in {folder}" in result.stderr
    assert steps_in(folder) == [1]


@pytest.mark.skipif(os.name != "posix", reason="needs SIGKILL")
def test_after_a_kill_the_spool_holds_exactly_the_rest(bucket, spool):
    result = run(
        """
        for step in range(100):
            writer.write_scalar("x", step, 1)
            if step == 59:
                writer.flush(durable=True)
        os.kill(os.getpid(), signal.SIGKILL)
        """,
        bucket.as_uri(),
    )
    assert result.returncode == -signal.SIGKILL
    assert steps_in(spool) == list(range(60, 100))
    assert steps_in(bucket, spool) == list(range(100))


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_forked_child_uploads_a_run_of_its_own(bucket, spool):
    result = run(
        """
        writer.write_scalar("x", 1, 1)
        if os.fork() == 0:
            writer.write_scalar("x", 100, 1)
        else:
            assert os.wait()[1] == 0
            writer.write_scalar("x", 2, 1)
        """,
        bucket.as_uri(),
    )
    assert (result.returncode, result.stderr) == (0, "")
    (child,) = (path for path in bucket.iterdir() if path.is_dir())
    assert steps_in(child) == [100]
    assert sorted(steps_in(bucket)) == [1, 2, 100]
    assert list(spool.iterdir()) == []
