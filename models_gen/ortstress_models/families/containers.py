"""Sequences and optionals, inside a graph and at its edges."""

from __future__ import annotations

from onnx import TensorProto, helper

from ortstress_models.dims import growing
from ortstress_models.family import Family
from ortstress_models.graph import Graph

family = Family()

_WIDTH = 64
_FLOAT_SEQUENCE = helper.make_sequence_type_proto(helper.make_tensor_type_proto(TensorProto.FLOAT, None))


@family.add("sequence-edit", "Builds a sequence, inserts, erases, indexes and joins it")
def edit(g: Graph) -> None:
    x = g.input("x", [growing("rows", 256), _WIDTH])
    sequence = g.op("SequenceEmpty")
    for activation in ("Sin", "Tanh", "Erf", "Cos"):
        sequence = g.op("SequenceInsert", sequence, g.op(activation, x))
    sequence = g.op("SequenceErase", sequence, g.ints(1))
    last = g.op("SequenceAt", sequence, g.op("Sub", g.op("SequenceLength", sequence), g.ints(1)))
    g.output(g.op("Mul", g.op("ConcatFromSequence", sequence, axis=0, new_axis=1), last), 3, name="y")


@family.add("sequence-split", "Splits a tensor into a sequence, which is the output")
def split(g: Graph) -> None:
    x = g.op("MatMul", g.input("x", [growing("rows", 640), _WIDTH]), g.matrix(_WIDTH, _WIDTH))
    g.container_output(g.op("SplitToSequence", x, g.ints(16), axis=1), _FLOAT_SEQUENCE, name="parts")


@family.add("sequence-map", "Maps a layer over a sequence that is the input", opset=17)
def map_layer(g: Graph) -> None:
    body = g.subgraph()
    body.output(body.op("Tanh", body.op("MatMul", body.parameter(2), body.matrix(_WIDTH, _WIDTH))), 2)
    items = g.sequence_input("items", 4, [growing("rows", 160), _WIDTH])
    g.container_output(g.op("SequenceMap", items, body=body.proto()), _FLOAT_SEQUENCE, name="mapped")


@family.add("optional-wrap", "Wraps a value in an optional, tests it and unwraps it", opset=15)
def optional(g: Graph) -> None:
    x = g.input("x", [growing("rows", 384), _WIDTH])
    for _ in range(3):
        wrapped = g.op("Optional", g.op("MatMul", x, g.matrix(_WIDTH, _WIDTH)))
        x = g.op("Mul", g.op("OptionalGetElement", wrapped), g.cast(g.op("OptionalHasElement", wrapped), g.dtype))
    g.output(x, 2, name="y")
