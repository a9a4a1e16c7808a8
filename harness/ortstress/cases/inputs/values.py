"""Filling an input of known shape with values that suit its role."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from ortstress.cases.graphs.hints import Hints, Role
from ortstress.cases.inputs.ports import dtype_of, is_sequence, map_key_type
from ortstress.protocol.replies import Port

#: A float input this small is a setting, such as a speed or a temperature, rather than data.
_SETTING_ELEMENTS = 4
_FLOAT_ROLES = ("mask", "index", "scatter-index")
_WORDS_PER_TEXT = 12
_SEQUENCE_LENGTH = 3
_FALLBACK_WORDS = tuple(f"word{number}" for number in range(64))


@dataclass(frozen=True)
class Style:
    """A guess at the values of the inputs whose role the graph does not show."""

    integers: Literal["small", "binary", "ones", "steps", "wide"] = "small"
    floats: Literal["normal", "positive", "faint", "shifted", "wide"] = "normal"
    flags: bool = True


def whole_numbers_in(dtype: np.dtype[Any]) -> int:
    """How many of 0, 1, 2 and so on the type holds exactly."""
    if dtype.kind == "f":
        return int(2 ** (np.finfo(dtype).nmant + 1))
    return 2 if dtype.kind == "b" else int(np.iinfo(dtype).max)


def roles_of(ports: Sequence[Port], hints: Hints) -> dict[str, Role]:
    roles = {
        port.name: hints.roles[port.name]
        for port in ports
        if port.name in hints.roles and (dtype_of(port).kind in "iub" or hints.roles[port.name].kind in _FLOAT_ROLES)
    }
    for port in ports:
        # Where the graph shows nothing, or cannot be read, the name is all that there is to go by.
        name, kind = port.name.lower(), dtype_of(port).kind
        if "mask" in name and len(port.dims) > 1 and kind != "O":
            roles.setdefault(port.name, Role("mask"))
        elif "len" in name and len(port.dims) <= 1 and kind in "iu":
            roles.setdefault(port.name, Role("length"))
    indexed = {port.dims for port in ports if port.name in roles and roles[port.name].kind == "index"}
    for port in ports:
        # Whole numbers laid out like the token ids, and indexing nothing, are their mask.
        if port.name not in roles and dtype_of(port).kind in "iub" and len(port.dims) > 1 and port.dims in indexed:
            roles[port.name] = Role("mask") if "pos" not in port.name.lower() else Role("index", 8)
    return roles


@dataclass(frozen=True)
class Filler:
    hints: Hints
    roles: Mapping[str, Role]
    style: Style
    shapes: Mapping[str, tuple[int, ...]]
    steps: int
    total_steps: int
    rng: np.random.Generator

    def value(self, port: Port) -> tuple[Any, str]:
        """A value for the input, and what it is in a few words."""
        if key_type := map_key_type(port):
            words, numbers = self.hints.vocabulary or _FALLBACK_WORDS, self.hints.integer_keys or range(8)
            keys: Sequence[str | int] = words if key_type == "string" else numbers
            return {key: float(self.rng.standard_normal()) for key in keys}, "a number for each key of the model's"
        if is_sequence(port):
            tensors = [self.tensor(port, self.shapes[port.name] or (self.steps,)) for _ in range(_SEQUENCE_LENGTH)]
            return [array for array, _ in tensors], f"sequences of {_SEQUENCE_LENGTH}, {tensors[0][1]}"
        return self.tensor(port, self.shapes[port.name])

    def tensor(self, port: Port, shape: tuple[int, ...]) -> tuple[Any, str]:
        dtype, role = dtype_of(port), self.roles.get(port.name)
        if role:
            values, what = self._for_role(role, shape, dtype)
        elif dtype.kind == "f":
            values, what = self._floats(port.name, shape)
        elif dtype.kind == "O":
            values, what = self._strings(shape)
        elif dtype.kind == "b" and math.prod(shape) == 1:
            values, what = np.full(shape, self.style.flags), str(self.style.flags).lower()
        elif dtype.kind == "b":
            values, what = self.rng.random(shape) < 0.5, "random booleans"
        else:
            values, what = self._integers(shape, dtype)
        return np.asarray(values).astype(dtype), what

    def _for_role(self, role: Role, shape: tuple[int, ...], dtype: np.dtype[Any]) -> tuple[Any, str]:
        if role.kind in ("index", "scatter-index"):
            least, limit = (
                role.least,
                max(role.least + 1, min(self._limit(role) - role.margin, whole_numbers_in(dtype))),
            )
            what = f"indices below {limit:,}" if isinstance(role.limit, int) else "indices within their table"
            if role.kind == "index":
                return self.rng.integers(least, limit, shape), what
            # ONNX leaves the result open when a scatter writes twice to one place. Too many to be distinct are
            # out of range instead, so that the model rejects them.
            count = math.prod(shape)
            return least + self.rng.permutation(max(limit - least, count))[:count].reshape(shape), f"distinct {what}"
        if role.kind == "mask" and (self.hints.counts_mask or not shape):
            return np.ones(shape), "a mask without padding"
        if role.kind == "mask":
            lengths = self._ragged(shape[:-1], shape[-1])
            return np.arange(shape[-1]) < lengths[..., None], "a mask with ragged padding"
        if role.kind == "setting":
            return np.full(shape, role.limit), f"{role.limit}, which the model compares it with"
        if role.kind == "length":
            return self._ragged(shape, self._limit(role) if role.limit else self.steps), "lengths up to the sequence's"
        if role.kind == "last-position":
            return np.full(shape, self.total_steps - 1), "the last position of the sequence"
        return np.full(shape, self.total_steps), "the total length of the sequence"

    def _limit(self, role: Role) -> int:
        if isinstance(role.limit, tuple):
            table = self.shapes.get(role.limit[0], ())
            return max(1, table[role.limit[1]]) if -len(table) <= role.limit[1] < len(table) else 2
        return role.limit or 2

    def _ragged(self, shape: tuple[int, ...], longest: int) -> Any:
        lengths = np.array(self.rng.integers((longest + 1) // 2, longest + 1, shape))
        lengths.flat[:1] = longest  # Models size their tensors by the longest.
        return lengths

    def _floats(self, name: str, shape: tuple[int, ...]) -> tuple[Any, str]:
        noise = self.rng.standard_normal(shape, dtype=np.float32)
        if self.style.floats == "shifted":
            # Pooling averages noise away, and leaves an offset.
            offset = self.rng.standard_normal([size if axis < 2 else 1 for axis, size in enumerate(shape)])
            return noise + 3 * offset, "normal floats around a random level"
        if self.style.floats == "wide":
            return noise * 10 ** self.rng.uniform(0, 4), "floats of many magnitudes"
        if shape and (features := self.hints.features.get(name)):
            centre, spread = np.array([features.get(column, (0, 1)) for column in range(shape[-1])]).T
            return centre + spread * noise, "floats around the model's own thresholds and offsets"
        if math.prod(shape) <= _SETTING_ELEMENTS and len(shape) <= 1:
            return self.rng.uniform(0.6, 1.2, shape), "floats near 1"
        # A vector beside token ids is an embedding, such as a voice. Real ones are small, and a wild one can draw
        # the output, and the call, out to a hundred times the length.
        embedding = len(shape) <= 2 and any(role.kind == "index" for role in self.roles.values())
        if self.style.floats == "faint" or (self.style.floats == "normal" and embedding):
            return noise / 10, "floats near 0"
        if self.style.floats == "positive":
            return self.rng.uniform(0.05, 0.95, shape), "floats between 0 and 1"
        return noise, "normal floats"

    def _strings(self, shape: tuple[int, ...]) -> tuple[Any, str]:
        words = self.hints.vocabulary or _FALLBACK_WORDS
        per_string = _WORDS_PER_TEXT if self.hints.tokenises else 1
        picks = self.rng.integers(0, len(words), (math.prod(shape), per_string))
        texts = np.array([" ".join(words[pick] for pick in row) for row in picks], dtype=object)
        return texts.reshape(shape), "words from the model's vocabulary" if self.hints.vocabulary else "made-up words"

    def _integers(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> tuple[Any, str]:
        if self.style.integers == "ones":
            return np.ones(shape), "ones"
        if self.style.integers == "steps":
            return np.full(shape, self.steps), "the sequence's length"
        if self.style.integers == "binary":
            return self.rng.integers(0, 2, shape), "zeros and ones"
        if dtype.itemsize == 1:
            return self.rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max + 1, shape), "any bytes"
        if self.style.integers == "wide":
            return self.rng.integers(0, 1000, shape), "whole numbers below 1,000"
        return self.rng.integers(1, 10, shape), "whole numbers from 1 to 9"
