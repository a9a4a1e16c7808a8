"""How far a batch may move an answer: more than rounding, as in a quantised model, and far less than a mix-up."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

#: It stays nearer to its own answer than halfway to a typical other one, and within a quarter of an answer's size.
_OF_THE_SPREAD, _OF_THE_SIZE = 0.5, 0.25
#: Enough answers for a median.
_MOST_ANSWERS = 16


def size_of(values: Any) -> float:
    """The root of the mean square, so that answers of any length compare."""
    return float(np.sqrt(np.mean(np.square(values, dtype=np.float64)))) if values.size else 0.0


def corner(values: Any, shape: Sequence[int]) -> Any:
    """A view of what was there before it was padded at the end of each axis."""
    return values[(*map(slice, shape), ...)]


def apart(first: Any, second: Any) -> float:
    """Over what both have. NaN where either is not finite, which no bound admits."""
    common = tuple(map(min, first.shape, second.shape))
    with np.errstate(all="ignore"):
        return size_of(corner(first, common).astype(np.float64) - corner(second, common))


def furthest(first: Any, second: Any) -> float:
    """Of two that have one shape."""
    with np.errstate(all="ignore"):
        return float(np.abs(first.astype(np.float64) - second).max(initial=0.0))


@dataclass(frozen=True)
class Yardstick:
    size: float
    reach: float

    @classmethod
    def of(cls, answers: Sequence[Any]) -> Yardstick:
        """From the right answers to different inputs."""
        some = answers[:: 1 + len(answers) // _MOST_ANSWERS]
        pairs = (pair for pair in itertools.combinations(some, 2) if pair[0].ndim == pair[1].ndim)
        spreads = [distance for distance in itertools.starmap(apart, pairs) if distance > 0]
        size = float(np.median([size_of(one) for one in some]))
        return cls(size, min(_OF_THE_SPREAD * float(np.median(spreads)), _OF_THE_SIZE * size) if spreads else 0.0)
