"""Examples from the written models of the catalogue: the nodes that read only inputs and weights."""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import onnx
from onnx import defs, helper, numpy_helper

from ortstress_models.entry import BuiltModel, Entry
from ortstress_models.index import written
from ortstress_models.kernels.example import Example, Operand, constant
from ortstress_models.kernels.registry import Operator

#: The catalogue's sizes are for one node that must overlap by luck. Here many share a call.
_SMALLER_SIZES = (0, 0, 1, 2, 2, 3, 4, 7)


@dataclass(frozen=True)
class Harvest:
    examples: dict[Operator, list[Example]]
    #: The models that are about an operator, and hold it only behind other nodes or with a subgraph.
    whole: dict[Operator, list[Entry]]


@functools.cache
def harvest() -> Harvest:
    found = Harvest(defaultdict(list), defaultdict(list))
    behind_others = []
    for entry in written():
        built = entry.build(0)
        examples = examples_in(entry.name, built)
        for operator, example in examples.items():
            if operator.name in built.subject:
                found.examples[operator].append(example)
        for operator in {Operator(node.domain, node.op_type) for node in built.model.graph.node} - examples.keys():
            if operator.name in built.subject:
                behind_others.append((operator, entry, len(built.subject) == 1))
    for operator, entry, is_its_only_subject in behind_others:
        if is_its_only_subject or operator not in found.examples:
            found.whole[operator].append(entry)
    return found


def examples_in(label: str, built: BuiltModel) -> dict[Operator, Example]:
    graph = built.model.graph
    weights = {tensor.name: tensor for tensor in graph.initializer}
    fed = {value.name: value for value in graph.input if value.type.HasField("tensor_type")}
    examples = {}
    for node in graph.node:
        operator = Operator(node.domain, node.op_type)
        has_subgraph = any(one.HasField("g") for one in node.attribute)
        if operator in examples or has_subgraph or not all(not n or n in weights or n in fed for n in node.input):
            continue
        operands: list[Operand | None] = []
        for name, formal in zip(node.input, _formals(node, built.model), strict=True):
            if name in weights:
                operands.append(constant(formal, numpy_helper.to_array(weights[name])))
            else:
                operands.append(_fed(formal, fed[name], built.drawers[name]) if name else None)
        if not any(one and one.is_data for one in operands):  # It only prepares a weight.
            continue
        example = Example(
            label,
            tuple(operands),
            {one.name: helper.get_attribute_value(one) for one in node.attribute},
            tuple(map(bool, node.output)),
        )
        onto = {at: built.in_place[name] for at, name in enumerate(node.output) if name in built.in_place}
        examples[operator] = replace(example, in_place={at: list(node.input).index(name) for at, name in onto.items()})
    return examples


def _formals(node: onnx.NodeProto, model: onnx.ModelProto) -> list[str]:
    """ONNX knows only its own operators. The others have one version, in which positions do."""
    opset = next(one.version for one in model.opset_import if one.domain == node.domain)
    if not defs.has(node.op_type, opset, node.domain):
        return [""] * len(node.input)
    formals = defs.get_schema(node.op_type, opset, node.domain).inputs
    return [formals[min(at, len(formals) - 1)].name for at in range(len(node.input))]


def _fed(formal: str, value: onnx.ValueInfoProto, drawer: Callable[[np.random.Generator, int], Any]) -> Operand:
    free = frozenset(axis for axis, dim in enumerate(value.type.tensor_type.shape.dim) if dim.dim_param)
    sample = drawer(np.random.default_rng(0), 0)
    return Operand(formal, sample, lambda rng, size, _: drawer(rng, _SMALLER_SIZES[size]), free, is_data=True)
