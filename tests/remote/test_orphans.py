"""What dead writers left is uploaded by the next writer, by a parent, or by `asynclog sync`."""

import json
import os
import re
import signal
import socket
import tempfile
import threading
import time
from pathlib import Path

import numpy as np
import pytest

from asynclog import AsynclogWarning, EventWriter, WriteError, read_scalars
from asynclog._commands import main
from tests.remote.store import segments, steps_in
from tests.remote.test_side_files import listed
from tests.support import programs
from tests.support.tensorboard import LOADERS, TensorBoard
from tests.support.waiting import until

pytestmark = pytest.mark.filterwarnings("ignore:what .*(could not be uploaded|cannot be read)")


def abandon(store, spool, steps, *, run="", embedding=None, **settings):
    """Leave a spool behind as a writer does whose keys are refused. Gives its folder."""
    before = set(spool.glob("*"))
    writer = EventWriter(store.url + run, **settings).__enter__()
    store.refuses_uploads = True
    for step in steps:
        writer.write_scalar("x", step, 1)
    if embedding is not None:
        writer.write_embedding("words", embedding, np.eye(3) * embedding)
    with pytest.raises(WriteError):
        writer.close()
    store.refuses_uploads = False
    until(lambda: not any(spool.glob(".writer-*")), "its worker to end")
    (folder,) = set(spool.glob("*")) - before
    return folder


def log(url, steps, **settings):
    with EventWriter(url, **settings) as writer:
        for step in steps:
            writer.write_scalar("x", step, 1)


def shown(folder):
    return {name: run["x"].steps.tolist() for name, run in read_scalars(folder).items()}


def sync(capsys, *arguments):
    status = main(["sync", *map(str, arguments)])
    return status, "".join(capsys.readouterr())


def test_the_next_writer_uploads_them_before_its_own(store, spool):
    abandon(store, spool, range(3), max_file_bytes=1)
    log(store.url, range(3, 6))
    names = [name for name, _ in store.uploads]
    assert names == sorted(set(names))
    assert steps_in(store.folder) == list(range(6))
    assert list(spool.iterdir()) == []


def test_a_resume_sees_what_the_spool_held(store, spool):
    abandon(store, spool, range(20), embedding=1)
    with EventWriter(store.url) as writer:
        for step in range(10, 15):
            writer.write_scalar("x", step, 2)
        writer.write_embedding("words", 2, np.eye(3) * 2)
    assert read_scalars(store.folder)["."]["x"].values.tolist() == [1] * 10 + [2] * 5
    assert listed(store.folder) == [1, 2]


def test_a_rerun_moves_what_the_spool_held(store, spool):
    abandon(store, spool, range(20))
    with pytest.warns(AsynclogWarning, match="previous-1"):
        log(store.url, range(3))
    assert shown(store.folder) == {".": [0, 1, 2], "previous-1": list(range(20))}


def test_late_segments_sort_between_their_neighbours_when_clocks_differ(
    store, spool, tmp_path, capsys
):
    with EventWriter.create(store.folder / "events.out.tfevents.9000000000.zzz") as earlier:
        earlier.write_scalar("x", 0, 1)
    writer = EventWriter(store.url, max_file_bytes=1)
    writer.write_scalar("x", 1, 1)
    writer.flush(durable=True)
    store.refuses_uploads = True
    writer.write_scalar("x", 2, 1)
    with pytest.raises(WriteError):
        writer.close()
    store.refuses_uploads = False
    until(lambda: not any(spool.glob(".writer-*")), "its worker to end")
    log(store.url, [3], spool_dir=tmp_path / "another machine")
    assert sync(capsys)[0] == 0
    assert steps_in(store.folder) == [0, 1, 2, 3]


def test_a_late_spool_keeps_the_embeddings_that_came_after_it(store, spool, tmp_path, capsys):
    abandon(store, spool, [1], embedding=1)
    with EventWriter(store.url, spool_dir=tmp_path / "another machine") as writer:
        writer.write_embedding("words", 2, np.eye(3) * 2)
    assert sync(capsys)[0] == 0
    assert listed(store.folder) == [1, 2]


def test_a_writer_leaves_the_spools_of_other_places(store, spool):
    here, there = ({"endpoint_url": f"http://127.0.0.1:{port}"} for port in (1, 2))
    others = {
        abandon(store, spool, [1], run="/a-b", storage_options=here),
        abandon(store, spool, [2], run="/a", storage_options=there),
    }
    abandon(store, spool, [3], run="/a/b", storage_options=here)
    log(f"{store.url}/a", [4], storage_options=here)
    assert shown(store.folder) == {"a": [4], "a/b": [3]}
    assert set(spool.iterdir()) == others


def test_a_live_writers_spool_is_not_touched(store, spool, capsys):
    with EventWriter(f"{store.url}/live") as live:
        live.write_scalar("x", 1, 1)
        log(store.url, [2])
        status, said = sync(capsys)
        assert status == 0 and "running" in said
        assert sync(capsys, live.path.parent, "--to", store.url)[0] == 0
        assert (steps_in(spool), steps_in(store.folder)) == ([1], [2])


def test_two_that_adopt_at_once_upload_nothing_twice(store, spool, capsys):
    abandon(store, spool, range(3), max_file_bytes=1)
    store.gate.clear()
    first = threading.Thread(target=main, args=(["sync"],))
    first.start()
    until(lambda: store.in_flight)
    assert "another process" in sync(capsys)[1]
    store.gate.set()
    first.join()
    assert len(store.uploads) == 3
    assert steps_in(store.folder) == [0, 1, 2]


def test_an_upload_that_got_through_is_not_repeated(store, spool, capsys):
    abandon(store, spool, [1])
    store.lost_answers = 1
    assert [sync(capsys)[0], sync(capsys)[0]] == [1, 0]
    assert len(store.uploads) == 1
    assert list(spool.iterdir()) == []


def test_a_spool_holds_no_keys(store, spool):
    options = {"secret": "hunter2", "endpoint_url": "http://me:hunter2@127.0.0.1:1"}
    with EventWriter(f"store://me:hunter2@{store.folder}", storage_options=options) as writer:
        writer.write_scalar("x", 1, 1)
        stored = b"".join(path.read_bytes() for path in spool.rglob("*") if path.is_file())
        assert b"127.0.0.1:1" in stored and b"hunter2" not in stored


def test_sync_sends_a_spool_only_to_its_own_server(store, spool, capsys):
    abandon(store, spool, [1], storage_options={"endpoint_url": "http://127.0.0.1:1"})
    status, said = sync(capsys, "--storage-options", '{"endpoint_url": "http://127.0.0.1:2"}')
    assert status == 1 and "127.0.0.1:1" in said
    assert sync(capsys, "--storage-options", '{"key": "k"}')[0] == 0
    assert store.options == {"endpoint_url": "http://127.0.0.1:1", "key": "k"}


def test_a_record_that_the_kill_cut_short_is_left_out(store, spool, capsys):
    (segment,) = segments(abandon(store, spool, range(3)))
    os.truncate(segment, segment.stat().st_size - 5)
    assert sync(capsys)[0] == 0
    assert steps_in(store.folder) == [0, 1]
    assert main(["check", str(store.folder)]) == 0


def test_a_damaged_segment_stays_and_the_others_go_up(store, spool, capsys):
    folder = abandon(store, spool, range(3), max_file_bytes=1)
    damaged = segments(folder)[1]
    damaged.write_bytes(content := damaged.read_bytes()[:-6] + bytes(6))
    with pytest.warns(AsynclogWarning, match=f"{damaged.name} is damaged"):
        log(store.url, [3])
    status, said = sync(capsys)
    assert status == 1 and f"{folder} stays" in said
    assert steps_in(store.folder) == [0, 2, 3]
    assert damaged.read_bytes() == content


@pytest.mark.parametrize("content", [b"{", b"\xff", b"[]", b'{"url":1,"server":1,"options":1}'])
def test_a_spool_with_a_damaged_place_file_stays_until_its_place_is_named(
    store, spool, capsys, content
):
    folder = abandon(store, spool, [1])
    make_old(folder)
    (folder / ".place").write_bytes(content)
    with pytest.warns(AsynclogWarning, match="is damaged"):
        log(store.url, [2])
    status, said = sync(capsys)
    assert status == 1 and "--to URL" in said
    assert sync(capsys, folder, "--to", f"{store.url}/saved")[0] == 0
    assert shown(store.folder) == {".": [2], "saved": [1]}


@pytest.mark.parametrize("error", [PermissionError("Access Denied"), ConnectionError("it is down")])
def test_sync_says_what_it_could_not_upload_and_goes_on(store, spool, tmp_path, capsys, error):
    folder = abandon(store, spool, [1], run="/a")
    other = abandon(store, spool, [2], run="/b")
    place = json.loads((other / ".place").read_text()) | {"url": f"file://{tmp_path}/b"}
    (other / ".place").write_text(json.dumps(place))
    store.error = error
    status, said = sync(capsys)
    assert status == 1 and f"{folder} stays" in said and str(error) in said
    assert (steps_in(spool), steps_in(tmp_path / "b")) == ([1], [2])


def test_sync_removes_old_litter_and_nothing_else(store, spool, capsys):
    with EventWriter(store.url) as writer:
        writer.write_scalar("x", 1, 1)
        (spool / "a folder of the user's").mkdir()
        kept = set(spool.iterdir())
        (spool / ".writer-abc").touch()
        (spool / "s3-b.20260101-120000.0123abcd").mkdir()
        for path in spool.iterdir():
            os.utime(path, (0, 0))
        assert sync(capsys)[0] == 0
        assert set(spool.iterdir()) == kept


def test_the_spools_of_a_process_share_one_descriptor(store, spool):
    with EventWriter(f"{store.url}/a") as first, EventWriter(f"{store.url}/b") as second:
        first.write_scalar("x", 1, 1)
        second.write_scalar("x", 1, 1)
        assert len(list(spool.glob(".writer-*"))) == 1


def test_sync_refuses_wrong_calls(tmp_path, capsys):
    assert sync(capsys) == (0, "nothing to upload\n")
    for arguments in (["--to", "memory://a"], [tmp_path], ["--spool-dir", tmp_path / "typo"]):
        assert sync(capsys, *arguments)[0] == 2


# A spool of the first releases has no place file and no lock.

DEAD_PID = 999_999_999


def make_old(folder, pid=DEAD_PID):
    (folder / ".place").unlink()
    for segment in segments(folder):
        segment.rename(segment.with_suffix(f".{pid}"))


def old_spool(spool, label, name):
    """The layout is spelt out here, since it must not change with the code."""
    folder = spool / f"{label}.20260101-120000.0123abcd"
    with EventWriter.create(folder / name) as writer:
        writer.write_scalar("x", 1, 1)
    return folder


def label_of(path):
    return "file-" + re.sub(r"[^A-Za-z0-9_.]+", "-", str(path)[1:])


def segment_name(host=None, pid=DEAD_PID):
    return f"events.out.tfevents.1767268800.{host or socket.gethostname()}.000001.{pid}"


@pytest.fixture
def runs():
    """A short path: a label is cut at 120 characters."""
    with tempfile.TemporaryDirectory() as folder:
        yield Path(folder)


def test_a_writer_uploads_old_spools_of_its_run_and_its_children(runs, spool):
    child = f"{socket.gethostname()}-{DEAD_PID}"
    old_spool(spool, label_of(runs / "lr=0.1"), segment_name())
    old_spool(spool, label_of(runs / "lr=0.1" / child), segment_name())
    log(f"file://{runs}/lr=0.1", [2])
    assert shown(runs) == {"lr=0.1": [1, 2], f"lr=0.1/{child}": [1]}
    assert list(spool.iterdir()) == []


def test_sync_tells_an_old_spools_place_from_the_folders_that_exist(runs, spool, capsys):
    (runs / "a-b/lr=0.1").mkdir(parents=True)
    old_spool(spool, label_of(runs / "a-b/lr=0.1"), segment_name())
    old_spool(spool, label_of(runs / "a-b/new"), segment_name())
    assert sync(capsys)[0] == 0
    assert shown(runs) == {"a-b/lr=0.1": [1], "a-b/new": [1]}


def test_an_old_spool_that_fits_two_runs_stays(runs, spool, capsys):
    for name in ("a/b", "a-b"):
        (runs / name).mkdir(parents=True)
    folder = old_spool(spool, label_of(runs / "a/b"), segment_name())
    with pytest.warns(AsynclogWarning, match="may be for .*a-b or .*a/b"):
        log(f"file://{runs}/a/b", [2])
    assert sync(capsys)[0] == 1
    assert steps_in(folder) == [1]


def test_an_old_spool_stays_while_its_writer_may_be_alive(runs, spool, capsys):
    alive = old_spool(spool, label_of(runs / "a"), segment_name(pid=os.getpid()))
    elsewhere = old_spool(spool, label_of(runs / "b"), segment_name("another-host"))
    assert sync(capsys)[0] == 1
    assert list(runs.iterdir()) == []
    two_days_ago = time.time() - 2 * 24 * 3600
    for segment in segments(spool):
        os.utime(segment, (two_days_ago, two_days_ago))
    assert sync(capsys)[0] == 0
    assert (alive.exists(), elsewhere.exists()) == (True, False)


# Real processes.

KILLED = """
    import signal
    writer = EventWriter(logdir)
    for step in range(100):
        writer.write_scalar("x", step, 1)
        if step == 59:
            writer.flush(durable=True)
    {before_the_kill}
    os.kill(os.getpid(), signal.SIGKILL)
"""


@pytest.mark.slow
@pytest.mark.parametrize("loader", LOADERS)
def test_a_running_tensorboard_shows_a_killed_and_resumed_run_whole(tmp_path, spool, loader):
    (tmp_path / "runs").mkdir()
    url = f"file://{tmp_path}/runs/a"
    with TensorBoard(tmp_path / "runs", loader) as board:
        programs.run(tmp_path, KILLED.format(before_the_kill=""), url, -signal.SIGKILL)
        with EventWriter(url) as writer:
            for step in range(80, 90):
                writer.write_scalar("x", step, 2)
        board.expect_scalars("a", "x", [(step, 1 + (step >= 80)) for step in range(90)])


@pytest.mark.slow
def test_a_forked_child_that_lives_on_does_not_keep_its_parents_spool(tmp_path, spool, capsys):
    fork = "if not os.fork(): print(flush=True); sys.stdin.read(); os._exit(0)"
    source = KILLED.format(before_the_kill=fork)
    with programs.start(tmp_path, source, f"file://{tmp_path}/run") as parent:
        parent.stdout.readline()
        assert parent.wait() == -signal.SIGKILL
        assert sync(capsys)[0] == 0
    assert steps_in(tmp_path / "run") == list(range(100))
    assert list(spool.iterdir()) == []


@pytest.mark.slow
@pytest.mark.parametrize("method", ["fork", "spawn"])
@pytest.mark.parametrize(
    "ending",
    ["pool.terminate(); writer.close(); os._exit(0)", "pool.terminate()", "writer.close()"],
    ids=["close", "exit", "a pool that is left to the exit"],
)
def test_a_parent_that_writes_nothing_uploads_for_its_pool(tmp_path, spool, method, ending):
    source = f"""
        import multiprocessing, warnings
        warnings.simplefilter("ignore", DeprecationWarning)

        def work(writer, step):
            writer.write_scalar(f"x{{step}}", step, 1)

        if __name__ == "__main__":
            writer = EventWriter(logdir)
            pool = multiprocessing.get_context({method!r}).Pool(2)
            pool.starmap(work, [(writer, step) for step in range(100)])
            {ending}
    """
    _, errors = programs.run(tmp_path, source, f"file://{tmp_path}/run")
    assert "AsynclogWarning" not in errors and "Traceback" not in errors
    assert sorted(steps_in(tmp_path / "run")) == list(range(100))
    assert segments(spool) == []
