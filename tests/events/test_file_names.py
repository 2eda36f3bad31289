import itertools
import time

import pytest

from asynclog import EventWriter
from tests.support.logs import files_of, steps_of


@pytest.mark.parametrize("tick", [0, -(10**9), -1000], ids=["stands", "jumps back", "creeps back"])
@pytest.mark.parametrize("make", [EventWriter, lambda run: EventWriter.from_prefix(f"{run}/")])
def test_names_sort_in_the_order_made_whatever_the_clock(tmp_path, monkeypatch, tick, make):
    monkeypatch.setattr(time, "time_ns", itertools.count(time.time_ns(), tick).__next__)
    writers = []
    for step in range(12):
        writers.append(make(tmp_path))
        with writers[-1]:
            writers[-1].write_scalar("x", step, 1.0)
    assert files_of(tmp_path) == [writer.path for writer in writers]
    assert steps_of(tmp_path) == list(range(12))


@pytest.mark.parametrize(
    "rest", ["4000000000.zzz.9.0", "4000000000999999.zzz", "4000000000", "5.a"]
)
def test_a_name_sorts_after_another_writers_from_the_future(tmp_path, rest):
    theirs = tmp_path / f"events.out.tfevents.{rest}"
    theirs.write_bytes(b"theirs")
    with EventWriter(tmp_path) as writer:
        writer.write_scalar("x", 0, 1.0)
    assert files_of(tmp_path) == [theirs, writer.path]
    assert theirs.read_bytes() == b"theirs"


@pytest.mark.parametrize("auto_flush", [True, False])
def test_rotation_ends_each_file_just_past_the_limit(tmp_path, auto_flush):
    with EventWriter(tmp_path, max_file_bytes=1000, auto_flush=auto_flush) as writer:
        for step in range(300):
            writer.write_scalar("x", step, 1.0)
    *full, last = [file.stat().st_size for file in files_of(tmp_path)]
    assert all(1000 <= size < 1040 for size in full) and 60 < last < 1100
    assert steps_of(tmp_path) == list(range(300))
