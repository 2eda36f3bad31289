"""The bulk decoder against protobuf."""

import struct

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from asynclog._formats.tfrecord_scan import Damage, FrameScanner
from asynclog._reading import bulk, entries
from asynclog._reading.decoding import RunDecoder
from asynclog._reading.entries import EntryDecoder
from asynclog._reading.selection import Selection
from asynclog.proto import Event, Summary, TensorProto
from tests.reading.logs import event, framed, image_value, purge, scalar, tensor_value


def listed(tag, plugin, **fields):
    value = Summary.Value(tag=tag, tensor=TensorProto(**fields))
    if plugin:
        value.metadata.plugin_data.plugin_name = plugin
    return value


SCALAR_FORMS = [
    lambda tag, x, plugin: Summary.Value(tag=tag, simple_value=x),
    lambda tag, x, plugin: tensor_value(tag, np.float32(x), plugin),
    lambda tag, x, plugin: tensor_value(tag, np.float64(x) / 3, plugin),
    lambda tag, x, plugin: listed(tag, plugin, dtype=1, float_val=[x]),
    lambda tag, x, plugin: listed(tag, plugin, dtype=1, float_val=[x], tensor_shape={}),
    lambda tag, x, plugin: listed(tag, plugin, dtype=2, double_val=[x / 3]),
    lambda tag, x, plugin: listed(tag, plugin, dtype=2, double_val=[x / 3], tensor_shape={}),
]
LOOKALIKE = scalar("a", 1, 1.0).summary.SerializeToString()
OTHER_FORMS = [
    lambda tag, x, plugin: tensor_value(tag, np.float32([x]), plugin),
    lambda tag, x, plugin: tensor_value(tag, np.int64(7), plugin),
    lambda tag, x, plugin: image_value(tag, LOOKALIKE),
    lambda tag, x, plugin: Summary.Value(tag=tag),
]

tags = st.sampled_from(
    ["a", "abc", "ten/chars!", "é\n\x15", "", LOOKALIKE[:6].decode(), "t" * 120, "t" * 121]
)
numbers = st.floats(width=32) | st.sampled_from(struct.unpack("<2f", b"\n\b\n\x01\n\n\n\n"))
values = st.builds(
    lambda form, *arguments: form(*arguments),
    st.sampled_from(SCALAR_FORMS[:1] * 8 + SCALAR_FORMS + OTHER_FORMS),
    tags,
    numbers,
    st.sampled_from([None, "scalars", "scalars", "asynclog_tensor"]),
)
events = st.builds(
    lambda step, time, values: Event(wall_time=time, step=step, summary=Summary(value=values)),
    st.integers(0, 300) | st.integers(-(2**63), 2**63 - 1),
    st.floats(),
    st.lists(values, max_size=4),
)
payloads = (events | events | st.builds(purge, st.integers(0, 5))).map(Event.SerializeToString)


def bits(number):
    return "nan" if number != number else struct.pack("<d", number)


def both_ways(batches, globs=None):
    """The points and the damage of the batches: from the bulk decoder, and from protobuf alone."""
    decoder = EntryDecoder(RunDecoder(".", Selection(globs, "scalar")))
    plain = RunDecoder(".", Selection(globs, "scalar"))
    scanner = FrameScanner(resync=True)
    found, expected = ([], []), ([], [])
    for frames in (scanner.feed(framed(*batch)) for batch in batches):
        batch = decoder.decode(frames)
        found[1].extend(batch.damage)
        columns = batch.series, batch.steps, batch.wall_times, batch.scalars
        for number, step, time, value in zip(*columns, strict=True):
            found[0].append((list(decoder.series)[number].tag, step, bits(time), bits(value)))
        for item in plain.decode_frames(frames):
            if isinstance(item, Damage):
                expected[1].append(item)
            else:
                expected[0].append((item.tag, item.step, bits(item.wall_time), bits(item.value)))
    return found, expected


@pytest.mark.slow
@settings(derandomize=True, database=None, deadline=None, max_examples=100)
@given(st.lists(payloads, min_size=1, max_size=8), st.sampled_from([None, "a*"]))
def test_bulk_equals_protobuf(records, globs):
    found, expected = both_ways([records[:2], records * 2, records[::-1]], globs)
    assert found == expected


@pytest.mark.parametrize("form", SCALAR_FORMS)
def test_bulk_equals_protobuf_with_any_byte_changed(form):
    record = event(300, form("ab", 1.5, "scalars"), form("c", 2.5, "scalars")).SerializeToString()
    mutants = [
        record[:position] + bytes([byte]) + record[position + 1 :]
        for position in range(len(record))
        for byte in {0, 0x0A, 0x15, 0xFF, record[position] ^ 1, record[position] ^ 0x80}
    ]
    cuts = [record[:length] for length in range(len(record))]
    found, expected = both_ways([[record], mutants * 2, cuts, [record + record]])
    assert found == expected
    assert found[1], "some of the changes do not parse"


@pytest.mark.parametrize("form", SCALAR_FORMS)
def test_events_of_one_value_equal_protobuf_with_any_byte_changed(form, monkeypatch):
    monkeypatch.setattr(bulk, "_PROTOBUF_SLOWDOWN", 0)  # never search, however many events differ
    record = event(300, form("ab", 1.5, "scalars")).SerializeToString()
    mutants = [
        record[:position] + bytes([byte]) + record[position + 1 :]
        for position in range(len(record))
        for byte in {0, 0x0A, 0x15, 0x7F, 0xFF, record[position] ^ 1, record[position] ^ 0x80}
    ]
    cuts = [[record[:length]] for length in range(len(record))]
    found, expected = both_ways([[record], mutants * 2, *cuts])
    assert found == expected


def test_labels_whose_hashes_collide_stay_apart(monkeypatch):
    monkeypatch.setattr(bulk, "_HASH_BITS", 1)
    found, expected = both_ways([[scalar(f"tag {n % 7}", n, n) for n in range(30)]])
    assert found == expected


def test_a_later_field_overrides_the_tag_and_the_number():
    twice = b"".join(
        Summary.Value(tag=tag, simple_value=number).SerializeToString()
        for tag, number in [("a", 1), ("b", 2)]
    )
    record = Event(wall_time=1).SerializeToString() + bytes([0x2A, 18, 0x0A, 16]) + twice
    found, _ = both_ways([[record] * 3])
    assert found[0] == [("b", 0, bits(1), bits(2))] * 3


@pytest.mark.parametrize("per_event", [1, 300])
@pytest.mark.parametrize("form", SCALAR_FORMS)
def test_the_usual_forms_stay_out_of_protobuf(form, per_event, monkeypatch):
    parsed = []
    monkeypatch.setattr(entries, "parse_event", lambda x: parsed.append(x) or Event.FromString(x))
    records = [
        event(step, *(form(f"train/{i}", 0.5, "scalars") for i in range(per_event)))
        for step in (0, 1, 200, 2**40, -1)
    ]
    frames = FrameScanner(resync=False).feed(framed(*records))
    batch = EntryDecoder(RunDecoder(".", Selection())).decode(frames)
    assert len(batch.series) == 5 * per_event
    assert len(parsed) <= 1
