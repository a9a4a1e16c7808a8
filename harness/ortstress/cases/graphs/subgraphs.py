"""Cutting into control flow: a body in the place of its node, or a body with fewer nodes."""

from __future__ import annotations

import copy
from collections.abc import Iterator, Mapping

import numpy as np
import onnx
from onnx import helper, numpy_helper

from ortstress.cases.graphs.walk import all_graphs, attribute, subgraphs, values_read


def with_a_body_hoisted(model: onnx.ModelProto) -> Iterator[tuple[str, onnx.ModelProto]]:
    """One branch of an If, or the first iteration of a Loop or Scan. What it is nested in goes first."""
    for position, node in enumerate(model.graph.node):
        for body in subgraphs(node) if node.op_type in ("If", "Loop", "Scan") and not node.domain else ():
            changed = copy.deepcopy(model)
            hoisted = _hoisted(node, body, f"{node.output[0]}/", changed.graph)
            nodes = [*changed.graph.node[:position], *hoisted, *changed.graph.node[position + 1 :]]
            changed.graph.ClearField("node")
            changed.graph.node.extend(nodes)
            changed.graph.ClearField("value_info")
            for output in changed.graph.output:  # A stacked output has lost an axis.
                output.ClearField("type")
            yield f"a body of {node.op_type} in its place", changed


def with_a_node_bypassed(model: onnx.ModelProto) -> Iterator[tuple[str, onnx.ModelProto]]:
    """In a body, a node's output becomes one of its inputs. Whether that fits is for ORT to say."""
    for number, body in list(enumerate(all_graphs(model.graph)))[1:]:
        for position, node in reversed(list(enumerate(body.node))):
            for source in values_read(node)[:3] if node.op_type not in ("Identity", "Constant") else ():
                changed = copy.deepcopy(model)
                graph = list(all_graphs(changed.graph))[number]
                copies = [helper.make_node("Identity", [source], [output]) for output in node.output if output]
                nodes = [*graph.node[:position], *copies, *graph.node[position + 1 :]]
                _keep_what_is_read(graph, nodes)
                yield f"no {node.op_type} in a body", changed


def _keep_what_is_read(graph: onnx.GraphProto, nodes: list[onnx.NodeProto]) -> None:
    wanted, kept = {value.name for value in graph.output}, []
    for node in reversed(nodes):
        if wanted.intersection(node.output):
            kept.append(copy.deepcopy(node))
            wanted.update(values_read(node))
    weights = [copy.deepcopy(tensor) for tensor in graph.initializer if tensor.name in wanted]
    for field in ("node", "initializer", "value_info"):
        graph.ClearField(field)
    graph.node.extend(reversed(kept))
    graph.initializer.extend(weights)


def _hoisted(node: onnx.NodeProto, body: onnx.GraphProto, prefix: str, outer: onnx.GraphProto) -> list[onnx.NodeProto]:
    """The body's weights are added to ``outer``."""
    body = copy.deepcopy(body)
    own = [one.name for one in body.input] + [one.name for one in body.initializer]
    own += [name for one in body.node for name in one.output]
    _rename(body, {name: prefix + name for name in own if name})
    outer.initializer.extend(body.initializer)

    def constant(name: str, value: object) -> str:
        outer.initializer.append(numpy_helper.from_array(np.asarray(value), prefix + name))
        return prefix + name

    sources, results = list(node.input), [value.name for value in body.output]
    first_scanned = len(sources) - attribute(node, "num_scan_inputs", 0)
    if node.op_type == "Loop":
        sources[:2], results = [constant("turn", np.int64(0)), constant("going", True)], results[1:]
    start = [constant("start", np.int64(0))] if node.op_type == "Scan" else []
    entries = [
        helper.make_node(
            *(("Gather", [source, *start]) if at >= first_scanned else ("Identity", [source])), [value.name]
        )
        for at, (source, value) in enumerate(zip(sources, body.input, strict=False))
    ]
    exits = [helper.make_node("Identity", [one], [to]) for one, to in zip(results, node.output, strict=False) if to]
    return [*entries, *body.node, *exits]


def _rename(body: onnx.GraphProto, names: Mapping[str, str]) -> None:
    for graph in all_graphs(body):
        for value in (*graph.input, *graph.output):
            value.name = names.get(value.name, value.name)
        for tensor in graph.initializer:
            tensor.name = names.get(tensor.name, tensor.name)
        for node in graph.node:
            node.name = ""  # Two bodies may each have a node of one name.
            node.input[:] = [names.get(name, name) for name in node.input]
            node.output[:] = [names.get(name, name) for name in node.output]
