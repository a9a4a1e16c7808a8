"""Reading what is given to ORT as arrays, whatever its form, and without keeping it alive."""

from __future__ import annotations

import ctypes
import functools
import math
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ortstress.worker.devices import simulator

#: ONNX's numbers, which ``bind_input`` takes as well as numpy's types.
_ELEMENT_TYPES = {1: "f4", 2: "u1", 3: "i1", 4: "u2", 5: "i2", 6: "i4", 7: "i8", 9: "?", 10: "f2", 11: "f8"}
_ELEMENT_TYPES |= {12: "u4", 13: "u8"}
_BFLOAT16 = 16


def is_an_ort_value(value: object) -> bool:
    """Of the Python class, or of the native one inside it."""
    return type(value).__name__ == "OrtValue"


def readable(value: Any) -> Any:
    """An OrtValue's content, or None where no array can hold it. Anything else is returned as it is."""
    if not is_an_ort_value(value):
        return value
    if not (value.has_value() and value.is_tensor()):
        return None
    if not _is_on_the_host(value) and simulator.is_running():  # A download would be a step, with a wait of its own.
        return reader_of(value)()
    if value.element_type() == _BFLOAT16:
        return reader_of(value)() if _is_on_the_host(value) else None
    try:
        return value.numpy()
    except RuntimeError:  # Of a type that numpy lacks, or on a device that ORT does not copy from.
        return None


def reader_of(value: Any) -> Callable[[], Any]:
    """For an OrtValue that is bound now, and read when its binding is run."""
    if value.has_value() and value.is_tensor() and is_addressable(value.device_name()):
        return functools.partial(memory_at, value.data_ptr(), value.element_type(), value.shape())
    alive = weakref.ref(value)
    return lambda: readable(alive())


def is_addressable(device: str) -> bool:
    """The simulated device's memory is the host's."""
    return device.lower() == "cpu" or simulator.is_running()


def _is_on_the_host(value: Any) -> bool:
    return bool(value.device_name().lower() == "cpu")


def memory_at(address: int, element_type: Any, shape: Sequence[int]) -> Any:
    """bfloat16 comes as float32, as it does in a model that is tested alone. None for another type that numpy lacks."""
    if isinstance(element_type, int) and element_type == _BFLOAT16:
        return (memory_at(address, np.uint16, shape).astype(np.uint32) << np.uint32(16)).view(np.float32)
    if isinstance(element_type, int) and element_type not in _ELEMENT_TYPES:
        return None
    dtype = np.dtype(_ELEMENT_TYPES[element_type] if isinstance(element_type, int) else element_type)
    memory = (ctypes.c_char * (math.prod(shape) * dtype.itemsize)).from_address(address)
    return np.frombuffer(memoryview(memory), dtype).reshape(tuple(shape))
