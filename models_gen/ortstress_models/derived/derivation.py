"""Turns a node test, which is tiny and has one input, into a model that threads can collide in."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import numpy as np
from onnx import helper

from ortstress_models.derived.node_tests import NodeTest, installed
from ortstress_models.derived.opsets import lowest_opset
from ortstress_models.dims import Dim, growing
from ortstress_models.entry import TYPICAL_SIZE, BuiltModel, Entry
from ortstress_models.graph import Graph
from ortstress_models.values import Array, Values, one_of, uniform


@dataclass(frozen=True)
class Effort:
    """How much work makes a call of the typical size last some hundred microseconds."""

    #: Elements in the node's largest operand.
    elements: int
    #: Copies of the node. Each takes another window of the input, so the optimiser cannot merge them.
    rounds: int = 1


@dataclass(frozen=True)
class Derivation:
    test: str
    effort: Effort
    #: Input position to the axis that becomes free. By default, axis 0 of the inputs that are shaped like the first.
    grow: Mapping[int, int] = field(default_factory=dict)
    #: Input position to its values, where the example's own would be invalid or would not vary.
    values: Mapping[int, Values] = field(default_factory=dict)
    #: Whether the float tensors that do not grow are inputs, not initializers.
    feed_weights: bool = False
    half_precision: bool = False

    @property
    def name(self) -> str:
        variant = "-inputs" * self.feed_weights + "-fp16" * self.half_precision
        return f"op-{self.test.lower().replace('_', '-')}{variant}"

    def entry(self) -> Entry:
        variant = ", with weights as inputs" * self.feed_weights + ", in half precision" * self.half_precision
        return Entry(self.name, f"ONNX's test_{self.test}, enlarged{variant}", self.build)

    def build(self, seed: int) -> BuiltModel:
        test = installed().load(self.test)
        if self.half_precision:
            test = _in_half_precision(test)
        g = Graph(self.name, seed, opset=lowest_opset(test))
        g.subject = [test.node.op_type]
        examples = {position: test.values[name] for position, name in enumerate(test.node.input) if name}
        results = [test.values[name] for name in test.node.output]
        axes = self.grow or _batch_axes(examples)
        largest = max(array.size for array in [*results, *(examples[position] for position in axes)])
        copies = growing("copies", max(TYPICAL_SIZE + 1, self.effort.elements // largest))

        operands = [
            self._operand(g, position, name, examples.get(position), axes.get(position), copies)
            for position, name in enumerate(test.node.input)
        ]
        attributes = {attribute.name: helper.get_attribute_value(attribute) for attribute in test.node.attribute}
        rounds = [
            g.multi(test.node.op_type, len(results), *inputs, **attributes) for inputs in zip(*operands, strict=True)
        ]
        for name, result, parts in zip(test.node.output, results, zip(*rounds, strict=True), strict=True):
            _output_sum(g, name, result, parts)
        return g.build()

    def _operand(
        self, g: Graph, position: int, name: str, example: Array | None, axis: int | None, copies: Dim
    ) -> list[str]:
        """What each round passes as this input."""
        rounds = self.effort.rounds
        if example is None:
            return [""] * rounds
        values = self.values.get(position) or values_like(example)
        if axis is None:
            is_weight = example.dtype.kind == "f" and example.size > 1
            if position in self.values or (self.feed_weights and is_weight):
                return [g.input(name, example.shape, values, example.dtype)] * rounds
            return [g.constant(example, example.dtype)] * rounds

        # Whole multiples of the example's length keep what the operator asks of it, such as a block size.
        unit = example.shape[axis]
        shape: list[int | Dim] = list(example.shape)
        shape[axis] = copies.map(f"n_times_{unit}", lambda count: (count + rounds - 1) * unit)
        whole = g.input(name, shape, values, example.dtype)
        if rounds == 1:
            return [whole]
        ends = [*range(-(rounds - 1) * unit, 0, unit), np.iinfo(np.int32).max]
        return [g.op("Slice", whole, g.ints([i * unit]), g.ints([end]), g.ints([axis])) for i, end in enumerate(ends)]


def values_like(example: Array) -> Values:
    """Values that are valid wherever the example's are.

    Fractions come from the example's range, which keeps them in the domain of a Log or an Acos. All else comes from
    its very values: indices stay in bounds, divisors non-zero, and whole numbers whole, so that their sums are exact.
    """
    if example.dtype.kind == "f" and np.isfinite(example).all() and (example != np.round(example)).any():
        return uniform(float(example.min()), float(example.max()))
    return one_of(np.unique(example))


def _batch_axes(examples: Mapping[int, Array]) -> dict[int, int]:
    first = examples[0]
    return {
        position: 0 for position, array in examples.items() if array.ndim == first.ndim and len(array) == len(first)
    }


def _in_half_precision(test: NodeTest) -> NodeTest:
    halved = {name: a.astype(np.float16) if a.dtype == np.float32 else a for name, a in test.values.items()}
    return replace(test, values=halved)


def _output_sum(g: Graph, name: str, example: Array, parts: tuple[str, ...]) -> None:
    """Add up the rounds, so that damage in any of them reaches the output."""
    dtype = example.dtype
    if len(parts) > 1 and dtype.kind != "f" and dtype not in (np.int32, np.int64):
        dtype = np.dtype(np.int32 if dtype.itemsize < 4 else np.int64)
        parts = tuple(g.cast(part, dtype) for part in parts)
    g.output(g.total(parts), example.ndim, dtype, name=name)
