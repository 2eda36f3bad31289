import csv
import io
import json
import math

import numpy as np
import pytest

from tests.cli.datasets import picture, snapshot
from tests.reading.logs import (
    TIME,
    event,
    flipped,
    framed,
    image_value,
    scalar,
    tensor_value,
    write,
    write_bytes,
)


def rows(text):
    return list(csv.DictReader(io.StringIO(text)))


def test_csv_has_every_point_at_full_precision(cli, tmp_path):
    write(tmp_path / "logs/a", event(3, tensor_value("x", 1 / 3, "scalars")), scalar("y", 0, 0))
    assert rows(cli("export", "logs", "--tags", "x").out) == [
        {"run": "a", "tag": "x", "step": "3", "wall_time": str(TIME + 3), "value": str(1 / 3)}
    ]


@pytest.mark.parametrize(
    ("tag", "cell"),
    [
        *(
            (tag, "'" + tag)
            for tag in ("=1+1", "+a", "-a", "@a", " =a", "'a", "007", "1/2", "TRUE")
        ),
        *((tag, tag) for tag in ("loss", "0_loss", 'a,"b";=c', "é", "e")),
        ("\t=a\x1b\n", r"\t=a\x1b\n"),
    ],
)
def test_tags_stay_text_in_a_spreadsheet(cli, tmp_path, tag, cell):
    write(tmp_path, scalar(tag, 0, 0))
    assert [row["tag"] for row in rows(cli("export", ".").out)] == [cell]


def test_json_lines_are_exact_and_chosen_by_the_name(cli, tmp_path):
    write(tmp_path, scalar("=\x1b", 0, 0.5), scalar("=\x1b", 1, math.nan))
    assert cli("export", ".", "-o", "out.jsonl").out == ""
    text = (tmp_path / "out.jsonl").read_text()
    assert [json.loads(line) for line in text.splitlines()] == [
        {"run": ".", "tag": "=\x1b", "step": 0, "wall_time": TIME, "value": 0.5},
        {"run": ".", "tag": "=\x1b", "step": 1, "wall_time": TIME + 1, "value": "NaN"},
    ]
    assert cli("export", ".", "--format", "jsonl").out == text


def test_as_written_keeps_superseded_points(cli, tmp_path):
    write(tmp_path, scalar("x", 1, 0), scalar("x", 0, 0))
    assert len(rows(cli("export", ".").out)) == 1
    assert len(rows(cli("export", ".", "--as-written").out)) == 2


def test_damage_stops_the_export_and_spares_the_old_output(cli, tmp_path):
    write_bytes(tmp_path, flipped(framed(scalar("x", 1, 0), scalar("x", 2, 0)), 20))
    (tmp_path / "old.csv").write_text("old")
    assert "--skip-damage" in cli("export", ".", "-o", "old.csv", status=1).err
    cli("export", ".", "--media", "new/media", status=1)
    assert (tmp_path / "old.csv").read_text() == "old"
    assert not (tmp_path / "new").exists()
    assert [row["step"] for row in rows(cli("export", ".", "--skip-damage").out)] == ["2"]


def test_an_event_file_is_never_the_output(cli, tmp_path):
    path = write(tmp_path, scalar("x", 0, 0))
    (tmp_path / "link.csv").symlink_to(path)
    for output in (path, path.as_uri(), "link.csv"):
        cli("export", ".", "-o", output, status=2)
    assert path.read_bytes() == framed(scalar("x", 0, 0))


def test_media_become_files_with_an_index(cli, tmp_path):
    values = [
        image_value("val/frame", picture(1)),
        image_value("val/frame", picture(2)),
        tensor_value("clip", np.array([b"RIFF"], object), "audio"),
        tensor_value("note", "é", "text"),
        tensor_value("weights", [1.5]),
    ]
    write(tmp_path / "logs/a/b", event(7, *values))
    assert cli("export", "logs", "--media", "out", "--as-written").out == ""
    files = snapshot(tmp_path / "out")
    assert [row["file"] for row in rows(files.pop("index.csv").decode())] == [
        "a_b/val_frame/00000007.png",
        "a_b/val_frame/00000007_2.png",
        "a_b/clip/00000007.wav",
        "a_b/note/00000007.txt",
        "a_b/weights/00000007.npy",
    ]
    assert np.load(io.BytesIO(files.pop("a_b/weights/00000007.npy"))).tolist() == [1.5]
    assert set(files.values()) == {picture(1), picture(2), b"RIFF", "é".encode()}
    assert "not an empty folder" in cli("export", "logs", "--media", "out", status=2).err


def test_no_tag_leads_outside_the_folder_or_onto_another(cli, tmp_path):
    tags = ["../../up", str(tmp_path / "abs"), "..", ".", "", "a/b", "a_b", "A_B", "a_b~2", "..\\w"]
    tags += ["index.csv", "nul", "\0", "é" * 300, "é" * 301, "run"]
    write(tmp_path / "logs", event(0, *(image_value(tag, tag.encode()) for tag in tags)))
    write(tmp_path / "logs/run", event(0, image_value("x", b"x")))
    before = snapshot(tmp_path)
    cli("export", "logs", "--media", "deep/er/out")
    written = {path: data for path, data in snapshot(tmp_path).items() if path not in before}
    assert all(path.startswith("deep/er/out/") for path in written)
    del written["deep/er/out/index.csv"]
    assert sorted(written.values()) == sorted(tag.encode() for tag in [*tags, "x"])
    assert len({path.casefold() for path in written}) == len(written)


def test_a_dataset_is_not_exported_as_an_empty_log(cli, tmp_path):
    said = cli("export", write(tmp_path, b"\n\0", name="train.tfrecord"), status=2)
    assert (said.out, "is not a log" in said.err) == ("", True)


def test_a_wrong_scalar_output_stops_the_export_before_any_media(cli, tmp_path):
    write(tmp_path / "logs", event(1, image_value("i", picture(1))), scalar("x", 1, 2))
    assert "nodir/s.csv" in cli("export", "logs", "--media", "m", "-o", "nodir/s.csv", status=2).err
    assert not (tmp_path / "m").exists()
    cli("export", "logs", "--media", "m", "-o", "m/s.csv")
    assert sorted(snapshot(tmp_path / "m")) == ["i/00000001.png", "index.csv", "s.csv"]


def test_an_unbuffered_stdout_that_takes_part_of_a_write_loses_nothing(cli, tmp_path, monkeypatch):
    class Short(io.FileIO):
        def write(self, data):
            return super().write(data[:5])

    write(tmp_path / "logs", scalar("x", 1, 2))
    expected = cli("export", "logs").out
    with io.TextIOWrapper(Short("out", "w")) as stdout, monkeypatch.context() as patch:
        patch.setattr("sys.stdout", stdout)
        cli("export", "logs")
    assert (tmp_path / "out").read_text() == expected


@pytest.mark.parametrize("name", ["out.parquet", "out.XLSX", "out.tsv", "out.csv.gz"])
def test_the_name_of_another_format_is_refused(cli, tmp_path, name):
    write(tmp_path / "log", scalar("x", 1, 2))
    error = cli("export", "log", "-o", name, status=2).err
    assert "CSV (.csv) and JSON Lines (.jsonl)" in error
    assert not (tmp_path / name).exists()
    cli("export", "log", "-o", name, "--format", "csv")
    cli("export", "log", "-o", "out.txt")
    assert (tmp_path / name).read_text() == (tmp_path / "out.txt").read_text() != ""
