"""Hyperparameters: any ordinary config as a row of the HParams table.

The table has columns only for text, booleans and finite doubles, so `None` is stored as `"None"`
and `[8, 8]` as `"[8, 8]"`, and `0.0` cannot be told from `0`. Such values are also kept as they
were written, as lines of JSON in the summary's description, which TensorBoard does not show.
"""

from __future__ import annotations

import argparse
import dataclasses
import enum
import itertools
import json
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
from google.protobuf.message import DecodeError
from google.protobuf.struct_pb2 import Value

from asynclog._formats import wire
from asynclog._summaries import tensor_proto
from asynclog._summaries.draft import Draft, Note, encodable, explain, show
from asynclog._summaries.inputs import nesting
from asynclog._summaries.inputs.arrays import as_array
from asynclog._summaries.inputs.cells import as_list
from asynclog._summaries.pacing import slices
from asynclog._summaries.tensor_proto import plugin_value
from asynclog.errors import CorruptDataError, InvalidValueError
from asynclog.proto import SummaryMetadata
from asynclog.proto.plugins_pb2 import HParamsPluginData

KIND = "hparams"
TAG = "_hparams_/session_start_info"
MAX_ENTRIES = 100_000

Plain = bool | int | float | str | list[Any] | None
HParams = dict[str, Plain]
_Cell = bool | float | str  # what the table shows

_EXACT_INTEGERS = 2**53  # the table holds doubles, which would round a larger seed
_MAX_INTEGER_BITS = 14_284  # 4,300 digits, which is as many as Python prints
_LISTED_ITEMS = 1000
_ENTRY_BYTES = 256  # a name and a value as Python objects, and their place in a dict
_SLICE_ENTRIES = 256
_MAX_LIST_DEPTH = 3  # also ends a list that holds itself
_AS_WRITTEN = "asynclog hparams as written:"  # the first line of the description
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
    """Nested names are joined with `/`. None, numbers and lists are kept, and the rest is text.

    An entry that cannot be written raises `InvalidValueError`. With `skip`, it is left out
    instead, and `skip` is told why.
    """
    # Each value is wrapped, because `nesting` would leave out a None.
    rules = nesting.Rules("hparam", MAX_ENTRIES, _name_of, _fields, lambda value: (_plain(value),))
    wrapped = nesting.flatten(config, _top_fields(config), "", rules, skip)
    return {name: value for name, (value,) in wrapped.items()}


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
        found = method() if callable(method) else None
        if isinstance(found, Mapping):
            return _fields(found)
    return None


def _plain(value: Any, depth: int = 0) -> Plain:
    """A copy of the value that JSON can hold. `depth` counts the lists around it."""
    if type(value) is str:
        return encodable(value)
    value = _without_arrays(value)
    if value is None or isinstance(value, bool):
        return value
    if isinstance(value, enum.Enum):
        return encodable(_text(value))
    if isinstance(value, float | Decimal | Fraction):
        return float(value)
    if isinstance(value, int) and value.bit_length() <= _MAX_INTEGER_BITS:
        return int(value)
    if isinstance(value, list | tuple) and depth < _MAX_LIST_DEPTH:
        return [_plain(item, depth + 1) for item in value]
    return encodable(_text(value, depth))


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
        if depth == _MAX_LIST_DEPTH:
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


def _cell(value: Plain) -> _Cell:
    if isinstance(value, bool | str):
        return value
    if isinstance(value, int | float):
        limit = _EXACT_INTEGERS if isinstance(value, int) else math.inf
        if abs(value) < limit:  # TensorBoard drops NaN and infinity
            return float(value)
    return _text(value)


def _is_changed_by_table(value: Plain) -> bool:
    return type(_from_cell(_cell(value))) is not type(value)


def _from_cell(cell: _Cell) -> Plain:
    """The table has only doubles. Beyond 2**53 each is whole, whatever was meant."""
    is_whole = isinstance(cell, float) and cell.is_integer() and abs(cell) <= _EXACT_INTEGERS
    return int(cell) if is_whole else cell


def _as_value(plain: Plain) -> Value:
    value = _cell(plain)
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
        column = data.experiment.hparam_infos.add(name=name, type=_TYPES[type(_cell(value))])
        if name in domains:
            choices = as_list(TAG, domains[name], f"the domain of {show(name)}")
            column.domain_discrete.values.extend(_as_value(_plain(item)) for item in choices)
    for metric in metrics:
        data.experiment.metric_infos.add().name.tag = encodable(str(metric))
    return data


def _draft(values: Mapping[str, Plain], experiment: bytes = b"", end: bytes = b"") -> Draft:
    """`experiment` and `end` are serialized `HParamsPluginData`, or empty."""
    size = sum(map(_size, values, values.values()))
    inputs = dict(values), time.time(), experiment, end
    return Draft(KIND, (), _encode, inputs, held_bytes=size)


def _size(name: str, value: Plain) -> int:
    """About the memory that an entry holds. No character takes more than four bytes."""
    text = _text(value) if isinstance(value, list) else value
    return _ENTRY_BYTES + 4 * (len(name) + (len(text) if isinstance(text, str) else 0))


def _encode(
    note: Note, values: dict[str, Plain], start_time: float, experiment: bytes, end: bytes
) -> wire.Parts:
    # Serialized messages merge when they are put end to end, so each can hold a few entries.
    session, entries = HParamsPluginData.SessionStart, iter(values.items())
    start, as_written = [], []
    for _ in slices(len(values), _SLICE_ENTRIES):
        some = dict(itertools.islice(entries, _SLICE_ENTRIES))
        cells = {name: _as_value(value) for name, value in some.items()}
        start.append(session(hparams=cells).SerializeToString())
        changed = {name: value for name, value in some.items() if _is_changed_by_table(value)}
        if changed:
            as_written.append(json.dumps(changed))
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
            tag = f"_hparams_/{name}"
            description = "\n".join([_AS_WRITTEN, *as_written]) if as_written and tag == TAG else ""
            parts += plugin_value(KIND, tag, nothing, *content, description=description)
    return wire.summary(*parts)


def decode(metadata: SummaryMetadata) -> HParams:
    """The hparams that any writer stored under `TAG`, by name. Raises `CorruptDataError`."""
    heading, *lines = metadata.summary_description.split("\n")
    try:
        stored = HParamsPluginData.FromString(metadata.plugin_data.content).session_start_info
        values = {name: _from_value(value) for name, value in stored.hparams.items()}
        if heading == _AS_WRITTEN:
            for line in lines:
                values.update(json.loads(line))
        return dict(sorted(values.items()))
    except (DecodeError, ValueError, TypeError, RecursionError):
        raise CorruptDataError("the hyperparameters of an event cannot be parsed") from None


def _from_value(value: Value) -> Plain:
    form = value.WhichOneof("kind") or ""
    if form == "list_value":
        return [_from_value(item) for item in value.list_value.values]
    is_cell = form in ("number_value", "string_value", "bool_value")
    return _from_cell(getattr(value, form)) if is_cell else None


def _skip(note: Note) -> None:
    note(TAG, "empty", "an empty config was skipped")
