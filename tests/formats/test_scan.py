"""Frames in bulk, and the search for the next good one."""

import random

import pytest

from asynclog._formats import tfrecord_scan
from asynclog._formats.tfrecord import TFRECORD, header
from asynclog._formats.tfrecord_scan import FrameScanner
from tests.reading.logs import flipped, framed

PAYLOADS = [b"first", b"", bytes(40), b"x" * 300, b"last"]
FILE = framed(*PAYLOADS)


def scan(*chunks):
    """The payloads, the damage as (offset, size), and the size of the cut tail."""
    scanner = FrameScanner(resync=True)
    batches = [*map(scanner.feed, chunks), scanner.finish()]
    payloads = [payload for frames in batches for payload in frames.payloads()]
    damage = [(each.offset, each.size) for frames in batches for each in frames.damage]
    return payloads, damage, scanner.held


def in_pieces(data, size):
    return [data[start : start + size] for start in range(0, len(data), size)]


def test_every_split_point_gives_the_same_records():
    for cut in range(len(FILE)):
        assert scan(FILE[:cut], FILE[cut:]) == (PAYLOADS, [], 0)


def test_a_cut_anywhere_is_a_tail_and_not_damage():
    for cut in range(len(FILE)):
        payloads, damage, tail = scan(FILE[:cut])
        assert payloads == PAYLOADS[: len(payloads)]
        assert (damage, tail) == ([], cut - len(framed(*payloads)))
        assert tail < len(framed(PAYLOADS[len(payloads)]))


def test_a_flipped_bit_anywhere_loses_exactly_its_record():
    start = 0
    for index, payload in enumerate(PAYLOADS):
        size = len(framed(payload))
        rest = PAYLOADS[:index] + PAYLOADS[index + 1 :]
        for position in range(start, start + size):
            assert scan(flipped(FILE, position)) == (rest, [(start, size)], 0)
        start += size


@pytest.mark.parametrize("chunk_size", [1, 7, 10_000])
@pytest.mark.parametrize("appended", [2, 30])
@pytest.mark.slow
def test_records_appended_to_a_cut_one_are_found(appended, chunk_size):
    later = [b"%d" % number for number in range(appended)]
    for kept in (*range(1, 40), 100, 115):
        data = framed(b"before") + framed(b"y" * 100)[:kept] + framed(*later)
        assert scan(*in_pieces(data, chunk_size)) == ([b"before", *later], [(22, kept)], 0)


@pytest.mark.parametrize("chunk_size", [1, 10_000])
def test_frames_inside_a_payload_never_come_out(chunk_size):
    outer = framed(b"prefix" + framed(b"inner", b"inner"))
    damaged = flipped(outer, 13)
    expected = ([b"after"], [(0, len(outer))], 0)
    assert scan(*in_pieces(damaged + framed(b"after"), chunk_size)) == expected
    assert scan(*in_pieces(damaged, chunk_size)) == ([], [(0, len(outer))], 0)
    assert scan(*in_pieces(outer[:-2], chunk_size)) == ([], [], len(outer) - 2)


def test_seeded_mutations_account_for_every_byte_however_they_are_cut():
    rng = random.Random(0)
    for _ in range(150):
        payloads = [rng.randbytes(rng.choice([4, 9, 30, 200])) for _ in range(12)]
        frames = [framed(payload) for payload in payloads]
        for index in rng.sample(range(11), 3):
            frame = frames[index]
            cut = rng.randrange(1, len(frame) - 4)
            frames[index] = rng.choice([flipped(frame, cut), frame[:cut], bytes(cut), frame[cut:]])
            payloads[index] = None
        data = b"".join(frames)
        found, damage, tail = whole = scan(data)
        assert found == [payload for payload in payloads if payload is not None]
        assert len(framed(*found)) + sum(size for _, size in damage) + tail == len(data)
        assert scan(*in_pieces(data, rng.randrange(5, 90))) == whole


def test_false_claims_cost_linear_work(monkeypatch):
    checked = []

    class CountingCodec:
        name = TFRECORD.name
        max_payload_bytes = TFRECORD.max_payload_bytes

        def decode(self, data, start):
            length = int.from_bytes(data[start : start + 8], "little")
            checked.append(length if start + length < len(data) else 0)
            return TFRECORD.decode(data, start)

    monkeypatch.setattr(tfrecord_scan, "TFRECORD", CountingCodec())
    data = header(60_001) * 10_000 + framed(b"good")
    payloads, _, _ = scan(*in_pieces(data, 4096))
    assert payloads == [b"good"]
    assert 0 < sum(checked) < 10 * len(data)
