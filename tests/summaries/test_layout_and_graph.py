import re
import types

import pytest

from asynclog import AsynclogWarning
from asynclog.proto import GraphDef, Summary
from asynclog.proto.plugins_pb2 import Layout

GRAPH = GraphDef(node=[{"name": "x", "op": "Input"}, {"name": "y", "op": "Relu", "input": ["x"]}])


def test_tags_are_literal_and_compiled_patterns_are_not(log):
    log.writer.write_layout({"Loss": {"both": ["a.b", re.compile("val/.*")], "one": "c"}})
    (category,) = Layout.FromString(log.value().tensor.string_val[0]).category
    charts = {chart.title: chart.multiline.tag for chart in category.chart}
    assert (category.title, charts) == ("Loss", {"both": [r"a\.b$", "val/.*"], "one": ["c$"]})


def test_a_line_that_tensorboard_cannot_draw_warns(log):
    with pytest.warns(AsynclogWarning, match="'top'.*parenthesis"):
        log.writer.write_layout({"Accuracy": {"top": ["acc (top-1)"]}})


@pytest.mark.parametrize(
    ("layout", "message"),
    [
        (["loss"], "the layout is"),
        ({"Loss": ["loss"]}, "the category 'Loss' is"),
        ({"Loss": {"c": []}}, "the chart 'c' is"),
        ({"Loss": {"c": {"value": "a", "lower": "b"}}}, "'upper'"),
        ({"Loss": {"c": ["Multiline", ["a"]]}}, "the chart 'c'.*neither a tag"),
        ({"Loss": {"c": [re.compile("a", re.IGNORECASE)]}}, "without flags"),
    ],
)
def test_a_bad_layout_is_refused(log, layout, message):
    log.refuses(message, "write_layout", layout)


@pytest.mark.parametrize(
    "graph", [GRAPH, GRAPH.SerializeToString(), types.SimpleNamespace(as_graph_def=lambda: GRAPH)]
)
def test_a_graph_reads_back(log, graph):
    log.writer.write_graph(graph)
    assert GraphDef.FromString(log.value()) == GRAPH


def test_fields_of_a_graph_that_we_do_not_know_are_kept(log):
    with_versions = GRAPH.SerializeToString() + b"\x22\x02\x08\x16"
    log.writer.write_graph(with_versions)
    assert log.value() == with_versions


def test_a_bad_graph_is_refused(log):
    log.refuses("expected a protobuf GraphDef, got a Summary", "write_graph", Summary())
    log.refuses("are not a GraphDef", "write_graph", b"\xff\xff")
    log.refuses("no nodes", "write_graph", GraphDef())
