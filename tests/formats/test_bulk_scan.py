"""The scanner's bulk path, against its path that takes records one by one."""

import random
from unittest import mock

import pytest

from asynclog._formats import tfrecord_scan
from asynclog._formats.tfrecord import TFRECORD, header
from asynclog._formats.tfrecord_scan import FrameScanner
from tests.reading.logs import flipped, framed

LOOKALIKE = b"x" + framed(b"inner", b"inner") + bytes(9)


def outcome(batches):
    payloads, damage = [], []
    for frames in batches:
        payloads += zip((frames.offset + frames.starts).tolist(), frames.payloads(), strict=True)
        damage += frames.damage
    return payloads, damage


def assert_same(data, size):
    chunks = [data[start : start + size] for start in range(0, len(data), size)]
    with mock.patch.object(tfrecord_scan, "MAX_BULK_BYTES", 0):
        expected = outcome(FrameScanner(resync=True).scan(chunks))
    assert outcome(FrameScanner(resync=True).scan(chunks)) == expected


@pytest.mark.slow
def test_a_flipped_bit_or_a_cut_anywhere_gives_the_same():
    data = framed(b"first", b"", bytes(20), LOOKALIKE, b"last")
    for position in range(len(data)):
        assert_same(flipped(data, position), 1000)
        assert_same(data[:position], 1000)
        assert_same(data, position + 1)


def test_seeded_logs_give_the_same():
    rng = random.Random(0)
    for _ in range(60):
        sizes = rng.choices([0, 1, 40, 40, 40, 255, 256, 65_535, 65_536], k=20)
        records = [framed(rng.choice([rng.randbytes(n), bytes(n), LOOKALIKE])) for n in sizes]
        for index in rng.sample(range(20), rng.choice([0, 1, 2])):
            records[index] = rng.choice([flipped(records[index], -1), bytes(30), header(2**40)])
        assert_same(b"".join(records), rng.choice([5000, 70_000, 1 << 20]))


def test_the_same_error_in_two_records_does_not_cancel_out():
    bad = flipped(framed(b"payload"), 14)
    assert outcome(FrameScanner(resync=True).scan([bad + bad]))[0] == []


@pytest.mark.parametrize("size", [7, 1 << 20])
def test_good_records_of_any_length_are_taken_in_bulk(monkeypatch, size):
    def decode_none(data, start):
        payload, end = TFRECORD.decode(data, start)
        assert payload is None
        return payload, end

    monkeypatch.setattr(tfrecord_scan, "_decode", decode_none)
    payloads = [b"x" * length for length in ([*range(600), 70_000] if size > 7 else range(30))]
    data = framed(*payloads)
    chunks = (data[start : start + size] for start in range(0, len(data), size))
    assert [each for _, each in outcome(FrameScanner(resync=False).scan(chunks))[0]] == payloads
