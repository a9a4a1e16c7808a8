import numpy as np
import onnx
import pytest

import ortstress_models
from ortstress.cases.graphs.walk import all_tensors
from ortstress.cases.inputs.values import Style
from ortstress.followup.shrink.random_weights import RandomWeights
from ortstress.followup.shrink.structure import structure_of


def with_random_weights(model):
    RandomWeights(Style(), np.random.default_rng(1)).replace_in(model)
    return model


@pytest.mark.parametrize("dtype", ["float32", "float16", "int64", "uint8", "bool"])
def test_new_weights_owe_nothing_to_the_old_ones(dtype):
    def of(weights):
        model = onnx.parser.parse_model('<ir_version: 8, opset_import: ["" : 17]> g () => (y) { y = Identity(w) }')
        model.graph.initializer.append(onnx.numpy_helper.from_array(weights.astype(dtype), "w"))
        return with_random_weights(model)

    assert of(np.zeros((3, 4))) == of(np.arange(100, 112).reshape(3, 4))


def test_the_core_set_keeps_its_types_and_shapes():
    for entry in ortstress_models.core():
        model = entry.build(1).model
        before = [(one.data_type, list(one.dims)) for one in all_tensors(model)]
        assert [(one.data_type, list(one.dims)) for one in all_tensors(with_random_weights(model))] == before


@pytest.mark.parametrize(
    ("nodes", "whole"),
    [
        ("y = Reshape(x, n)", True),
        ("a = Cast<to = 7>(n) b = Concat<axis = 0>(a, a) y = Expand(x, b)", True),
        ("a = Mod(n, x) y = Reshape(x, a)", False),
        ("a = Gather(n, x) y = Reshape(x, a)", False),
        ("a = Shape(n) y = Reshape(x, a)", False),
        ("a = ReduceSum(n) y = Reshape(x, a)", False),
        ("y = mine.Reshape(x, n)", False),
        ("y = Gather(x, n)", False),
    ],
)
def test_an_input_is_structure_only_when_all_of_it_is(nodes, whole):
    purposes = structure_of(onnx.parser.parse_graph(f"g (int64[2] x, int64[2] n) => (y) {{ {nodes} }}"))[0][1]
    assert ("n" in purposes and purposes["n"].whole) == whole
