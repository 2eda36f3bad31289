"""RecBuilder and ImageRecordDataset."""

import pickle
import shutil

import numpy as np
import pytest

from asynclog import CorruptDataError, InvalidValueError, WriteError, WriterClosedError
from asynclog.recordio import (
    ImageRecordDataset,
    MXIndexedRecordIO,
    RecBuilder,
    pack,
    pack_img,
    unpack,
    unpack_img,
)
from tests.datasets.support import (
    FILES,
    GOLDEN,
    MANIFEST,
    SmallDisk,
    largest_difference,
    payloads_of,
)

DATASETS = MANIFEST["datasets"]
FACE = np.full((8, 8, 3), (0, 0, 255), np.uint8)


def labels_in(path):
    with ImageRecordDataset(path) as dataset:
        return [label for _, label in dataset]


def open_records(directory, flag="r"):
    return MXIndexedRecordIO(directory / "train.idx", directory / "train.rec", flag)


def replay(name, directory):
    """Make the calls that made the golden dataset."""
    entry, payloads = DATASETS[name], iter(payloads_of(f"{name}/train.rec"))

    def image(colour):
        body = unpack(next(payloads))[1]
        if colour.endswith(".png"):
            return body
        return np.full(entry["input_shape"], MANIFEST["colours_bgr"][colour], np.uint8)

    with RecBuilder(directory, **entry["kwargs"]) as builder:
        for method, first, *rest in entry["calls"]:
            given = [image(each) for each in first] if method == "add" else image(first)
            getattr(builder, method)(given, *rest)


@pytest.mark.parametrize("name", ["insightface/add", "insightface/add_image"])
def test_builds_what_insightface_builds(name, tmp_path):
    replay(name, tmp_path)
    assert (tmp_path / "property").read_bytes() == (GOLDEN / name / "property").read_bytes()
    assert (tmp_path / "train.meta").read_bytes() == (GOLDEN / name / "train.meta").read_bytes()
    with open_records(tmp_path) as ours, open_records(GOLDEN / name) as theirs:
        assert ours.keys == theirs.keys
        for found, expected in zip(ours, theirs, strict=True):
            np.testing.assert_equal(unpack(found)[0], unpack(expected)[0])
            assert largest_difference(unpack_img(found)[1], unpack_img(expected)[1]) <= 3


def test_close_finishes_the_files_and_ends_the_builder(tmp_path):
    builder = RecBuilder(tmp_path / "new" / "faces")
    builder.add([FACE])
    builder.close()
    builder.close()
    assert labels_in(builder.path) == [0]
    with pytest.raises(WriterClosedError):
        builder.add([FACE])
    assert (builder.widx, builder.wlabel, builder.max_label, len(builder.meta)) == (1, 1, 0, 1)


def test_an_empty_dataset(tmp_path):
    RecBuilder(tmp_path).close()
    assert (tmp_path / "property").read_text() == "0,112,112\n0\n"
    assert labels_in(tmp_path) == []


def test_add_does_not_lower_the_number_of_classes(tmp_path):
    replay("insightface/mixed_bug", tmp_path)
    assert labels_in(tmp_path) == [9, 0]
    assert (tmp_path / "property").read_text() == "10,112,112\n2\n"


def test_add_never_reuses_the_class_of_add_image(tmp_path):
    with RecBuilder(tmp_path) as builder:
        for label in (0, 2.0, 3):
            builder.add_image(FACE, label)
        builder.add([FACE])
        builder.add(np.stack([FACE, FACE]))
    assert labels_in(tmp_path) == [0, 2, 3, 1, 4, 4]


def test_tuple_and_array_labels_work_and_the_pickle_needs_no_numpy(tmp_path):
    with RecBuilder(tmp_path) as builder:
        for label in (np.int64(1), (2, 0.5), np.array([3, 7]), np.float32(4)):
            builder.add_image(FACE, label)
    assert labels_in(tmp_path) == [1, 2, 3, 4]
    meta = (tmp_path / "train.meta").read_bytes()
    assert b"numpy" not in meta
    assert repr([each["image_classes"] for each in pickle.loads(meta)]) == "[[1], [2], [3], [4.0]]"


@pytest.mark.parametrize(
    ("method", "arguments"),
    [("add", [imgs]) for imgs in ([FACE, "x.jpg"], [FACE, b"junk"], [], FACE, FACE[0], b"ab", 3)]
    + [("add_image", [FACE, label]) for label in (None, "3", [], 25130987, float("nan"))]
    + [("add_image", [b"", [1, 2]])],
)
def test_a_refused_call_leaves_no_trace(method, arguments, tmp_path):
    with RecBuilder(tmp_path) as builder:
        with pytest.raises(InvalidValueError):
            getattr(builder, method)(*arguments)
        builder.add(face for face in [FACE])
    assert labels_in(tmp_path) == [0]
    assert builder.meta == [{"image_index": 0, "image_classes": [0]}]


def test_a_full_disk_does_not_split_an_identity(tmp_path):
    large = unpack(pack_img((0, 0, 0, 0), np.zeros((400, 400, 3), np.uint8), img_fmt=".bmp"))[1]
    with RecBuilder(tmp_path) as builder:
        output = builder.writer._outputs[0]._output
        file, output._stream = output._stream, SmallDisk(0)
        with pytest.raises(WriteError):
            builder.add([large, large])
        output._stream = file
        builder.add([FACE])
    assert labels_in(tmp_path) == [0, 0, 1]


def test_a_list_label_on_the_first_image_gets_the_header_that_insightface_expects(tmp_path):
    replay("insightface/list_label_first", tmp_path)
    with open_records(tmp_path) as records:
        end = int(unpack(records.read_idx(0))[0].label[0])
        labels = [unpack(records.read_idx(key))[0].label.tolist() for key in range(1, end)]
    assert labels == [[3, 1], [0, 1], [1, 1], [2, 1]]
    assert labels_in(tmp_path) == [3, 0, 1, 2]
    assert (tmp_path / "property").read_text() == "4,112,112\n4\n"


@pytest.mark.parametrize("name", ["train.rec", "train.idx", "train.meta", "property"])
def test_an_existing_dataset_is_refused_and_untouched(name, tmp_path):
    (tmp_path / name).write_text("mine")
    with pytest.raises(FileExistsError, match=name):
        RecBuilder(tmp_path)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]


@pytest.mark.parametrize("name", DATASETS)
def test_reads_every_layout(name):
    entry = DATASETS[name]
    loaded = entry["mxfacedataset"]
    colours = dict(zip(loaded["keys"], loaded["top_left_rgb"], strict=True))
    with ImageRecordDataset(GOLDEN / name) as dataset:
        assert dataset.keys.tolist() == entry["image_keys"]
        assert repr([label for _, label in dataset]) == repr(entry["image_labels"])
        for key, (image, _) in zip(dataset.keys, dataset, strict=True):
            assert (image.dtype, image.shape[2:], image.flags.writeable) == (np.uint8, (3,), True)
            if key in colours:
                assert largest_difference(image[0, 0], np.array(colours[key], np.uint8)) <= 3


def test_gray_alpha_and_rotated_images_all_come_as_upright_rgb(tmp_path):
    records = FILES["recordio/images_foreign.rec"]["records"]
    with open_records(tmp_path, "w") as writer:
        for key, payload in enumerate(payloads_of("recordio/images_foreign.rec")):
            writer.write_idx(key, payload)
    shapes = [list(image.shape) for image, _ in ImageRecordDataset(tmp_path)]
    assert shapes == [record["unpack_img"]["1"]["shape"] for record in records]


@pytest.mark.parametrize("error", [-1, 0, 1])
def test_a_header_rounded_by_float32_still_gives_exactly_the_images(error, tmp_path):
    with open_records(tmp_path, "w") as writer:
        for key in (1, 2, 3):
            writer.write_idx(key, pack_img((0, key, key, 0), FACE))
        for key, label in ((4, [1, 3]), (5, [3, 4]), (0, [4 + error, 6])):
            writer.write_idx(key, pack((0, label, key, 0), b""))
    assert labels_in(tmp_path) == [1, 2, 3]


def test_transform_all_labels_indexing_and_pickling():
    path = GOLDEN / "insightface/add_image/train.rec"
    with ImageRecordDataset(path, np.shape, all_labels=True) as dataset:
        shape, labels = pickle.loads(pickle.dumps(dataset))[np.int64(-2)]
        assert (shape, labels.tolist()) == ((8, 12, 3), [2, 0.5, -1])
        assert dataset[0][1].tolist() == [5]
        with pytest.raises(IndexError):
            dataset.__getitem__(4)


def test_a_bad_sample_names_its_file_offset_and_key(tmp_path):
    with open_records(tmp_path, "w") as writer:
        writer.write_idx(7, pack_img((0, 0.5, 7, 0), FACE))
        writer.write_idx(8, pack((0, 0, 8, 0), b"junk"))
    dataset = ImageRecordDataset(tmp_path)
    assert dataset[0][1] == 0.5
    with pytest.raises(CorruptDataError, match=rf"train\.rec, offset {writer.idx[8]}: key 8: "):
        dataset[1]


def test_the_pickle_of_a_dataset_is_never_loaded(tmp_path, monkeypatch):
    shutil.copytree(GOLDEN / "insightface/add", tmp_path / "faces")
    (tmp_path / "faces/train.meta").write_bytes(b"cbuiltins\nopen\n(Vunpickled\nVw\ntR.")
    monkeypatch.chdir(tmp_path)
    assert len(labels_in("faces")) == 6
    assert not (tmp_path / "unpickled").exists()


def test_missing_and_ambiguous_files_are_named(tmp_path):
    with pytest.raises(FileNotFoundError, match=r"No \.rec file"):
        ImageRecordDataset(tmp_path)
    (tmp_path / "a.rec").touch()
    with pytest.raises(FileNotFoundError, match="build_index"):
        ImageRecordDataset(tmp_path)
    (tmp_path / "b.rec").touch()
    with pytest.raises(InvalidValueError, match=r"'a.rec', 'b.rec'"):
        ImageRecordDataset(tmp_path)
