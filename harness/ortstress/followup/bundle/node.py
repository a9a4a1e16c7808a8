"""The node at fault, as a maintainer would want to see it first."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence

import numpy as np
import onnx

from ortstress.cases.graphs.walk import all_nodes
from ortstress.results.records import ScenarioResult
from ortstress.worker.values.feed_files import load_feed

_LONGEST_VALUE = 60
#: Shape inference copies the model twice.
_LARGEST_TO_INFER = 64 << 20


def node_text(model: onnx.ModelProto | None, result: ScenarioResult, operator: str | None, feeds: Sequence[str]) -> str:
    """``feeds`` are the files that the failure's input is a position in. Empty when no node stands out."""
    failure, nodes = result.failure, list(all_nodes(model.graph.node)) if model else []
    named = [node for node in nodes if failure and failure.node and node.name == failure.node]
    node = next(iter(named or [one for one in nodes if one.op_type == operator]), None)
    if model is None or failure is None or node is None:
        return ""
    graph = model.graph
    with contextlib.suppress(onnx.shape_inference.InferenceError):  # ORT loads some models that ONNX objects to.
        graph = onnx.shape_inference.infer_shapes(model).graph if model.ByteSize() < _LARGEST_TO_INFER else graph
    kinds = {
        value.name: onnx.helper.printable_type(value.type)
        for value in (*graph.input, *graph.value_info)
        if value.type.HasField("tensor_type")
    }
    kinds |= {
        one.name: f"{_kind(onnx.helper.tensor_dtype_to_np_dtype(one.data_type), one.dims)}, constant"
        for one in graph.initializer
    }
    feed = load_feed(feeds[failure.input or 0]) if feeds else {}
    kinds |= {name: _kind(value.dtype, value.shape) for name, value in feed.items() if isinstance(value, np.ndarray)}
    lines = [f"{node.domain or 'ai.onnx'}::{node.op_type} {node.name!r}"]
    lines += [f"  {one.name} = {_value(one)}" for one in node.attribute]
    lines += [
        f"  input {at} {name!r}: {kinds.get(name, 'computed').lower()}" for at, name in enumerate(node.input) if name
    ]
    return "\n".join(lines)


def _kind(dtype: object, shape: Sequence[int]) -> str:
    return f"{dtype} {list(shape)}"


def _value(attribute: onnx.AttributeProto) -> str:
    """A tensor may hold the user's weights, and a graph is too long."""
    if attribute.type not in (attribute.INT, attribute.INTS, attribute.FLOAT, attribute.STRING, attribute.STRINGS):
        return f"<{onnx.AttributeProto.AttributeType.Name(attribute.type).lower()}>"
    value = onnx.helper.get_attribute_value(attribute)
    text = value.decode(errors="replace") if isinstance(value, bytes) else str(value)
    return text if len(text) <= _LONGEST_VALUE else f"{text[:_LONGEST_VALUE]}..."
