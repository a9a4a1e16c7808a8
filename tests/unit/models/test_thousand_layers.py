import numpy as np
import onnx
import pytest
from onnx.reference import ReferenceEvaluator

from ortstress_models import TYPICAL_SIZE, select
from unit.models import numpy_references
from unit.models.model_checks import assert_close, feed, open_session


@pytest.fixture
def built():
    return select("lstm-1000")[0].build(0)


def layers(model):
    return [node for node in model.graph.node if node.op_type == "LSTM"]


def test_it_is_the_reported_model_and_tells_every_input_apart(built):
    session = open_session(built.model)
    inputs = [feed(built, seed, TYPICAL_SIZE) for seed in range(8)]
    rows = np.concatenate([session.run(None, x)[0] for x in inputs])
    assert len(layers(built.model)) == 1000
    assert inputs[0]["x"].shape[1:] == (5, 20)
    assert np.unique(rows, axis=0).shape == (len(inputs) * len(inputs[0]["x"]), 10)


def test_slight_damage_in_a_middle_layer_reaches_the_output(built):
    inputs = feed(built, 0, TYPICAL_SIZE)
    (intact,) = open_session(built.model).run(None, inputs)
    (weight,) = (w for w in built.model.graph.initializer if w.name == layers(built.model)[500].input[1])
    weight.raw_data = (onnx.numpy_helper.to_array(weight) * np.float32(1.001)).tobytes()
    (damaged,) = open_session(built.model).run(None, inputs)
    assert np.abs(damaged - intact).max() > 0.01


def test_its_first_layers_agree_with_numpy(built):
    graph, fifth = built.model.graph, layers(built.model)[4]
    del graph.node[list(graph.node).index(fifth) + 1 :]
    graph.output[0].CopyFrom(onnx.helper.make_tensor_value_info(fifth.output[0], onnx.TensorProto.FLOAT, None))
    inputs = feed(built, 0, TYPICAL_SIZE)
    expected = ReferenceEvaluator(built.model, new_ops=numpy_references.OPERATORS).run(None, inputs)
    assert_close(open_session(built.model).run(None, inputs), expected, 1e-3)
