"""From fixed arrays to operands whose values and shapes vary."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from ortstress_models.derived.derivation import values_like
from ortstress_models.entry import SIZES
from ortstress_models.kernels.example import Operand, constant
from ortstress_models.kernels.types import carrier_of, dtype_of, element_name
from ortstress_models.values import Array, Draw

#: Enough for a kernel's vectorised loop and its remainder.
_TYPICAL_ELEMENTS = 200


def copies_at(size: int, elements: int, most: int) -> int:
    """How often an example of so many ``elements`` is repeated along its free axis."""
    typical = max(1, _TYPICAL_ELEMENTS // max(1, elements))
    if size == SIZES - 1:
        return max(typical + size, most // max(1, elements))
    return typical + size if size else 1


def tiled(array: Array, axis: int | None, copies: int) -> Array:
    return array if axis is None else np.concatenate([array] * copies, axis)


def data(formal: str, sample: Array, axis: int | None, elements: int) -> Operand:
    """Values like the sample's. ``elements`` is the size of the node's largest operand, so that all grow in step."""
    plain = sample.astype(dtype_of(carrier_of(element_name(sample.dtype))))
    is_flat = plain.dtype.kind == "f" and len(np.unique(plain)) == 1
    choices = np.arange(1, 5) if is_flat else np.unique(plain)
    is_spread = plain.dtype.kind == "f" and np.isfinite(plain).all() and (plain != np.round(plain)).any()

    def draw(rng: np.random.Generator, size: int, most: int) -> Array:
        copies = copies_at(size, elements, most)
        shape = tuple(length * (copies if at == axis else 1) for at, length in enumerate(sample.shape))
        if is_spread and not is_flat:
            return values_like(plain)(Draw(rng, shape, size)).astype(sample.dtype)
        # Only some of the sample's values, or every feed would have the same maximum.
        some = rng.permutation(choices)[: max(2, len(choices) // 2)]
        return np.asarray(rng.choice(some, shape) if some.size else np.zeros(shape)).astype(sample.dtype)

    return Operand(formal, sample, draw, frozenset(() if axis is None else [axis]), is_data=True)


def indices(formal: str, sample: Array, axis: int, elements: int) -> Operand:
    """Whole rows of the sample in another order, as each column may have its own bounds."""

    def draw(rng: np.random.Generator, size: int, most: int) -> Array:
        rows = sample.shape[axis]
        return np.asarray(sample.take(rng.integers(0, rows, rows * copies_at(size, elements, most)), axis))

    return Operand(formal, sample, draw, frozenset([axis]), is_data=True)


def one_of_two(formal: str, usual: Array, other: Array) -> Operand:
    """A parameter that differs between callers when it is fed, as a kernel might keep it from one call."""
    return replace(
        constant(formal, usual), draw=lambda rng, _size, _most: (usual, other)[rng.integers(2)], is_worth_feeding=True
    )
