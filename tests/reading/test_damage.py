"""Every reader treats a cut tail and damage the same way."""

import gzip

import pytest

from asynclog import (
    AsynclogWarning,
    CorruptDataError,
    InvalidValueError,
    follow,
    read_events,
    read_scalars,
    read_values,
    tfrecord,
)
from asynclog._formats.tfrecord import header
from tests.reading.logs import NAME, flipped, framed, scalar, write, write_bytes

FIRST, SECOND, THIRD = (framed(scalar("x", step, 0)) for step in (1, 2, 3))
DAMAGE = {
    "bad length checksum": flipped(SECOND, 1),
    "bad payload checksum": flipped(SECOND, 20),
    "not an event": framed(b"\xff\xff"),
    "a record claims": header(2**40),
    "others were appended": framed(bytes(1000))[:20],
}
READERS = {
    "events": lambda path, **options: [event.step for event in read_events(path, **options)],
    "values": lambda path, **options: [value.step for value in read_values(path, **options)],
    "scalars": lambda path, **options: read_scalars(path, **options)["."]["x"].steps.tolist(),
}


@pytest.fixture(params=READERS)
def steps(request):
    return READERS[request.param]


def test_a_cut_tail_is_not_written_yet(tmp_path, steps):
    write_bytes(tmp_path, FIRST + SECOND[:-1])
    write_bytes(tmp_path, THIRD + SECOND[:5], NAME + ".2")
    assert steps(tmp_path) == [1, 3]


@pytest.mark.parametrize("reason", DAMAGE)
def test_damage_raises_with_file_and_offset(tmp_path, steps, reason):
    path = write_bytes(tmp_path, FIRST + DAMAGE[reason] + THIRD)
    with pytest.raises(CorruptDataError, match=reason) as caught:
        steps(tmp_path)
    assert (caught.value.path, caught.value.offset) == (str(path), len(FIRST))


@pytest.mark.parametrize("reason", DAMAGE)
def test_skipping_goes_on_and_warns_of_the_bytes_lost(tmp_path, steps, reason):
    write_bytes(tmp_path, FIRST + DAMAGE[reason] + THIRD)
    lost = f"offset {len(FIRST)}: skipped {len(DAMAGE[reason])} damaged bytes"
    with pytest.warns(AsynclogWarning, match=lost) as seen:
        assert steps(tmp_path, on_damage="skip") == [1, 3]
    assert len(seen) == 1


def test_a_stream_gives_the_records_before_the_damage(tmp_path):
    write_bytes(tmp_path, FIRST + flipped(SECOND, 20) + THIRD)
    values = read_values(tmp_path)
    assert next(values).step == 1
    with pytest.raises(CorruptDataError):
        next(values)


def test_a_shredded_file_gives_few_warnings_that_count_all_of_it(tmp_path, steps):
    write_bytes(tmp_path, b"".join(framed(scalar("x", n, 0)) + bytes(20) for n in range(500)))
    with pytest.warns(AsynclogWarning) as seen:
        assert steps(tmp_path, on_damage="skip") == list(range(500))
    assert len(seen) == 11
    assert "9,800 more damaged bytes in 490 places" in str(seen[-1].message)


def test_a_tag_that_is_not_utf8_is_damage(tmp_path, steps):
    write(tmp_path, scalar("x", 1, 0), scalar("?", 2, 0).SerializeToString().replace(b"?", b"\xff"))
    with pytest.raises(CorruptDataError, match="not an event"):
        steps(tmp_path)


def test_another_format_is_named(tmp_path, steps):
    write_bytes(tmp_path, b"<!DOCTYPE html><html>Sign in</html>")
    with pytest.raises(CorruptDataError, match="like a web page"):
        steps(tmp_path)


def test_damaged_compression_is_damage(tmp_path, steps):
    write_bytes(tmp_path, flipped(gzip.compress(FIRST), -6))
    with pytest.raises(CorruptDataError, match="damaged gzip"):
        steps(tmp_path)


@pytest.mark.parametrize("on_damage", ["raise", "skip"])
@pytest.mark.parametrize("payload", [tfrecord.encode_example({"label": 1}), b"\xff"])
async def test_a_dataset_is_not_taken_for_an_empty_log(tmp_path, payload, on_damage):
    path = write(tmp_path, payload, name="train.tfrecord")
    for read in READERS.values():
        with pytest.raises(InvalidValueError, match=r"train\.tfrecord is not a log"):
            read(path, on_damage=on_damage)
    with pytest.raises(InvalidValueError, match="is not a log"):
        await anext(follow(path, on_damage=on_damage))


@pytest.mark.parametrize("read", READERS.values())
def test_a_renamed_log_is_still_a_log(tmp_path, read):
    assert read(write_bytes(tmp_path, FIRST + SECOND, "train.tfrecord")) == [1, 2]
