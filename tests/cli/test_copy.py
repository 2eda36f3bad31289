import math

import fsspec
import numpy as np
import pytest

import asynclog
from asynclog import read_events, read_scalars, read_values
from asynclog._io.storage import RemoteStorage
from asynclog._reading import read_hparams
from asynclog.proto import Event
from asynclog.proto.graph_pb2 import GraphDef
from tests.cli.datasets import snapshot
from tests.reading.logs import (
    NAME,
    curve,
    event,
    flipped,
    framed,
    hparams,
    image_value,
    points,
    purge,
    scalar,
    tensor_value,
    write,
    write_bytes,
)
from tests.support.tensorboard import LOADERS, TensorBoard


def write_every_kind(folder, steps=10):
    with asynclog.EventWriter(folder) as writer:
        writer.write_hparams({"lr": 0.5})
        writer.write_layout({"All": {"both": ["loss", "acc"]}})
        writer.write_graph(GraphDef(node=[{"name": "n", "op": "Op"}]))
        writer.write_embedding("words", 0, np.eye(3), labels=list("abc"))
        for step in range(steps):
            writer.write_scalars(step, {"loss": step, "acc": 1, "debug/x": 0})
            writer.write_image("frame", step, np.zeros((2, 2), np.uint8))
            writer.write_mesh("cloud", step, np.eye(3))


def tags_in(folder):
    found = {value.tag for value in read_values(folder)}
    return found | {path.parent.name for path in folder.rglob("tensors.tsv")}


def test_a_plain_copy_has_every_event_and_leaves_the_source(cli, tmp_path):
    write_every_kind(tmp_path / "logs/a/b")
    before = snapshot(tmp_path / "logs")
    assert cli("copy", "logs", "out").out == "copied 53 values of 1 run to out\n"
    assert list(read_events(tmp_path / "out/a/b"))[1:] == list(read_events(tmp_path / "logs"))[1:]
    assert snapshot(tmp_path / "logs") == before
    assert snapshot(tmp_path / "out/a/b/00000") == snapshot(tmp_path / "logs/a/b/00000")


@pytest.mark.parametrize(
    ("arguments", "tags"),
    [
        ("--tags loss fr*", "loss frame __run_graph__ words"),
        ("--exclude debug/* cloud* words __run_graph__", "loss acc frame"),
        ("--kinds scalar --exclude acc", "loss debug/x"),
        ("--kinds image,embedding", "frame words"),
    ],
)
def test_filters(cli, tmp_path, arguments, tags):
    write_every_kind(tmp_path / "logs", 2)
    cli("copy", "logs", "out", *arguments.split())
    always = {"_hparams_/session_start_info", "custom_scalars__config__"}
    assert tags_in(tmp_path / "out") == always | set(tags.split())


@pytest.mark.parametrize("loader", LOADERS)
@pytest.mark.slow
def test_tensorboard_shows_a_thinned_and_renamed_copy(cli, tmp_path, loader):
    write_every_kind(tmp_path / "logs/run")
    with asynclog.EventWriter(tmp_path / "logs/run", purge_step=8) as writer:
        writer.write_scalar("loss", 8, 80)
    cli("copy", "logs", "out", "--keep", 3, "--rename", r"loss=k\=1", "cloud=points")
    with TensorBoard(tmp_path / "out", loader) as board:
        board.expect_scalars("run", "k=1", [(0, 0), (4, 4), (8, 80)])
        images = board.json("images/images", lambda x: len(x) == 3, run="run", tag="frame")
        assert [image["step"] for image in images] == [0, 4, 9]
        assert len(board.json("mesh/meshes", lambda x: len(x) == 3, run="run", tag="points")) == 3
        (chart,) = board.json("custom_scalars/layout")["category"][0]["chart"]
        assert "k=1$" in chart["multiline"]["tag"]
        assert board.json("graphs/info")["run"]["run_graph"]
        assert board.json("hparams/experiment", request="{}")["hparamInfos"][0]["name"] == "lr"
        assert board.json("projector/runs") == ["run"]
        assert board.fetch("projector/metadata", run="run", name="words:00000") == b"a\nb\nc\n"


@pytest.mark.parametrize(
    ("keep", "steps"), [(1, [100]), (2, [0, 100]), (5, [0, 25, 50, 75, 100]), (999, range(101))]
)
def test_keep_spreads_steps_evenly(cli, tmp_path, keep, steps):
    write(tmp_path / "logs", *curve("x", [0] * 101), scalar("x", 100, 7), scalar("y", 3, 3))
    cli("copy", "logs", "out", "--keep", keep)
    run = read_scalars(tmp_path / "out")["."]
    assert (run["x"].steps.tolist(), run["x"].values[-1], len(run["y"])) == (list(steps), 7, 1)


def test_metadata_moves_to_the_first_value_that_is_kept(cli, tmp_path):
    values = [tensor_value("x", np.float32(0), "scalars"), tensor_value("t", "a", "text")]
    later = [tensor_value("x", np.float32(1)), tensor_value("t", "b")]
    write(tmp_path / "logs", event(0, *values), event(1, *later), event(2, *later))
    cli("copy", "logs", "out", "--keep", 1)
    assert [(each.kind, each.value) for each in read_values(tmp_path / "out")] == [
        ("scalar", 1),
        ("text", "b"),
    ]


@pytest.mark.parametrize("last_old_step", [2, 5])
def test_sources_are_joined_as_a_resume(cli, tmp_path, last_old_step):
    write(tmp_path / "first", hparams(lr=1), *curve("old", [0] * (last_old_step + 1)))
    write(tmp_path / "second", *curve("new", [1, 1], start=2), hparams(lr=1))
    assert cli("copy", "first", "second", "out", "--rename", "old=new").err == ""
    copy = read_scalars(tmp_path / "out", as_written=True)["."]
    assert points(copy["new"]) == [(0, 0), (1, 0), (2, 1), (3, 1)]
    assert len(list(read_values(tmp_path / "out", kinds="hparams"))) == 1
    assert "oldest source first" in cli("copy", "second", "first", "reversed").err


def test_the_embeddings_of_joined_sources_all_stay(cli, tmp_path):
    for name in ("first", "second"):
        write(tmp_path / name, scalar("x", 0, 0))
        (tmp_path / name / "v.tsv").write_text(name)
        paths = {name: tmp_path / name / "v.tsv", "lost": "no.tsv", "outside": "../first/v.tsv"}
        entries = (
            f'embeddings {{ tensor_name: "{n}" tensor_path: "{p}" }}' for n, p in paths.items()
        )
        (tmp_path / name / "projector_config.pbtxt").write_text("\n".join(entries))
    assert cli("copy", "first", "second", "out").err.count("is left out") == 2
    files = snapshot(tmp_path / "out")
    assert (files["v.tsv"], files["joined/v.tsv"]) == (b"first", b"second")
    assert files["projector_config.pbtxt"].split().count(b'"joined/v.tsv"') == 1


def test_inserted_steps_and_repeated_hparams_are_written_once(cli, tmp_path):
    settings = {"out_of_order": "insert", "max_file_bytes": 400, "max_files": 50}
    with asynclog.EventWriter(tmp_path / "logs", **settings) as writer:
        writer.write_hparams({"lr": 1})
        for step in (0, 3, 4, 1, 6, 7, 2, 5):
            writer.write_scalar("x", step, step)
    assert len(list(read_values(tmp_path / "logs", kinds="hparams"))) > 1
    for command in (["copy", "logs", "out"], ["runs", "logs"]):
        assert cli(*command).err == ""
    assert [value.step for value in read_values(tmp_path / "out", tags="x")] == [*range(8)]
    assert len(list(read_values(tmp_path / "out", kinds="hparams"))) == 1


def test_unknown_events_stay_and_a_bad_time_is_mended(cli, tmp_path):
    log_message = Event(wall_time=5).SerializeToString() + b"\x32\x04\x12\x02hi"
    untimed = scalar("x", 1, 1)
    untimed.wall_time = math.nan
    write(tmp_path / "logs", log_message, untimed, purge(9))
    cli("copy", "logs", "out")
    _, first, second = read_events(tmp_path / "out")
    assert (first.SerializeToString(), second.wall_time) == (log_message, 5)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--rename los=x", "did you mean 'loss'"),
        ("--rename loss=acc", "would be mixed"),
        ("--rename loss=frame", "would be mixed"),
        ("--rename a=b=c", "expected OLD=NEW"),
        ("--rename loss=a loss=b", "two new names"),
        ("--keep 0", "above 0"),
        ("--kinds images", "unknown kind"),
        ("--runs b", "no run of logs is selected"),
    ],
)
def test_a_wrong_call_leaves_nothing(cli, tmp_path, arguments, message):
    both = [scalar(tag, step, 0) for step in (0, 1) for tag in ("loss", "acc")]
    write(tmp_path / "logs/a", *both, event(2, image_value("frame", b"")))
    assert message in cli("copy", "logs", "new/out", *arguments.split(), status=2).err
    assert not (tmp_path / "new").exists()


@pytest.mark.parametrize("command", ["copy", "reduce"])
def test_nothing_is_overwritten_or_left_half_made(cli, tmp_path, command):
    write(tmp_path / "logs/a", scalar("x", 0, 0))
    write_bytes(tmp_path / "logs/b", flipped(framed(*curve("x", [0, 1])), -6))
    write(tmp_path / "taken", scalar("x", 0, 0))
    before = snapshot(tmp_path)
    assert "not an empty folder" in cli(command, "logs", "taken", status=2).err
    assert "stays untouched" in cli(command, (tmp_path / "logs").as_uri(), "logs/c", status=2).err
    assert "--skip-damage" in cli(command, "logs", "out", status=1).err
    assert snapshot(tmp_path) == before and not (tmp_path / "out").exists()
    assert cli(command, "logs", "out", "--skip-damage").err.count("skipped") == 1


@pytest.mark.parametrize("command", ["copy", "reduce"])
def test_urls_work_and_a_failed_upload_is_taken_back(cli, tmp_path, monkeypatch, command):
    for run in "ab":
        write(tmp_path / "logs" / run, hparams(lr=1), scalar("x", 0, 2))
    url = f"memory://{tmp_path.name}"
    cli("copy", "logs", f"{url}/logs")
    cli(command, f"{url}/logs", f"{url}/out", *["--group-by", "lr"] * (command == "reduce"))
    assert next(iter(read_hparams(f"{url}/out").values())) == {"lr": 1}
    uploads = [RemoteStorage.upload]

    def upload_only_one(*arguments):
        if not uploads:
            raise OSError("the store is full")
        uploads.pop()(*arguments)

    monkeypatch.setattr(RemoteStorage, "upload", upload_only_one)
    cli(command, "logs", f"{url}/failed", status=1)
    assert fsspec.filesystem("memory").find(f"{url}/failed") == []
    fsspec.filesystem("memory").rm(url, recursive=True)


def test_media_of_a_resumed_run_has_the_new_value_under_the_plain_name(cli, tmp_path):
    write(tmp_path / "logs", *(event(step, image_value("i", b"GIF8old")) for step in (1, 2)))
    write(tmp_path / "logs", purge(1), event(1, image_value("i", b"GIF8new")), name=NAME + ".2")
    cli("export", "logs", "--media", "now")
    assert snapshot(tmp_path / "now/i") == {"00000001.gif": b"GIF8new"}
    cli("export", "logs", "--media", "all", "--as-written")
    assert len(snapshot(tmp_path / "all/i")) == 3
