"""The caller takes a snapshot, and the writer's thread does the rest in slices."""

import io
import threading
import tracemalloc

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image, ImageFile

from asynclog import AsynclogWarning, EventWriter, read_values
from asynclog._summaries import (
    audio,
    binned_histogram,
    embedding,
    histogram,
    hparams,
    image,
    montage,
    pacing,
    pr_curve,
    tensor,
    text,
    video,
)
from asynclog._summaries.inputs import pillow
from tests.support.logs import pixels_of, values_of

PHOTO = np.random.default_rng(0).integers(0, 256, (90, 120, 3), np.uint8)


def encoded(draft):
    draft = draft.snapshot()
    return b"".join(draft.make_body(lambda *_: None, *draft.inputs))


def file_of(picture, format):
    file = io.BytesIO()
    Image.fromarray(picture).save(file, format)
    return file.getvalue()


@pytest.fixture
def queued(tmp_path):
    """A writer that encodes nothing until it is flushed."""
    with EventWriter(tmp_path, auto_flush=False, flush_interval=3600) as writer:
        yield writer


@pytest.fixture
def decoders(monkeypatch):
    """The threads on which Pillow decodes a file."""
    threads, load = [], ImageFile.ImageFile.load

    def spy(picture):
        if picture.tile:
            threads.append(threading.current_thread())
        return load(picture)

    monkeypatch.setattr(ImageFile.ImageFile, "load", spy)
    return threads


@settings(derandomize=True, max_examples=60, deadline=None, database=None)
@given(st.text(st.sampled_from([*" \t\n<&aé", "\ud83d"]), max_size=60), st.integers(1, 7))
def test_text_is_the_same_however_it_is_sliced(typed, size):
    def drafts():
        table = text.table_draft("a", [[typed], [typed * 30]], [typed])
        return [text.draft("a", typed, True), text.draft("a", typed, False), table]

    whole = [*map(encoded, drafts())]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(text, "_SLICE_CHARACTERS", size)
        patch.setattr(pacing, "_PART_BYTES", 16)
        assert [*map(encoded, drafts())] == whole


@pytest.mark.parametrize("dtype", ["f2", "f4", ">f8", "g", "i1", "u8", "?", "c16", "m8[s]", "U4"])
def test_an_array_gives_the_table_that_its_cells_give(dtype):
    array = (np.random.default_rng(0).random((4, 3)) * 100).astype(dtype)
    strings = [[str(cell) for cell in row] for row in array]
    expected = encoded(text.table_draft("a", strings, [0, 1, 2]))
    assert encoded(text.table_draft("a", array, [0, 1, 2])) == expected
    assert encoded(text.table_draft("a", dict(enumerate(array.T)), None)) == expected


def test_a_record_of_a_structured_array_is_one_cell_with_its_own_digits(log):
    records = np.array([(1, 0.1), (2, 3)], "i4,f4")
    log.writer.write_table("a", 0, {"x": records})
    log.writer.write_embedding("b", 0, np.eye(2), labels=records, columns=["x"])
    assert log.values()["a"] == [["x"], ["(1, 0.1)"], [str(records[1])]]
    assert (log.directory / "00000/b/metadata.tsv").read_text().startswith("(1, 0.1)\n")


def test_changing_a_table_after_the_call_changes_nothing(queued, tmp_path):
    array, numbers, inner = np.eye(2), [1, 2], [3]
    queued.write_table("array", 0, array)
    queued.write_table("columns", 0, {"a": array[0], "b": numbers, "c": [inner, None]})
    array[:], numbers[0], inner[0] = 9, 9, 9
    queued.flush()
    assert [value.value for value in read_values(tmp_path)] == [
        [["1.0", "0.0"], ["0.0", "1.0"]],
        [["a", "b", "c"], ["1.0", "1", "[3]"], ["0.0", "2", ""]],
    ]


def test_numbers_that_pass_the_limit_of_characters_drop_their_table(log, monkeypatch):
    monkeypatch.setattr(text, "MAX_CHARACTERS", 20)
    with pytest.warns(AsynclogWarning, match="dropped.*over the limit of 20"):
        log.writer.write_table("a", 0, np.full((2, 2), 0.123456))
    assert log.values() == {}


def test_an_integer_too_long_to_print_is_refused_at_the_call(log):
    log.refuses("16,610 bits", "write_table", "a", 0, [[10**5000]])


@pytest.mark.parametrize("format", ["PNG", "JPEG", "GIF", "TIFF"])
def test_an_opened_file_is_decoded_on_our_thread(queued, tmp_path, decoders, monkeypatch, format):
    monkeypatch.setattr(pillow, "_STRIP_PIXELS", 1000)
    path = tmp_path / "photo"
    path.write_bytes(data := file_of(PHOTO, format))
    with Image.open(path) as picture:
        queued.write_image("image", 0, picture)
        queued.write_video("video", 0, [picture], fps=1)
    path.write_bytes(b"")
    path.unlink()
    queued.flush()
    assert len(decoders) == 2
    assert threading.current_thread() not in decoders
    shown = pixels_of(values_of(tmp_path)[0].image.encoded_image_string)
    np.testing.assert_array_equal(shown, Image.open(io.BytesIO(data)).convert("RGB"))


def test_an_opened_image_can_still_be_read_and_changed_after_the_call(queued, tmp_path):
    picture = Image.open(io.BytesIO(file_of(PHOTO, "PNG")))
    for step in range(3):
        queued.write_image("a", step, picture)
        picture.paste((step, step, step), (0, 0, 120, 90))
    queued.flush()
    first, second, third = (pixels_of(v.image.encoded_image_string) for v in values_of(tmp_path))
    np.testing.assert_array_equal(first, PHOTO)
    assert (second.max(), third.min(), third.max()) == (0, 1, 1)


def test_a_jpeg_in_draft_mode_keeps_its_smaller_size(written):
    picture = Image.open(io.BytesIO(file_of(np.tile(PHOTO, (2, 2, 1)), "JPEG")))
    picture.draft("L", (120, 90))
    shown = pixels_of(written("image", picture).image.encoded_image_string)
    assert shown.shape == (90, 120)
    np.testing.assert_array_equal(shown, picture)


@pytest.mark.parametrize("format", ["PNG", "JPEG", "GIF", "TIFF"])
def test_a_cut_file_is_reported_and_dropped(log, format):
    with pytest.warns(AsynclogWarning, match="'a'.*dropped.*truncated"):
        log.writer.write_image("a", 0, Image.open(io.BytesIO(file_of(PHOTO, format)[:3000])))
    assert (log.values(), log.writer.stats().dropped) == ({}, 1)


def test_a_decoded_image_needs_its_file_no_more(written):
    with io.BytesIO() as file:
        Image.fromarray(PHOTO).save(file, "TIFF", compression="tiff_lzw")
        picture = Image.open(file)
        picture.load()
    shown = pixels_of(written("image", picture).image.encoded_image_string)
    np.testing.assert_array_equal(shown, PHOTO)


def test_a_damaged_file_costs_only_its_own_event(log):
    data = bytearray(file_of(PHOTO, "PNG"))
    data[41:50] = bytes(9)
    with pytest.warns(AsynclogWarning, match="'a'.*dropped"):
        log.writer.write_image("a", 0, Image.open(io.BytesIO(data)))
    log.writer.write_scalar("after", 0, 1)
    assert log.values() == {"after": 1}


def test_changing_a_list_of_frames_after_the_call_changes_nothing():
    frames = [PHOTO.copy(), PHOTO[::-1].copy()]
    expected = encoded(video.draft("a", np.stack(frames), 1, None, None))
    draft = video.draft("a", frames, 1, None, None).snapshot()
    frames.pop()[:] = 0
    assert encoded(draft) == expected


@pytest.mark.parametrize("size", [1, 4, 5, 11])
def test_vectors_are_the_same_however_they_are_sliced(log, monkeypatch, size):
    monkeypatch.setattr(embedding, "_SLICE_NUMBERS", size)
    vectors, expected = np.random.default_rng(0).random((3, 5), np.float32), io.BytesIO()
    log.writer.write_embedding("a", 0, vectors)
    np.savetxt(expected, vectors, "%.9g", "\t")
    assert (log.directory / "00000/a/tensors.tsv").read_bytes() == expected.getvalue()


def test_a_pr_curve_is_the_same_however_it_is_sliced(monkeypatch):
    scores = np.random.default_rng(0).random(50)
    scores[7:14] = np.nan
    draft = pr_curve.draft("a", scores > 0.3, scores, 11, np.arange(50))
    whole = encoded(draft)
    monkeypatch.setattr(pr_curve, "_SLICE_SCORES", 7)
    assert encoded(draft) == whole


def test_many_hparams_are_one_session(log):
    config = {f"key{index}": index for index in range(2 * hparams._SLICE_ENTRIES + 1)}
    log.writer.write_hparams(config)
    assert log.value() == config


def test_a_tensor_is_written_from_its_snapshot():
    draft = tensor.draft("a", PHOTO).snapshot()
    content = max(draft.make_body(None, *draft.inputs), key=len)
    assert np.shares_memory(np.asarray(content), draft.inputs[1])


def test_work_pauses_once_it_has_had_its_turn(monkeypatch):
    done, pauses = [], []
    monkeypatch.setattr(pacing, "monotonic", lambda: len(done) * 0.4 * pacing._TURN_SECONDS)
    monkeypatch.setattr(pacing, "sleep", lambda _: pauses.append(len(done)))
    for item in pacing.paced(range(7)):
        done.append(item)
    assert pauses == [3, 6]


@pytest.mark.parametrize("dtype", [np.float32, np.int64, np.uint8])
@pytest.mark.parametrize(
    "make_draft",
    [
        lambda zeros: histogram.draft("a", zeros),
        lambda zeros: binned_histogram.draft("a", zeros, "tensorflow", None),
        lambda zeros: image.draft("a", zeros[0], None, None, "png"),
        lambda zeros: image.list_draft("a", zeros, None, None, "png"),
        lambda zeros: montage.grid_draft("a", zeros),
        lambda zeros: video.draft("a", zeros, 1, None, None),
        lambda zeros: audio.draft("a", zeros.reshape(-1), 8000, None),
        lambda zeros: tensor.draft("a", zeros),
    ],
)
def test_a_draft_copies_no_array(make_draft, dtype):
    zeros = np.broadcast_to(dtype(0), (2, 4000, 4000, 3))
    make_draft(zeros[:, :9, :9].copy())  # for its imports
    tracemalloc.start()
    try:
        assert len(make_draft(zeros)) >= zeros[0].nbytes
        assert tracemalloc.get_traced_memory()[1] < 2**16
    finally:
        tracemalloc.stop()
