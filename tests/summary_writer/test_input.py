"""Input that PyTorch takes, or gets wrong. The comparison with PyTorch itself is in peers."""

import threading
import time

import numpy as np
import pytest

from asynclog import AsynclogWarning, SummaryWriter, read_scalars, read_values
from asynclog._summaries.inputs import pixels as picture_inputs
from tests.summaries.gifs import play


@pytest.fixture
def writer(tmp_path):
    with SummaryWriter(tmp_path) as writer:
        yield writer


def written(writer):
    writer.flush()
    return list(read_values(writer.log_dir))


@pytest.mark.parametrize(
    ("step", "expected"), [(None, 0), (3.0, 3), (np.float32(3), 3), (np.array([3]), 3), ("3", 3)]
)
def test_steps_that_are_whole(writer, step, expected):
    writer.add_scalar("a", "1.5", step)
    assert [(value.step, value.value) for value in written(writer)] == [(expected, 1.5)]


def test_a_fractional_step_is_cut_with_one_warning(writer):
    with pytest.warns(AsynclogWarning, match="2.7 is not whole") as warnings:
        writer.add_scalar("a", 1, 2.7)
        writer.add_scalar("a", 1, 13.5)
    assert [warning.filename for warning in warnings] == [__file__]
    assert [value.step for value in written(writer)] == [2, 13]


def test_a_wall_time_in_another_unit_is_converted(writer):
    start = time.time()
    for walltime, message in [(1.7e12, "milliseconds"), (1.7e15, "micro"), (np.nan, "present")]:
        with pytest.warns(AsynclogWarning, match=message):
            writer.add_scalar("a", 1, 0, walltime)
    *converted, now = [value.wall_time for value in written(writer)]
    assert converted == [1.7e9, 1.7e9]
    assert now >= start


def test_a_tag_that_is_taken_or_empty_gets_another(writer):
    writer.add_scalar("w", 1, 0)
    with pytest.warns(AsynclogWarning, match="written under 'w/histogram'"):
        writer.add_histogram("w", [1, 2], 0)
    writer.add_histogram("w", [1, 2], 1)
    with pytest.warns(AsynclogWarning, match="written under 'scalar'"):
        writer.add_scalar("", 1, 0)
    assert [value.tag for value in written(writer)] == ["w", *["w/histogram"] * 2, "scalar"]


@pytest.mark.parametrize(
    ("method", "args", "message"),
    [
        ("add_scalar", ("a", "fast", 1), "real numbers"),
        ("add_scalar", ("a", [1, 2], 1, None, True), "one number"),
        ("add_scalar", ("a", 1, float("nan")), "whole number"),
        ("add_scalar", ("a", 1, 2**63), "64-bit"),
        ("add_scalar", (["a"], 1, 1), "a tag is a string"),
        ("add_scalars", ("a", [1]), "mapping"),
        ("add_hparams", ([1], {}), "mapping"),
        ("add_histogram", ("a", [1], 0, "nope"), "bins='nope'"),
        ("add_histogram", ("a", [1], 0, 10**9), "count up to"),
        ("add_histogram", ("a", [np.nan]), "without finite values"),
        ("add_histogram", ("a", [5], 0, [0, 1]), "inside its bins"),
        ("add_histogram_raw", ("a", 0, 1, 1, 1, 1, [1, 2], [1]), "1 counts for 2 limits"),
        ("add_image", ("a", np.zeros((8, 8, 3))), "8 channels"),
        ("add_image_with_boxes", ("a", np.zeros((3, 8, 8)), [1, 2]), "boxes have the shape"),
        ("add_video", ("a", np.zeros((2, 3, 8, 8))), "does not fit"),
        ("add_audio", ("a", []), "some samples"),
        ("add_text", ("a", 5), "text is a string"),
        ("add_pr_curve", ("a", [0, 1], [-3, 4]), "logits"),
        ("add_pr_curve_raw", ("a", *[[1, 2]] * 5, [1]), "differ in shape"),
        ("add_mesh", ("a", np.eye(3), None, [[0, 1, 7]]), "3 vertices"),
        ("add_embedding", (np.eye(3), ["a"]), "1 labels"),
        ("add_custom_scalars_marginchart", (["a"],), "Margin"),
        ("add_custom_scalars_multilinechart", (["("],), "Multiline"),
        ("add_tensor", ("a", "text"), "booleans or numbers"),
    ],
)
def test_what_cannot_be_written_warns_once(writer, method, args, message):
    with pytest.warns(AsynclogWarning, match=message) as warnings:
        for _ in range(2):
            getattr(writer, method)(*args)
            writer.flush()
    assert (len(warnings), written(writer)) == (1, [])


@pytest.mark.parametrize(
    ("pixels", "expected"), [([0, 10, 128, 255], [0, 10, 128, 255]), ([0, 1], [0, 255])]
)
def test_wide_integers_are_pixel_values_unless_they_are_a_mask(writer, pixels, expected):
    writer.add_image("a", np.array([pixels]), dataformats="HW")
    assert written(writer)[0].value.to_array().ravel().tolist() == expected


def test_the_caller_does_not_scan_wide_integers_for_a_mask(writer, monkeypatch):
    threads, resolve = set(), picture_inputs.resolve_range

    def spy(array, value_range):
        threads.add(threading.current_thread())
        return resolve(array, value_range)

    monkeypatch.setattr(picture_inputs, "resolve_range", spy)
    masks = np.ones((2, 3, 8, 8), np.int64)
    writer.add_images("array", masks)
    writer.add_images("list", list(masks))
    masks[1] = 100  # one bright frame makes the whole clip a picture
    writer.add_video("video", masks[None])
    assert [value.value.to_array().max() for value in written(writer)[:2]] == [255, 255]
    frames, _ = play(written(writer)[2].value)
    assert [np.max(frame) for frame in frames] == [1, 100]
    assert threads
    assert threading.current_thread() not in threads


def test_int16_audio_keeps_its_samples(writer):
    samples = np.int16([0, 100, -20000, 30000])
    writer.add_audio("a", samples[None, None], sample_rate=8000.2)
    assert written(writer)[0].value.data[44:] == samples.tobytes()


def test_histograms_count_every_finite_value(writer):
    with pytest.warns(AsynclogWarning, match="2 NaN or infinite"):
        writer.add_histogram("a", [-1e200, 1, 1e30, np.nan, np.inf])
        (value,) = written(writer)
    assert (value.value.counts.sum(), value.value.left[0], value.value.right[-1]) == (
        3,
        -1e200,
        1e30,
    )


def test_boxes_are_drawn_and_the_image_is_scaled(writer):
    image, box = np.zeros((1, 40, 40)), [30, 30, 5, 5]
    writer.add_image_with_boxes("plain", image, [box])
    writer.add_image_with_boxes("label", image, np.array([box]), labels="é")
    with pytest.warns(AsynclogWarning) as warnings:
        boxes = [[np.nan] * 4, [-1e30, -9, np.inf, 99]]
        writer.add_image_with_boxes("none", image, boxes, rescale=2, labels=["a"])
        plain, labelled, none = (value.value.to_array() for value in written(writer))
    outline = np.zeros((40, 40, 3))
    outline[5:31, 5:31, 0], outline[7:29, 7:29] = 255, 0
    np.testing.assert_array_equal(plain, outline)
    assert labelled[7:29, 7:29].any()
    assert (none.shape, none.any(), len(warnings)) == ((80, 80, 3), False, 2)


def test_clips_play_side_by_side(writer):
    levels = np.arange(10, 110, 10, dtype=np.uint8).reshape(5, 2, 1, 1, 1)
    writer.add_video("a", levels, fps=5)
    frames, durations = play(written(writer)[0].value)
    assert frames[1, ..., 0].tolist() == [[20, 40, 60, 80], [100, 0, 0, 0]]
    assert durations == [200, 200]


def test_double_precision_is_kept_with_a_warning(writer):
    with pytest.warns(AsynclogWarning, match="load_fast=false"):
        writer.add_scalar("a", 0.1, 0, new_style=True, double_precision=True)
        assert written(writer)[0].value == 0.1


def test_a_link_in_the_directory_is_followed_as_the_system_follows_it(tmp_path):
    (tmp_path / "far" / "away").mkdir(parents=True)
    (tmp_path / "link").symlink_to(tmp_path / "far" / "away")
    with SummaryWriter(tmp_path / "link" / ".." / "run") as writer:
        writer.add_scalar("x", 1.0, 0)
        writer.add_scalars("y", {"a": 1.0}, 0)
    assert set(read_scalars(tmp_path / "far")) == {"run", "run/y_a"}


def test_images_from_a_generator_survive_a_tag_that_is_taken(tmp_path):
    with SummaryWriter(tmp_path) as writer, pytest.warns(AsynclogWarning, match="x/image"):
        writer.add_scalar("x", 1.0, 0)
        writer.add_images("x", (np.zeros((3, 5, 6)) for _ in range(2)), 0)
    (grid,) = read_values(tmp_path, tags=["x/image"])
    assert grid.value.to_array().shape == (5, 12, 3)
