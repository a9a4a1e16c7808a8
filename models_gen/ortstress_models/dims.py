"""Free dimensions, and the length that each takes at every feed size."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from ortstress_models.entry import SIZES, TYPICAL_SIZE

# The smallest feed reaches the kernels' paths for short inputs. The largest is as far above the typical one as
# it takes to start ORT's intra-op threads, while a call that typically lasts 1 ms stays near 10 ms.
_SHRINKAGE = 8
_GROWTH = 10


@dataclass(frozen=True)
class Dim:
    name: str
    lengths: tuple[int, ...]

    def at(self, size: int) -> int:
        return self.lengths[size]

    def map(self, name: str, function: Callable[[int], int]) -> Dim:
        """Another dimension whose length follows from this one's."""
        return Dim(name, tuple(function(length) for length in self.lengths))


Shape = Sequence[int | Dim]


def growing(name: str, typical: int, largest: int | None = None) -> Dim:
    """A dimension that grows geometrically, and by at least one, from each size to the next."""
    if typical <= TYPICAL_SIZE:
        raise ValueError(f"{name}: a typical length of {typical} leaves no room for {TYPICAL_SIZE} shorter ones")
    up = ((largest or typical * _GROWTH) / typical) ** (1 / (SIZES - 1 - TYPICAL_SIZE))
    down = _SHRINKAGE ** (1 / TYPICAL_SIZE)
    lengths = [0]
    for size in range(SIZES):
        steps = size - TYPICAL_SIZE
        lengths.append(max(lengths[-1] + 1, round(typical * (up if steps > 0 else down) ** steps)))
    return Dim(name, tuple(lengths[1:]))


def stepping(name: str, first: int, step: int = 1) -> Dim:
    """A dimension that grows linearly: for a second free dimension, or where cost is more than linear."""
    return Dim(name, tuple(first + step * size for size in range(SIZES)))


def concrete(shape: Shape, size: int) -> tuple[int, ...]:
    return tuple(dim.at(size) if isinstance(dim, Dim) else dim for dim in shape)


def symbolic(shape: Shape) -> list[int | str]:
    return [dim.name if isinstance(dim, Dim) else dim for dim in shape]
