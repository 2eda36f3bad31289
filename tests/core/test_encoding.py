"""The compiled encoder gives the bytes of the Python one, or leaves the call to it."""

import collections
import enum
import math
import os
import subprocess
import sys
import time

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from asynclog._core.appender import IS_COMPILED, REFUSED, Appender, StepState
from asynclog._events import scalars
from asynclog._formats import wire
from asynclog._formats.tfrecord import TFRECORD
from asynclog._summaries import scalar
from asynclog._summaries.draft import check_tag
from asynclog.meta import MIN_STEP, resolve
from tests.support.storage import parse

pytestmark = pytest.mark.skipif(not IS_COMPILED, reason="the extension is not in use")
seeded = settings(derandomize=True, max_examples=100, deadline=None, database=None)

# Around each width of a varint, for steps and for the lengths that tags give.
edges = st.builds(lambda power, off: 2 ** (7 * power) + off, st.integers(0, 8), st.integers(-2, 1))
steps = edges | st.integers(MIN_STEP + 1, 2**63 - 1) | st.integers(-2, 2).map(np.int64)
stamps = st.tuples(steps, st.floats(0, 9e10))
long_tags = st.builds(str.__mul__, st.sampled_from("aé"), st.integers(55, 130))
tags = st.text(st.characters(codec="utf-8"), min_size=1, max_size=8) | long_tags
floats = st.floats(-3e38, 3e38)
numbers = st.one_of(
    floats,
    floats.map(np.float32),
    floats.map(np.float64),
    st.integers(-(2**100), 2**100),
    st.integers(MIN_STEP, 2**63 - 1).map(np.int64),
    st.booleans(),
)


class Name(str, enum.Enum):
    LOSS = "loss"


ODD = [
    *(None, "", "/", "a", "a/", "a/b", "b", "\0", "\ud800", "x" * 1023, "x" * 1024, "x" * 70_000),
    *(Name.LOSS, b"a", 0, -1, True, 2**63, MIN_STEP, MIN_STEP - 1, 10**400, 1.5, -1.0, -0.0, 1j),
    *(math.nan, -math.inf, 3.4028235e38, 3.4028235677973366e38, 1e39, 1e-46, np.float16(2)),
    *(np.uint64(2**64 - 1), np.float32("inf"), (), (1, None), (1, 1e11), (1, -1.0), (1, 2)),
    *((1, math.nan), ((1, 1.0), 1.0), (1, 1.0, 1.0), type("numpy.float32", (), {})()),
]
odd = st.sampled_from(ODD)
keys = st.sampled_from(["a", "b", "a/b"]) | odd
odd_mappings = st.recursive(numbers | odd, lambda inner: st.dictionaries(keys, inner, max_size=3))


def new_appender():
    appender = Appender([], lambda _: None, delay=0, inline=False)
    appender.capacity = math.inf
    return appender


def states_of(*tags):
    return {tag: StepState() for tag in tags}


def refuse_to_warn(tag, cause, message):
    raise AssertionError(message)


def check_same(appender, states, step, values, began_at):
    """The appender holds what Python makes of these, and has moved just their steps."""
    data, _, _ = appender.take()
    number, wall_time = resolve(step)
    if not isinstance(step, tuple):
        (event,) = parse(data)
        assert began_at <= event.wall_time <= wall_time
        wall_time = event.wall_time
    body = scalars.encode(refuse_to_warn, {check_tag(tag): values[tag] for tag in values})
    assert data == TFRECORD.encode(wire.event_head(wall_time, number) + body)
    moved = {tag: state.last_step for tag, state in states.items() if state.last_step != MIN_STEP}
    assert moved == dict.fromkeys(values, number)


def check_untouched(appender, states):
    assert appender.take() == (b"", [], 0)
    assert all(state.last_step == MIN_STEP for state in states.values())


@seeded
@given(tags, steps | stamps, numbers)
def test_a_plain_scalar_is_taken(tag, step, value):
    appender, states, now = new_appender(), states_of(tag), time.time()
    assert appender.scalar(states, tag, step, value, False)
    check_same(appender, states, step, {tag: value}, now)


@seeded
@given(stamps, st.dictionaries(tags, numbers, min_size=1), st.sampled_from(["", "a", "a/", "/"]))
def test_a_plain_mapping_is_taken(step, mapping, prefix):
    for given_mapping in (mapping, {"x": {"y": mapping, "none": None, "empty": {}}}):
        values = scalar.flatten(given_mapping, prefix)
        appender, states = new_appender(), states_of(*values)
        assert appender.scalars(states, step, given_mapping, prefix, False)
        check_same(appender, states, step, values, 0)


def test_any_scalar_is_refused_or_as_in_python():
    plain = "a", 1, 0.5
    for place in range(3):
        for item in (*ODD, [1], np.ones(1), np.ones(2)):
            tag, step, value = *plain[:place], item, *plain[place + 1 :]
            appender, states, now = new_appender(), states_of("a", "loss", "x" * 1024), time.time()
            if appender.scalar(states, tag, step, value, False):
                check_same(appender, states, step, {tag: value}, now)
            else:
                check_untouched(appender, states)


@seeded
@given(odd_mappings, st.just("") | odd)
def test_any_mapping_is_refused_or_as_in_python(mapping, prefix):
    appender = new_appender()
    states = states_of("a", "b", "a/a", "a/b", "b/a", "b/b", "a/a/b", "a/b/a", "/a", "loss")
    if appender.scalars(states, (3, 1.0), mapping, prefix, False):
        check_same(appender, states, (3, 1.0), scalar.flatten(mapping, prefix), 0)
    else:
        check_untouched(appender, states)


def test_mappings_that_python_has_to_see():
    endless = {}
    endless["a"] = endless
    many = {str(number): 1.0 for number in range(3000)}
    long = {f"{number:0999}": 1.0 for number in range(70)}
    appender, states = new_appender(), states_of("a", "a/b", *many, *long)
    twice = {"a/b": 1, "a": {"b": 2}}
    for mapping in ({}, twice, {"a": 1, "new": 2}, collections.Counter(a=1), endless, many, long):
        assert appender.scalars(states, 1, mapping, "", False) == REFUSED
        check_untouched(appender, states)


def test_a_step_has_to_rise_and_moves_only_if_it_is_accepted():
    appender, states = new_appender(), states_of("a", "b")
    states["b"].last_step = 5
    assert appender.scalar(states, "b", 5, 1.0, False) == REFUSED
    assert appender.scalars(states, 4, {"a": 1, "b": 1}, "", False) == REFUSED
    appender.capacity = 0
    assert appender.scalars(states, 6, {"a": 1, "b": 1}, "", False) == REFUSED
    assert [state.last_step for state in states.values()] == [MIN_STEP, 5]


def test_no_reference_is_kept():
    appender, states = new_appender(), states_of("p/a")
    value, inner = float("0.5"), {"a": 1.0}
    watched = value, inner, states, states["p/a"]
    before = [*map(sys.getrefcount, watched)]
    for step in (1, 1, 2, 2):
        appender.scalar(states, "p/a", step, value, False)
        appender.scalars(states, step + 1, {"p": inner, "unknown": value}, "", False)
        appender.scalars(states, step + 1, inner, "p", False)
    assert [*map(sys.getrefcount, watched)] == before


def test_wrong_arguments_raise_or_are_refused():
    appender = new_appender()
    for method in (appender.append, appender.scalar, appender.scalars, appender.resume):
        with pytest.raises(TypeError):
            method()
    with pytest.raises(TypeError):
        appender.append("text", False)
    with pytest.raises(TypeError):
        del appender.capacity
    with pytest.raises(OverflowError):
        StepState().last_step = 2**63
    with pytest.raises(ValueError, match="negative"):
        appender.resume(0, "path", 1, MIN_STEP)
    with pytest.raises(ValueError, match="delay"):
        Appender([], print, delay=math.nan, inline=False)
    for states in (None, {"a": object()}):
        assert appender.scalar(states, "a", 1, 1.0, False) == REFUSED


@pytest.mark.slow
def test_the_checksum_of_a_processor_without_the_instruction():
    program = """if True:
        from asynclog._core.appender import TFRECORD, Appender
        appender = Appender([], id, delay=0, inline=False)
        appender.capacity = 2**20
        payloads = [bytes(range(size)) for size in range(257)]
        assert all(appender.append(payload, False) for payload in payloads)
        assert appender.take()[0] == b"".join(map(TFRECORD.encode, payloads))
    """
    environment = {**os.environ, "ASYNCLOG_TEST_CRC_TABLE": "1"}
    subprocess.run([sys.executable, "-c", program], env=environment, check=True)
