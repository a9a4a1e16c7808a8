"""Small models of our own: the test of whether a provider works, and the other tenant of a process."""

from __future__ import annotations

from pathlib import Path

import numpy as np
import onnx

from ortstress.worker.values.feed_files import save_feed

_HEADER = '<ir_version: 8, opset_import: ["" : 13, "com.microsoft" : 1]>'
#: CUDA's libraries load only when an operator needs them, so each has a graph that does.
_GRAPHS = {
    "bare": "(float[64,64] x) => (float[64,64] y) { negative = Neg(x) \n y = Abs(negative) }",
    "dense": """(float[64,64] x) => (float[64,64] y) {
        product = MatMul(x, x)
        weights = Softmax(product)
        y = MatMul(weights, x)
    }""",
    "parallel": """(float[64,64] x) => (float[?,?] y, float[?,?,?] z)
    <int64[2] times = {4,4}, int64[3] shape = {1,-1,64}> {
        large = Tile(x, times)
        y = MatMul(large, large)
        weights = Reshape(large, shape)
        z = Softmax(weights)
    }""",
    "cuDNN": """(float[64,64] x) => (float[1,1,?,?] y) <int64[4] shape = {1,1,64,64}, float[1,1,2,2] w = {1,2,3,4}> {
        image = Reshape(x, shape)
        y = Conv(image, w)
    }""",
    "cuFFT": "(float[64,64] x) => (float[64,?,2] y) { y = com.microsoft.Rfft<signal_ndim = 1>(x) }",
}


def write_probe(folder: Path, name: str = "dense") -> tuple[str, str]:
    """The paths of the model and of a feed for it."""
    model, feed = folder / f"probe-{name}.onnx", folder / "probe.npz"
    if not model.exists():
        onnx.save(onnx.parser.parse_model(f"{_HEADER}\nprobe {_GRAPHS[name]}"), model)
        save_feed(feed, {"x": np.random.default_rng(0).standard_normal((64, 64), dtype=np.float32)})
    return str(model), str(feed)
