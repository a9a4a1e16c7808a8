"""Small models with the awkward traits of real ones, and a quick way to see which feeds the harness gives them."""

from pathlib import Path

import numpy as np
import onnx
from onnx import numpy_helper

from ortstress.cases.prepare import prepare
from ortstress.cases.targets import Target
from ortstress.config.providers import find_provider
from ortstress.config.settings import check_settings
from ortstress.runtime.installation import inspect
from ortstress.worker.values.feed_files import load_feed

_HEADER = '<ir_version: 9, opset_import: ["" : 19, "ai.onnx.ml" : 3, "com.microsoft" : 1]>'
_ATTENTION = "com.microsoft.GroupQueryAttention <num_heads = 2, kv_num_heads = 1>"

#: A graph in ONNX's text syntax, and the shapes of its float weights.
GRAPHS = {
    "dense": ("g (float[n, 4] x) => (float[n, 8] y) { y = MatMul(x, w) }", {"w": (4, 8)}),
    "tokens": (
        """g (int64[batch, steps] ids, int64[batch, steps] keep) => (float[batch, steps, 8] y) {
            embedded = Gather(table, ids)
            last = Constant <value_ints = [2]> ()
            column = Unsqueeze(keep, last)
            weight = Cast <to = 1> (column)
            y = Mul(embedded, weight) }""",
        {"table": (37, 8)},
    ),
    "unet": (
        """g (float[n, c, h, w] x) => (float[n, 3, h, w] y) {
            a = Conv <strides = [4, 4]> (x, down)
            b = Conv <strides = [8, 8]> (a, deeper)
            c = ConvTranspose <strides = [8, 8]> (b, deeper)
            d = Add(a, c)
            e = ConvTranspose <strides = [4, 4]> (d, down)
            y = Add(x, e) }""",
        {"down": (2, 3, 4, 4), "deeper": (2, 2, 8, 8)},
    ),
    "rnn": (
        """g (float[n, 5, 3] x, int32[n] used) => (float[1, n, 4] y) {
            by_time = Transpose <perm = [1, 0, 2]> (x)
            all, y = GRU <hidden_size = 4> (by_time, w, r, , used) }""",
        {"w": (1, 12, 3), "r": (1, 12, 4)},
    ),
    "attention": (
        f"""g (float[batch, steps, 32] q, float[batch, steps, 16] k, float[batch, steps, 16] v,
               float[batch, 1, past, 16] past_k, float[batch, 1, past, 16] past_v, int32[batch] last, int32 total)
            => (float[batch, steps, 32] y, float[batch, 1, all, 16] new_k, float[batch, 1, all, 16] new_v) {{
            y, new_k, new_v = {_ATTENTION} (q, k, v, past_k, past_v, last, total) }}""",
        {},
    ),
    "decoder": (
        f"""g (int64[batch, steps] ids, int64[batch, total] attention_mask,
               float[batch, 1, past, 16] past_k, float[batch, 1, past, 16] past_v)
            => (float[batch, steps, 32] y, float[batch, 1, all, 16] new_k, float[batch, 1, all, 16] new_v) {{
            q = Gather(queries, ids)
            k = Gather(keys, ids)
            ones = Constant <value_ints = [1]> ()
            one = Constant <value_int = 1> ()
            seen = ReduceSum <keepdims = 0> (attention_mask, ones)
            before = Sub(seen, one)
            last = Cast <to = 6> (before)
            shape = Shape(attention_mask)
            width = Gather(shape, one)
            total = Cast <to = 6> (width)
            y, new_k, new_v = {_ATTENTION} (q, k, k, past_k, past_v, last, total) }}""",
        {"queries": (50, 32), "keys": (50, 16)},
    ),
    "expression": (
        """g (float[1, n] a, float[1, "2*n + 1"] b) => (float[1, m] y) {
            both = Concat <axis = 1> (a, a, extra)
            y = Add(both, b) }""",
        {"extra": (1, 1)},
    ),
    "hidden-size": (
        "g (float[n, m] x) => (float[n, m] y) { z = Relu(x) y = Add(z, bias) }",
        {"bias": (23,)},
    ),
    "no-rank": ("g (float[] x) => (float[] y) { y = Conv(x, w) }", {"w": (2, 3, 3, 3)}),
    "scalar": ("g (float x, int64 k) => (float y) { f = Cast <to = 1> (k) y = Mul(x, f) }", {}),
    "sample-rate": (
        """g (float[n, 4] x, int64 rate) => (float[n, 4] y) {
            wanted = Constant <value = int64 {16000}> ()
            right = Equal(rate, wanted)
            y = Where(right, x, nothing) }""",
        {"nothing": (1,)},
    ),
    "sequence": (
        """g (seq(float[n, 4]) xs) => (seq(float[m, 8]) ys) {
            x = ConcatFromSequence <axis = 0> (xs)
            y = MatMul(x, w)
            ys = SequenceConstruct(y, y) }""",
        {"w": (4, 8)},
    ),
    "optional": (
        "g (optional(float[n, 4]) maybe) => (float[n, 8] y) { x = OptionalGetElement(maybe) y = MatMul(x, w) }",
        {"w": (4, 8)},
    ),
    "map": (
        """g (map(string, float) row) => (float[1, 2] y) {
            y = ai.onnx.ml.DictVectorizer <string_vocabulary = ["age", "height"]> (row) }""",
        {},
    ),
    "strings": (
        """g (string[n] colour) => (int64[n] y) {
            y = ai.onnx.ml.LabelEncoder <keys_strings = ["red", "grün", "blue"], values_int64s = [1, 2, 3]> (colour)
        }""",
        {},
    ),
    "bfloat16": ("g (bfloat16[n, 4] x) => (bfloat16[4, n] y) { y = Transpose(x) }", {}),
    "weight-as-input": ("g (float[n, 4] x, float[4, 8] w) => (float[n, 8] y) { y = MatMul(x, w) }", {"w": (4, 8)}),
    "logarithm": ("g (float[n, 8] x) => (float[n, 8] y) { y = Log(x) }", {}),
    "threshold": (
        """g (float[1, 4096] x) => (bool[1, 1] y) {
            level = ReduceMean(x)
            bright = Constant <value = float {0.9}> ()
            y = Greater(level, bright) }""",
        {},
    ),
    "noisy": (
        """g (float[n, 4] x) => (float[n, 8] y) {
            mean = MatMul(x, w)
            noise = RandomNormalLike(mean)
            y = Add(mean, noise) }""",
        {"w": (4, 8)},
    ),
    "no-inputs": ("g () => (float[4, 8] y) { y = Relu(w) }", {"w": (4, 8)}),
    "picky": ("g (float[n, m] x) => (float[7, 11] y) { s = Constant <value_ints = [7, 11]> () y = Reshape(x, s) }", {}),
}


def build(graph: str, weights: dict[str, tuple[int, ...]]) -> onnx.ModelProto:
    model, rng = onnx.parser.parse_model(f"{_HEADER}\n{graph}"), np.random.default_rng(0)
    for name, shape in weights.items():
        model.graph.initializer.append(numpy_helper.from_array(rng.standard_normal(shape, np.float32), name))
    return model


def miniature(name: str, folder: Path, **saving) -> Path:
    path = folder / f"{name}.onnx"
    onnx.save(build(*GRAPHS[name]), path, **saving)
    return path


def prepared(workers, path, seconds=5.0, **settings):
    target = Target(path.name, path, check_settings({"seed": 1, "threads": 4, **settings}))
    return prepare(workers, inspect(workers), target, find_provider("cpu"), {}, seconds)


def feeds_of(case, group="values"):
    return [load_feed(case.feeds.files[number]) for number in getattr(case.feeds, group)]
