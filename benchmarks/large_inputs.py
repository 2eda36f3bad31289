"""How long one large input holds up the event loop, beside the time of one copy of that input.

A task asks to run every millisecond while one write is awaited, from the call until the event is
in the file. The lag is the longest that this task was late, so it covers both the call and any
stretch for which the writer's thread kept the interpreter lock. The copy is of the input's own
memory, or of its file's bytes, and a string needs none. Of three rounds, the copy is the quickest
and the other figures are the median. The aim is a lag of at most 20 ms beyond the copy.

The second table has the work that has to stay on the caller, and how long the call takes.

`--busy` adds a task that never idles, and words on the command line pick the rows that have them.
"""

from __future__ import annotations

import argparse
import asyncio
import dataclasses
import gc
import io
import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import polars as pl
import torch
from matplotlib.figure import Figure
from PIL import Image

import asynclog
from asynclog.proto import GraphDef, HistogramProto
from benchmarks.report import duration, print_table

ROUNDS = 3
AIM_SECONDS = 0.02
_PERIOD = 0.001
_RANDOM = np.random.default_rng(0)


class Case(NamedTuple):
    make: Callable[[], Any]
    write: Callable[[Any, Any], Any]  # (writer, input); a `SummaryWriter` if the name says so


def floats(*shape: int) -> Any:
    return _RANDOM.random(shape, np.float32)


def photo(height: int, width: int, frames: int = 0) -> Any:
    """A gradient with some noise, which compresses about as a photograph does."""
    ramp = np.add.outer(np.arange(height) * 100 // height, np.arange(width) * 100 // width)
    shape = (*([frames] if frames else []), height, width, 3)
    return ramp.astype(np.uint8)[..., None] + _RANDOM.integers(0, 16, shape, np.uint8)


def photo_file(format: str) -> bytes:
    file = io.BytesIO()
    Image.fromarray(photo(2160, 3840)).save(file, format, compress_level=1)
    return file.getvalue()


def prose(characters: int, line: str = "if a < b:\n    return a & b  # why not?\n") -> str:
    return line * (characters // len(line))


def table(writer: Any, rows: Any) -> Any:
    return writer.write_table("a", 0, rows)


def image(writer: Any, picture: Any) -> Any:
    return writer.write_image("a", 0, picture)


def opened(writer: Any, file: bytes) -> Any:
    with Image.open(io.BytesIO(file)) as picture:
        return writer.nowait.write_image("a", 0, picture)


def video(writer: Any, frames: Any) -> Any:
    return writer.write_video("a", 0, frames, fps=10)


def mesh() -> tuple[Any, ...]:
    count = 3_000_000
    faces = _RANDOM.integers(0, count, (2 * count, 3), np.int32)
    return floats(count, 3), faces, floats(count, 3)


def figure() -> Figure:
    drawing = Figure()
    drawing.gca().plot(floats(1000))
    return drawing


@dataclasses.dataclass
class Sample:
    index: int
    reward: float


HANDED_OVER = {
    "table: a 10,000 by 10 array": Case(lambda: _RANDOM.random((10_000, 10)), table),
    "table: a 100,000 by 10 array": Case(lambda: _RANDOM.random((100_000, 10)), table),
    "table: a pandas frame of 20,000 by 10": Case(lambda: pd.DataFrame(floats(20_000, 10)), table),
    "table: a polars frame of 20,000 by 10": Case(lambda: pl.DataFrame(floats(20_000, 10)), table),
    "table: one cell of 5.6 MB": Case(lambda: prose(5_600_000), lambda w, x: table(w, [[x]])),
    "text: 60 million characters": Case(
        lambda: prose(60_000_000, "Größe und Maß\n"), lambda w, x: w.write_text("a", 0, x)
    ),
    "text: 60 million characters, as typed": Case(
        lambda: prose(60_000_000), lambda w, x: w.write_text("a", 0, x, markdown=False)
    ),
    "image: a lazily opened 4K PNG": Case(lambda: photo_file("PNG"), opened),
    "image: a lazily opened 4K JPEG": Case(lambda: photo_file("JPEG"), opened),
    "image: a loaded 4K PIL image": Case(lambda: Image.fromarray(photo(2160, 3840)), image),
    "image: 4K floats": Case(lambda: floats(3, 2160, 3840), image),
    "image: 4K, stored as JPEG": Case(
        lambda: photo(2160, 3840), lambda w, x: w.write_image("a", 0, x, format="jpeg")
    ),
    "image list: 2,000 of 64 by 64": Case(
        lambda: photo(64, 64, 2000), lambda w, x: w.write_image_list("a", 0, x)
    ),
    "video: 100 frames of 320 by 240": Case(lambda: photo(240, 320, 100), video),
    "video: a list of 8 frames of 1080p": Case(lambda: list(photo(1080, 1920, 8)), video),
    "audio: 10 minutes of stereo": Case(
        lambda: floats(26_460_000, 2), lambda w, x: w.write_audio("a", 0, x, sample_rate=44_100)
    ),
    "tensor: 400 MB": Case(lambda: floats(100_000_000), lambda w, x: w.write_tensor("a", 0, x)),
    "mesh: 3 million vertices, with faces and colours": Case(
        mesh, lambda w, x: w.write_mesh("a", 0, x[0], faces=x[1], colors=x[2])
    ),
    "histogram: 30 million values": Case(
        lambda: floats(30_000_000), lambda w, x: w.write_histogram("a", 0, x)
    ),
    "histogram: 30 million in PyTorch's bfloat16": Case(
        lambda: torch.from_numpy(floats(30_000_000)).bfloat16(),
        lambda w, x: w.write_histogram("a", 0, x),
    ),
    "PR curve: 10 million scores": Case(
        lambda: (floats(10_000_000) < 0.5, floats(10_000_000)),
        lambda w, x: w.write_pr_curve("a", 0, *x),
    ),
    "embedding: 50,000 by 32, with labels and thumbnails": Case(
        lambda: (floats(50_000, 32), np.arange(50_000), photo(16, 16, 50_000)),
        lambda w, x: w.write_embedding("a", 0, x[0], labels=x[1], images=x[2]),
    ),
    "SummaryWriter: a grid of 64 images of 512 by 512": Case(
        lambda: photo(512, 512, 64), lambda w, x: w.add_images("a", x, dataformats="NHWC")
    ),
    "SummaryWriter: a 4K image with boxes": Case(
        lambda: photo(2160, 3840),
        lambda w, x: w.add_image_with_boxes("a", x, [[9, 9, 99, 99]], dataformats="HWC"),
    ),
    "SummaryWriter: a histogram of 10 million values": Case(
        lambda: floats(10_000_000), lambda w, x: w.add_histogram("a", x)
    ),
}

ON_THE_CALLER = {
    "drawing a figure of 1,000 points": Case(figure, image),
    "decoding a lazily opened 4K WebP": Case(lambda: photo_file("WEBP"), opened),
    "`str` of 100,000 small objects in a table": Case(
        lambda: {"sample": [Sample(index, 0.5) for index in range(100_000)]}, table
    ),
    "walking a table in lists, 20,000 by 10": Case(lambda: floats(20_000, 10).tolist(), table),
    "walking 100,000 labels in a list": Case(
        lambda: (floats(100_000, 2), [f"word {index}" for index in range(100_000)]),
        lambda w, x: w.write_embedding("a", 0, x[0], labels=x[1]),
    ),
    "walking a list of a million floats, for a histogram": Case(
        lambda: floats(1_000_000).tolist(), lambda w, x: w.write_histogram("a", 0, x)
    ),
    "walking a list of 2,000 small images": Case(
        lambda: list(photo(16, 16, 2000)), lambda w, x: w.write_image_list("a", 0, x)
    ),
    "walking 10,000 hparams": Case(
        lambda: {f"key {index}": 0.5 for index in range(10_000)}, lambda w, x: w.write_hparams(x)
    ),
    "walking 10,000 scalars with new tags": Case(
        lambda: {f"key {index}": 0.5 for index in range(10_000)}, lambda w, x: w.write_scalars(0, x)
    ),
    "checking a `GraphDef` of 100,000 nodes": Case(
        lambda: GraphDef(node=[{"name": f"layer/{index}", "op": "Op"} for index in range(100_000)]),
        lambda w, x: w.write_graph(x),
    ),
    "checking a `HistogramProto` of 100,000 buckets": Case(
        lambda: HistogramProto(max=1e5, bucket_limit=range(100_000), bucket=[1] * 100_000),
        lambda w, x: w.write_histogram("a", 0, x),
    ),
}


def copy_of(value: Any) -> Any:
    if isinstance(value, tuple | list):
        return [copy_of(item) for item in value]
    if isinstance(value, str):
        return value
    if isinstance(value, bytes):
        return bytearray(value)
    if isinstance(value, pl.DataFrame):
        return [column.to_numpy().copy() for column in value]
    if isinstance(value, torch.Tensor):
        return value.view(torch.uint8).numpy().copy()
    return value.copy()


def seconds_of(work: Callable[..., Any], *arguments: Any) -> float:
    start = time.perf_counter()
    result = work(*arguments)
    seconds = time.perf_counter() - start
    del result  # freeing it is no part of the work
    return seconds


async def never_idle() -> None:
    while True:
        end = time.perf_counter() + 0.0002
        while time.perf_counter() < end:
            pass
        await asyncio.sleep(0)


async def lag_and_seconds(name: str, case: Case, value: Any, is_busy: bool) -> tuple[float, float]:
    """The longest lag while the input is written, and the time until it is stored."""
    lags: list[float] = []

    async def tick() -> None:
        while True:
            start = time.perf_counter()
            await asyncio.sleep(_PERIOD)
            lags.append(time.perf_counter() - start - _PERIOD)

    with tempfile.TemporaryDirectory() as logdir:
        is_compatible = name.startswith("SummaryWriter")
        writer: Any = (asynclog.SummaryWriter if is_compatible else asynclog.AsyncEventWriter)(
            logdir
        )
        tasks = [
            asyncio.create_task(task()) for task in ([tick, never_idle] if is_busy else [tick])
        ]
        await asyncio.sleep(0)
        start = time.perf_counter()
        if (call := case.write(writer, value)) is not None:
            await call
        await (asyncio.to_thread(writer.close) if is_compatible else writer.close())
        seconds = time.perf_counter() - start
        await asyncio.sleep(2 * _PERIOD)
        for task in tasks:
            task.cancel()
        if sum(path.stat().st_size for path in Path(logdir).rglob("*.*")) < 500:
            raise RuntimeError(f"{name}: it was not written")
    return max(lags), seconds


def handed_over_row(name: str, case: Case, is_busy: bool) -> list[str]:
    value = case.make()
    rounds = [
        (seconds_of(copy_of, value), *asyncio.run(lag_and_seconds(name, case, value, is_busy)))
        for _ in range(ROUNDS)
    ]
    copies, lags, times = zip(*rounds, strict=True)
    copy, lag, seconds = min(copies), statistics.median(lags), statistics.median(times)
    verdict = "yes" if lag - copy <= AIM_SECONDS else "no"
    return [name, duration(copy), duration(lag), verdict, duration(seconds)]


def on_the_caller_row(name: str, case: Case) -> list[str]:
    value, rounds = case.make(), []
    for _ in range(ROUNDS):
        with (
            tempfile.TemporaryDirectory() as logdir,
            asynclog.EventWriter(logdir, auto_flush=False) as writer,
        ):
            rounds.append(seconds_of(case.write, writer, value))
    return [name, duration(statistics.median(rounds))]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*", default=[""])
    parser.add_argument("--busy", action="store_true")
    options = parser.parse_args()
    gc.freeze()  # or a full collection walks all that PyTorch and pandas have imported

    def picked(cases: dict[str, Case]) -> list[tuple[str, Case]]:
        return [item for item in cases.items() if any(word in item[0] for word in options.words)]

    print_table(
        "Large inputs" + (", on a busy loop" if options.busy else ""),
        ["Input", "One copy", "Longest lag", "Within 20 ms of the copy", "Stored after"],
        [handed_over_row(*item, options.busy) for item in picked(HANDED_OVER)],
    )
    print_table(
        "What stays on the caller",
        ["Work", "The call"],
        [on_the_caller_row(*item) for item in picked(ON_THE_CALLER)],
    )


if __name__ == "__main__":
    main()
