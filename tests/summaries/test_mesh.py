import json

import numpy as np
import pytest

from asynclog import AsynclogWarning, read_events
from asynclog.proto.plugins_pb2 import MeshPluginData

POINTS = np.eye(3)


def test_bare_vertices_are_a_point_cloud(log):
    log.writer.write_mesh("m", 1, POINTS, faces=[])
    assert {tag: part.tolist() for tag, part in log.values().items()} == {
        "m_VERTEX": [POINTS.tolist()]
    }


def test_a_batch_shares_faces_and_colours(log):
    log.writer.write_mesh("m", 1, [POINTS, -POINTS], faces=[[0.0, 1, 2]], colors=[9, 8, 7])
    parts = log.values()
    assert parts["m_FACE"].tolist() == [[[0, 1, 2]]] * 2
    assert parts["m_COLOR"].tolist() == [[[9, 8, 7]] * 3] * 2
    assert [part.dtype.name for part in parts.values()] == ["float32", "int32", "uint8"]


@pytest.mark.parametrize("color", [[0, 51, 255], [0, 0.2, 1], [0.0, 51, 255], [0, 51, 255, 9]])
def test_colours_span_one_or_255(log, color):
    log.writer.write_mesh("m", 1, POINTS, colors=[color] * 3)
    assert log.values()["m_COLOR"][0, 0].tolist() == [0, 51, 255]


def test_the_config_is_stored_as_json(log):
    log.writer.write_mesh("m", 1, POINTS, config={"camera": {"fov": np.float32(75)}})
    *_, event = read_events(log.writer.path)
    details = MeshPluginData.FromString(event.summary.value[0].metadata.plugin_data.content)
    assert json.loads(details.json_config) == {"camera": {"fov": 75}}


def test_a_diverged_mesh_warns(log):
    with pytest.warns(AsynclogWarning, match="without vertices"):
        log.writer.write_mesh("empty", 1, np.empty((0, 3)), faces=np.empty((0, 3), int))
    with pytest.warns(AsynclogWarning) as warnings:
        log.writer.write_mesh("m", 1, [[np.nan, 1e300, 2]], colors=[[np.nan, -1, 1]])
    assert len(warnings) == 2
    assert [part.tolist() for part in log.values().values()] == [[[[0, 0, 2]]], [[[0, 0, 255]]]]


@pytest.mark.parametrize(
    ("vertices", "options", "message"),
    [
        (POINTS, {"faces": [[0, 1, 3]]}, "'m'.*from 0 to 3, but there are 3 vertices"),
        (POINTS, {"faces": [[0, 1, -1]]}, "from -1 to 1"),
        (POINTS, {"faces": [[0, 1, 1.5]]}, "whole numbers"),
        (POINTS, {"faces": [[0, 1, 2, 0]]}, r"faces have the shape \(N, 3\)"),
        (POINTS, {"colors": np.zeros((2, 3))}, "colors of shape"),
        (POINTS, {"colors": [[1], [2], [3]]}, "colors are RGB"),
        (POINTS, {"config": {"camera": object()}}, "JSON"),
        (POINTS, {"config": "{}"}, "mapping"),
        (np.zeros((5, 2)), {}, r"not \(5, 2\)"),
    ],
)
def test_bad_input_is_refused(log, vertices, options, message):
    log.refuses(message, "write_mesh", "m", 1, vertices, **options)
