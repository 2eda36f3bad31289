import json
import os
import pickle
import re
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import pytest

from asynclog import AsynclogWarning, SummaryWriter, read_events, read_values
from asynclog.proto import Event, SessionLog, Summary
from tests.support.waiting import until


def points(directory):
    return [(value.run, value.tag, value.step, value.value) for value in read_values(directory)]


def test_the_default_directory_exists_at_once_and_its_file_with_an_event(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with SummaryWriter(comment="_lr", filename_suffix=".mine") as writer:
        assert re.fullmatch(r"runs/\w+\d\d_\d\d-\d\d-\d\d_.*_lr", writer.get_logdir())
        assert list(Path(writer.log_dir).iterdir()) == []
        writer.add_scalar("x", 1, 0)
        writer.flush()
        (file,) = Path(writer.log_dir).iterdir()
        assert re.fullmatch(r"events\.out\.tfevents\..*\.mine", file.name)


def test_an_unusable_directory_raises_as_in_pytorch(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(NotADirectoryError):
        SummaryWriter(tmp_path / "file" / "run")


def test_events_arrive_without_a_flush(tmp_path):
    with SummaryWriter(tmp_path, flush_secs=0.01) as writer:
        writer.add_scalar("a", 1, 0)
        assert until(lambda: points(tmp_path)) == [(".", "a", 0, 1)]


def test_calls_do_not_wait_for_storage_and_flush_does(tmp_path, monkeypatch):
    disk_is_back, write = threading.Event(), os.write

    def stalled(descriptor, data):
        disk_is_back.wait(60)
        return write(descriptor, data)

    with SummaryWriter(tmp_path, max_queue=1) as writer:
        monkeypatch.setattr(os, "write", stalled)
        for step in range(50):
            writer.add_histogram("h", [step], step)
            writer.add_scalars("s", {"a": step}, step)
        assert points(tmp_path) == []
        disk_is_back.set()
        writer.flush()
        assert len(points(tmp_path)) == 100


def test_flush_never_syncs_the_disk(tmp_path, monkeypatch):
    synced = []
    monkeypatch.setattr(os, "fsync", synced.append)
    with SummaryWriter(tmp_path) as writer:
        writer.add_scalar("a", 1, 0)
        writer.flush()
        assert (len(points(tmp_path)), synced) == (1, [])


def test_failing_storage_warns(tmp_path, monkeypatch):
    def full(descriptor, data):
        raise OSError(28, "No space left on device")

    with SummaryWriter(tmp_path) as writer, monkeypatch.context() as patch:
        patch.setattr(os, "write", full)
        with pytest.warns(AsynclogWarning, match="No space"):
            writer.add_scalar("a", 1, 0)
            writer.flush()
    assert points(tmp_path) == [(".", "a", 0, 1)]


def test_writing_after_close_opens_a_file_that_does_not_purge_again(tmp_path):
    writer = SummaryWriter(tmp_path, purge_step=5)
    for step in (5, 6):
        writer.add_scalar("a", 1, step)
        writer.add_scalars("s", {"b": 2}, step)
        writer.close()
        writer.flush()
        writer.close()
    purges = [
        {event.step for event in read_events(file) if event.session_log.status == SessionLog.START}
        for file in sorted(tmp_path.glob("events*"))
    ]
    assert purges == [{5}, set()]
    assert [step for *_, step, _ in points(tmp_path)] == [5, 6, 5, 6]


def test_closing_under_writing_threads_loses_nothing(tmp_path):
    writer = SummaryWriter(tmp_path)

    def work(tag):
        for step in range(300):
            writer.add_scalar(tag, step, step)
            if step % 100 == 50:
                writer.close()

    threads = [threading.Thread(target=work, args=(tag,)) for tag in "abc"]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    writer.close()
    for tag in "abc":
        assert [step for _, name, step, _ in points(tmp_path) if name == tag] == list(range(300))


def test_a_script_that_never_closes_loses_nothing_and_imports_nothing_heavy(tmp_path):
    script = """
import sys, asynclog
writer = asynclog.SummaryWriter(sys.argv[1])
writer.add_scalar("a", 1)
writer.add_scalars("s", {"b": 2})
assert not {"PIL", "torch", "matplotlib", "tensorboard"} & sys.modules.keys()
"""
    subprocess.run([sys.executable, "-c", script, tmp_path], check=True)
    assert points(tmp_path) == [(".", "a", 0, 1), ("s_b", "s", 0, 2)]


def test_a_pickled_writer_still_writes(tmp_path):
    with SummaryWriter(tmp_path) as writer:
        pickle.loads(pickle.dumps(writer)).add_scalar("a", 1, 0)
    assert points(tmp_path) == [(".", "a", 0, 1)]


def test_sub_runs_stay_inside_the_log_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with SummaryWriter("run") as writer:
        monkeypatch.chdir(tmp_path / "run")
        writer.add_scalars("a/b", {"x/y": 1, "/../../../out": 2, "tfevents": 3, 4: 4}, 0)
    assert {run for run, *_ in points(tmp_path)} == {
        "run/a_b_x/y",
        "run/a_b_/%2e./%2e./%2e./out",
        "run/a_b_%74fevents",
        "run/a_b_4",
    }


def test_a_url_log_directory_has_sub_runs(tmp_path, monkeypatch):
    for variable in ("HOME", "XDG_CACHE_HOME"):
        monkeypatch.setenv(variable, str(tmp_path))
    with SummaryWriter(f"file://{tmp_path}/run/") as writer:
        writer.add_scalar("a", 1, 0)
        writer.add_scalars("s", {"b": 2}, 0)
    assert points(tmp_path / "run") == [(".", "a", 0, 1), ("s_b", "s", 0, 2)]


@pytest.mark.parametrize("own_run", [".", "./", "{}"])
def test_hparams_can_go_into_the_writers_own_run(tmp_path, own_run):
    with SummaryWriter(tmp_path) as writer:
        writer.add_hparams({"lr": 0.5}, {"best": 1}, run_name=own_run.format(tmp_path))
        writer.add_scalar("later", 2)
    assert len(list(tmp_path.iterdir())) == 1
    assert [tag for _, tag, *_ in points(tmp_path)] == [
        "_hparams_/session_start_info",
        "_hparams_/session_end_info",
        "best",
        "later",
    ]


def test_the_file_writer_takes_ready_messages(tmp_path):
    summary = Summary(value=[{"tag": "a", "simple_value": 1}])
    with SummaryWriter(tmp_path) as writer:
        writer._get_file_writer().add_summary(summary, 1, 1e9)
        writer.file_writer.add_event(Event(step=2, summary=summary), walltime=2e9)
    found = [(value.step, value.wall_time) for value in read_values(tmp_path)]
    assert found == [(1, 1e9), (2, 2e9)]


def test_tensorboardx_arguments(tmp_path):
    with SummaryWriter(logdir=tmp_path / "none", write_to_disk=False) as writer:
        writer.add_scalars("s", {"a": 1})
        writer.add_hparams({"lr": 1}, {})
        with pytest.warns(AsynclogWarning, match="write_to_disk=False keeps no points"):
            writer.export_scalars_to_json(tmp_path / "none.json")
    assert [file.name for file in tmp_path.iterdir()] == ["none.json"]

    with SummaryWriter(logdir=tmp_path / "run") as writer:
        writer.add_hparams({"lr": 1}, {}, name="trial")
        writer.add_images("list", [np.zeros((5, 6, 3))] * 2, dataformats="HWC")
        writer.add_scalars("data/group", {"a": 1}, 3, 1e9)
        writer.export_scalars_to_json(tmp_path / "all.json")
    exported = json.loads((tmp_path / "all.json").read_text())
    assert exported == {f"{writer.logdir}/data/group/a": [[1e9, 3, 1]]}
    assert next(read_values(tmp_path, kinds=["hparams"])).run == "run/trial"
    assert next(read_values(tmp_path, kinds=["image"])).value.to_array().shape == (5, 12, 3)


def test_scalars_are_exported_from_a_url_log_directory(tmp_path, monkeypatch):
    pytest.importorskip("fsspec")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    url, out = (tmp_path / "run").as_uri(), tmp_path / "all.json"
    with SummaryWriter(url) as writer:
        writer.add_scalars("s", {"a": 1}, 3, 1e9)
        writer.export_scalars_to_json(out)
        assert json.loads(out.read_text()) == {f"{url}/s/a": [[1e9, 3, 1]]}
        writer.add_scalars("s", {"a": 2}, 4, 1e9)
    writer.export_scalars_to_json(out)
    assert json.loads(out.read_text()) == {f"{url}/s/a": [[1e9, 3, 1], [1e9, 4, 2]]}


def test_a_subclass_may_use_any_private_name(tmp_path):
    class Mine(SummaryWriter):
        def __init__(self, log_dir):
            super().__init__(log_dir)
            self._config = self._naming = self._lines = "mine"

    with Mine(tmp_path) as writer:
        writer.add_scalars("s", {"a": 1}, 3)
    assert points(tmp_path) == [("s_a", "s", 3, 1)]
    with SummaryWriter(tmp_path) as writer:
        assert [name for name in dir(writer) if re.match("_[a-z]", name)] == ["_get_file_writer"]
