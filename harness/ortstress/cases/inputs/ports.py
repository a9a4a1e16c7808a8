"""Reading the types that ORT gives its inputs and outputs, such as ``optional(seq(tensor(float)))``."""

from __future__ import annotations

import re
from typing import Any

import numpy as np

from ortstress.errors import UnsupportedError
from ortstress.protocol.replies import Port

_NUMPY_NAMES = {"float": "float32", "double": "float64", "string": "object"}


def is_optional(port: Port) -> bool:
    return port.type.startswith("optional(")


def is_sequence(port: Port) -> bool:
    return "seq(" in port.type


def map_key_type(port: Port) -> str | None:
    found = re.search(r"map\((\w+)", port.type)
    return found[1] if found else None


def dtype_of(port: Port) -> np.dtype[Any]:
    name = re.findall(r"(\w+)\)", port.type)[0]
    if port.type.startswith("sparse") or not re.fullmatch(r"u?int(8|16|32|64)|float(16)?|double|bool|string", name):
        raise UnsupportedError(f"input {port.name!r} is a {port.type}, which ORT's Python binding cannot pass")
    return np.dtype(_NUMPY_NAMES.get(name, name))


def show(port: Port) -> str:
    return f"{port.type} [{', '.join('?' if dim is None else str(dim) for dim in port.dims)}]"


def shapes_of(feed: dict[str, Any]) -> tuple[Any, ...]:
    """Equal for feeds of one shape."""

    def shape(value: Any) -> Any:
        return tuple(map(shape, value)) if isinstance(value, list) else getattr(value, "shape", None)

    return tuple((name, shape(feed[name])) for name in sorted(feed))


def elements_of(value: Any) -> int:
    if isinstance(value, dict | list):
        return sum(map(elements_of, value.values() if isinstance(value, dict) else value))
    return int(getattr(value, "size", 1))
