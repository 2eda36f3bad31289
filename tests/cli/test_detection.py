"""A detection label starts with its header width, where other labels have the class."""

import json

import pytest

from asynclog import AsynclogWarning, recordio
from tests.cli.datasets import picture, shades

HEADER, BOX = [4, 5, 640, 480], [0.1, 0.2, 0.8, 0.9]


def write(path, *labels):
    with recordio.MXIndexedRecordIO(path.with_suffix(".idx"), path, "w") as writer:
        for key, label in enumerate(labels):
            writer.write_idx(key, recordio.pack((0, label, key, 0), picture(key)))
    return path


@pytest.fixture
def boxes(tmp_path):
    return write(tmp_path / "boxes.rec", [*HEADER, 7, *BOX], [*HEADER, 7, *BOX, 9, *BOX])


def test_the_dataset_points_to_all_labels(boxes):
    with pytest.warns(AsynclogWarning, match=r"all_labels=True.*label\[4:\].reshape\(-1, 5\)"):
        recordio.ImageRecordDataset(boxes).close()
    with recordio.ImageRecordDataset(boxes, all_labels=True) as dataset:
        assert dataset[1][1][4:].reshape(-1, 5)[:, 0].tolist() == [7, 9]


def test_info_counts_the_classes_of_the_objects(cli, boxes):
    assert "all_labels=True" in cli("info", boxes).out
    report = json.loads(cli("info", boxes, "--json").out)
    assert (report["objects"], report["labels"]["counts"]) == (3, {"7": 2, "9": 1})


def test_a_chance_likeness_is_not_taken_for_detection(cli, tmp_path):
    path = write(tmp_path / "many.rec", [2, 5, 0, 0, 0, 0, 0], [3, 1, 0, 0, 0, 0, 0])
    assert shades(path) == {0: (0, 2), 1: (1, 3)}
    assert "detection" not in cli("info", path).out.partition("\n")[2]
