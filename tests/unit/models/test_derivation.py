import io
import zipfile

import numpy as np
import onnx
import pytest

from ortstress_models import SIZES, select
from ortstress_models.derived import node_tests
from ortstress_models.derived.derivation import values_like
from ortstress_models.derived.opsets import lowest_opset
from ortstress_models.derived.table import DERIVATIONS
from ortstress_models.graph import Graph
from ortstress_models.values import Draw
from unit.models.model_checks import assert_close, feed, open_session

TESTS = sorted({derivation.test for derivation in DERIVATIONS} & node_tests.installed().names)


@pytest.mark.parametrize("name", TESTS)
def test_a_node_in_its_lowest_opset_still_passes_its_own_test(name):
    test = node_tests.installed().load(name)
    g = Graph(name, 0, opset=lowest_opset(test))
    inputs = {name: test.values[name] for name in test.node.input if name}
    for name, example in inputs.items():
        g.input(name, example.shape, dtype=example.dtype)
    attributes = {attribute.name: onnx.helper.get_attribute_value(attribute) for attribute in test.node.attribute}
    expected = [test.values[name] for name in test.node.output]
    outputs = g.multi(test.node.op_type, len(expected), *test.node.input, **attributes)
    for output, example in zip(outputs, expected, strict=True):
        g.output(output, example.ndim, example.dtype)
    assert_close(open_session(g.build().model).run(None, inputs), expected, 2e-3)


@pytest.mark.parametrize(
    ("name", "opset"),
    [
        ("acos", 13),  # Later revisions only add types.
        ("add_uint8", 14),  # The type came in 14.
        ("scatternd_add", 16),  # The attribute came in 16,
        ("scatternd_max", 18),  # and this choice for it in 18.
        ("reduce_max_keepdims_random", 18),  # The axes became an input.
        ("gridsample_bicubic", 20),  # The modes were renamed.
        ("group_normalization_epsilon", 21),  # The version before is deprecated.
    ],
)
def test_lowest_opset(name, opset):
    assert lowest_opset(node_tests.installed().load(name)) == opset


def draw_like(example):
    return values_like(np.array(example))(Draw(np.random.default_rng(0), (1000,), 0))


def test_fractions_fill_the_range_of_the_example():
    values = draw_like([0.25, 0.5])
    assert 0.25 <= values.min() < values.max() <= 0.5
    assert len(set(values)) > 900


@pytest.mark.parametrize("example", [[-7, 3], [1.0, 4.0], ["a", "b"], [0.5, np.inf]])
def test_all_else_is_drawn_from_the_example_itself(example):
    assert set(draw_like(example)) == set(example)


@pytest.mark.parametrize("name", ["op-scatternd-add", "scatter-nd-add"])
def test_scatter_with_a_reduction_gets_many_duplicates_and_exact_sums(name):
    inputs = feed(select(name)[0].build(0), 0, SIZES - 1)
    assert len(np.unique(inputs["indices"])) < 100 < 4096 <= len(inputs["indices"])
    assert (inputs["updates"] == inputs["updates"].round()).all()
    assert np.abs(inputs["updates"]).sum(axis=0).max() < 2**24


@pytest.mark.parametrize("name", ["scatter-nd", "scatter-elements", "scatter-opset-10"])
def test_scatter_without_a_reduction_gets_no_duplicates(name):
    indices = feed(select(name)[0].build(0), 0, SIZES - 1)["indices"]
    assert (np.diff(np.sort(indices, axis=0), axis=0) > 0).all()


def test_weights_are_initializers_or_inputs():
    fixed, fed = (select(f"op-batchnorm-epsilon{variant}")[0].build(0).model for variant in ("", "-inputs"))
    assert (len(fixed.graph.input), len(fed.graph.input)) == (1, 5)


class TestCache:
    @pytest.fixture
    def generations(self, monkeypatch):
        """Stands in for the slow generation, and records each."""
        calls = []

        def generate():
            calls.append(io.BytesIO())
            with zipfile.ZipFile(calls[-1], "w") as archive:
                archive.writestr("abs", b"")
            return calls[-1].getvalue()

        monkeypatch.setattr(node_tests, "_generate_archive", generate)
        return calls

    def test_it_is_generated_once_for_each_onnx_version(self, generations, tmp_path, monkeypatch):
        assert node_tests.NodeTests(tmp_path).names == node_tests.NodeTests(tmp_path).names == {"abs"}
        assert len(generations) == 1
        monkeypatch.setattr(onnx, "__version__", "0.1")
        node_tests.NodeTests(tmp_path)
        assert len(generations) == 2

    def test_a_truncated_file_is_replaced(self, generations, tmp_path):
        node_tests.NodeTests(tmp_path)
        (path,) = tmp_path.iterdir()
        path.write_bytes(path.read_bytes()[:10])
        assert node_tests.NodeTests(tmp_path).names == {"abs"}
        assert zipfile.is_zipfile(path)

    def test_a_folder_that_cannot_be_written_does_no_harm(self, generations, tmp_path):
        (tmp_path / "file").touch()
        assert node_tests.NodeTests(tmp_path / "file" / "cache").names == {"abs"}

    @pytest.mark.slow
    def test_a_fresh_cache_holds_what_the_present_one_does(self, tmp_path):
        fresh, present = node_tests.NodeTests(tmp_path), node_tests.installed()
        assert fresh.names == present.names
        for name in TESTS:
            np.testing.assert_equal(fresh.load(name).values, present.load(name).values)
