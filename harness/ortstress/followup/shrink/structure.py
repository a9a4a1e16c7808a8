"""Which values a graph uses as shapes, axes or lengths. Without these it would be another graph, or none."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

import onnx

from ortstress.cases.graphs.walk import subgraphs

_REDUCTIONS = ("L1", "L2", "LogSum", "LogSumExp", "Max", "Mean", "Min", "Prod", "Sum", "SumSquare")
#: What an operator takes each of these inputs for, by their positions.
_OPERANDS: dict[str, dict[int, str]] = {
    **{name: {1: "shape"} for name in ("Reshape", "Expand", "Tile", "Upsample", "CenterCropPad", "AffineGrid")},
    **{name: {1: "axes"} for name in ("Squeeze", "Unsqueeze", "CumSum", "CumProd", "ExpandDims")},
    **{f"Reduce{name}": {1: "axes"} for name in _REDUCTIONS},
    **{name: {1: "length"} for name in ("Split", "SplitToSequence", "TopK", "OneHot", "ReverseSequence", "Trilu")},
    **{name: {4: "length"} for name in ("LSTM", "GRU", "RNN", "DynamicQuantizeLSTM")},
    **{name: {0: "length"} for name in ("Loop", "HannWindow", "HammingWindow", "BlackmanWindow")},
    "ConstantOfShape": {0: "shape"},
    "Col2Im": {1: "shape", 2: "shape"},
    "MaxUnpool": {2: "shape"},
    "Resize": dict.fromkeys((1, 2, 3), "shape"),
    "Pad": {1: "shape", 3: "axes"},
    "Slice": {1: "length", 2: "length", 3: "axes", 4: "length"},
    "Range": dict.fromkeys((0, 1, 2), "length"),
    "DFT": {1: "length", 2: "axes"},
    "STFT": {1: "length", 3: "length"},
    "MelWeightMatrix": {0: "length", 1: "length"},
    "NonMaxSuppression": {2: "length"},
    "GroupQueryAttention": {5: "length", 6: "length"},
    "SparseAttention": {7: "length", 8: "length"},
    "Attention": {6: "length"},
    "MultiHeadAttention": {8: "length"},
    "DecoderMaskedMultiHeadAttention": {7: "length", 8: "length"},
}
#: An operator of another domain may have one of these names and mean anything by it.
_KNOWN_DOMAINS = ("", "ai.onnx", "com.microsoft")
#: Every element of their inputs arrives in their output.
_CARRY_ALL = {"Identity", "Cast", "Reshape", "Squeeze", "Unsqueeze", "Flatten", "Concat", "Add", "Sub", "Mul", "Neg"}
#: Exporters compute shapes with these too. A constant among their inputs is part of that formula, but an input of the
#: model may hold far more than the shape shows, as an account number does of which only the last digit is used.
_CARRY_PART = {"Div", "Mod", "Min", "Max", "Clip", "Floor", "Ceil", "Where", "Equal", "Less", "Greater", "Gather"}


@dataclass(frozen=True)
class Purpose:
    #: Such as "the shape of a Reshape".
    text: str
    #: All of the value goes into that.
    whole: bool = True


Purposes = Mapping[str, Purpose]
Scope = onnx.GraphProto | onnx.FunctionProto


def structure_of(graph: Scope) -> list[tuple[Scope, Purposes]]:
    """The graph and then its subgraphs, each with its own names: two branches may use one name for two things."""
    return _traced(graph, {})


def _traced(graph: Scope, purposes: dict[str, Purpose]) -> list[tuple[Scope, Purposes]]:
    scopes: list[tuple[Scope, Purposes]] = [(graph, purposes)]
    for node in reversed(graph.node):
        found = list(_of_inputs(node, purposes))
        for body in subgraphs(node):
            handed_on = zip(body.output, node.output if node.op_type == "If" else (), strict=False)
            inner = _traced(body, {value.name: purposes[name] for value, name in handed_on if name in purposes})
            own = {value.name for value in body.input} | {tensor.name for tensor in body.initializer}
            own.update(name for one in body.node for name in one.output)
            found += [(name, purpose) for name, purpose in inner[0][1].items() if name not in own]
            scopes += inner
        for name, purpose in found:
            if name and (name not in purposes or purpose.whole):
                purposes[name] = purpose
    return scopes


def _of_inputs(node: onnx.NodeProto, purposes: Purposes) -> Iterator[tuple[str, Purpose]]:
    if node.domain not in _KNOWN_DOMAINS:
        return
    operands, later = _OPERANDS.get(node.op_type, {}), purposes.get(node.output[0]) if node.output else None
    for position, name in enumerate(node.input):
        if position in operands:
            yield name, Purpose(f"the {operands[position]} of {node.op_type}")
        elif later and node.op_type in _CARRY_ALL:
            yield name, later
        elif later and node.op_type in _CARRY_PART and (node.op_type, position) != ("Gather", 0):
            yield name, replace(later, whole=False)
