import io

import numpy as np
import pytest
from google.protobuf import text_format
from PIL import Image

from asynclog import AsynclogWarning, EventWriter, InvalidValueError
from asynclog._summaries import embedding
from asynclog.proto.plugins_pb2 import ProjectorConfig

VECTORS = np.float32([[0.1, 1 / 3], [1e-30, -3.4e38], [2, 2]])
CONFIG = "projector_config.pbtxt"


def entries(directory):
    return text_format.Parse((directory / CONFIG).read_text(), ProjectorConfig()).embeddings


def vectors_of(directory, entry):
    return np.loadtxt(directory / entry.tensor_path, np.float32, delimiter="\t")


def test_vectors_come_back_bit_for_bit(log):
    log.writer.write_embedding("words", (7, 1e9), VECTORS)
    (entry,) = entries(log.directory)
    assert (entry.tensor_name, entry.tensor_path) == ("words:00007", "00007/words/tensors.tsv")
    assert vectors_of(log.directory, entry).tobytes() == VECTORS.tobytes()
    assert log.writer.path.exists()


@pytest.mark.parametrize(
    ("labels", "columns", "expected"),
    [
        (["a\tb", "c\r\nd", " "], None, "a b\nc d\n(blank)\n"),
        (np.arange(3), None, "0\n1\n2\n"),
        ([None, ("a", 1), "é\ud800"], None, "(blank)\n('a', 1)\né\\ud800\n"),
        ({"word": ["a", "b", "c"]}, None, "a\nb\nc\n"),
        (["a", "b", "c"], ["word"], "a\nb\nc\n"),
        ({"w": ["a", "b", ""], "n": [1, 2, 3]}, None, "w\tn\na\t1\nb\t2\n(blank)\t3\n"),
        ([("a", 1)] * 3, ["w", "n\t"], "w\tn \n" + "a\t1\n" * 3),
        ([{"w": "a", "n": 1}] * 3, None, "w\tn\n" + "a\t1\n" * 3),
    ],
)
def test_labels_take_one_line_for_each_point(log, labels, columns, expected):
    log.writer.write_embedding("words", 0, VECTORS, labels=labels, columns=columns)
    (entry,) = entries(log.directory)
    assert (log.directory / entry.metadata_path).read_bytes().decode() == expected


def test_any_tag_keeps_its_own_files_inside_the_run(log):
    tags = ["..", ".", "../../x", "/x", "a/b", "a%2fb", 'q"\n\\', "\0", "tfevents", "é" * 300]
    tags += ["é" * 301, "a&b", "a+b"]
    for index, tag in enumerate(tags):
        log.writer.write_embedding(tag, 0, np.full((2, 2), index))
    found = entries(log.directory)
    assert [vectors_of(log.directory, entry)[0, 0] for entry in found] == list(range(len(tags)))
    assert len(list((log.directory / "00000").glob("*/tensors.tsv"))) == len(tags)
    assert list(log.directory.parent.iterdir()) == [log.directory]
    assert list(log.directory.rglob("*tfevents*")) == [log.writer.path]


def test_the_name_holds_nothing_that_would_break_the_projectors_urls(log):
    log.writer.write_embedding("q&a #1+\n5% %41", 0, VECTORS)
    assert entries(log.directory)[0].tensor_name == "q\uff06a \uff031\uff0b\u240a5% \uff0541:00000"


def test_a_second_run_keeps_earlier_embeddings_and_replaces_its_own(tmp_path):
    (tmp_path / CONFIG).write_text('embeddings { tensor_name: "theirs" tensor_shape: 4 }')
    for step, scale in [(1, 1), (2, 1), (1, -1)]:
        with EventWriter(tmp_path) as writer:
            writer.write_embedding("words", step, scale * VECTORS)
    theirs, second, first = entries(tmp_path)
    assert (theirs.tensor_shape, second.tensor_name) == ([4], "words:00002")
    np.testing.assert_array_equal(vectors_of(tmp_path, first), -VECTORS)


def test_the_config_is_parsed_only_when_someone_else_has_changed_it(log, monkeypatch):
    parse, parsed = text_format.Parse, []
    log.writer.write_embedding("words", 0, VECTORS)
    with monkeypatch.context() as patch:
        patch.setattr(text_format, "Parse", lambda *args: parsed.append(1) or parse(*args))
        for step in (1, 2, 0, 2, 3):
            log.writer.write_embedding("words", step, VECTORS, images=np.zeros((3, 5, 5)))
        assert not parsed
        config = log.directory / CONFIG
        config.write_text('embeddings { tensor_name: "words:00004" }\n' + config.read_text())
        for step in (4, 5):
            log.writer.write_embedding("words", step, VECTORS)
        assert len(parsed) == 1
    assert [int(entry.tensor_name[6:]) for entry in entries(log.directory)] == [1, 0, 2, 3, 4, 5]


def test_a_damaged_config_is_set_aside(log):
    (log.directory / CONFIG).write_text("embeddings { tensor")
    with pytest.warns(AsynclogWarning, match="could not be parsed"):
        log.writer.write_embedding("words", 0, VECTORS)
    assert len(entries(log.directory)) == 1
    assert (log.directory / f"{CONFIG}.damaged").read_text() == "embeddings { tensor"


def test_a_url_log_directory_gets_the_files(tmp_path):
    for step in (1, 2):
        with EventWriter(f"file://{tmp_path}/run", spool_dir=tmp_path / "spool") as writer:
            writer.write_embedding("a/b?", step, VECTORS)
    found = entries(tmp_path / "run")
    assert [vectors_of(tmp_path / "run", entry).shape for entry in found] == [(3, 2)] * 2


@pytest.mark.parametrize(("max_side", "cell"), [(8192, [10, 6]), (10, [5, 3])])
def test_the_sprite_is_a_square_grid_that_the_projector_can_load(log, monkeypatch, max_side, cell):
    monkeypatch.setattr(embedding, "_MAX_SPRITE_SIDE", max_side)
    images = np.array([10, 20, 30])[:, None, None, None] * np.ones((3, 3, 6, 10), int)
    log.writer.write_embedding("words", 0, VECTORS, images=images)
    (entry,) = entries(log.directory)
    sheet = np.asarray(Image.open(log.directory / entry.sprite.image_path))
    assert entry.sprite.single_image_dim == cell
    np.testing.assert_array_equal(sheet[..., 0], np.kron([[10, 20], [30, 0]], np.ones(cell[::-1])))


def test_values_that_are_not_finite_become_zero_with_a_warning(log):
    with pytest.warns(AsynclogWarning, match="written as 0"):
        log.writer.write_embedding("words", 0, [[np.nan, 1], [2, 1e300]])
    assert vectors_of(log.directory, entries(log.directory)[0]).tolist() == [[0, 1], [2, 0]]


def test_bad_input_is_refused(log):
    call = "write_embedding", "e", 0
    log.refuses(r"'e'.*\(points, dimensions\), not \(3,\)", *call, [1, 2, 3])
    log.refuses(r"not \(0, 2\)", *call, np.empty((0, 2)))
    log.refuses("2 labels for 3 vectors", *call, VECTORS, labels=["a", "b"])
    log.refuses("list for the labels", *call, VECTORS, labels="abc")
    log.refuses("2 images for 3 vectors", *call, VECTORS, images=np.zeros((2, 5, 5)))


def test_a_stream_has_no_place_for_the_files():
    with (
        EventWriter.from_writer(io.BytesIO()) as writer,
        pytest.raises(InvalidValueError, match="a stream has none"),
    ):
        writer.write_embedding("words", 0, VECTORS)
