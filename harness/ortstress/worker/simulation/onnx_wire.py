"""Reading the nodes of an ONNX file, and adding outputs to it. A worker has no onnx package, and needs only names."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

#: Fields of a model, of a graph and of a value.
_GRAPH, _NODE, _GRAPH_OUTPUT, _VALUE_NAME = 7, 1, 12, 1
_VARINT, _DELIMITED, _FIXED_BYTES = 0, 2, {1: 8, 5: 4}


@dataclass(frozen=True)
class Node:
    inputs: list[str]
    outputs: list[str]
    name: str
    operator: str


def nodes_in(model: bytes) -> Iterator[Node]:
    """Those of the main graph."""
    for graph in _values(memoryview(model), _GRAPH):
        for node in _values(graph, _NODE):
            inputs, outputs, name, operator = (
                [str(text, "utf-8") for text in _values(node, at)] for at in (1, 2, 3, 4)
            )
            yield Node(inputs, outputs, "".join(name), "".join(operator))


def with_outputs(model: bytes, names: Iterable[str]) -> bytes:
    """Of two messages one after the other, protobuf makes one with the outputs of both."""
    graphs = _values(memoryview(model), _GRAPH)
    outputs = (output for graph in graphs for output in _values(graph, _GRAPH_OUTPUT))
    present = {bytes(name) for output in outputs for name in _values(output, _VALUE_NAME)}
    added = sorted({name.encode() for name in names} - present)
    return model + _field(_GRAPH, b"".join(_field(_GRAPH_OUTPUT, _field(_VALUE_NAME, name)) for name in added))


def _values(message: memoryview, number: int) -> Iterator[memoryview]:
    at = 0
    while at < len(message):
        key, at = _varint(message, at)
        size, at = _varint(message, at) if key & 7 in (_VARINT, _DELIMITED) else (_FIXED_BYTES[key & 7], at)
        if key == number << 3 | _DELIMITED:
            yield message[at : at + size]
        at += 0 if key & 7 == _VARINT else size


def _varint(message: memoryview, at: int) -> tuple[int, int]:
    end = next(position for position in range(at, len(message)) if message[position] < 0x80) + 1
    return sum((byte & 0x7F) << 7 * place for place, byte in enumerate(message[at:end])), end


def _field(number: int, content: bytes) -> bytes:
    groups = [len(content) >> shift & 0x7F for shift in range(0, max(1, len(content).bit_length()), 7)]
    return bytes([number << 3 | _DELIMITED, *(group | 0x80 for group in groups[:-1]), groups[-1]]) + content
