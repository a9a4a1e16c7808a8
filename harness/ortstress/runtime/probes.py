"""A small model that every provider can run: the other tenant of a process, and the test of whether one starts."""

from __future__ import annotations

from pathlib import Path

import numpy as np
import onnx

from ortstress.worker.feed_files import save_feed

_GRAPH = """
<ir_version: 8, opset_import: ["" : 13]>
neighbour (float[64,64] x) => (float[64,64] y) {
    product = MatMul(x, x)
    weights = Softmax(product)
    y = MatMul(weights, x)
}
"""


def write_probe(folder: Path) -> tuple[str, str]:
    """The paths of the model and of a feed for it."""
    model, feed = folder / "neighbour.onnx", folder / "neighbour.npz"
    if not feed.exists():
        onnx.save(onnx.parser.parse_model(_GRAPH), model)
        save_feed(feed, {"x": np.random.default_rng(0).standard_normal((64, 64), dtype=np.float32)})
    return str(model), str(feed)
