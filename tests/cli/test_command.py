"""What all commands share: exit statuses, URLs, pipes and terminals."""

import contextlib
import io
import os
import signal
import subprocess
import sys

import fsspec
import pytest

from asynclog import AsynclogWarning, reduce_runs
from tests.cli.datasets import picture, shades
from tests.reading.logs import NAME, event, flipped, framed, scalar, tensor_value, write
from tests.support import programs

COMMANDS = [["info"], ["tail"], ["export"], ["check"], ["pack", "out"]]


@contextlib.contextmanager
def started(*arguments, **environment):
    command = [sys.executable, "-m", "asynclog", *map(str, arguments)]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(
        command,
        **pipes,
        text=True,
        env=os.environ | environment,
    ) as process:
        try:
            yield process
        finally:
            process.kill()


@pytest.mark.parametrize("command", COMMANDS)
def test_a_missing_path_is_one_line_and_status_2(cli, command):
    shown = cli(command[0], "typo", *command[1:], status=2)
    assert (shown.out, shown.err) == ("", "asynclog: error: typo: No such file or directory\n")


@pytest.mark.parametrize(
    "arguments",
    [
        [],
        ["show"],
        ["info"],
        ["info", "."],
        ["export", ".", "--format", "xml"],
        ["info", ".", "--storage-options", "{key: hunter2}"],
        ["info", ".", "--storage-option", '{"key": "hunter2"}'],
        ["info", ".", "s3://me:hunter2@bucket"],
        ["info", "nosuch://me:hunter2@bucket"],
    ],
)
def test_a_wrong_call_is_one_line_without_credentials(cli, arguments):
    (line,) = cli(*arguments, status=2).err.splitlines()
    assert line.startswith("asynclog: error: ")
    assert "hunter2" not in line


@pytest.mark.slow
def test_tail_shows_the_latest_values_and_then_new_ones(tmp_path):
    write(tmp_path / "a", *(scalar("loss", step, step) for step in range(3)), scalar("lr", 2, 0))
    with started("tail", tmp_path, "--tags", "loss", "note*") as process:
        assert process.stdout.readline().split()[1:] == ["a", "loss", "step", "2", "2"]
        write(tmp_path / "b", scalar("lr", 3, 0), event(3, tensor_value("note\a", "\x1b", "text")))
        assert process.stdout.readline().split()[1:] == ["b", r"note\x07", "step", "3", r"\x1b"]
        process.send_signal(signal.SIGINT)
        assert (*process.communicate(), process.returncode) == ("", "", 130)


def stopped(tmp_path, command, number, when):
    """Runs a command that gets the signal at the first audit event for which `when` holds."""
    source = f"""
        import signal
        from asynclog._commands import main

        def hook(event, arguments):
            if {when}:
                signal.raise_signal({number:d})

        if {number:d} != signal.SIGKILL:
            signal.signal({number:d}, signal.SIG_DFL)
        sys.addaudithook(hook)
        sys.exit(main([{command!r}, logdir, {str(tmp_path / "out")!r}]))
    """
    for run in "ab":
        write(tmp_path / "runs" / run, scalar("loss", 1, 1))
    status = -number if number == signal.SIGKILL else 128 + number
    return programs.run(tmp_path, source, tmp_path / "runs", status=status)[1]


WRITING_LAST_RUN = 'event == "open" and any(x in str(arguments[0]) for x in ("s/b/e", "/max/e"))'
WRITING_LAST_RUN += ' and "x" in arguments[1]'
MOVING_LAST_RUN = 'event == "os.rename" and any(x in str(arguments[1]) for x in ("/b/e", "/std/e"))'


@pytest.mark.slow
@pytest.mark.parametrize("when", [WRITING_LAST_RUN, MOVING_LAST_RUN], ids=["writing", "moving"])
@pytest.mark.parametrize(
    ("command", "number"), [("copy", signal.SIGTERM), ("reduce", signal.SIGHUP)]
)
def test_a_command_that_is_told_to_stop_leaves_no_draft(tmp_path, command, number, when):
    assert (stopped(tmp_path, command, number, when), (tmp_path / "out").exists()) == ("", False)


@pytest.mark.slow
@pytest.mark.parametrize("when", [WRITING_LAST_RUN, MOVING_LAST_RUN], ids=["writing", "moving"])
@pytest.mark.parametrize(("command", "runs"), [("copy", "a b"), ("reduce", "max mean min std")])
def test_a_killed_command_leaves_no_hidden_run_and_can_be_retried(
    cli, tmp_path, command, runs, when
):
    stopped(tmp_path, command, signal.SIGKILL, when)
    left = [path.parent.name for path in (tmp_path / "out").rglob("*tfevents*")]
    assert sorted(left) == (runs.split()[:-1] if when == MOVING_LAST_RUN else [])
    if left:  # a file that the command did not write makes the folder somebody's
        (tmp_path / "out/notes.txt").touch()
        cli(command, "runs", "out", status=2)
        (tmp_path / "out/notes.txt").unlink()
    cli(command, "runs", "out")
    assert sorted(os.listdir("out")) == runs.split()
    assert all(len(os.listdir(f"out/{run}")) == 1 for run in runs.split())


def test_the_draft_of_a_running_command_is_left_alone(cli, tmp_path):
    write(tmp_path / "logs", scalar("loss", 1, 1))

    def runs():  # read while `reduce_runs` has its draft
        yield "."
        assert "not an empty folder" in cli("copy", "logs", "out", status=2).err

    with pytest.warns(AsynclogWarning, match="only the trial"):
        reduce_runs("logs", "out", runs=runs())
    assert sorted(os.listdir("out")) == ["max", "mean", "min", "std"]


@pytest.mark.slow
def test_tail_ends_quietly_when_ctrl_c_comes_just_as_a_read_returns(tmp_path):
    source = """
        import concurrent.futures, signal
        from asynclog._commands import main

        result = concurrent.futures.Future.result

        def interrupted(future):
            concurrent.futures.Future.result = result
            signal.raise_signal(signal.SIGINT)
            return result(future)

        concurrent.futures.Future.result = interrupted
        sys.exit(main(["tail", logdir]))
    """
    write(tmp_path / "run", scalar("loss", 1, 1))
    _, errors = programs.run(tmp_path, source, tmp_path / "run", status=130)
    assert errors == ""


@pytest.mark.parametrize(
    ("command", "start"), [(["export"], "run,tag"), (["tail", "--all"], "step 0  0")]
)
@pytest.mark.slow
def test_a_closed_pipe_is_quiet(tmp_path, command, start):
    write(tmp_path, *(scalar("x" * 100, step, 0) for step in range(3000)))
    with started(*command, tmp_path) as process:
        assert start in process.stdout.readline()
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == ("", 141)


@pytest.mark.slow
def test_an_ascii_terminal_gets_ascii(tmp_path):
    write(tmp_path, scalar("é", 0, 0), scalar("é", 1, 1))
    with started("info", tmp_path, PYTHONIOENCODING="ascii") as process:
        assert process.stdout.read().split()[-6:] == [r"\xe9", "scalar", "2", "1", "1", "_#"]


@pytest.mark.parametrize("is_terminal", [True, False])
def test_progress_shows_only_on_a_terminal(cli, tmp_path, monkeypatch, is_terminal):
    write(tmp_path, scalar("x", 0, 0))
    stderr = io.StringIO()
    stderr.isatty = lambda: is_terminal
    monkeypatch.setattr(sys, "stderr", stderr)
    monkeypatch.setenv("TERM", "xterm")
    cli("check", ".")
    assert ("checking" in stderr.getvalue()) == is_terminal


def test_urls_work_as_inputs_and_outputs(cli, tmp_path):
    memory, url = fsspec.filesystem("memory"), f"memory://{tmp_path.name}"
    memory.pipe(f"{url}/logs/a/{NAME}", flipped(framed(scalar("x", 1, 1), scalar("x", 2, 2)), 20))
    memory.pipe(f"{url}/pets/cats/1.png", picture(5))
    memory.pipe(f"{url}/pets/all.lst", b"4\t1\tcats/1.png\n")
    cli("check", f"{url}/logs", "--repair-to", f"{url}/fixed", status=1)
    assert "run a" in cli("info", f"{url}/fixed", "--storage-options", "{}").out
    cli("export", f"{url}/fixed", "-o", f"{url}/out.csv")
    assert memory.cat(f"{url}/out.csv").endswith(b",2.0\n")
    cli("pack", f"{url}/pets/all.lst", f"{url}/pets.rec")
    assert "ok; 1 good record" in cli("check", f"{url}/pets.rec").out
    assert os.listdir() == []
    cli("pack", f"{url}/pets", (tmp_path / "out").as_uri())
    assert shades("out") == {0: (5, 0)}


@pytest.mark.parametrize(
    "arguments",
    [
        ["info", "s3://b/x"],
        ["export", ".", "--media", "s3://b/x"],
        ["export", ".", "-o", "s3://b/x"],
        ["check", ".", "--repair-to", "s3://b/x"],
    ],
)
def test_without_fsspec_no_local_folder_is_made(cli, tmp_path, monkeypatch, arguments):
    write(tmp_path, scalar("x", 0, 0))
    monkeypatch.setitem(sys.modules, "fsspec", None)
    assert "`remote` extra" in cli(*arguments, status=2).err
    assert os.listdir() == [NAME]
