import gzip
import json
import math

import numpy as np
import pytest

from asynclog import EventWriter, idx, recordio, tfrecord
from tests.cli.datasets import write_recordio
from tests.reading.logs import flipped, framed, scalar, write, write_bytes


def words(text):
    return [line.split() for line in text.splitlines()]


def test_a_log_shows_runs_tags_counts_last_values_and_sparklines(cli):
    with EventWriter("logs/train") as writer:
        for step in range(8):
            writer.write_scalars(step, {"loss": 7 - step, "flat": 1})
        writer.write_image("frame", 5, np.zeros((8, 10, 3), np.uint8))
    lines = words(cli("info", "logs").out)
    assert lines[0][:8] == ["logs:", "log", "of", "1", "run", "in", "1", "file,"]
    assert lines[2] == ["run", "train"]
    assert lines[4:] == [
        ["flat", "scalar", "8", "7", "1", "▁" * 8],
        ["frame", "image", "1", "5"],
        ["loss", "scalar", "8", "7", "0", "█▇▆▅▄▃▂▁"],
    ]


def test_json_is_strict_and_keeps_tags_exact(cli, tmp_path):
    write(tmp_path, scalar("a\x1b", 1, -math.inf), scalar("a\x1b", 2, math.nan), scalar("b", 0, 0))
    report = json.loads(cli("info", ".", "--json", "--tags", "a*").out, parse_constant=pytest.fail)
    assert report["runs"]["."] == [
        {
            "tag": "a\x1b",
            "kind": "scalar",
            "count": 2,
            "first_step": 1,
            "last_step": 2,
            "last_value": "NaN",
            "min": "-Infinity",
            "max": "-Infinity",
            "sparkline": "!!",
        }
    ]


def test_control_characters_never_reach_the_terminal(cli, tmp_path):
    tag = "a\x1b]0;x\x07\x9b\r\n\u202e"
    write(tmp_path / "run\x1b[2J", scalar(tag, 1, 0))
    shown = cli("info", ".", "--tags", "a*", "b")
    assert r"a\x1b]0;x\x07\x9b\r\n\u202e" in shown.out
    assert r"the nearest is 'a\x1b" in shown.err
    assert (shown.out + shown.err).replace("\n", "").isprintable()


def test_damage_in_a_log_is_a_warning(cli, tmp_path):
    write_bytes(tmp_path, flipped(framed(scalar("x", 1, 0), scalar("x", 2, 5)), 20))
    shown = cli("info", ".")
    assert words(shown.out)[-1][:5] == ["x", "scalar", "1", "2", "5"]
    assert "offset 0: skipped" in shown.err


def test_an_event_file_is_known_under_any_name(cli, tmp_path):
    write(tmp_path, scalar("x", 1, 0), name="download.tfrecord")
    assert json.loads(cli("info", "download.tfrecord", "--json").out)["format"] == "log"


def test_tfrecord_shows_features_and_labels(cli, tmp_path):
    examples = [tfrecord.encode_example({"label": n % 2, "x": [0.5] * n}) for n in (1, 2, 3)]
    (tmp_path / "data").write_bytes(gzip.compress(framed(*examples)))
    report = json.loads(cli("info", "data", "--json").out)
    label, x = report["features"]
    assert (report["format"], report["records"]) == ("tfrecord", 3)
    assert label["labels"]["counts"] == {"0": 1, "1": 2}
    assert x == {"name": "x", "dtype": "float", "records": 3, "min_shape": [1], "max_shape": [3]}
    assert "float [1] to [3] in 3 records" in cli("info", "data").out


def test_recordio_shows_shapes_and_labels(cli, tmp_path):
    write_recordio(tmp_path / "a.rec", [0, 1, 3])
    assert words(cli("info", "a.rec").out)[2:] == [
        ["images", "3:", "PNG", "(3)"],
        ["shapes", "4x6x3", "(3)"],
        ["labels", "2", "distinct:", "0", "(1),", "1", "(2)"],
    ]


def test_a_folder_of_datasets_shows_each(cli, tmp_path):
    idx.write_idx("images.gz", np.ones((3, 2, 2), np.float32))
    idx.write_idx("labels", np.uint8([7, 7, 9]))
    (tmp_path / "README").write_text("not data")
    images, labels = json.loads(cli("info", ".", "--json").out)["files"]
    assert (images["format"], images["dtype"], images["shape"]) == ("idx", "float32", [3, 2, 2])
    assert labels["labels"] == {"distinct": 2, "min": 7, "max": 9, "counts": {"7": 2, "9": 1}}
    assert ["shape", "(3,", "2,", "2)"] in words(cli("info", ".").out)


def test_another_format_is_named(cli, tmp_path):
    (tmp_path / "mnist").write_text("<!DOCTYPE html><title>404</title>")
    assert "like a web page" in cli("info", "mnist", status=1).err


def test_recordio_without_images_has_no_labels(cli):
    with recordio.MXRecordIO("raw.rec", "w") as writer:
        writer.write(bytes(4) + b"any bytes at all, and more of them than a header has")
    report = json.loads(cli("info", "raw.rec", "--json").out)
    assert (report["records"], report["images"], "labels" in report) == (1, 0, False)


@pytest.mark.parametrize(("options", "count"), [([], 3), (["--as-written"], 7)])
def test_a_resume_applies_to_every_kind(cli, options, count):
    for steps in (range(5), (1, 2)):
        with EventWriter("logs", purge_step=steps[0]) as writer:
            for step in steps:
                writer.write_scalar("loss", step, 1)
                writer.write_text("note", step, "a")
    entries = json.loads(cli("info", "logs", "--json", *options).out)["runs"]["."]
    assert [(entry["count"], entry["last_step"]) for entry in entries] == [(count, 2)] * 2
