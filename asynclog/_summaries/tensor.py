"""Raw tensors, bit for bit. No dashboard shows them: they are there to be read back."""

from __future__ import annotations

from typing import Any

from asynclog._formats import wire
from asynclog._summaries import tensor_proto
from asynclog._summaries.draft import Draft, Note, check_size, check_tag, invalid, show
from asynclog._summaries.inputs.arrays import Array, as_array, bfloat16_bits, is_bfloat16
from asynclog._summaries.on_device import accepts_device_array
from asynclog.proto import SummaryMetadata
from asynclog.proto.tensor_pb2 import DT_BFLOAT16, DataType

KIND = "asynclog_tensor"

# The data class stays unknown, or TensorBoard would hold a hundred steps that it never shows.
_METADATA = SummaryMetadata(plugin_data={"plugin_name": KIND}).SerializeToString()


@accepts_device_array
def draft(tag: str, tensor: Any) -> Draft:
    tag = check_tag(tag)
    if is_bfloat16(tensor):
        array, code = bfloat16_bits(tag, tensor), DT_BFLOAT16
    else:
        array = as_array(tag, tensor)
        stored = array.dtype.newbyteorder("<") if array.dtype.kind in "biufc" else None
        if stored not in tensor_proto.DTYPE_CODES:
            came = show(tensor) if array.ndim == 0 else f"an array of {array.dtype}"
            raise invalid(tag, f"a tensor holds booleans or numbers of up to 64 bits, got {came}")
        code = tensor_proto.DTYPE_CODES[stored]
    check_size(tag, array.nbytes)
    return Draft(KIND, (tag,), _encode, (tag, array, code))


def _encode(note: Note, tag: str, array: Array, code: DataType) -> wire.Parts:
    return wire.summary(*wire.tensor_value(tag, tensor_proto.encode(array, code), [_METADATA]))
