"""Examples from ONNX's node tests. ONNX's reference implementation decides how each can be varied."""

from __future__ import annotations

import functools
import math
import warnings
from collections import defaultdict
from collections.abc import Iterator, Mapping

import numpy as np
import onnx
from onnx import defs, helper

from ortstress_models.derived.node_tests import NodeTest, installed
from ortstress_models.kernels import growth
from ortstress_models.kernels.example import MOST_IN_A_PARAMETER, Example, Operand, constant
from ortstress_models.kernels.reference import MOST_FOR_THE_REFERENCE, evaluate
from ortstress_models.kernels.registry import Operator
from ortstress_models.values import Array

#: Strides make even linear growth uneven. Quadratic growth gives 1.4.
_UNEVEN_GROWTH = 1.3
#: Without a reduction, ONNX leaves the result open when one of their indices comes twice.
_WRITE_BY_INDEX = ("Scatter", "ScatterElements", "ScatterND", "MaxUnpool")

#: Input position to the axis that grows.
Axes = Mapping[int, int]


@functools.cache
def _tests_by_operator() -> dict[Operator, list[str]]:
    found = defaultdict(list)
    for name in sorted(installed().names):
        node = installed().node(name)
        if not any(one.HasField("g") for one in node.attribute):  # A subgraph fixes types and shapes.
            found[Operator(node.domain, node.op_type)].append(name)
    return found


def is_a_test(name: str) -> bool:
    return name in installed().names


@functools.cache
def is_large(name: str) -> bool:
    return max(one.size for one in installed().load(name).values.values()) > MOST_FOR_THE_REFERENCE


def test_names(operator: Operator) -> list[str]:
    return _tests_by_operator().get(operator, [])


@functools.cache
def as_written(name: str) -> Example:
    """With new values in its first input, and its shapes unchanged."""
    return _example(name, installed().load(name), {}, vary_a_parameter=False)


def varied(name: str) -> Iterator[Example]:
    """The best first. A provider may refuse one that the reference takes."""
    test = installed().load(name)
    for axes in _ways_to_grow(test):
        if example := _grown(name, tuple(axes.items())):
            yield example
    yield from filter(None, [_grown(name, ())])
    yield as_written(name)


@functools.cache
def _grown(name: str, axes: tuple[tuple[int, int], ...]) -> Example | None:
    test = installed().load(name)
    valid = not axes or _is_valid(test, dict(axes), {})
    return _example(name, test, dict(axes), vary_a_parameter=True) if valid else None


def _inputs(test: NodeTest) -> dict[int, Array]:
    return {position: test.values[name] for position, name in enumerate(test.node.input) if name}


def _is_parameter(array: Array) -> bool:
    return array.ndim == 0 or (array.ndim == 1 and array.dtype == np.int64 and array.size <= MOST_IN_A_PARAMETER)


def _ways_to_grow(test: NodeTest) -> list[Axes]:
    inputs = _inputs(test)
    if 0 not in inputs or not inputs[0].size:
        return []
    first, ways = inputs[0], list[dict[int, int]]()
    if test.node.op_type in _WRITE_BY_INDEX:
        if any(one.name == "reduction" for one in test.node.attribute):
            ways += [{1: axis, 2: axis} for axis in range(inputs[1].ndim)]
        return [*ways, {0: 0}] if test.node.op_type != "MaxUnpool" else []
    for axis in range(first.ndim):
        alike = [at for at, one in inputs.items() if one.ndim > axis and one.shape[axis] == first.shape[axis]]
        ways += [
            {0: axis},
            {at: axis for at in alike if inputs[at].ndim == first.ndim and not (at and _is_parameter(inputs[at]))},
            dict.fromkeys(alike, axis),
        ]
    ways += [{at: 0} for at, one in inputs.items() if at and one.ndim and one.size]
    return [dict(way) for way in dict.fromkeys(tuple(way.items()) for way in ways)]


def _is_valid(test: NodeTest, axes: Axes, changed: Mapping[int, Array]) -> bool:
    """ORT checks little, and reads out of bounds where the reference would raise."""
    sizes = []
    for copies in (2, 3, 4) if axes else (1,):
        arrays = {at: growth.tiled(one, axes.get(at), copies) for at, one in {**_inputs(test), **changed}.items()}
        weights = [onnx.numpy_helper.from_array(one, test.node.input[at]) for at, one in arrays.items()]
        weights = list({one.name: one for one in weights}.values())
        outputs = [onnx.ValueInfoProto(name=name) for name in test.node.output if name]
        model = helper.make_model(
            helper.make_graph([test.node], "check", [], outputs, weights),
            opset_imports=[helper.make_opsetid(test.node.domain, test.opset)],
        )
        try:
            inferred = onnx.shape_inference.infer_shapes(model, strict_mode=True).graph.output
            sizes.append(sum(math.prod(dim.dim_value for dim in one.type.tensor_type.shape.dim) for one in inferred))
            if copies < 4 and max(one.size for one in arrays.values()) <= MOST_FOR_THE_REFERENCE:
                with warnings.catch_warnings(), np.errstate(all="ignore"):
                    warnings.simplefilter("ignore")
                    if not all(one.size for one in evaluate(model)):
                        return False
        except Exception:  # Each operator raises its own.
            return False
    # An output that grows with the square of the copies would take gigabytes at the largest size.
    return not axes or sizes[2] - sizes[1] <= _UNEVEN_GROWTH * max(1, sizes[1] - sizes[0])


def _example(name: str, test: NodeTest, axes: Axes, *, vary_a_parameter: bool) -> Example:
    node, inputs = test.node, _inputs(test)
    formals = defs.get_schema(node.op_type, test.opset, node.domain).inputs
    results = [test.values[output] for output in node.output if output]
    elements = max(one.size for one in (*results, *(inputs[at] for at in axes)))
    operands: list[Operand | None] = [None] * len(node.input)
    for at, sample in inputs.items():
        formal = formals[min(at, len(formals) - 1)]
        like_the_first = formal.type_str == formals[0].type_str
        is_shape = formal.type_str == "tensor(int64)" or formal.name in ("shape", "size")
        if at in axes and not like_the_first and sample.dtype.kind in "iu":
            operands[at] = growth.indices(formal.name, sample, axes[at], elements)
        elif at in axes or (at == 0 and sample.ndim and not is_shape):
            operands[at] = growth.data(formal.name, sample, axes.get(at), elements)
        elif vary_a_parameter and (other := _neighbour(test, axes, at)) is not None:
            operands[at], vary_a_parameter = growth.one_of_two(formal.name, sample, other), False
        else:
            operands[at] = constant(formal.name, sample)
    attributes = {one.name: helper.get_attribute_value(one) for one in node.attribute}
    return Example(name, tuple(operands), attributes, tuple(map(bool, node.output)))


def _neighbour(test: NodeTest, axes: Axes, position: int) -> Array | None:
    """A parameter's value with its last element one off, where that is valid too."""
    usual = _inputs(test)[position]
    is_whole = usual.dtype.kind == "i" or (usual.dtype.kind == "f" and (usual == np.round(usual)).all())
    if not is_whole or not 0 < usual.size <= MOST_IN_A_PARAMETER or test.node.op_type in _WRITE_BY_INDEX:
        return None
    for step in (-1, 1):
        other = usual.copy()
        other.flat[-1] += step
        if other.flat[-1] and _is_valid(test, axes, {position: other}):
            return other
    return None
