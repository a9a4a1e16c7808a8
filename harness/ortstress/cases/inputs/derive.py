"""More feeds from one valid sample: other values, or other sizes, that should stay valid."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ortstress.cases.graphs.hints import Role
from ortstress.cases.inputs.dimensions import Dimensions
from ortstress.cases.inputs.values import whole_numbers_in
from ortstress.worker.values.feed_files import Feed

#: An input this small is a setting or a size. It is left alone while any other can vary.
_SETTING_ELEMENTS = 4
#: Roles whose values stay valid at any size.
_SIZELESS = ("index", "mask", "setting")


def bolder_values(sample: Feed, roles: Mapping[str, Role], words: Sequence[str], rng: np.random.Generator) -> Feed:
    """For a model that gives one answer to every reshuffle of the sample, as one that pools or classifies may."""
    derived = {name: _vary(value, roles.get(name), rng, bold=True) for name, value in sample.items()}
    for name, value in derived.items():
        if name in roles or not isinstance(value, np.ndarray) or not value.size:
            continue
        if value.dtype.kind == "O" and words:
            derived[name] = _mixed_words(value, rng, words)
        elif value.dtype.kind == "f":
            level = 3 * float(np.nanmax(np.abs(value))) * rng.standard_normal()
            derived[name] = np.asarray(value + level, value.dtype)
    return derived


def other_values(sample: Feed, roles: Mapping[str, Role], rng: np.random.Generator) -> Feed:
    for boldness in (0, 1):
        derived = {name: _vary(value, roles.get(name), rng, bold=bool(boldness)) for name, value in sample.items()}
        if any(derived[name] is not sample[name] for name in sample):
            break
    return derived


def _vary(value: Any, role: Role | None, rng: np.random.Generator, *, bold: bool) -> Any:
    """The same object when it is best left as it is."""
    if isinstance(value, list):
        varied = [_vary(item, role, rng, bold=bold) for item in value]
        return varied if any(new is not old for new, old in zip(varied, value, strict=True)) else value
    if isinstance(value, dict):
        return {key: item * rng.uniform(0.5, 1.5) for key, item in value.items()}
    if value.size == 0 or (role and role.kind != "index"):
        return value
    if role and isinstance(role.limit, int) and role.least < min(role.limit, whole_numbers_in(value.dtype)):
        indices = rng.integers(role.least, min(role.limit, whole_numbers_in(value.dtype)), value.shape)
        return np.asarray(indices, value.dtype)
    if value.dtype.kind == "O":
        return _mixed_words(value, rng)
    distinct = len(np.unique(value.ravel()[:4096]))
    if value.size > _SETTING_ELEMENTS and distinct > (1 if bold else 2):
        # Whole rows where the last axis holds coordinates, and otherwise any of the sample's own values: either way
        # ranges hold, and whole numbers stay whole.
        if value.dtype.kind != "f" and value.ndim > 1 and value.shape[-1] <= _SETTING_ELEMENTS < value.shape[-2]:
            return value.take(rng.integers(0, value.shape[-2], value.shape[-2]), axis=-2)
        return rng.choice(value.ravel(), value.shape)
    if not bold:
        return value
    if value.dtype.kind == "b":
        return rng.random(value.shape) < 0.5 if value.size > 1 else value
    if value.dtype.kind == "f":  # A sample of zeros or ones has nothing to draw from.
        return np.asarray(value + rng.uniform(0, 1, value.shape) * np.maximum(np.abs(value), 1) / 2, value.dtype)
    return np.asarray(rng.integers(min(0, int(value.min())), max(2, int(value.max()) + 1), value.shape), value.dtype)


def _mixed_words(texts: Any, rng: np.random.Generator, vocabulary: Sequence[str] = ()) -> Any:
    words = vocabulary or [word for text in texts.flat for word in text.split()] or [""]
    mixed = [" ".join(rng.choice(words, max(1, len(text.split())))) for text in texts.flat]
    return np.array(mixed, dtype=object).reshape(texts.shape)


def resizable(dimensions: Dimensions, sample: Feed, roles: Mapping[str, Role]) -> list[list[str]]:
    """Sets of free dimensions to resize together, the boldest first."""
    # Bytes are pixels or quantised data, and state no size.
    arrays = {name: value for name, value in sample.items() if isinstance(value, np.ndarray)}
    whole = [name for name, value in arrays.items() if value.dtype.kind in "iu" and value.itemsize > 1]
    batches = [symbol for symbol in dimensions.free if symbol in dimensions.batches]
    # A cache's length, the new steps and the mask must add up, and not every kernel checks that they do.
    if not dimensions.has_cache and all(name in roles and roles[name].kind in _SIZELESS for name in whole):
        # A recogniser takes lines of any width, but only of one height.
        others = [symbol for symbol in dimensions.free if symbol not in batches]
        all_but_one = [[one for one in dimensions.free if one != held] for held in others if 1 < len(others) <= 3]
        return [symbols for symbols in (dimensions.free, *all_but_one, batches) if symbols]
    # Other whole numbers may state a size, and a stale one makes a kernel read out of bounds. Only a batch that
    # they belong to is safe.
    scatters = any(role.kind == "scatter-index" for role in roles.values())
    in_batch = all(set(dimensions.axes.get(name, ())) & set(batches) for name in whole)
    return [batches] if batches and in_batch and not scatters else []


def resized(sample: Feed, dimensions: Dimensions, symbols: Sequence[str], step: int) -> Feed:
    """Step 0 is smaller than the sample, and later ones larger. Values repeat to fill the room."""
    feed = dict(sample)
    for name, value in sample.items():
        for axis, symbol in enumerate(dimensions.axes.get(name, ())):
            if symbol in symbols and isinstance(value, np.ndarray) and value.shape[axis]:
                unit = dimensions.units.get(str(symbol), 1)
                units = -(-value.shape[axis] // unit)
                if len(symbols) > 1 and symbol in dimensions.batches:
                    units += step % 2
                else:
                    units = max(1, units // 2) if step == 0 else units + step * max(1, units // 8)
                feed[name] = feed[name].take(np.arange(units * unit), axis, mode="wrap")
    return feed
