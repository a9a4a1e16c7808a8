"""Changing a graph's inputs and outputs, and nothing between them."""

from __future__ import annotations

from collections.abc import Sequence

import onnx
from onnx import TensorProto, helper

from ortstress.cases.graphs.walk import all_graphs
from ortstress_models.kernels.types import carrier_of, element_number

#: Types that the Python binding cannot pass, and a type that holds each of their values exactly.
_CARRIERS = {
    number: element_number(carrier_of(name.lower()))
    for name, number in TensorProto.DataType.items()
    if ("FLOAT" in name or "INT" in name) and carrier_of(name.lower()) != name.lower()
}


def expose(model: onnx.ModelProto, names: Sequence[str]) -> None:
    """Make inner values outputs too. ORT works out their types, but those that need a Cast must be known here."""
    inferred = onnx.shape_inference.infer_shapes(model).graph.value_info if names else ()
    narrow = {value.name: value for value in inferred if value.type.tensor_type.elem_type in _CARRIERS}
    model.graph.output.extend(narrow.get(name, onnx.ValueInfoProto(name=name)) for name in names)


def cast_at_boundary(model: onnx.ModelProto) -> list[str]:
    """Give inputs and outputs that numpy has no type for a wider one, by a Cast. Returns their names."""
    graph = model.graph
    weights = {tensor.name for tensor in graph.initializer}
    inputs = {value.name for value in graph.input}
    changed = []
    for value in (*graph.input, *graph.output):
        own_type = value.type.tensor_type.elem_type
        if own_type not in _CARRIERS or value.name in weights:
            continue
        value.type.tensor_type.elem_type = _CARRIERS[own_type]
        if value.name in changed:  # An input that is an output too.
            continue
        inner = f"{value.name}.{TensorProto.DataType.Name(own_type).lower()}"
        _rename_inside(graph, value.name, inner)
        if value.name in inputs:
            graph.node.insert(0, helper.make_node("Cast", [value.name], [inner], to=own_type))
        else:
            graph.node.append(helper.make_node("Cast", [inner], [value.name], to=_CARRIERS[own_type]))
        changed.append(value.name)
    return changed


def _rename_inside(graph: onnx.GraphProto, old: str, new: str) -> None:
    for one in all_graphs(graph):
        for node in one.node:
            node.input[:] = [new if name == old else name for name in node.input]
            node.output[:] = [new if name == old else name for name in node.output]
        for value in one.value_info:
            if value.name == old:
                value.name = new
