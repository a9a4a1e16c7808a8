"""Ways to fill an input or a weight with values."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ortstress_models.dims import Dim, concrete

Array = NDArray[Any]


@dataclass(frozen=True)
class Draw:
    """A request for values. ``size`` is the feed's size, for values that depend on another dimension."""

    rng: np.random.Generator
    shape: tuple[int, ...]
    size: int

    def length(self, dim: int | Dim) -> int:
        return concrete([dim], self.size)[0]


Values = Callable[[Draw], Array]


def normal(scale: float = 1.0, mean: float = 0.0) -> Values:
    return lambda draw: draw.rng.standard_normal(draw.shape, dtype=np.float32) * scale + mean


def uniform(low: float, high: float) -> Values:
    return lambda draw: draw.rng.random(draw.shape, dtype=np.float32) * (high - low) + low


def integers(low: int, stop: int | Dim) -> Values:
    return lambda draw: draw.rng.integers(low, draw.length(stop), draw.shape, dtype=np.int32)


def lengths_up_to(longest: int | Dim) -> Values:
    return lambda draw: draw.rng.integers(1, draw.length(longest), draw.shape, endpoint=True)


def length_of(dim: Dim, plus: int = 0) -> Values:
    return lambda draw: np.full(draw.shape, dim.at(draw.size) + plus)


def one_of(choices: ArrayLike) -> Values:
    return lambda draw: draw.rng.choice(np.asarray(choices), draw.shape)


def distinct(draw: Draw) -> Array:
    """The numbers from 0 up, shuffled: no ties for a sort, and no index twice."""
    return draw.rng.permutation(math.prod(draw.shape)).reshape(draw.shape)


def sparse_signs(fan_in: int) -> Values:
    """Weights of -1, 0 and 1 with about four non-zeros per output, so that sums of small integers stay small."""
    density = min(1.0, 4 / fan_in)
    return lambda draw: draw.rng.choice([-1, 0, 1], draw.shape, p=[density / 2, 1 - density, density / 2])


NORMAL = normal()
#: Sums of these are exact in any order, so atomics and a changed algorithm cause no rounding noise.
SMALL_INTEGERS = integers(-3, 4)
BYTES = integers(0, 256)
