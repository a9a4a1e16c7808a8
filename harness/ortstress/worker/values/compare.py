"""Comparing one value with what it should be. Needs no ORT."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from ortstress.protocol.evidence import Difference, Element

_PROFILE_STRETCHES = 256


@dataclass(frozen=True)
class Value:
    """A tensor, sequence, map or absent value in one form: what it is, and its content as plain arrays."""

    form: str
    parts: tuple[Any, ...]


@dataclass(frozen=True)
class Tolerance:
    """How closely one output must match. The default is bit for bit."""

    #: The relative difference allowed, measured on the golden runs.
    bound: float = 0.0
    #: The output's typical magnitude, which keeps elements near zero from looking far off.
    scale: float = 0.0
    #: The largest relative difference that rounding could explain.
    rounding: float = 0.0
    #: Only the type is checked.
    random: bool = False


def as_value(raw: Any) -> Value:
    if raw is None:
        return Value("absent", ())
    if isinstance(raw, np.ndarray):
        return Value("tensor", (_plain(raw),))
    if isinstance(raw, dict) or (isinstance(raw, list) and raw and isinstance(raw[0], dict)):
        maps = [raw] if isinstance(raw, dict) else raw
        keys = [key for one in maps for key in one]
        values = [value for one in maps for value in one.values()]
        return Value("maps", (np.array([len(one) for one in maps]), np.array(keys), np.array(values)))
    if isinstance(raw, list):
        return Value("sequence", tuple(_plain(item) for item in raw))
    # What remains is a sparse tensor, whose indices its Python class gives only by format.
    return Value("sparse", (np.array(raw.dense_shape()), _plain(raw.values())))


def snapshot(raw: Any) -> Value:
    """A copy that shares no memory with ORT."""
    value = as_value(raw)
    return Value(value.form, tuple(part.copy() for part in value.parts))


def _plain(array: Any) -> Any:
    return array.astype(str) if array.dtype == object else array


def _type(value: Value) -> str:
    kinds = dict.fromkeys("string" if part.dtype.kind == "U" else part.dtype.name for part in value.parts)
    return f"{value.form}({', '.join(kinds)})"


def _shape(value: Value) -> str:
    return ", ".join(str(list(part.shape)) for part in value.parts) or "empty"


def errors(expected: Any, seen: Any, scale: float) -> Any:
    """Each element's relative difference: 0 where the bits agree or both are NaN, inf where rounding is no excuse."""
    expected, seen = expected.ravel(), seen.ravel()
    if expected.dtype.kind != "f":
        # Booleans go by their bytes, as numpy takes every non-zero one for True.
        unequal = expected.view(np.uint8) != seen.view(np.uint8) if expected.dtype == bool else expected != seen
        return np.where(unequal, np.inf, 0.0)
    bits = f"u{expected.itemsize}"
    same = (expected.view(bits) == seen.view(bits)) | (np.isnan(expected) & np.isnan(seen))
    with np.errstate(all="ignore"):
        wide = expected.astype(np.float64)
        gap = np.abs(seen - wide)
        relative = np.where(gap == 0, 0.0, gap / (np.abs(wide) + scale))
    # The floor is for 0.0 against -0.0, which differ in a bit but not in value.
    return np.where(same, 0.0, np.maximum(np.where(np.isnan(relative), np.inf, relative), np.finfo(float).tiny))


def distance(expected: Value, seen: Value, scale: float) -> float:
    """The largest relative difference between two values; inf when they differ in type or shape."""
    if expected.form != seen.form or len(expected.parts) != len(seen.parts):
        return np.inf
    largest = 0.0
    for right, other in zip(expected.parts, seen.parts):
        if right.shape != other.shape or right.dtype != other.dtype:
            return np.inf
        if right.tobytes() != other.tobytes():
            largest = max(largest, float(errors(right, other, scale).max()))
    return largest


def matches(expected: Value, seen: Value, tolerance: Tolerance) -> bool:
    if tolerance.random:
        both_filled = expected.parts and seen.parts
        return _type(expected) == _type(seen) if both_filled else True
    return distance(expected, seen, tolerance.scale) <= tolerance.bound


def surely_matching(expected: Any, tolerance: Tolerance) -> Callable[[Any], bool]:
    """A quick test for arrays of this shape and type. What it passes, ``matches`` would; it may refuse more."""
    if expected.dtype.kind != "f" or not tolerance.bound:
        # bytes.startswith is memcmp on any buffer, with no copy.
        same_bytes: Callable[[Any], bool] = expected.tobytes().startswith
        return same_bytes
    with np.errstate(all="ignore"):
        wide = expected.astype(np.float64)
        margin = tolerance.bound * (np.abs(wide) + tolerance.scale)
        # A step inwards, as rounding may have moved a limit outwards.
        low = np.fmin(expected, np.nextafter((wide - margin).astype(expected.dtype), expected))
        high = np.fmax(expected, np.nextafter((wide + margin).astype(expected.dtype), expected))
    return lambda seen: bool(((low <= seen) & (seen <= high)).all())


def describe(name: str, expected: Value, seen: Value, tolerance: Tolerance) -> Difference:
    """Say how two values that do not match differ."""
    if _type(expected) != _type(seen):
        return Difference(name, "type", f"is {_type(seen)}, expected {_type(expected)}")
    if _shape(expected) != _shape(seen):
        return Difference(name, "shape", f"has shape {_shape(seen)}, expected {_shape(expected)}")
    for position, (right, other) in enumerate(zip(expected.parts, seen.parts)):
        relative = errors(right, other, tolerance.scale)
        wrong = relative > tolerance.bound
        if not wrong.any():
            continue
        prefix = (position,) if expected.form == "sequence" else ()
        stretches = np.array_split(wrong, min(_PROFILE_STRETCHES, wrong.size))
        return Difference(
            name,
            "values",
            f"differs in {int(wrong.sum()):,} of {wrong.size:,} elements",
            first=_element(prefix, right, other, int(wrong.argmax())),
            worst=_element(prefix, right, other, _worst(right, other, wrong)),
            slight=bool(relative.max() <= tolerance.rounding),
            may_be_noise=bool(tolerance.bound > 0 and relative.max() <= tolerance.rounding),
            relative=float(relative.max()) if relative.max() <= tolerance.rounding else None,
            profile=tuple(float(f"{stretch.mean():.2g}") for stretch in stretches),
        )
    return Difference(name, "changed-later", "was wrong when it was checked, and then changed again")


def _worst(expected: Any, seen: Any, wrong: Any) -> int:
    if expected.dtype.kind not in "iuf":
        return int(wrong.argmax())
    with np.errstate(all="ignore"):
        gap = np.abs(seen.ravel().astype(np.float64) - expected.ravel())
    return int(np.where(wrong, np.where(np.isnan(gap), np.inf, gap), -1).argmax())


def _element(prefix: tuple[int, ...], expected: Any, seen: Any, flat: int) -> Element:
    index = tuple(int(axis) for axis in np.unravel_index(flat, expected.shape)) if expected.ndim else ()
    return Element(prefix + index, str(expected[index])[:200], str(seen[index])[:200])
