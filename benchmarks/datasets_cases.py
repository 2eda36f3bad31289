"""The cases of `benchmarks.datasets`. Each runs in its peer's environment and prints JSON."""

from __future__ import annotations

import asyncio
import importlib
import json
import os
import random
import re
import statistics
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

RECORDS = 20_000
RECORD_BYTES = 4096
COLD_READS = 1000  # few enough that most find nothing read before them

Times = dict[str, list[float]]


def race(
    *contenders: Callable[[], object],
    rounds: int,
    per: int = 1,
    prepare: Callable[[], None] = lambda: None,
) -> list[float]:
    """The median seconds of each. They take turns at going first, and must agree."""
    times: dict[Callable[[], object], list[float]] = {contender: [] for contender in contenders}
    for turn in range(1 + rounds):
        results = []
        for contender in contenders[:: -1 if turn % 2 else 1]:
            prepare()
            start = time.perf_counter()
            results.append(contender())
            times[contender].append(time.perf_counter() - start)
        assert all(np.array_equal(result, results[0]) for result in results)
    return [statistics.median(taken[1:]) / per for taken in times.values()]  # after a warm-up


def remove(name: str) -> None:
    """Emptying an old file is the system's work, and would blur the writers' own."""
    Path(name).unlink(missing_ok=True)


def evict(name: str) -> None:
    with open(name, "rb") as file:
        os.fsync(file.fileno())
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def payloads() -> list[bytes]:
    generator = random.Random(0)
    return [generator.randbytes(RECORD_BYTES) for _ in range(RECORDS)]


def recordio() -> Times:
    libraries = [importlib.import_module(f"{name}.recordio") for name in ("asynclog", "mxnet")]
    records, keys = payloads(), random.Random(0).sample(range(RECORDS), RECORDS)

    def write(library: Any) -> int:
        writer = library.MXIndexedRecordIO("data.idx", "data.rec", "w")
        for key, payload in enumerate(records):
            writer.write_idx(key, payload)
        writer.close()
        return os.path.getsize("data.rec")

    def read_by_key(reader: Any, keys: list[int] = keys) -> int:
        return sum(map(len, map(reader.read_idx, keys)))

    def read_in_order(library: Any) -> int:
        return sum(map(len, iter(library.MXRecordIO("data.rec", "r").read, None)))

    def race_on(task: Callable[[Any], int], subjects: list[Any], **options: Any) -> list[float]:
        return race(*(partial(task, each) for each in subjects), rounds=10, per=RECORDS, **options)

    writing = race_on(write, libraries, prepare=partial(remove, "data.rec"))
    readers = [library.MXIndexedRecordIO("data.idx", "data.rec", "r") for library in libraries]
    return {
        "`read_idx`, random keys": race_on(read_by_key, readers),
        "`read`, in order": race_on(read_in_order, libraries),
        "`write_idx`": writing,
        "`read_idx`, random keys, not in the page cache": race(
            *(partial(read_by_key, reader, keys[:COLD_READS]) for reader in readers),
            rounds=10,
            per=COLD_READS,
            prepare=partial(evict, "data.rec"),
        ),
    }


def write_index(order: str, count: str) -> None:
    keys = np.arange(int(count)) * (1009 if order == "sparse" else 1)
    if order != "in order":
        np.random.default_rng(0).shuffle(keys)
    with open("data.idx", "w") as index:
        rows = enumerate(keys.tolist())
        index.writelines(f"{key}\t{row * (RECORD_BYTES + 8)}\n" for row, key in rows)
    Path("data.rec").touch()


def open_index(library: str) -> tuple[float, int]:
    """The seconds until a key can be looked up, and how far memory rose meanwhile."""

    def memory(field: str) -> int:
        return int(re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[0]) << 10

    module = importlib.import_module(f"{library}.recordio")
    before, start = memory("VmRSS"), time.perf_counter()
    reader = module.MXIndexedRecordIO("data.idx", "data.rec", "r")
    assert reader.idx[reader.keys[-1]] == (len(reader.keys) - 1) * (RECORD_BYTES + 8)
    return time.perf_counter() - start, memory("VmHWM") - before


def idx() -> Times:
    from asynclog.idx import read_idx, write_idx

    def ours() -> Any:
        return read_idx("data").ravel()

    def numpy(stored: str, wanted: str) -> Any:
        return np.fromfile("data", stored, offset=16).astype(wanted, copy=False)

    generator = np.random.default_rng(0)
    write_idx("data", generator.integers(0, 256, (60_000, 28, 28), np.uint8))
    times = {"uint8, against `np.fromfile`": race(ours, partial(numpy, "u1", "u1"), rounds=20)}
    write_idx("data", generator.random((15_000, 28, 28), np.float32))
    for task, wanted in (("left big-endian", ">f4"), ("then `astype`", "f4")):
        peer = partial(numpy, ">f4", wanted)
        times[f"float32, against `np.fromfile` {task}"] = race(ours, peer, rounds=20)
    return times


def tfrecord() -> Times:
    import tensorflow as tf

    from asynclog.tfrecord import AsyncRecordReader, RecordReader, RecordWriter

    records = payloads()

    def write(writer_class: Any) -> int:
        with writer_class("data") as writer:
            for payload in records:
                writer.write(payload)
        return os.path.getsize("data")

    def ours() -> int:
        return sum(map(len, RecordReader("data")))

    async def ours_async() -> int:
        return sum([len(payload) async for payload in AsyncRecordReader("data")])

    def one_by_one() -> int:
        return sum(map(len, tf.data.TFRecordDataset("data").as_numpy_iterator()))

    def batched() -> int:
        batches = tf.data.TFRecordDataset("data").batch(256).as_numpy_iterator()
        return sum(len(payload) for batch in batches for payload in batch)

    writers = (partial(write, each) for each in (RecordWriter, tf.io.TFRecordWriter))
    writing = race(*writers, rounds=4, per=RECORDS, prepare=partial(remove, "data"))
    readers = ours, lambda: asyncio.run(ours_async()), one_by_one, batched
    sync, not_blocking, theirs, theirs_batched = race(*readers, rounds=4, per=RECORDS)
    return {
        "`RecordReader`, against `TFRecordDataset`": [sync, theirs],
        "`RecordReader`, against the same with `.batch(256)`": [sync, theirs_batched],
        "`AsyncRecordReader`, against `TFRecordDataset`": [not_blocking, theirs],
        "`RecordWriter`, against `TFRecordWriter`": writing,
    }


if __name__ == "__main__":
    case, directory, *arguments = sys.argv[1:]
    os.chdir(directory)
    print(json.dumps(globals()[case](*arguments)))
