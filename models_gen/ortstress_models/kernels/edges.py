"""Examples whose smallest feed is at an edge: an axis of 0 or 1, or a length of 0. Their other feeds are ordinary."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np

from ortstress_models.kernels.example import Example, Operand
from ortstress_models.kernels.reference import Outcome, consult
from ortstress_models.kernels.registry import Schema
from ortstress_models.values import Array

#: The size of the feed that holds the edge.
EDGE_SIZE = 0
_NAMES_LENGTHS = re.compile(r"len(s|gths?)?$")

#: By the position of the input.
Arrays = Mapping[int, Array]


def edges_of(example: Example, schema: Schema) -> Iterator[Example]:
    """One whose result ONNX leaves open is never proposed. One that ONNX cannot vouch for is a guess."""
    operands = {at: one for at, one in enumerate(example.operands) if one}
    ordinary = {at: one.sample for at, one in operands.items()}

    def proposed(label: str, edge: Arrays, is_defined: bool) -> Example:
        moved = (_at_the_edge(one, edge.get(at)) if one else None for at, one in enumerate(example.operands))
        is_guessed = example.is_guessed or not is_defined
        return replace(example, label=f"{example.label}, {label}", operands=tuple(moved), is_guessed=is_guessed)

    for label, edge in _zero_lengths(operands, schema):
        outcome = consult(example, schema, {**ordinary, **edge})
        if not outcome.is_open:
            # The reference ignores some inputs, and then says nothing about them.
            yield proposed(label, edge, outcome.differs_from(consult(example, schema, ordinary)))
    free = {at: one.free_axes for at, one in operands.items() if one.free_axes}
    tried = []
    for length, axes in ((length, axes) for length in (0, 1) for axes in (free, *_alike_axes(example, operands))):
        edge = {at: _cut(ordinary[at], some, length) for at, some in axes.items()}
        shapes = {at: one.shape for at, one in edge.items() if one.shape != ordinary[at].shape}
        if shapes and shapes not in tried:
            tried.append(shapes)
            outcome = consult(example, schema, {**ordinary, **edge})
            if outcome.results is not None or (axes is free and not length and _may_be_empty(operands, outcome)):
                label = " and ".join(f"input {at} of {list(shape)}" for at, shape in shapes.items())
                yield proposed(label, edge, outcome.results is not None)


def _zero_lengths(operands: Mapping[int, Operand], schema: Schema) -> Iterator[tuple[str, Arrays]]:
    """Only lengths that come one for each sequence. A lone one states the size of another input."""
    for at, one in operands.items():
        name, sample = schema.inputs[min(at, len(schema.inputs) - 1)].name, one.sample
        if _NAMES_LENGTHS.search(name) and sample.dtype.kind == "i" and sample.ndim == 1 and sample.size > 1:
            yield f"a 0 in {name}", {at: np.concatenate([np.zeros_like(sample[:1]), sample[1:]])}
            yield f"only 0 in {name}", {at: np.zeros_like(sample)}


def _alike_axes(example: Example, operands: Mapping[int, Operand]) -> Iterator[dict[int, frozenset[int]]]:
    """Axes of one length are taken for one dimension. One that an attribute may state stays as it is."""
    numbers = (item for one in example.attributes.values() for item in (one if isinstance(one, list) else [one]))
    stated = {one for one in numbers if isinstance(one, int)}
    shapes = {at: one.sample.shape for at, one in operands.items() if one.is_data or one.sample.dtype != np.int64}
    for length in dict.fromkeys(length for shape in shapes.values() for length in shape if length not in stated):
        yield {
            at: frozenset(axis for axis, own in enumerate(shape) if own == length)
            for at, shape in shapes.items()
            if length in shape
        }


def _may_be_empty(operands: Mapping[int, Operand], outcome: Outcome) -> bool:
    """A whole number that is left behind may state the old size, and a kernel would then read out of bounds."""
    whole = (one for one in operands.values() if one.sample.dtype.kind in "iu" and one.sample.itemsize > 1)
    return not outcome.is_open and all(one.free_axes for one in whole)


def _cut(array: Array, axes: frozenset[int], length: int) -> Array:
    return array[tuple(slice(length if axis in axes else None) for axis in range(array.ndim))]


def _at_the_edge(operand: Operand, edge: Array | None) -> Operand:
    """The other inputs hold their samples there, so that the feed is the one that the reference has seen."""

    def draw(rng: np.random.Generator, size: int, most: int) -> Array:
        if size != EDGE_SIZE:
            return operand.draw(rng, size, most)
        return operand.sample if edge is None else edge

    return replace(operand, draw=draw, free_axes=operand.free_axes if edge is None else frozenset(range(edge.ndim)))
