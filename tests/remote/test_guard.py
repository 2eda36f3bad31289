"""The suite's guard. These tests only raise audit events: they open no socket."""

import subprocess
import sys

import pytest

from tests.support.environments import ROOT


def events_for(host):
    return [
        ("socket.connect", None, (host, 80)),
        ("socket.sendto", None, (host, 53)),
        ("socket.sendmsg", None, (host, 53, 0, 0)),
        ("socket.getaddrinfo", host, 80, 0, 0, 0),
        ("socket.gethostbyname", host),
        ("socket.gethostbyaddr", host),
        ("socket.getnameinfo", (host, 80)),
    ]


@pytest.mark.parametrize("host", ["192.0.2.1", "2001:db8::1", "a.invalid", b"127.0.0.1.invalid"])
def test_another_host_is_refused_and_noted(host, refusals):
    for event in events_for(host):
        with pytest.raises(PermissionError, match="not loopback"):
            sys.audit(*event)
    assert refusals.read_text().count(repr(host)) == len(events_for(host))
    refusals.unlink()


def test_loopback_and_unix_sockets_pass(refusals):
    for host in ("127.0.0.1", "127.1.2.3", "::1", "::ffff:127.0.0.1", "localhost", b"localhost"):
        for event in events_for(host):
            sys.audit(*event)
    sys.audit("socket.connect", None, "/a/unix/socket")
    assert not refusals.exists()


@pytest.mark.slow
def test_a_refusal_that_a_child_process_swallows_fails_the_test(tmp_path):
    (tmp_path / "test_stray.py").write_text(
        "import subprocess, sys\n"
        "def test_stray():\n"
        '    program = \'import sys; sys.audit("socket.gethostbyname", "a.invalid")\'\n'
        "    subprocess.run([sys.executable, '-c', program])\n"
    )
    command = [sys.executable, "-m", "pytest", "-p", "tests.conftest", tmp_path / "test_stray.py"]
    result = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert result.returncode == 1
    assert "tried to leave this machine" in result.stdout
