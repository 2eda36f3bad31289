"""`Example` and `SequenceExample` payloads, to and from dicts."""

from __future__ import annotations

import contextlib
import numbers
from collections.abc import Iterable, Mapping
from typing import Any, TypeAlias

import numpy as np
from google.protobuf.message import DecodeError
from numpy.typing import NDArray

from asynclog._formats.codec import as_bytes
from asynclog._formats.signatures import describe_start
from asynclog._formats.wire import field_head
from asynclog._util.warn import warn
from asynclog.errors import CorruptDataError, InvalidValueError
from asynclog.proto import Example, Feature, SequenceExample

# An int64 or float32 array, a list of bytes, or None for a feature of no kind. Only the caller
# knows which, so a union would just make every use need a cast.
Values: TypeAlias = Any

_TEXT = str | bytes | bytearray | memoryview
_FLOAT = np.dtype("<f4")
_INT64 = np.iinfo(np.int64)
_VALUES_FIELD = 1


def encode_example(features: Mapping[str, Any]) -> bytes:
    """Serialise an `Example`. The same features always give the same bytes.

    Args:
        features: By name, one value, a list or an array. Integers and booleans are stored as
            int64, floats as float32, and bytes and text (as UTF-8) as bytes. None is a feature of
            no kind. The format keeps no shapes, so an array is flattened.

    Raises:
        InvalidValueError: A name is not a string, a value mixes numbers and text, or an integer
            does not fit int64.
    """
    example = Example()
    example.features.SetInParent()
    for name, value in _named(features):
        _fill(example.features.feature[name], name, value)
    return example.SerializeToString(deterministic=True)


def encode_sequence_example(
    context: Mapping[str, Any], feature_lists: Mapping[str, Iterable[Any]]
) -> bytes:
    """Serialise a `SequenceExample`.

    Args:
        context: Features as for `encode_example`.
        feature_lists: By name, a list or an array. Each item or row is the value of one step.

    Raises:
        InvalidValueError: As for `encode_example`, or a feature list is not a sequence of steps.
    """
    example = SequenceExample()
    example.context.SetInParent()
    example.feature_lists.SetInParent()
    for name, value in _named(context):
        _fill(example.context.feature[name], name, value)
    for name, steps in _named(feature_lists):
        if isinstance(steps, _TEXT | Mapping) or not np.iterable(steps):
            raise InvalidValueError(
                f"feature list {name!r} must be a list of steps, got {type(steps).__name__}"
            )
        features = example.feature_lists.feature_list[name].feature
        for value in steps:
            _fill(features.add(), name, value)
    return example.SerializeToString(deterministic=True)


def decode_example(payload: bytes | bytearray | memoryview) -> dict[str, Values]:
    """Parse an `Example`. Given a `SequenceExample`, it returns the context and warns.

    Args:
        payload: One record's content.

    Returns:
        By name, a flat int64 or float32 array, a list of bytes, or None.

    Raises:
        InvalidValueError: The payload is not bytes.
        CorruptDataError: The payload is damaged or another kind of message.
    """
    # An Example is a SequenceExample without feature lists, and nothing else tells them apart.
    context, feature_lists = decode_sequence_example(payload)
    if feature_lists:
        warn("the feature lists of a SequenceExample were left out: use decode_sequence_example")
    return context


def decode_sequence_example(
    payload: bytes | bytearray | memoryview,
) -> tuple[dict[str, Values], dict[str, list[Values]]]:
    """Parse a `SequenceExample`.

    Args:
        payload: One record's content.

    Returns:
        The context, and for each feature list the values of its steps, as `decode_example` gives
        values.

    Raises:
        InvalidValueError: The payload is not bytes.
        CorruptDataError: The payload is damaged or another kind of message.
    """
    data = as_bytes(payload)
    try:
        example = SequenceExample.FromString(data)
    except (DecodeError, UnicodeDecodeError) as error:  # pure-Python protobuf raises the second
        raise _not_an_example(data) from error
    if data and not example.ListFields():  # protobuf accepts other messages as unknown fields
        raise _not_an_example(data)
    context, lists = example.context.feature, example.feature_lists.feature_list
    return (
        {name: _values(context[name]) for name in sorted(context)},
        {name: [_values(step) for step in lists[name].feature] for name in sorted(lists)},
    )


def _not_an_example(data: bytes) -> CorruptDataError:
    return CorruptDataError(f"the record is damaged or not an Example: {describe_start(data)}")


def _named(features: Mapping[str, Any]) -> Iterable[tuple[str, Any]]:
    if not isinstance(features, Mapping):
        raise InvalidValueError(f"features must be a dict, got {type(features).__name__}")
    for name, value in features.items():
        if not isinstance(name, str):
            raise InvalidValueError(f"a feature's name must be a str, got {name!r}")
        _as_utf8(name, name)
        yield name, value


def _fill(feature: Feature, name: str, value: object) -> None:
    if value is None:
        return
    values = _flat_array(name, value)
    if values.dtype.kind in "OSU":
        feature.bytes_list.SetInParent()
        feature.bytes_list.value.extend(_as_utf8(name, item) for item in values.tolist())
    elif values.dtype.kind == "f":
        # Merging packed bytes is much faster than `extend`, which converts number by number.
        packed = _as_float32(name, values).tobytes()
        feature.float_list.SetInParent()
        feature.float_list.MergeFromString(field_head(_VALUES_FIELD, len(packed)) + packed)
    elif values.dtype.kind in "biu":
        if values.dtype.kind == "u":
            _check_int64(name, int(values.max(initial=0)))
        feature.int64_list.SetInParent()
        feature.int64_list.value.extend(values.astype(np.int64).tolist())
    else:
        raise InvalidValueError(f"feature {name!r}: an Example cannot hold {values.dtype}")


def _flat_array(name: str, value: Any) -> NDArray[Any]:
    """Bytes and text come as objects, because NumPy's string types drop trailing zero bytes."""
    if isinstance(value, _TEXT):
        value = [value]
    if isinstance(value, list | tuple) and all(isinstance(item, _TEXT) for item in value):
        return np.fromiter(value, object, len(value))
    try:
        values = np.asarray(value).ravel()
        if values.dtype.kind in "biu" or (hasattr(value, "dtype") and values.dtype.kind != "O"):
            return values
        items = np.array(value, object).ravel()
    except (TypeError, ValueError, RuntimeError) as error:
        raise InvalidValueError(f"feature {name!r} is not one array: {error}") from error
    # NumPy turns integers that it cannot hold into floats or objects, and numbers among text
    # into text.
    if all(isinstance(item, _TEXT) for item in items):
        return items
    if all(isinstance(item, numbers.Integral) for item in items):
        return np.array([_check_int64(name, int(item)) for item in items], np.int64)
    if all(isinstance(item, numbers.Real) for item in items):
        with contextlib.suppress(OverflowError):
            return items.astype(np.float64)
        raise InvalidValueError(f"feature {name!r}: a number is too large even for a float")
    return values if values.dtype.kind in "fc" else items


def _check_int64(name: str, number: int) -> int:
    if not _INT64.min <= number <= _INT64.max:
        raise InvalidValueError(f"feature {name!r}: {number} does not fit int64")
    return number


def _as_utf8(name: str, item: object) -> bytes:
    if not isinstance(item, _TEXT):
        raise InvalidValueError(
            f"feature {name!r} must hold only numbers, or only bytes and text, "
            f"but has a {type(item).__name__}"
        )
    try:
        return item.encode() if isinstance(item, str) else bytes(item)
    except UnicodeError as error:
        raise InvalidValueError(f"feature {name!r}: {error}") from None


def _as_float32(name: str, values: NDArray[Any]) -> NDArray[Any]:
    if values.dtype == _FLOAT:
        return values
    with np.errstate(over="ignore"):
        stored = values.astype(_FLOAT)
    if (np.isinf(stored) & np.isfinite(values)).any():
        warn(f"feature {name!r}: a value too large for float32 was stored as infinity")
    return stored


def _values(feature: Feature) -> Values:
    kind = feature.WhichOneof("kind")
    if kind == "float_list":
        # A serialised list is a tag, a length and packed float32s, which NumPy reads at once.
        size = len(feature.float_list.value) * _FLOAT.itemsize
        start = len(field_head(_VALUES_FIELD, size))
        packed = feature.float_list.SerializeToString()[start : start + size]
        return np.frombuffer(packed, _FLOAT).astype(np.float32)
    if kind == "int64_list":
        return np.array(feature.int64_list.value[:], np.int64)
    return None if kind is None else list(feature.bytes_list.value)
