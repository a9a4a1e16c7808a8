"""A model that hands its inputs on unchanged, so that another can be fed from a session's outputs."""

from __future__ import annotations

import tempfile
from pathlib import Path

import onnx
from onnx import helper

from ortstress.worker.values.feed_files import Feed


def write_passthrough(feed: Feed, folder: Path) -> str:
    """Its outputs are in the order of its inputs, which are the tensors of ``feed`` in any size."""
    nodes, inputs, outputs = [], [], []
    for name, array in feed.items():
        kind, shape = helper.np_dtype_to_tensor_dtype(array.dtype), [None] * array.ndim
        inputs.append(helper.make_tensor_value_info(name, kind, shape))
        outputs.append(helper.make_tensor_value_info(f"{name} (handed on)", kind, shape))
        nodes.append(helper.make_node("Identity", [name], [outputs[-1].name]))
    graph = helper.make_graph(nodes, "passthrough", inputs, outputs)
    path = Path(tempfile.mkdtemp(dir=folder)) / "passthrough.onnx"
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 14)], ir_version=8), path)
    return str(path)
