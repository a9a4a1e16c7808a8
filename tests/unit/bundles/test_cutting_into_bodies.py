"""The smaller graphs that shrinking tries for control flow must load, and compute what their bodies did."""

import numpy as np
import onnx
import onnxruntime as ort
import pytest

from ortstress.cases.graphs.subgraphs import with_a_body_hoisted, with_a_node_bypassed
from ortstress.cases.graphs.walk import all_nodes

X = np.float32([[-1, 2], [3, -4]])
LOOP = """Loop<body = b (int64 i, bool c, float[2,2] s) => (bool d, float[2,2] t) <float two = {2}> {
    d = Identity(c) u = Mul(s, two) t = Neg(u) }>(turns, yes, x)"""
IF = "If<then_branch = a () => (float[2,2] t) { t = Abs(x) }, else_branch = b () => (float[2,2] t) { t = Neg(x) }>(yes)"
SCAN = "Scan<num_scan_inputs = 1, body = b (float[2] row) => (float[2] t) { t = Neg(row) }>(x)"


def model_of(node):
    graph = f"g (float[2,2] x) => (float[2,2] y) <int64 turns = {{3}}, bool yes = {{1}}> {{ y = {node} }}"
    return onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["" : 17]> {graph}')


def answer(model):
    return ort.InferenceSession(model.SerializeToString()).run(None, {"x": X})[0].tolist()


@pytest.mark.parametrize(("node", "answers"), [(LOOP, [-2 * X]), (IF, [abs(X), -X]), (SCAN, [-X[0]])])
def test_a_body_takes_the_place_of_its_node(node, answers):
    hoisted = [model for _, model in with_a_body_hoisted(model_of(node))]
    assert [answer(model) for model in hoisted] == [one.tolist() for one in answers]
    assert not any(one.attribute for model in hoisted for one in model.graph.node)


def test_a_node_of_a_body_is_bypassed_and_what_only_it_read_goes_too():
    without = dict(reversed(list(with_a_node_bypassed(model_of(LOOP)))))
    assert answer(without["no Neg in a body"]) == (8 * X).tolist()
    assert answer(without["no Mul in a body"]) == (-X).tolist()
    (loop,) = without["no Mul in a body"].graph.node
    assert "Mul" not in {node.op_type for node in all_nodes([loop])}
    assert not loop.attribute[0].g.initializer
