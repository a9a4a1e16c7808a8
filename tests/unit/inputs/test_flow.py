"""What is carried through a graph to its inputs."""

import numpy as np
import onnx
import pytest

from ortstress.cases.graphs.hints import Role, read_hints
from real_models.miniatures import build

TABLE = {"table": (37, 8)}


def number(name, value):
    return f"{name} = Constant <value = int64 {{{value}}}> ()"


@pytest.mark.parametrize(
    ("steps", "role"),
    [
        ("at = Identity(ids)", Role("index", 37)),
        (f"{number('two', 2)} at = Add(ids, two)", Role("index", 35)),
        (f"{number('two', 2)} at = Sub(ids, two)", Role("index", 39, 2)),
        (f"{number('two', 2)} {number('one', 1)} even = Mul(two, ids) at = Add(even, one)", Role("index", 18)),
        (f"{number('zero', 0)} at = CumSum(ids, zero)", None),
        ("size = Shape(ids) at = Identity(size)", None),
    ],
)
def test_the_range_of_an_index_follows_the_arithmetic_on_its_way(steps, role):
    hints = read_hints(build(f"g (int64[n] ids) => (float[n, 8] y) {{ {steps} y = Gather(table, at) }}", TABLE))
    assert hints.roles.get("ids") == role


def test_an_index_is_followed_into_a_branch_and_through_a_cast():
    branch = "() => (float[n, 8] found) { at = Cast <to = 7> (ids) found = Gather(table, at) }"
    choice = f"y = If <then_branch = t {branch}, else_branch = e {branch}> (b)"
    graph = f"g (float[n] ids, bool b) => (float[n, 8] y) {{ {choice} }}"
    assert read_hints(build(graph, TABLE)).roles == {"ids": Role("index", 37)}


def test_a_comparison_with_every_class_is_a_one_hot_encoding():
    model = build("g (int32[n, 1] byte) => (bool[n, 257] y) { y = Equal(byte, classes) }", {})
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.arange(257, dtype=np.int32), "classes"))
    assert read_hints(model).roles == {"byte": Role("index", 257)}


def test_each_axis_has_its_own_stride_also_behind_a_transpose():
    graph = """g (float[n, h, w, 3] x) => (float[] y) {
        planes = Transpose <perm = [0, 3, 1, 2]> (x)
        a = Conv <strides = [16, 1]> (planes, k)
        y = AveragePool <kernel_shape = [3, 2], strides = [3, 2]> (a) }"""
    assert read_hints(build(graph, {"k": (3, 3, 1, 1)})).strides == {("x", 1): 48, ("x", 2): 2}


def test_axes_without_names_agree_where_they_meet():
    graph = "g (float[?, 4] x, float[3, ?, 4] state) => (float[] y) { z = Relu(x) y = Add(z, state) }"
    assert read_hints(build(graph, {})).follows == {("state", 1): ("x", 0)}


def test_a_recurrent_state_has_the_batch_of_its_data():
    graph = """g (float[?, ?] audio, float[1, ?, 4] state, int64[3] shape) => (float[] y) {
        frames = Reshape(audio, shape)
        y = GRU <hidden_size = 4> (frames, w, r, , , state) }"""
    assert read_hints(build(graph, {"w": (1, 12, 3), "r": (1, 12, 4)})).follows == {("state", 1): ("audio", 0)}


@pytest.mark.parametrize(
    "vocabulary", ["[PAD]\nhello\n##ing\nworld\n", '{"hello": 0, "ing": 1, "Ġworld": 2, "PAD": 3}']
)
def test_a_tokenizer_has_words_of_its_own(vocabulary):
    model = build("g (string[n] text) => (int64[m] ids) { ids = ai.onnx.contrib.BertTokenizer(text) }", {})
    model.graph.node[0].attribute.append(onnx.helper.make_attribute("vocab_file", vocabulary))
    hints = read_hints(model)
    assert (set(hints.vocabulary), hints.tokenises) == ({"PAD", "hello", "ing", "world"}, True)


def test_a_state_follows_the_batch_and_not_the_time_axis():
    graph = "g (float[steps, ?, 3] x, float[1, ?, 4] h) => (float[] y) { y = GRU <hidden_size = 4> (x, w, r, , , h) }"
    follows = read_hints(build(graph, {"w": (1, 12, 3), "r": (1, 12, 4)})).follows
    assert [set(pair) for pair in follows.items()] == [{("x", 1), ("h", 1)}]


def test_a_shrunk_side_branch_does_not_shrink_the_path_that_it_joins():
    block = "k{0} = MaxPool <kernel_shape = [8], strides = [8]> (x{0}) m{0} = ReduceMax(k{0}) x{1} = Add(x{0}, m{0})"
    graph = f"g (float[1, 3, n] x0) => (float[] x3) {{ {' '.join(block.format(n, n + 1) for n in range(3))} }}"
    assert read_hints(build(graph, {})).strides == {("x0", 2): 8}


def test_an_index_is_followed_into_a_function():
    model = build("g (int64[n] ids) => (float[n, 8] y) { y = local.Embed(table, ids) }", TABLE)
    header = '<domain: "local", opset_import: ["" : 19]>'
    model.functions.append(onnx.parser.parse_function(f"{header} Embed (t, at) => (out) {{ out = Gather(t, at) }}"))
    model.opset_import.append(onnx.helper.make_opsetid("local", 1))
    assert read_hints(model).roles == {"ids": Role("index", 37)}
