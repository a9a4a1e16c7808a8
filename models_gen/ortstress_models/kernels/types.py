"""ONNX's types as text, such as ``optional(seq(tensor(float)))``, and values carried from one to another."""

from __future__ import annotations

import re
from typing import Any

import numpy as np
from onnx import TensorProto, TypeProto, helper

from ortstress_models.values import Array

_NUMPY_HAS = re.compile(r"u?int(8|16|32|64)|float|float16|double|bool|string")
#: Whole numbers that stand in for other data are 1 to this: no divisor is zero, and a power fits in 32 bits.
_LARGEST_STAND_IN = 7


def element_of(type_: str) -> str:
    return type_.rstrip(")").rpartition("(")[2]


def containers_of(type_: str) -> list[str]:
    """Outermost first; none for a tensor."""
    return [word for word in re.findall(r"(\w+)\(", type_) if word != "tensor"]


def element_number(element: str) -> int:
    return int(TensorProto.DataType.Value(element.upper()))


def element_name(dtype: np.dtype[Any]) -> str:
    number = TensorProto.STRING if dtype.kind in "OU" else helper.np_dtype_to_tensor_dtype(dtype)
    return str(TensorProto.DataType.Name(number)).lower()


def dtype_of(element: str) -> np.dtype[Any]:
    return np.dtype(helper.tensor_dtype_to_np_dtype(element_number(element)))


def carrier_of(element: str) -> str:
    """The element type in which Python passes it. Where that is another, a Cast lies between."""
    if _NUMPY_HAS.fullmatch(element):
        return element
    return "float" if "float" in element else "uint8" if element.startswith("u") else "int8"


def type_proto(type_: str, shape: list[int | str | None] | None = None) -> TypeProto:
    kind, _, inner = type_.removesuffix(")").partition("(")
    if kind == "map":
        key, _, value = inner.partition(",")
        return helper.make_map_type_proto(element_number(key), type_proto(value.strip()))
    if kind in ("seq", "optional"):
        wrap = helper.make_sequence_type_proto if kind == "seq" else helper.make_optional_type_proto
        return wrap(type_proto(inner, shape))
    return helper.make_tensor_type_proto(element_number(inner), shape)


def converted(array: Array, element: str, *, is_data: bool) -> Array:
    """In the element's carrier. An operator's parameters keep their values as far as they fit; its data need not."""
    source, target = element_name(array.dtype), dtype_of(carrier_of(element))
    if source == "string":
        return array.astype(object)
    if source == element:
        return array.astype(target)
    array = array.astype(dtype_of(carrier_of(source)))
    if element == "string":
        return array.astype(str).astype(object)
    if target.kind == "f":
        with np.errstate(over="ignore"):
            return array.astype(target)
    if is_data:
        spread = np.nan_to_num(array.astype(np.float64) * 16, posinf=0, neginf=0)
        array = np.abs(np.round(spread)) % _LARGEST_STAND_IN + 1
    if element == "bool":
        return np.asarray(array % 2 == 1 if is_data else array != 0)
    bits = int(element.removeprefix("u").removeprefix("int"))
    low, high = (0, 2**bits - 1) if element.startswith("u") else (-(2 ** (bits - 1)), 2 ** (bits - 1) - 1)
    whole = array if array.dtype == np.int64 else np.nan_to_num(array.astype(np.float64)).clip(-(2**53), 2**53)
    return np.asarray(whole.astype(np.int64).clip(low, min(high, 2**63 - 1))).astype(target)
