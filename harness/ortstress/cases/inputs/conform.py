"""Fitting a sample to the model's signature: convert what loses nothing, and refuse the rest."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from ortstress.cases.inputs.ports import dtype_of, is_optional, is_sequence, map_key_type, show
from ortstress.cases.inputs.readers import Sample
from ortstress.errors import SetupError, did_you_mean
from ortstress.protocol.replies import Port, Signature
from ortstress.worker.values.feed_files import Feed


def conform(sample: Sample, signature: Signature) -> Feed:
    ports = {port.name: port for port in (*signature.inputs, *signature.overridable)}
    # Samples are often saved together with their expected outputs.
    outputs = {port.name for port in signature.outputs} - set(ports)
    values = {name: value for name, value in sample.values.items() if name not in outputs}
    unnamed = [f"arr_{position}" for position in range(len(signature.inputs))]
    if list(values) == unnamed and "arr_0" not in ports:  # np.savez(file, a, b)
        values = {port.name: values[name] for port, name in zip(signature.inputs, unnamed, strict=True)}
    for name in values:
        if name not in ports:
            raise SetupError(
                f"{sample.origin} has {name!r}, which is no input of the model.{did_you_mean(str(name), ports)} "
                f"Rename or remove it; the inputs are: {', '.join(port.name for port in signature.inputs)}."
            )
    for port in signature.inputs:
        if values.get(port.name) is None and not is_optional(port):
            raise SetupError(f"{sample.origin} lacks the input {port.name!r}, a {show(port)}. Add it.")
    return {name: _value(sample.origin, ports[name], value) for name, value in values.items() if value is not None}


def _value(origin: str, port: Port, value: Any) -> Any:
    if key_type := map_key_type(port):
        if not isinstance(value, Mapping):
            raise _misfit(origin, port, f"a {type(value).__name__}", "Give a mapping.")
        try:
            return {(str if key_type == "string" else int)(key): float(item) for key, item in value.items()}
        except (TypeError, ValueError) as error:
            raise _misfit(origin, port, f"other keys or values ({error})", "Correct them.") from None
    if is_sequence(port):
        if not isinstance(value, list | tuple):
            raise _misfit(origin, port, "a single tensor", "Give a list of tensors.")
        return [_tensor(origin, port, item) for item in value]
    array = _tensor(origin, port, value)
    inner = port.dims[array.ndim :]
    if not array.size and all(isinstance(dim, int) for dim in inner):
        array = array.reshape(array.shape + inner)  # Nested lists cannot show the axes inside an empty one.
    fixed = [
        (dim, size) for dim, size in zip(port.dims, array.shape, strict=False) if isinstance(dim, int) and dim >= 0
    ]
    # ORT shows a scalar and an input of unknown rank alike, with no dimensions.
    if (port.dims and array.ndim != len(port.dims)) or any(dim != size for dim, size in fixed):
        remedy = "Add the batch axis." if array.ndim == len(port.dims) - 1 else "Reshape it."
        raise _misfit(origin, port, f"shape {list(array.shape)}", remedy)
    return array


def _tensor(origin: str, port: Port, value: Any) -> Any:
    wanted = dtype_of(port)
    try:
        array = np.asarray(value)
    except (ValueError, TypeError, RuntimeError):
        raise _misfit(origin, port, "rows of unequal length", "Pad them to one length.") from None
    if wanted.kind == "O":
        if not all(isinstance(item, str | bytes) for item in array.flat):
            raise _misfit(origin, port, array.dtype.name, "Give strings.")
        try:
            texts = [item.decode() if isinstance(item, bytes) else str(item) for item in array.flat]
        except UnicodeDecodeError:
            raise _misfit(origin, port, "bytes that are not UTF-8", "Save them as str.") from None
        return np.array(texts, dtype=object).reshape(array.shape)
    if array.dtype.kind in "USOMmc" or not np.can_cast(array.dtype, np.float64, "same_kind"):
        found = {"U": "text", "S": "text", "O": "null or mixed values"}.get(array.dtype.kind, array.dtype.name)
        raise _misfit(origin, port, found, f"Give {wanted.name} numbers.")
    with np.errstate(all="ignore"):
        converted = array.astype(wanted, order="C")
        if wanted.kind == "f" and not hasattr(value, "dtype"):
            # Decimals in JSON or in a Python list have no width of their own: the nearest value is what they mean.
            kept = np.isfinite(converted) == np.isfinite(array)
        else:
            kept = (converted.astype(array.dtype) == array) & ((converted < 0) == (array < 0))
            kept |= (array != array) & (converted != converted)
    if not kept.all():
        found = f"{array.dtype.name} with {array[~kept].flat[0]}, which {wanted.name} cannot hold exactly"
        raise _misfit(origin, port, found, f"If rounding is intended, save it with .astype('{wanted.name}').")
    return converted


def _misfit(origin: str, port: Port, found: str, remedy: str) -> SetupError:
    return SetupError(f"{origin}: input {port.name!r} should be {show(port)}, found {found}. {remedy}")
