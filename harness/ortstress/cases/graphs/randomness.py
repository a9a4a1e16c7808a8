"""Which outputs descend from a random operator, and what can be compared in their place."""

from __future__ import annotations

import struct
from dataclasses import dataclass

import onnx

from ortstress.cases.graphs.walk import all_nodes, values_read

_ALWAYS_RANDOM = {
    "RandomNormal",
    "RandomNormalLike",
    "RandomUniform",
    "RandomUniformLike",
    "Multinomial",
    "Bernoulli",
    "Sampling",
}
#: Random only in training mode, which is this input.
_TRAINING_MODE_INPUT = {"Dropout": 2, "BitmaskDropout": 2, "BiasDropout": 4, "BitmaskBiasDropout": 4}
#: These see the shape of a value, and nothing of its content.
_SHAPE_ONLY = {"Shape", "Size"}
#: Exposing a value keeps ORT from fusing across it, so only a few are: those that cover the most nodes.
_MOST_EXPOSED = 8


@dataclass(frozen=True)
class Randomness:
    operators: tuple[str, ...] = ()
    outputs: tuple[str, ...] = ()
    #: Values computed from the inputs alone, on their way into the random part.
    frontier: tuple[str, ...] = ()
    #: The nodes that are random or come after one that is.
    nodes: int = 0


def find_randomness(model: onnx.ModelProto) -> Randomness:
    functions = {(function.domain, function.name): function for function in model.functions}
    false_flags = _false_constants(model.graph)

    def random_operators(node: onnx.NodeProto) -> set[str]:
        found = set()
        for inner in all_nodes([node]):
            mode = _TRAINING_MODE_INPUT.get(inner.op_type, len(inner.input))
            training = mode < len(inner.input) and inner.input[mode] not in ("", *false_flags)
            if inner.op_type in _ALWAYS_RANDOM or training:
                found.add(inner.op_type)
            if function := functions.get((inner.domain, inner.op_type)):
                found.update(*map(random_operators, function.node))
        return found

    inputs = {value.name for value in model.graph.input} - {tensor.name for tensor in model.graph.initializer}
    operators, tainted, from_inputs, frontier = set[str](), set[str](), set(inputs), list[str]()
    for node in model.graph.node:
        read, own = values_read(node), random_operators(node)
        if own or tainted.intersection(read):
            operators |= own
            tainted.update(filter(None, node.output))
            frontier += [name for name in read if name in from_inputs and name not in inputs]
        elif from_inputs.intersection(read) and node.op_type not in _SHAPE_ONLY:
            from_inputs.update(node.output)
    outputs = [value.name for value in model.graph.output]
    random_outputs = tuple(name for name in outputs if name in tainted)
    if not random_outputs:
        return Randomness()
    after_random = sum(bool(tainted.intersection(node.output)) for node in model.graph.node)
    sources = _sources(model.graph)
    seen = 0
    for name in outputs:
        seen |= sources.get(name, 0) if name not in tainted else 0
    exposed: list[str] = []
    while frontier and len(exposed) < _MOST_EXPOSED:
        best = max(frontier, key=lambda name: (sources[name] | seen).bit_count())
        if sources[best] | seen == seen:
            break
        exposed.append(best)
        seen |= sources[best]
    return Randomness(tuple(sorted(operators)), random_outputs, tuple(exposed), after_random)


def _sources(graph: onnx.GraphProto) -> dict[str, int]:
    """For each value, the nodes whose results flow into it, as one bit for each."""
    sources: dict[str, int] = {}
    for position, node in enumerate(graph.node):
        bits = 1 << position
        for name in values_read(node) if node.op_type not in _SHAPE_ONLY else ():
            bits |= sources.get(name, 0)
        sources.update(dict.fromkeys(node.output, bits))
    return sources


def _false_constants(graph: onnx.GraphProto) -> set[str]:
    tensors = {tensor.name: tensor for tensor in graph.initializer}
    for node in all_nodes(graph.node):
        if node.op_type == "Constant" and node.attribute and node.attribute[0].HasField("t"):
            tensors[node.output[0]] = node.attribute[0].t
    return {
        name
        for name, tensor in tensors.items()
        if tensor.data_type == onnx.TensorProto.BOOL and not tensor.dims and not any(tensor.int32_data)
        if not any(tensor.raw_data)
    }


def random_operators_in_ort_format(content: bytes) -> tuple[str, ...]:
    """An ``.ort`` file is a FlatBuffer, where a string is its length, its letters and a zero."""
    return tuple(
        name for name in sorted(_ALWAYS_RANDOM) if struct.pack("<I", len(name)) + name.encode() + b"\0" in content
    )
