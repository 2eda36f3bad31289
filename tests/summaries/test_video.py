import numpy as np
import pytest
from PIL import Image

from asynclog import AsynclogWarning
from tests.summaries.gifs import play

CLIP = np.random.default_rng(0).integers(0, 256, (5, 8, 10, 3), np.uint8)


def reusing_one_buffer():
    buffer = np.empty_like(CLIP[0])
    for frame in CLIP:
        buffer[:] = frame
        yield buffer


@pytest.mark.parametrize(
    ("frames", "options"),
    [
        (CLIP, {}),
        (CLIP.transpose(0, 3, 1, 2) / 255, {}),
        (CLIP.astype(np.int64), {}),
        (list(CLIP), {"layout": "HWC"}),
        (CLIP.transpose(3, 0, 1, 2), {"layout": "CTHW"}),
        (CLIP / 127.5 - 1, {"value_range": (-1, 1)}),
        ([Image.fromarray(frame) for frame in CLIP], {}),
        ([Image.fromarray(CLIP[0]).convert("RGBA"), *map(Image.fromarray, CLIP[1:])], {}),
        (reusing_one_buffer(), {}),
    ],
)
def test_frames_with_few_colours_come_back_exactly(log, frames, options):
    log.writer.write_video("clip", 1, frames, fps=10, **options)
    shown, durations = play(log.value())
    np.testing.assert_array_equal(shown, CLIP)
    assert durations == [100] * 5


@pytest.mark.parametrize("count", [1, 5])
def test_grey_frames(log, count):
    log.writer.write_video("clip", 1, CLIP[:count, ..., 0], fps=10)
    np.testing.assert_array_equal(play(log.value())[0], CLIP[:count, ..., [0, 0, 0]])


def test_many_colours_come_back_nearly(log):
    y, x = np.mgrid[:64, :64]
    clip = np.array([np.dstack([4 * x, 4 * y, 0 * x + blue]) for blue in (0, 200)], np.uint8)
    log.writer.write_video("clip", 1, clip, fps=10)
    assert np.abs(play(log.value())[0] - clip.astype(int)).mean() < 5


@pytest.mark.parametrize("fps", [0.5, 24, 30, 60, 120])
def test_a_clip_takes_its_true_time_in_a_browser(log, fps):
    log.writer.write_video("clip", 1, np.arange(120).reshape(120, 1, 1), fps=fps)
    shown, durations = play(log.value())
    assert sum(durations) == 120_000 / fps
    assert min(durations) >= 20
    assert (shown[0].max(), shown[-1].max()) == (0, 119)


def test_values_out_of_range_warn(log):
    with pytest.warns(AsynclogWarning, match="value_range="):
        log.writer.write_video("clip", 1, np.full((1, 5, 5), 2.0), fps=1)
    assert play(log.value())[0].min() == 255


@pytest.mark.parametrize(
    ("frames", "fps", "message"),
    [
        (CLIP, 0, "'clip'.*fps=0"),
        (CLIP, np.nan, "fps=nan"),
        (np.zeros((2, 3, 10, 3)), 1, "ambiguous; pass layout='THWC' or 'TCHW'"),
        (np.zeros((2, 9, 9, 9)), 1, "no axis of 1 to 4 channels"),
        (np.zeros((9, 9)), 1, "none of"),
        (np.zeros((1, 1, 70_000)), 1, "65,535 pixels a side"),
        ([], 1, "no pictures"),
        ([CLIP[0], CLIP[0, :6]], 1, "picture 1 is uint8 of shape"),
        ([CLIP[0], CLIP[0] / 255], 1, "picture 1 is float64"),
        ("clip.mp4", 1, "list of pictures"),
    ],
)
def test_bad_input_is_refused(log, frames, fps, message):
    log.refuses(message, "write_video", "clip", 1, frames, fps=fps)
