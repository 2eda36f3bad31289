"""A queued event holds no more than it counts for, and input past a limit holds nothing."""

import contextlib
import gc
import io
import itertools
import tracemalloc

import numpy as np
import pytest
from PIL import Image

from asynclog import InvalidValueError
from asynclog._summaries import (
    audio,
    binned_histogram,
    embedding,
    histogram,
    hparams,
    image,
    layout,
    mesh,
    montage,
    pr_curve,
    scalar,
    tensor,
    text,
    video,
)


def noise(*shape):
    return np.random.default_rng(0).integers(0, 256, shape, np.uint8)


def opened(picture):
    Image.fromarray(picture).save(file := io.BytesIO(), "PNG")
    return Image.open(file)


def embedded():
    labels = [f"é{index}" for index in range(200)]
    vectors = noise(200, 20).astype(np.float16) / -7777
    return embedding.draft("a", vectors, labels, None, noise(200, 8, 8), None, None)


DRAFTS = {
    "audio": lambda: audio.draft("a", noise(9000), 8000, None),
    "histogram": lambda: histogram.draft("a", noise(200)),
    "ladder": lambda: binned_histogram.draft("a", [-1e19, 1e19], "tensorflow", None),
    "bins": lambda: binned_histogram.draft("a", [0, 1], 10_000, None),
    "embedding": embedded,
    "hparams": lambda: hparams.draft({f"key{index}": 1.0 for index in range(300)}),
    "one hparam": lambda: hparams.draft({"a": 1.0}),
    "image": lambda: image.draft("a", noise(9000, 1), None, None, "png"),
    "small images": lambda: image.list_draft("a", noise(200, 2, 2), None, None, "png"),
    "small JPEGs": lambda: image.list_draft("a", noise(50, 8, 8, 3), None, None, "jpeg"),
    "JPEG": lambda: image.draft("a", noise(200, 200) > 127, None, None, "jpeg"),
    "long tags": lambda: image.list_draft("é" * 9000, noise(9, 2, 2), None, None, "png"),
    "grid": lambda: montage.grid_draft("a", noise(9, 64, 64, 3)),
    "boxes": lambda: montage.boxes_draft("a", noise(1, 40, 40, 1), [], None, 4),
    "layout": lambda: layout.draft({"a": {f"chart{index}": ["tag"] for index in range(300)}}),
    "mesh": lambda: mesh.draft("a", noise(3000, 3), [[0, 1, 2]], None, {"a": "b" * 9000}),
    "PR curve": lambda: pr_curve.draft("a", [0, 1], [0.2, 0.7], 100_000, None),
    "ready PR curve": lambda: pr_curve.ready_draft("a", noise(6, 900)),
    "tensor": lambda: tensor.draft("a", noise(90, 90)),
    "text": lambda: text.draft("a", "é" * 9000, True),
    "escaped text": lambda: text.draft("a", "&" * 9000, False),
    "table": lambda: text.table_draft("a", [["<\n  >" * 90, 1]] * 50, None),
    "array table": lambda: text.table_draft("a", noise(90, 9) / -7e99, range(9)),
    "array columns": lambda: text.table_draft("a", dict(enumerate(noise(90, 2) * 1j / 7)), None),
    "mixed table": lambda: text.table_draft(
        "a", [[n / 7, f"😀{n}", None] for n in range(300)], None
    ),
    "opened image": lambda: image.draft("a", opened(noise(90, 90, 3)), None, None, "png"),
    "listed frames": lambda: video.draft("a", list(noise(40, 9, 9, 3) / 255), 4, None, None),
    "video": lambda: video.draft("a", noise(4, 90, 90), 4, None, None),
    "small frames": lambda: video.draft("a", noise(40, 9, 9, 3), 4, None, None),
}


@contextlib.contextmanager
def traced():
    tracemalloc.start()
    try:
        yield
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("name", DRAFTS)
def test_the_cost_covers_the_copy(name):
    DRAFTS[name]()  # for its imports
    with traced():
        jobs = [DRAFTS[name]().snapshot() for _ in range(5)]
        cost, with_jobs = sum(map(len, jobs)), tracemalloc.get_traced_memory()[0]
        jobs.clear()
        assert 0 < with_jobs - tracemalloc.get_traced_memory()[0] <= cost


@pytest.mark.parametrize("flatten", [hparams.flatten, lambda nested: scalar.flatten(nested, "")])
def test_flattening_leaves_nothing_for_the_garbage_collector(flatten):
    while gc.collect():  # the writers of earlier tests can take more than one pass
        pass
    gc.disable()
    try:
        assert flatten({"a": {"b": 1}}) == {"a/b": 1}
        assert gc.collect() == 0
    finally:
        gc.enable()


TALL = np.broadcast_to(0.5, (10_000_001, 1))


@pytest.mark.parametrize(
    "make_rows",
    [
        lambda: TALL,
        lambda: np.broadcast_to(0.5, (5_000_001, 2)),
        lambda: {"a": range(6_000_000), "b": range(6_000_000)},
        lambda: {"a": range(10**30)},
        lambda: [range(6_000_000)] * 2,
        lambda: itertools.repeat([0] * 1000),
        lambda: itertools.repeat(dict.fromkeys(range(1000))),
    ],
)
def test_a_table_of_too_many_cells_is_refused_before_they_are_fetched(make_rows):
    with traced():
        with pytest.raises(InvalidValueError, match="more than 10,000,000 cells"):
            text.table_draft("a", make_rows(), None)
        assert tracemalloc.get_traced_memory()[1] < 2**20


def test_a_table_of_too_much_text_is_refused_at_the_limit(monkeypatch):
    monkeypatch.setattr(text, "MAX_CHARACTERS", 1000)
    rows = {"a": [b"x" * 1000] * 10_000}
    with traced():
        with pytest.raises(InvalidValueError, match="characters is over the limit"):
            text.table_draft("a", rows, None)
        assert tracemalloc.get_traced_memory()[1] < 2**20
