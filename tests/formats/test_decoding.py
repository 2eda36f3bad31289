"""The one decoder behind both record formats: split anywhere, cut anywhere, damaged anywhere."""

import gzip
import io
import pickle
import random
import struct
import zlib

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from asynclog import CorruptDataError, InvalidValueError, TruncatedDataError
from asynclog._formats.codec import RecordDecoder
from asynclog._formats.recordio import MAGIC, MAGIC_WORD, RECORDIO
from asynclog._formats.tfrecord import TFRECORD, header
from asynclog._io.sources import ByteSource
from asynclog.recordio import MXRecordIO
from asynclog.tfrecord import RecordReader
from tests.datasets.support import (
    FILES,
    GOLDEN,
    allocating_under,
    every_split,
    mutations,
    payloads_of,
    read_until_error,
)

PLAIN = [("recordio/magic.rec", RECORDIO), ("tfrecord/raw.tfrecord", TFRECORD)]
COMPRESSED = [(f"tfrecord/examples.tfrecord.{suffix}", TFRECORD) for suffix in ("gz", "zz")]


def records(source, codec, **options):
    if codec is TFRECORD:
        yield from RecordReader(source, **options)
        return
    with ByteSource(source) as file:
        decoder = RecordDecoder(codec, file.name, unread=file.remaining, **options)
        yield from decoder.feed_all(file.chunks())


def decode(data, codec, **options):
    return read_until_error(records(io.BytesIO(data), codec, **options))


def boundaries(name):
    return [record["offset"] for record in FILES[name]["records"]] + [FILES[name]["size"]]


def part(kind, data):
    return struct.pack("<II", MAGIC_WORD, kind << 29 | len(data)) + data + bytes(-len(data) % 4)


@pytest.mark.parametrize(("name", "codec"), PLAIN + COMPRESSED)
def test_every_split_gives_the_same_records(name, codec):
    expected = payloads_of(name)
    for stream in every_split((GOLDEN / name).read_bytes()):
        assert list(records(stream, codec)) == expected


@pytest.mark.parametrize(("name", "codec"), PLAIN)
def test_every_cut_gives_the_whole_records_and_then_says_where(name, codec):
    data, starts = (GOLDEN / name).read_bytes(), boundaries(name)
    for size in range(len(data)):
        found, error = decode(data[:size], codec)
        count = sum(end <= size for end in starts[1:])
        assert found == payloads_of(name)[:count]
        if size in starts:
            assert error is None
        else:
            assert (type(error), error.offset) == (TruncatedDataError, starts[count])


def test_every_cut_is_found_by_positional_reads_too(tmp_path):
    name = "recordio/magic.rec"
    data, starts = (GOLDEN / name).read_bytes(), boundaries(name)
    for size in set(range(len(data))) - set(starts):
        (path := tmp_path / f"{size}.rec").write_bytes(data[:size])
        with MXRecordIO(path, "r") as file:
            for records in (iter(file), iter(file.read, None)):
                found, error = read_until_error(records)
                assert found == payloads_of(name)[: len(found)]
                assert starts[len(found)] < size < starts[len(found) + 1]
                assert isinstance(error, TruncatedDataError)
                assert (error.path, error.offset) == (str(path), starts[len(found)])


@pytest.mark.parametrize(("name", "codec"), COMPRESSED)
def test_no_cut_of_a_compressed_file_is_silent(name, codec):
    data = (GOLDEN / name).read_bytes()
    for size in range(1, len(data)):
        found, error = decode(data[:size], codec)
        assert found == payloads_of(name)[: len(found)]
        assert isinstance(error, TruncatedDataError)
    assert found == payloads_of(name)


def test_every_mutation_of_a_tfrecord_file_is_placed():
    name = "tfrecord/raw.tfrecord"
    data, starts = (GOLDEN / name).read_bytes(), boundaries(name)
    for position, damaged in mutations(data, 600):
        found, error = decode(damaged, TFRECORD)
        assert found == payloads_of(name)[: len(found)]
        assert error.offset == starts[len(found)] <= position + 1
        assert position < starts[len(found) + 1]


@pytest.mark.parametrize(("name", "codec"), COMPRESSED)
def test_a_mutated_compressed_file_never_gives_a_wrong_record(name, codec):
    for _, damaged in mutations((GOLDEN / name).read_bytes(), 200):
        found, error = decode(damaged, codec)
        assert found == payloads_of(name)[: len(found) if error else None]


def test_a_mutated_recordio_file_keeps_the_records_before_the_damage():
    name = "recordio/magic.rec"
    errors = 0
    for position, damaged in mutations((GOLDEN / name).read_bytes(), 600):
        found, error = decode(damaged, RECORDIO)
        intact = sum(end <= position for end in boundaries(name)[1:])
        assert found[:intact] == payloads_of(name)[:intact]
        errors += error is not None
    assert errors > 400  # the rest changed only payloads or padding, which have no checksum


@settings(derandomize=True, max_examples=100, deadline=None, database=None)
@given(st.lists(st.lists(st.sampled_from([MAGIC, b"a", b"abcd", bytes(2048)])).map(b"".join)))
@pytest.mark.slow
def test_a_magic_word_is_aligned_only_at_the_start_of_a_frame(payloads):
    data = b"".join(map(RECORDIO.encode, payloads))
    assert decode(data, RECORDIO) == (payloads, None)

    def aligned(blob):
        return sum(blob.startswith(MAGIC, start) for start in range(0, len(blob), 4))

    assert aligned(data) == len(payloads) + sum(map(aligned, payloads))


@pytest.mark.parametrize(
    ("tail", "cause"),
    [
        (part(3, b"x"), "found a last part, expected a whole record or a first part"),
        (part(1, b"") + part(0, b"x"), "found a whole record, expected a middle part or a last"),
        (part(5, b"x"), "unknown kind 5"),
        (part(1, b"abcd"), "ends inside a record"),
        (part(1, b"abc") + part(3, b"d"), "SageMaker"),
        (bytes(8), "found 0x00000000, expected 0xced7230a"),
    ],
)
def test_a_wrong_sequence_of_parts_is_an_error(tail, cause):
    found, error = decode(part(0, b"good") + tail, RECORDIO)
    assert (found, error.offset) == ([b"good"], 12)
    assert cause in error.reason


@pytest.mark.parametrize("compress", [gzip.compress, zlib.compress])
def test_records_before_a_bad_trailer_are_delivered(compress):
    data = compress(TFRECORD.encode_many([b"a", b"b"]))
    found, error = decode(data[:-1] + bytes([data[-1] ^ 1]), TFRECORD)
    assert (found, error.offset) == ([b"a", b"b"], len(data) - 1)


@pytest.mark.parametrize("compress", [gzip.compress, zlib.compress])
def test_joined_streams_are_all_read_and_trailing_junk_is_reported(compress):
    data = compress(TFRECORD.encode(b"a")) + compress(TFRECORD.encode(b"b"))
    assert decode(data + bytes(5), TFRECORD) == ([b"a", b"b"], None)
    found, error = decode(data + b"junk", TFRECORD)
    assert found == [b"a", b"b"]
    assert "damaged" in error.reason


@pytest.mark.parametrize(("level", "window"), [(1, 15), (9, 15), (6, 9)])
def test_every_kind_of_zlib_header_is_recognised(level, window):
    stream = zlib.compressobj(level, wbits=window)
    data = stream.compress(TFRECORD.encode(b"a")) + stream.flush()
    assert decode(data, TFRECORD) == ([b"a"], None)


@pytest.mark.parametrize("codec", [RECORDIO, TFRECORD])
@pytest.mark.parametrize("compress", [bytes, lambda data: gzip.compress(data, 1)])
def test_records_larger_than_a_chunk(codec, compress, tmp_path):
    payloads = [b"a", random.Random(0).randbytes(200_000) + bytes(2_500_001) + MAGIC, b"z"]
    (path := tmp_path / "large").write_bytes(compress(b"".join(map(codec.encode, payloads))))
    assert list(records(path, codec)) == payloads


@pytest.mark.parametrize(
    ("codec", "claim"),
    [(TFRECORD, header(2**60)), (RECORDIO, struct.pack("<II", MAGIC_WORD, 2**29 - 1))],
)
def test_a_false_length_neither_allocates_nor_collects_the_file(codec, claim, tmp_path):
    with (path := tmp_path / "claim").open("wb") as file:
        file.write(claim)
        file.truncate(50_000_000)
    with allocating_under(4_000_000), pytest.raises(TruncatedDataError, match="found 50,000,000"):
        next(records(path, codec))


def test_decompression_is_streamed():
    data = gzip.compress(TFRECORD.encode(bytes(100_000)) * 300, 1)
    with allocating_under(8_000_000):
        assert sum(map(len, RecordReader(io.BytesIO(data)))) == 30_000_000


def test_the_limit_on_compressed_records_is_stated_and_can_be_raised():
    _, error = decode(gzip.compress(header(2**31)), TFRECORD)
    assert "limit of 1,073,741,824" in error.reason
    for size in (5000, 3_000_000):
        data = gzip.compress(TFRECORD.encode_many([b"small", bytes(size)]), 1)
        found, error = decode(data, TFRECORD, max_record_bytes=size - 1)
        assert (found, error.offset) == ([b"small"], 21)
        assert "raise max_record_bytes" in error.reason
        assert decode(data, TFRECORD, max_record_bytes=size + 16) == ([b"small", bytes(size)], None)


@pytest.mark.parametrize(
    ("data", "codec", "likeness"),
    [
        (b"<!DOCTYPE html><html>", TFRECORD, "b'<!DOCTYPE html><html>', like a web page"),
        (b"version https://git-lfs.github.com/spec/v1", RECORDIO, "like a Git LFS pointer"),
        (RECORDIO.encode(b"payload"), TFRECORD, "like a RecordIO file"),
        (TFRECORD.encode(b"payload"), RECORDIO, "like a TFRecord file"),
        ((GOLDEN / "idx/images-idx3-ubyte.gz").read_bytes(), TFRECORD, "like an IDX file"),
        (b"\x1b[2Jclears a terminal", TFRECORD, r"b'\x1b[2J"),
    ],
)
def test_another_format_is_named(data, codec, likeness):
    _, error = decode(data, codec)
    assert f"not a {codec.name} file" in str(error)
    assert likeness in str(error)


def test_a_failed_reader_does_not_pass_for_an_ended_one():
    reader = RecordReader(io.BytesIO(b"\1"))
    for _ in range(2):
        with pytest.raises(CorruptDataError) as caught:
            next(reader)
    assert str(pickle.loads(pickle.dumps(caught.value))) == str(caught.value)


def test_a_closed_reader_refuses_and_leaves_the_stream_open():
    stream = io.BytesIO(TFRECORD.encode(b"a"))
    with RecordReader(stream) as reader:
        pass
    with pytest.raises(InvalidValueError, match="closed"):
        next(reader)
    assert not stream.closed


@pytest.mark.parametrize(("source", "cause"), [(io.StringIO(), "'rb'"), (b"bytes", "got bytes")])
def test_what_is_not_a_binary_stream_is_refused(source, cause):
    with pytest.raises(InvalidValueError, match=cause):
        RecordReader(source)
