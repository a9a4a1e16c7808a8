"""The subjects are what they claim to be on one thread, so a wrong verdict on them is the harness's doing."""

import numpy as np
import onnx
import onnxruntime as ort
import pytest

from planted import SUBJECTS, build_library, chain_model, splice, window_model, write_model

RACES_AND_TWINS = [name for name, subject in SUBJECTS.items() if subject.verdict == "race" or subject.fixed]
ROWS = [1, 7, 0, 3000, 2, 7, 300, 1]


@pytest.fixture(scope="module")
def load(tmp_path_factory):
    library = build_library(tmp_path_factory.mktemp("planted"))

    def load(path):
        options = ort.SessionOptions()
        options.intra_op_num_threads = 1
        options.log_severity_level = 4
        options.register_custom_ops_library(str(library))
        session = ort.InferenceSession(path, options, providers=["CPUExecutionProvider"])
        return lambda x, **others: session.run(None, {"x": x, **others})[0]

    return load


def sample(rows):
    return np.random.default_rng(rows).standard_normal((rows, 64), dtype=np.float32)


@pytest.mark.parametrize("name", [*RACES_AND_TWINS, "rounding-noise", "locks-internally", "slow"])
def test_one_thread_gets_its_input_back(name, load, tmp_path):
    run = load(write_model(name, tmp_path))
    for rows in ROWS:
        np.testing.assert_allclose(run(sample(rows)), sample(rows), rtol=3e-7 if "noise" in name else 0)


@pytest.mark.parametrize("name", ["carried-state", "rare-fault", "sticky-fault", "writes-input"])
def test_serial_faults_change_their_answer_on_one_thread(name, load, tmp_path):
    run, x = load(write_model(name, tmp_path)), sample(1)
    first = run(x).tobytes()
    assert any(run(x).tobytes() != first for _ in range(200_000))


def test_one_rejected_call_breaks_the_valid_ones_after_it(load, tmp_path):
    run, x = load(write_model("broken-by-rejection", tmp_path)), sample(2)
    np.testing.assert_array_equal(run(x, z=x), x)
    with pytest.raises(Exception, match="differ in size"):
        run(x, z=sample(3))
    with pytest.raises(Exception, match="still busy"):
        run(x, z=x)


@pytest.mark.parametrize(("window_ns", "rarity"), [(100_000, 1), (10, 1000)])
def test_windows_are_right_on_one_thread(window_ns, rarity, load, tmp_path):
    np.testing.assert_array_equal(load(window_model(window_ns, rarity, tmp_path))(sample(5)), sample(5))


def test_a_chain_spaces_its_operators_and_keeps_every_bit(load, tmp_path):
    path = chain_model(["pair"], 200, tmp_path)
    nodes = onnx.load(path).graph.node
    assert len(nodes) == 202
    assert [index for index, node in enumerate(nodes) if node.domain] == [66, 134]
    np.testing.assert_array_equal(load(path)(sample(5)), sample(5))


def test_splicing_adds_one_node_in_the_middle_and_keeps_the_answer(load, tmp_path):
    original = onnx.load(chain_model([], 8, tmp_path))
    spliced = splice(original, "shared-scratch")
    onnx.checker.check_model(spliced)
    assert len(original.graph.node) == 8
    assert spliced.graph.node[4].op_type == "SharedScratch"
    np.testing.assert_array_equal(load(spliced.SerializeToString())(sample(5)), sample(5))
