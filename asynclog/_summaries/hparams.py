"""Hyperparameters: any ordinary config as a row of the HParams table."""

from __future__ import annotations

import argparse
import dataclasses
import enum
import itertools
import math
import os
import time
import types
from collections.abc import Callable, Iterable, Mapping, Set
from decimal import Decimal
from fractions import Fraction
from functools import partial
from typing import Any

import numpy as np
from google.protobuf.struct_pb2 import Value

from asynclog._formats import wire
from asynclog._summaries import tensor_proto
from asynclog._summaries.draft import Draft, Note, encodable, explain, show
from asynclog._summaries.inputs import nesting
from asynclog._summaries.inputs.arrays import as_array
from asynclog._summaries.inputs.cells import as_list
from asynclog._summaries.pacing import slices
from asynclog._summaries.plugin import plugin_value
from asynclog.errors import InvalidValueError
from asynclog.proto.plugins_pb2 import HParamsPluginData

KIND = "hparams"
TAG = "_hparams_/session_start_info"
MAX_ENTRIES = 100_000

Plain = bool | float | str

_EXACT_INTEGERS = 2**53  # the table holds doubles, which would round a larger seed
_MAX_INTEGER_BITS = 14_284  # 4,300 digits, which is as many as Python prints
_LISTED_ITEMS = 1000
_ENTRY_BYTES = 256  # a name and a value as Python objects, and their place in a dict
_SLICE_ENTRIES = 256
_HParam = HParamsPluginData.Experiment.HParam
_TYPES = {str: _HParam.STRING, bool: _HParam.BOOL, float: _HParam.FLOAT64}


def draft(values: Mapping[str, Plain]) -> Draft:
    """No experiment is declared, since one would hide the columns of every other run."""
    return _draft(values) if values else Draft(KIND, (), _skip, ())


def finished_draft(values: Mapping[str, Plain], metrics: Iterable[str], domains: Any) -> Draft:
    """A session that has ended. Only an experiment can carry `domains`, so they bring one."""
    end = HParamsPluginData.SessionEnd(status=HParamsPluginData.SessionEnd.SUCCESS)
    experiment = _experiment(values, metrics, domains).SerializeToString() if domains else b""
    return _draft(values, experiment, HParamsPluginData(session_end_info=end).SerializeToString())


def flatten(config: Any, skip: Callable[[str], None] | None = None) -> dict[str, Plain]:
    """Nested names are joined with `/`. Numbers and booleans are kept, and the rest is text.

    An entry that cannot be written raises `InvalidValueError`. With `skip`, it is left out
    instead, and `skip` is told why.
    """
    rules = nesting.Rules("hparam", MAX_ENTRIES, _name_of, _fields, _plain)
    return nesting.flatten(config, _top_fields(config), "", rules, skip)


def _name_of(key: object) -> str:
    return encodable(key if type(key) is str else _text(key))


def _top_fields(config: Any) -> nesting.Fields:
    try:
        if fields := _fields(config):
            return fields
        if hasattr(config, "__dict__"):
            return [name for name in vars(config) if name[:1] != "_"], vars(config).get
    except Exception as error:
        raise InvalidValueError(f"the hparams {show(config)}: {explain(error)}") from error
    raise InvalidValueError(
        f"hparams are a mapping, a dataclass or a namespace, not {show(config)}"
    )


def _fields(value: Any) -> nesting.Fields | None:
    if type(value) in (bool, int, float, str):
        return None
    if isinstance(value, Mapping):
        return nesting.mapping_fields(value, MAX_ENTRIES)
    if isinstance(value, type | enum.Enum) or hasattr(value, "iloc"):  # pandas has `to_dict` too
        return None
    if dataclasses.is_dataclass(value):
        names = [field.name for field in dataclasses.fields(value)]
        return names, lambda name: getattr(value, name, None)
    if isinstance(value, argparse.Namespace | types.SimpleNamespace):
        return _fields(vars(value))
    if hasattr(value, "__attrs_attrs__"):
        return [field.name for field in value.__attrs_attrs__], partial(getattr, value)
    # Named tuples, pydantic models, and the configs of transformers and ml_collections.
    for name in ("_asdict", "model_dump", "to_dict"):
        method = getattr(value, name, None)
        if callable(method) and isinstance(found := method(), Mapping):
            return _fields(found)
    return None


def _plain(value: Any) -> Plain:
    if type(value) is str:
        return encodable(value)
    value = _without_arrays(value)
    if isinstance(value, Decimal | Fraction):
        value = float(value)
    if isinstance(value, bool):
        return value
    if isinstance(value, int | float) and not isinstance(value, enum.Enum):
        limit = _EXACT_INTEGERS if isinstance(value, int) else math.inf
        if abs(value) < limit:  # TensorBoard drops NaN and infinity
            return float(value)
    return encodable(_text(value))


def _without_arrays(value: Any) -> Any:
    if not (hasattr(value, "__array__") and hasattr(value, "shape")):
        return value
    try:
        if math.prod(value.shape) > _LISTED_ITEMS:
            return f"array of shape {tuple(value.shape)}"
        array = as_array(TAG, value)
    except (InvalidValueError, TypeError):  # no values to show: a meta tensor, a dtype's class
        return value
    if array.dtype.kind == "f":
        array = array.astype(str).astype(float)  # a float32 0.1 is not 0.10000000149
    return array.item() if array.size == 1 else array.tolist()


def _text(value: Any, depth: int = 0) -> str:
    """Text that is the same in every run with the same value: no addresses, no set order."""
    value = _without_arrays(value)
    if isinstance(value, enum.Enum):
        return str(value.name)
    if isinstance(value, os.PathLike):
        return os.fsdecode(value)
    if isinstance(value, list | tuple | Set):
        if depth == 3:  # also ends a list that holds itself
            return show(value)
        items = [_text(item, depth + 1) for item in value]
        return f"[{', '.join(sorted(items) if isinstance(value, Set) else items)}]"
    if isinstance(value, int) and value.bit_length() > _MAX_INTEGER_BITS:
        raise InvalidValueError(f"{show(value)} is too long to write")
    if callable(value) and hasattr(value, "__qualname__"):
        return str(value.__qualname__)
    kind: Any = type(value)
    has_own_text = kind.__repr__ is not object.__repr__ or kind.__str__ is not object.__str__
    return str(value) if has_own_text else kind.__qualname__


def _as_value(value: Plain) -> Value:
    if isinstance(value, bool):
        return Value(bool_value=value)
    return Value(string_value=value) if isinstance(value, str) else Value(number_value=value)


def _experiment(
    values: Mapping[str, Plain], metrics: Iterable[str], domains: Any
) -> HParamsPluginData:
    if not isinstance(domains, Mapping):
        raise InvalidValueError(f"the domains are a mapping of names to lists, not {show(domains)}")
    data = HParamsPluginData()
    for name, value in values.items():
        column = data.experiment.hparam_infos.add(name=name, type=_TYPES[type(value)])
        if name in domains:
            choices = as_list(TAG, domains[name], f"the domain of {show(name)}")
            column.domain_discrete.values.extend(_as_value(_plain(item)) for item in choices)
    for metric in metrics:
        data.experiment.metric_infos.add().name.tag = encodable(str(metric))
    return data


def _draft(values: Mapping[str, Plain], experiment: bytes = b"", end: bytes = b"") -> Draft:
    """`experiment` and `end` are serialized `HParamsPluginData`, or empty."""
    texts = [*values, *(value for value in values.values() if isinstance(value, str))]
    # No character takes more than four bytes.
    size = 4 * sum(map(len, texts)) + _ENTRY_BYTES * len(values)
    inputs = dict(values), time.time(), experiment, end
    return Draft(KIND, (), _encode, inputs, held_bytes=size)


def _encode(
    note: Note, values: dict[str, Plain], start_time: float, experiment: bytes, end: bytes
) -> wire.Parts:
    # Serialized messages merge when they are put end to end, so each can hold a few entries.
    session, entries = HParamsPluginData.SessionStart, iter(values.items())
    start = []
    for _ in slices(len(values), _SLICE_ENTRIES):
        some = {name: _as_value(value) for name, value in itertools.islice(entries, _SLICE_ENTRIES)}
        start.append(session(hparams=some).SerializeToString())
    start.append(session(start_time_secs=start_time).SerializeToString())
    contents: dict[str, wire.Parts] = {
        "experiment": [experiment],
        "session_start_info": wire.field(HParamsPluginData.SESSION_START_INFO_FIELD_NUMBER, *start),
        "session_end_info": [end],
    }
    # Without the empty tensor, TensorBoard's Python loader fails for the whole dashboard.
    nothing = tensor_proto.encode(np.empty(0, np.float32))
    parts: wire.Parts = []
    for name, content in contents.items():
        if any(content):
            parts += plugin_value(KIND, f"_hparams_/{name}", nothing, *content)
    return wire.summary(*parts)


def _skip(note: Note) -> None:
    note(TAG, "empty", "an empty config was skipped")
