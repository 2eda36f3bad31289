"""Arrays that a device may still be computing: JAX's anywhere, and PyTorch's on CUDA.

Reading one makes the caller wait for the device. So the caller only starts a copy, which runs on
the device after the computation, and the worker reads that copy once it is ready. The libraries
are recognised, never imported.
"""

from __future__ import annotations

import contextlib
import ctypes
import functools
import os
import sys
import threading
from collections.abc import Sequence
from typing import Any

import numpy as np

from asynclog._util.forks import reset_after_fork

# Off by default, since the tests of this path have not been run on a GPU.
CUDA_SETTING = "ASYNCLOG_ASYNC_CUDA"

_SMALL_BYTES = 16 * 2**10  # reading a ready array of this size is quicker than starting a copy
_NUMPY_DTYPES = {np.dtype(code).name for code in "?bBhHiIqQefdFD"}
_OLDEST_JAX = (0, 6)  # in earlier ones, the copy of `device_put` dies with a donated buffer
_RELAXED_CAPTURE = 2  # CU_STREAM_CAPTURE_MODE_RELAXED


def would_wait(value: Any) -> bool:
    """Whether reading `value` may have to wait for a device, which a `DeviceValues` would spare."""
    if _is_jax_array(value):
        if sys.modules["jax"].__version_info__ < _OLDEST_JAX:
            return False
        if value.is_deleted() or not (value.is_fully_replicated or value.is_fully_addressable):
            return False  # reading it gives the library's own explanation
        if value.is_ready() and value.nbytes <= _SMALL_BYTES:
            with contextlib.suppress(Exception):  # a failed computation is the worker's to report
                np.asarray(value)
                return False
    elif not (_is_cuda_tensor(value) and os.environ.get(CUDA_SETTING) == "1"):
        return False
    return _numpy_dtype(value.dtype) is not None


def stand_in(value: Any) -> np.ndarray[Any, Any]:
    """Zeros of the value's shape and kind of dtype, which take no memory."""
    shape = tuple(value.shape)
    return np.ndarray(shape, _numpy_dtype(value.dtype), bytes(16), strides=(0,) * len(shape))


class DeviceValues:
    """Values for which `would_wait` holds. `start_copy` replaces them with their copies."""

    def __init__(self, values: Sequence[Any]) -> None:
        self._values = [_local_part(value) for value in values]
        self.nbytes = sum([value.nbytes for value in self._values])
        # A call that waits for room is copied on the worker, which has other current streams.
        cuda_devices = {value.device for value in self._values if not _is_jax_array(value)}
        self._streams = [sys.modules["torch"].cuda.current_stream(each) for each in cuda_devices]
        self._events: list[Any] = []
        self._error: Exception | None = None
        self._is_copied = False
        reset_after_fork(self, _never_free)

    def start_copy(self) -> None:
        """After this, the originals may be changed, donated or freed."""
        if not self._is_copied:
            self._is_copied = True
            try:
                self._copy_jax_arrays()
                self._copy_cuda_tensors()
            except Exception as error:  # such as that of the computation
                self._error = error

    def is_ready(self) -> bool:
        """Whether `copies` would not wait. It never waits itself."""
        try:
            if self._events:
                _allow_calls_during_capture(threading.current_thread())
            return self._error is not None or (
                all(event.query() for event in self._events)
                and all(value.is_ready() for value in self._values if _is_jax_array(value))
            )
        except Exception as error:
            self._error = error
            return True

    def copies(self) -> list[Any]:
        """Raises what the computation raised."""
        if self._error is not None:
            raise self._error
        return [np.asarray(value) if _is_jax_array(value) else value for value in self._values]

    def _copy_jax_arrays(self) -> None:
        # A plain reference dies when its buffer is donated. `copy()` would survive that, but it is
        # a computation, and JAX makes the caller wait once 32 of those are unfinished.
        arrays = {i: value for i, value in enumerate(self._values) if _is_jax_array(value)}
        if arrays:
            for index, copy in sys.modules["jax"].device_put(arrays, may_alias=False).items():
                self._values[index] = copy

    def _copy_cuda_tensors(self) -> None:
        for stream in self._streams:
            with sys.modules["torch"].cuda.stream(stream):
                self._values = [
                    value.to("cpu", non_blocking=True)  # into pinned memory
                    if _is_cuda_tensor(value) and value.device == stream.device
                    else value
                    for value in self._values
                ]
            self._events.append(stream.record_event())


def _is_jax_array(value: object) -> bool:
    return type(value).__name__ == "ArrayImpl"  # which a tracer is not


def _is_cuda_tensor(value: Any) -> bool:
    if not (hasattr(value, "is_quantized") and getattr(value, "is_cuda", False)):
        return False
    is_whole = all(placement.is_replicate() for placement in getattr(value, "placements", ()))
    is_dense = str(value.layout) == "torch.strided" and not (value.is_quantized or value.is_nested)
    return is_whole and is_dense


def _local_part(value: Any) -> Any:
    """One replica is enough, and needs no other rank to take part."""
    if _is_jax_array(value):
        is_spread = value.is_fully_replicated and len(value.sharding.device_set) > 1
        return value.addressable_data(0) if is_spread else value
    return value.detach().to_local() if hasattr(value, "placements") else value.detach()


@functools.cache
def _numpy_dtype(dtype: Any) -> str | None:
    name = str(dtype).removeprefix("torch.")
    if name in _NUMPY_DTYPES:
        return name
    return "float32" if name.startswith(("bfloat", "float8")) else None


@functools.lru_cache(maxsize=16)  # once for each thread
def _allow_calls_during_capture(thread: threading.Thread) -> None:
    """By default, asking about an event would spoil a CUDA graph that another thread captures."""
    with contextlib.suppress(AttributeError, OSError):  # another vendor's driver
        driver = ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
        driver.cuThreadExchangeStreamCaptureMode(ctypes.byref(ctypes.c_int(_RELAXED_CAPTURE)))


def _never_free(values: DeviceValues) -> None:
    """In a forked child, even freeing the parent's copies would call into its device runtime."""
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(values))
