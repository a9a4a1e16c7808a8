"""Puts planted operators into graphs: alone, in a long chain, or in the middle of someone else's model."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import cycle, islice
from pathlib import Path

import onnx
from onnx import TensorProto, helper

from planted.subjects import SUBJECTS, Subject

DOMAIN = helper.make_opsetid("planted", 1)
SHAPE = ["n", 64]

# Each is exact, so that a fault of one bit reaches the output, and ORT fuses none of them with the next.
ORDINARY_STEPS = [("Neg", []), ("Mul", ["two"]), ("Neg", []), ("Div", ["two"])]


def write_model(name: str, folder: Path) -> Path:
    """The subject alone, from `x[n, 64]` to `y[n, 64]`."""
    return write_subject(SUBJECTS[name], folder)


def window_model(window_ns: int, rarity: int, folder: Path) -> Path:
    """A wrong-output race that is open for `window_ns` on every call, and can hurt one call in `rarity`."""
    name = f"window-{window_ns}ns-1-in-{rarity}"
    return write_subject(replace(SUBJECTS["narrow-window"], name=name, window_ns=window_ns, rarity=rarity), folder)


def chain_model(names: Sequence[str], length: int, folder: Path) -> Path:
    """`length` ordinary nodes in a row, with the subjects' operators evenly spaced among them."""
    planted = [node for name in names for node in _planted_nodes(SUBJECTS[name])]
    nodes = [helper.make_node(op, ["", *constants], [""]) for op, constants in islice(cycle(ORDINARY_STEPS), length)]
    for index, node in enumerate(planted):
        nodes.insert((index + 1) * length // (len(planted) + 1) + index, node)
    _connect(nodes, "x", "y")
    constants = [helper.make_tensor("two", TensorProto.FLOAT, [], [2])] if length > 1 else []
    return _write("-".join(["chain", str(length), *names]), nodes, ["x"], constants, folder)


def splice(model: onnx.ModelProto, name: str) -> onnx.ModelProto:
    """A copy of `model` with the subject on a float tensor half-way between its inputs and its outputs."""
    tensor = _middle_float_tensor(model)
    spliced = onnx.ModelProto()
    spliced.CopyFrom(model)
    graph = spliced.graph

    # The producer gets the new name, so that consumers need no change, even those inside sub-graphs.
    position, producer = next((index, node) for index, node in enumerate(graph.node) if tensor.name in node.output)
    source = f"{tensor.name}_before_{name}"
    producer.output[list(producer.output).index(tensor.name)] = source
    nodes = _planted_nodes(SUBJECTS[name])
    _connect(nodes, source, tensor.name, prefix=f"{name}_")
    for offset, node in enumerate(nodes, start=1):
        graph.node.insert(position + offset, node)

    # Shape inference stops at a custom operator, and ORT would optimise the rest of the graph differently.
    if all(known.name != tensor.name for known in graph.value_info):
        graph.value_info.append(tensor)
    if DOMAIN not in spliced.opset_import:
        spliced.opset_import.append(DOMAIN)
    return spliced


def _planted_nodes(subject: Subject) -> list[onnx.NodeProto]:
    attributes = {"window_ns": subject.window_ns, "rarity": subject.rarity, "fixed": int(subject.fixed)}
    open_inputs = [""] * len(subject.inputs)
    return [helper.make_node(op, open_inputs, [""], domain=DOMAIN.domain, **attributes) for op in subject.operators]


def _connect(nodes: list[onnx.NodeProto], source: str, result: str, prefix: str = "") -> None:
    """Name the nodes, and feed the open (empty) inputs of each from the one before."""
    for index, node in enumerate(nodes):
        node.name = f"{prefix}{node.op_type}_{index}"
        node.input[:] = [name or source for name in node.input]
        source = node.output[0] = result if index == len(nodes) - 1 else f"{node.name}_output"


def write_subject(subject: Subject, folder: Path) -> Path:
    nodes = _planted_nodes(subject)
    nodes[0].input[:] = subject.inputs
    _connect(nodes, "x", "y")
    return _write(subject.name, nodes, subject.inputs, [], folder)


def _write(
    name: str, nodes: list[onnx.NodeProto], inputs: Sequence[str], constants: list[TensorProto], folder: Path
) -> Path:
    *feeds, output = (helper.make_tensor_value_info(tensor, TensorProto.FLOAT, SHAPE) for tensor in [*inputs, "y"])
    graph = helper.make_graph(nodes, name, feeds, [output], constants)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17), DOMAIN], ir_version=8)
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / f"{name}.onnx"
    onnx.save(model, path)
    return path


def _middle_float_tensor(model: onnx.ModelProto) -> onnx.ValueInfoProto:
    """Only a tensor whose values come from the inputs and reach the outputs can carry a fault that shows."""
    graph = model.graph
    nodes = [node for node in graph.node if node.op_type not in ("Shape", "Size")]
    from_inputs = {feed.name for feed in graph.input} - {weight.name for weight in graph.initializer}
    for node in nodes:
        if from_inputs.intersection(node.input):
            from_inputs.update(filter(None, node.output))
    to_outputs = {output.name for output in graph.output}
    for node in reversed(nodes):
        if to_outputs.intersection(node.output):
            to_outputs.update(filter(None, node.input))

    inferred = onnx.shape_inference.infer_shapes(model).graph.value_info
    floats = {value.name: value for value in inferred if value.type.tensor_type.elem_type == TensorProto.FLOAT}
    eligible = floats.keys() & from_inputs & to_outputs
    candidates = [floats[name] for node in nodes for name in node.output if name in eligible]
    if not candidates:
        raise ValueError(f"Graph {graph.name!r} has no float tensor between its inputs and its outputs.")
    return candidates[len(candidates) // 2]
