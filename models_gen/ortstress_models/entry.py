"""What the catalogue hands out: a model together with a way to make its inputs."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import numpy as np
    import onnx

#: Input name to value: an array, a list of arrays for a sequence, or None for an absent optional.
Feed = dict[str, Any]

#: ``make_feed`` takes a size from ``range(SIZES)``. Shapes grow with it and differ between sizes.
SIZES = 8
#: The size at which a call lasts long enough for callers to overlap, yet short enough to make thousands.
TYPICAL_SIZE = 3


@dataclass(frozen=True)
class BuiltModel:
    """A built model. ``make_feed(rng, size)`` gives a valid feed whose values depend on ``rng``."""

    model: onnx.ModelProto
    make_feed: Callable[[np.random.Generator, int], Feed]
    #: Output name to the input whose buffer it must be bound onto, for operators that update a cache in place.
    in_place: Mapping[str, str] = field(default_factory=dict)
    #: The operators that it is about. It says nothing of a provider that leaves one of them to another.
    subject: tuple[str, ...] = ()
    #: Session options without which ORT would not run its subject.
    options: Mapping[str, str] = field(default_factory=dict)
    #: What ``make_feed`` does for each input, where they can be drawn one by one.
    drawers: Mapping[str, Callable[[np.random.Generator, int], Any]] = field(default_factory=dict)


@dataclass(frozen=True)
class Entry:
    """A named recipe. Nothing is built until ``build(seed)`` is called."""

    name: str
    summary: str
    build: Callable[[int], BuiltModel]
    core: bool = False
    #: The operator that it is in the core set for, where a run that tested none of that is worth little.
    stands_for: str | None = None
