"""Which operators a model uses."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import onnx


def operators(model: onnx.ModelProto) -> set[tuple[str, str]]:
    """Every (domain, op_type) in the model, its subgraphs and its functions. The standard domain is ""."""
    bodies = [model.graph.node, *(function.node for function in model.functions)]
    return {
        ("" if node.domain == "ai.onnx" else node.domain, node.op_type) for body in bodies for node in all_nodes(body)
    }


def all_nodes(nodes: Iterable[onnx.NodeProto]) -> Iterator[onnx.NodeProto]:
    """The given nodes and those of their subgraphs, at any depth."""
    for node in nodes:
        yield node
        for attribute in node.attribute:
            for subgraph in (attribute.g, *attribute.graphs):
                yield from all_nodes(subgraph.node)
