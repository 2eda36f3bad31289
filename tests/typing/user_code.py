"""The package as its users write against it. `make lint` type-checks this; nothing runs it.

Strict mypy reports an unused `type: ignore`, so each of them is a mistake that must be caught.
"""

from __future__ import annotations

import asyncio
import datetime
from pathlib import Path

import numpy as np
from typing_extensions import Unpack, assert_type

import asynclog
from asynclog import idx, recordio, tfrecord


async def train(logdir: Path) -> None:
    config = asynclog.EventWriterConfig(auto_flush=False)
    async with asynclog.AsyncEventWriter(logdir, config, on_full="drop") as writer:
        assert_type(writer, asynclog.AsyncEventWriter)
        await writer.write_scalar("loss", np.int64(1), 0.5)
        await writer.write_scalars((1, datetime.datetime.now()), {"reward": {"mean": 1}})
        await asyncio.create_task(writer.write_image("frame", asynclog.EventMeta(1), np.eye(9)))
        assert_type(writer.nowait.write_text("note", 1, "queued"), None)
        assert_type(writer.path, Path | None)
        assert_type(writer.stats().dropped, int)
        async with asynclog.Aggregator(writer) as metrics:
            with metrics.timer("latency"):
                metrics.count("requests")

        await writer.write_scalar("loss", 0.5, 1)  # type: ignore[arg-type]
        writer.write_histogram("weights", 1, [1.0])  # type: ignore[unused-coroutine]
    await asynclog.AsyncEventWriter.create("log", on_full="block")  # type: ignore[arg-type]
    asynclog.EventWriter(logdir, flush_secs=3)  # type: ignore[call-arg]


async def wrapper(step: asynclog.Step, **settings: Unpack[asynclog.EventWriterSettings]) -> None:
    async with asynclog.AsyncEventWriter("runs/c", **settings) as writer:
        await writer.write_histograms(step, [("weights", np.eye(2))], prefix="model")
        await writer.write_scalar("loss", step, np.ones(1))
        await writer.write_scalar("loss", step, None)  # type: ignore[arg-type]


def without_asyncio() -> None:
    with asynclog.EventWriter.from_prefix("runs/a", max_file_bytes=2**20) as writer:
        assert_type(writer.write_audio("tone", 1, [0.0], sample_rate=8000), None)
    with asynclog.SummaryWriter("runs/b") as drop_in:
        drop_in.add_scalar("loss", 0.5, global_step=1)


async def read(logdir: str) -> None:
    assert_type(asynclog.read_scalars(logdir)["."]["loss"], asynclog.ScalarSeries)
    async for value in asynclog.follow(logdir, tags=["loss*"]):
        assert_type(value.step, int)
    asynclog.read_scalar(logdir)  # type: ignore[attr-defined]


async def datasets() -> None:
    async with tfrecord.AsyncRecordWriter("out.tfrecord", auto_flush=False) as writer:
        await writer.write(tfrecord.encode_example({"image": idx.read_idx("images")}))
    async for payload in tfrecord.AsyncRecordReader("out.tfrecord"):
        assert_type(payload, bytes)
    with recordio.MXIndexedRecordIO("train.idx", "train.rec", "r") as records:
        assert_type(recordio.unpack(records.read_idx(0))[0], recordio.IRHeader)
