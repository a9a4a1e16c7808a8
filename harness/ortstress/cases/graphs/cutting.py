"""Cutting any set of nodes out of a graph, as a model of its own."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import onnx
from onnx import helper

from ortstress.cases.graphs.walk import values_read
from ortstress.protocol.replies import Port


def operator_nodes(model: onnx.ModelProto) -> list[int]:
    """Positions of the nodes that compute. Constants come along with whichever of them reads one."""
    return [position for position, node in enumerate(model.graph.node) if node.op_type != "Constant"]


def loose_ends(model: onnx.ModelProto, keep: Collection[int]) -> tuple[list[str], list[str]]:
    """What these nodes need from outside, weights aside, and what they give that none of them reads."""
    graph = model.graph
    nodes = [graph.node[position] for position in sorted(keep)]
    made = dict.fromkeys(name for node in nodes for name in node.output if name)
    read = dict.fromkeys(name for node in nodes for name in values_read(node))
    constants = {tensor.name for tensor in graph.initializer} | {one.values.name for one in graph.sparse_initializer}
    constants.update(node.output[0] for node in graph.node if node.op_type == "Constant")
    outputs = {value.name for value in graph.output}
    needed = [name for name in read if name not in made and name not in constants]
    return needed, [name for name in made if name not in read or name in outputs]


def ancestors(model: onnx.ModelProto, names: Collection[str]) -> list[int]:
    wanted, found = set(names), []
    for position in reversed(operator_nodes(model)):
        if wanted.intersection(model.graph.node[position].output):
            found.append(position)
            wanted.update(values_read(model.graph.node[position]))
    return found[::-1]


def cut(
    model: onnx.ModelProto, keep: Collection[int], feeds: Sequence[Mapping[str, Any]], outputs: Sequence[str]
) -> onnx.ModelProto:
    """``feeds`` give the new inputs their types. The outputs have none until ``set_output_types``."""
    graph = model.graph
    read = {name for position in keep for name in values_read(graph.node[position])}
    nodes = [
        node
        for position, node in enumerate(graph.node)
        if position in keep or (node.op_type == "Constant" and node.output[0] in read)
    ]
    declared = {value.name: value for value in graph.input}
    weights = [tensor for tensor in graph.initializer if tensor.name in read]
    inputs = [
        declared.get(name) or _describe(name, [feed[name] for feed in feeds]) for name in loose_ends(model, keep)[0]
    ]
    inputs += [declared[tensor.name] for tensor in weights if tensor.name in declared]
    known_outputs = {value.name: value for value in graph.output}
    part = helper.make_graph(
        nodes,
        graph.name or "part",
        inputs,
        [known_outputs.get(name) or onnx.ValueInfoProto(name=name) for name in outputs],
        weights,
        sparse_initializer=[one for one in graph.sparse_initializer if one.values.name in read],
    )
    return helper.make_model(
        part, ir_version=model.ir_version, opset_imports=model.opset_import, functions=model.functions
    )


def _describe(name: str, examples: Sequence[Any]) -> onnx.ValueInfoProto:
    if isinstance(examples[0], list):
        element = helper.np_dtype_to_tensor_dtype(examples[0][0].dtype)
        return helper.make_tensor_sequence_value_info(name, element, None)
    # Axes whose sizes agree in every feed get one name, so that they are resized together.
    sizes = zip(*(example.shape for example in examples), strict=True)
    dims = [seen[0] if len(set(seen)) == 1 else "n" + "_".join(map(str, seen)) for seen in sizes]
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(examples[0].dtype), dims)


def set_output_types(model: onnx.ModelProto, inferred: Sequence[Port], ranks: Mapping[str, int]) -> None:
    """ORT needs no types on outputs, but ONNX's checker and viewers do."""
    for value, port in zip(model.graph.output, inferred, strict=True):
        if not value.HasField("type") and port.type.startswith("tensor("):
            element = onnx.TensorProto.DataType.Value(port.type[len("tensor(") : -1].upper())
            shape = [None] * ranks[value.name] if value.name in ranks else None
            value.type.CopyFrom(helper.make_tensor_type_proto(element, shape))
