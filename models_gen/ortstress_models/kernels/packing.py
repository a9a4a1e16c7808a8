"""One model from several nodes that share nothing but the call. A case is far dearer than a node."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from ortstress_models.entry import SIZES, TYPICAL_SIZE, BuiltModel, Feed
from ortstress_models.graph import DEFAULT_OPSET
from ortstress_models.kernels.example import Operand
from ortstress_models.kernels.nodes import Node
from ortstress_models.kernels.registry import Operator, Registry, Schema
from ortstress_models.kernels.types import (
    carrier_of,
    containers_of,
    converted,
    dtype_of,
    element_number,
    element_of,
    type_proto,
)

#: At the largest size, a node's largest operand has this many elements: twice what starts ORT's threads for an Add.
_LARGE = 1 << 17
#: Many nodes share this many. They are then of a kernel that only moves bytes, in each of its types.
_LARGE_IN_ALL = 1 << 20
#: Each string is an allocation, in ORT and in Python.
_LARGE_FOR_STRINGS = 1 << 11
#: Otherwise the optimiser would remove, fold or fuse the very nodes that are to be run.
_AS_WRITTEN = {"graph_optimization_level": "ORT_DISABLE_ALL"}
#: The first in which a weight need not be listed as an input too.
_OLDEST_IR = 4


def node_name(position: int, node: Node) -> str:
    types = dict.fromkeys(one.replace("tensor(", "").replace("(", "_").strip(")") for one in node.binding.values())
    return "_".join([f"{node.schema.operator.name}{position}", *types, *["fed"] * node.feeds_all]).replace(",", "_")


def pack(registry: Registry, nodes: Sequence[Node], *, jitter: bool = False) -> BuiltModel:
    """With ``jitter`` even the feeds of the typical size differ in shape, for an operator that reads no values."""
    graph = _Pack(min(_LARGE, _LARGE_IN_ALL // len(nodes)))
    for position, node in enumerate(nodes):
        graph.add(node_name(position, node), node)
    schema = nodes[0].schema
    versions = {schema.operator.domain: schema.since, "": _standard_opset(registry, schema, graph.helpers)}
    opsets = [helper.make_opsetid(domain, version) for domain, version in versions.items()]
    model = helper.make_model(
        helper.make_graph(graph.nodes, schema.operator.name, graph.inputs, graph.outputs, graph.weights),
        opset_imports=opsets,
        ir_version=max(_OLDEST_IR, helper.find_min_ir_version_for(opsets, ignore_unknown=True)),
        producer_name="ortstress",
    )

    def make_feed(rng: np.random.Generator, size: int) -> Feed:
        size = int(rng.integers(1, SIZES - 1)) if jitter and size == TYPICAL_SIZE else size
        return {name: draw(rng, size) for name, draw in graph.drawers.items()}

    options = {**_AS_WRITTEN, **nodes[0].example.options}
    return BuiltModel(model, make_feed, graph.in_place, (schema.operator.name,), options=options)


def _standard_opset(registry: Registry, schema: Schema, helpers: set[tuple[str, str]]) -> int:
    """The oldest that is usual today, and in which the nodes around ours take their types."""
    first, last = (1, None) if schema.operator.domain else (schema.since, schema.until)
    last = last or registry.opsets[""]

    def takes_all(opset: int) -> bool:
        schemas = [(registry.schema_at(Operator("", name), opset), type_) for name, type_ in helpers]
        return all(one is not None and type_ in one.inputs[0].allowed for one, type_ in schemas)

    usual = max(first, min(DEFAULT_OPSET, last))
    return next(filter(takes_all, range(usual, last + 1)), usual)


class _Pack:
    def __init__(self, large: int) -> None:
        self._large = large
        self.nodes: list[onnx.NodeProto] = []
        self.inputs: list[onnx.ValueInfoProto] = []
        self.outputs: list[onnx.ValueInfoProto] = []
        self.weights: list[onnx.TensorProto] = []
        self.drawers: dict[str, Callable[[np.random.Generator, int], Any]] = {}
        self.in_place: dict[str, str] = {}
        #: The operators that bring values to the nodes and away, each with a type that it must take.
        self.helpers: set[tuple[str, str]] = set()

    def add(self, name: str, node: Node) -> None:
        example = node.example
        has_text = any("string" in one for one in (*node.input_types, *node.output_types))
        large = _LARGE_FOR_STRINGS if has_text else self._large
        operands = [*zip(example.operands, node.input_types, strict=True)]
        operands += [(one, node.output_types[0]) for one in example.outer]
        values = [
            self._operand(f"{name}.in{at}", one, type_, large, fed=node.feeds_all) if one else ""
            for at, (one, type_) in enumerate(operands)
        ]
        outputs = [f"{name}.out{at}" if asked else "" for at, asked in enumerate(example.outputs)]
        domain, op_type = node.schema.operator
        proto = helper.make_node(op_type, values[: len(example.operands)], outputs, name, domain=domain)
        for key, value in example.attributes.items():
            kind = onnx.AttributeProto.AttributeType.Value(node.schema.attributes[key].kind)
            is_plain = isinstance(value, list) and not value
            proto.attribute.append(helper.make_attribute(key, value, attr_type=kind if is_plain else None))
        for inner in (inner for attribute in proto.attribute for inner in attribute.g.node):
            self.helpers.update([(inner.op_type, node.output_types[0])] if inner.op_type == "Identity" else [])
            inner.input[:] = [values[int(one[6:])] if one.startswith("outer_") else one for one in inner.input]
        self.nodes.append(proto)
        self.in_place |= {outputs[out]: values[into] for out, into in example.shared_buffers.items()}
        for output, type_ in zip(outputs, node.output_types, strict=True):
            if output:
                self._result(output, type_)

    def _helper(self, op_type: str, takes: str, *inputs: str, **attributes: Any) -> str:
        output = f"{inputs[0]}.{op_type}"
        self.nodes.append(helper.make_node(op_type, inputs, [output], output, **attributes))
        self.helpers.add((op_type, takes))
        return output

    def _operand(self, name: str, operand: Operand, type_: str, large: int, *, fed: bool) -> str:
        element, containers = element_of(type_), containers_of(type_)
        value, tensor = name, f"tensor({element})"

        def draw(rng: np.random.Generator, size: int) -> Any:
            array = converted(np.asarray(operand.draw(rng, size, large)), element, is_data=operand.is_data)
            if "map" not in containers:
                return np.asarray(array, order="C")
            return {str(at) if "(string," in type_ else at: item for at, item in enumerate(array.ravel().tolist())}

        if "map" in containers:
            self.inputs.append(helper.make_value_info(name, type_proto(type_)))
            self.drawers[name] = draw
            return name
        if operand.is_data or fed:
            shape = [f"{name}.n{at}" if at in operand.free_axes else n for at, n in enumerate(operand.sample.shape)]
            self.inputs.append(helper.make_tensor_value_info(name, element_number(carrier_of(element)), shape))
            self.drawers[name] = draw
            if carrier_of(element) != element:
                value = self._helper("Cast", tensor, name, to=element_number(element))
        else:
            array = converted(operand.sample, element, is_data=False).astype(dtype_of(element))
            self.weights.append(numpy_helper.from_array(array, name))
        if "seq" in containers:
            value, tensor = self._helper("SequenceConstruct", tensor, value, value), f"seq({tensor})"
        return self._helper("Optional", tensor, value) if "optional" in containers else value

    def _result(self, value: str, type_: str) -> None:
        element = element_of(type_)
        if type_.startswith("tensor(") and carrier_of(element) != element:
            value = self._helper("Cast", type_, value, to=element_number(carrier_of(element)))
            type_ = f"tensor({carrier_of(element)})"
        self.outputs.append(
            helper.make_value_info(value, type_proto(type_)) if type_ else onnx.ValueInfoProto(name=value)
        )
