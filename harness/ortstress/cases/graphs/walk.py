"""Walking a graph together with its subgraphs."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any

import onnx

_GLUE = {
    *("Add", "Sub", "Mul", "Cast", "Identity", "Reshape", "Squeeze", "Unsqueeze", "Transpose", "Shape"),
    *("Concat", "Split", "Slice", "Tile", "Expand", "Clip", "Relu", "Tanh"),
}


def subgraphs(node: onnx.NodeProto) -> Iterator[onnx.GraphProto]:
    for attribute in node.attribute:
        if attribute.HasField("g"):
            yield attribute.g
        yield from attribute.graphs


def all_nodes(nodes: Iterable[onnx.NodeProto]) -> Iterator[onnx.NodeProto]:
    for node in nodes:
        yield node
        for graph in subgraphs(node):
            yield from all_nodes(graph.node)


def model_nodes(model: onnx.ModelProto) -> Iterator[onnx.NodeProto]:
    """Those of its functions too."""
    for nodes in (model.graph.node, *(function.node for function in model.functions)):
        yield from all_nodes(nodes)


def all_graphs(graph: onnx.GraphProto) -> Iterator[onnx.GraphProto]:
    yield graph
    for node in all_nodes(graph.node):
        yield from subgraphs(node)


def all_tensors(model: onnx.ModelProto) -> Iterator[onnx.TensorProto]:
    for graph in all_graphs(model.graph):
        yield from graph.initializer
        yield from (sparse.values for sparse in graph.sparse_initializer)
    for attribute in (attribute for node in model_nodes(model) for attribute in node.attribute):
        if attribute.HasField("t"):
            yield attribute.t
        yield from attribute.tensors


def values_read(node: onnx.NodeProto) -> list[str]:
    """The names that a node takes from its own graph: its inputs, and those that its subgraphs reach out for."""
    read = [name for name in node.input if name]
    for graph in subgraphs(node):
        own = {value.name for value in graph.input} | {tensor.name for tensor in graph.initializer}
        own.update(name for inner in graph.node for name in inner.output)
        inside = [name for inner in graph.node for name in values_read(inner)] + [value.name for value in graph.output]
        read += [name for name in inside if name not in own]
    return list(dict.fromkeys(read))


def attribute(node: onnx.NodeProto, name: str, default: Any = None) -> Any:
    return next((onnx.helper.get_attribute_value(one) for one in node.attribute if one.name == name), default)


def suspect_operator(model: onnx.ModelProto) -> str | None:
    """The model's only operator, or its only one besides those that join the parts of any graph."""
    operators = {node.op_type for node in all_nodes(model.graph.node)} - {"Constant"}
    suspects = operators if len(operators) == 1 else operators - _GLUE
    return suspects.pop() if len(suspects) == 1 else None
