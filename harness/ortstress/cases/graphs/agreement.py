"""Which free axes of the inputs must have one size although no name says so, by ONNX's shape inference."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Mapping

import onnx
from onnx import helper

from ortstress.cases.graphs.flow import Axis, Flow
from ortstress.cases.graphs.walk import all_graphs, all_nodes, attribute

_BROADCASTS = {"Add", "Sub", "Mul", "Div", "Pow", "Where", "Max", "Min", "Sum", "Equal", "Less", "Greater", "And", "Or"}
_STATES = {("LSTM", 5), ("LSTM", 6), ("GRU", 5), ("RNN", 5), ("DynamicQuantizeLSTM", 5), ("DynamicQuantizeLSTM", 6)}
#: Inference needs the values of constants that hold shapes, and only the shapes of the rest.
_LARGEST_SHAPE = 64


def is_unnamed(dim: object) -> bool:
    """Exporters put the same placeholder on axes that have nothing to do with each other."""
    return not isinstance(dim, str) or dim in ("", "?", "None", "-1")


def agreeing_axes(model: onnx.ModelProto, flow: Flow) -> dict[Axis, Axis]:
    """From an axis without a telling name to the one that it follows."""
    free = {
        (name, axis): dim.dim_param
        for name, value in flow.inputs.items()
        for axis, dim in enumerate(value.type.tensor_type.shape.dim)
        if not dim.HasField("dim_value") or dim.dim_value < 0
    }
    loose = {axis for axis, name in free.items() if is_unnamed(name) or name.startswith("unk__")}
    follows: dict[Axis, Axis] = {}
    if len(flow.inputs) < 2 or not loose:
        return follows

    def leader(axis: Axis) -> Axis:
        return leader(follows[axis]) if axis in follows else axis

    for pair in itertools.chain(_states_and_batches(flow, free), _meeting(model, flow, free)):
        first, second = sorted(map(leader, pair), key=lambda axis: (axis in loose, axis[1], axis[0]))
        if first != second and second in loose:
            follows[second] = first
    return {axis: leader(axis) for axis in follows}


def _states_and_batches(flow: Flow, free: Mapping[Axis, str]) -> Iterator[tuple[Axis, Axis]]:
    """A recurrent state has one free axis, the batch. Branches on the rank often hide that from inference."""
    varying = {name for name, _ in free}
    data = {
        use.node.output[-1]: (name, use)
        for name in sorted(varying)
        for use in flow.uses[name]
        if use.position == 0 and (use.node.op_type, 5) in _STATES
    }
    for name, uses in list(flow.uses.items()):
        axes = [axis for axis in free if axis[0] == name]
        node = next((use.node for use in uses if use.slot in _STATES and use.link.plain), None)
        if node is None or len(axes) != 1 or node.output[-1] not in data:
            continue
        other, use = data[node.output[-1]]
        # Data that was rearranged on its way mostly came with its batch first.
        batch = (other, 1 - attribute(node, "layout", 0) if use.link.in_place else 0)
        if other != name and batch in free:
            yield axes[0], batch


def _meeting(model: onnx.ModelProto, flow: Flow, free: Mapping[Axis, str]) -> Iterator[tuple[Axis, Axis]]:
    labels = {f"ortstress-{number}": axis for number, axis in enumerate(free)}
    try:
        graph = onnx.shape_inference.infer_shapes(_labelled(model, flow, labels)).graph
    except onnx.shape_inference.InferenceError:  # ORT will say what is wrong with the model, if anything is.
        return
    values = (value for one in all_graphs(graph) for value in (*one.input, *one.value_info, *one.output))
    axes = {value.name: [labels.get(dim.dim_param) for dim in value.type.tensor_type.shape.dim] for value in values}
    for node in all_nodes(graph.node):
        for left, right in itertools.combinations([axes[name] for name in node.input if axes.get(name)], 2):
            pairs: list[tuple[Axis | None, Axis | None]] = []
            if node.op_type in _BROADCASTS:
                pairs = list(zip(reversed(left), reversed(right), strict=False))
            elif node.op_type == "Concat":
                along = attribute(node, "axis", 0) % len(left)
                pairs = [pair for at, pair in enumerate(zip(left, right, strict=False)) if at != along]
            elif node.op_type == "MatMul" and len(right) > 1:
                pairs = [(left[-1], right[-2]), *zip(left[-3::-1], right[-3::-1], strict=False)]
            yield from ((one, other) for one, other in pairs if one and other)


def _labelled(model: onnx.ModelProto, flow: Flow, labels: Mapping[str, Axis]) -> onnx.ModelProto:
    """A copy without its weights, in which every free axis has a name of its own."""
    small = [one for one in model.graph.initializer if math.prod(one.dims) <= _LARGEST_SHAPE and not one.external_data]
    kept = {one.name for one in small}
    weights = [one for one in model.graph.initializer if one.name not in kept]
    inputs = [*flow.inputs.values(), *(helper.make_tensor_value_info(w.name, w.data_type, w.dims) for w in weights)]
    graph = helper.make_graph(model.graph.node, "labelled", inputs, [], small)
    by_name = {value.name: value for value in graph.input}
    for label, (name, axis) in labels.items():
        by_name[name].type.tensor_type.shape.dim[axis].dim_param = label
    return helper.make_model(graph, opset_imports=model.opset_import, functions=model.functions)
