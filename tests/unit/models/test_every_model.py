"""What every entry promises: a valid model, valid feeds of every size, and outputs worth comparing."""

import locale

import numpy as np
import onnx
import pytest
from onnx.reference import ReferenceEvaluator

from ortstress_models import SIZES, TYPICAL_SIZE, catalogue, operators
from ortstress_models.kernels.reference import evaluate
from unit.models import numpy_references
from unit.models.model_checks import arrays, assert_close, feed, fingerprint, open_session, run, runs_on_cpu

ENTRIES = catalogue()
NO_REFERENCE = {
    "lstm-1000": "it amplifies rounding on purpose; test_thousand_layers.py checks its first layers",
    "scatter-opset-10": "onnx.reference lacks Scatter",
    "optional-wrap": "onnx.reference does not unwrap an optional",
    "vision-roi-pool": "onnx.reference lacks MaxRoiPool",
    "vision-upsample": "onnx.reference lacks linear Upsample",
    "ml-tree-classifier": "onnx.reference lacks ZipMap",
    "ml-categories": "onnx.reference lacks CategoryMapper",
}
#: ORT computes these in 8 bits, where the reference follows the graph and uses floats.
COARSE = {"narrow-int4-weights", "fused-qdq-conv", "fused-qdq-matmul"}


def entry_id(entry):
    return entry.name


@pytest.mark.parametrize("entry", ENTRIES, ids=entry_id)
def test_model_is_valid_repeatable_and_sensitive_to_its_inputs(entry):
    built = entry.build(1)
    onnx.checker.check_model(built.model, full_check=True)
    assert entry.build(1).model == built.model

    feeds = [feed(built, 0, size) for size in range(SIZES)]
    elements = [sum(array.size for array in arrays(inputs)) for inputs in feeds]
    assert elements == sorted(set(elements))
    assert set(feeds[0]) == {info.name for info in built.model.graph.input}
    assert fingerprint(feed(built, 0, 0)) == fingerprint(feeds[0])
    if not runs_on_cpu(built):
        return

    session = open_session(built.model)
    outputs = [run(session, built, inputs) for inputs in feeds]
    assert all(np.isfinite(array).all() for array in arrays(outputs) if array.dtype.kind == "f")
    # By now the arena holds other leftovers, so an output byte that the operator leaves unwritten would differ.
    assert fingerprint(run(session, built, feeds[TYPICAL_SIZE])) == fingerprint(outputs[TYPICAL_SIZE])
    other = run(session, built, feed(built, 1, TYPICAL_SIZE))
    assert fingerprint(other[0]) != fingerprint(outputs[TYPICAL_SIZE][0])


@pytest.mark.filterwarnings("ignore:invalid value encountered in cast")  # The reference pads integers with NaN.
@pytest.mark.parametrize("entry", ENTRIES, ids=entry_id)
def test_ort_agrees_with_an_independent_reference(entry):
    built = entry.build(1)
    if entry.name in NO_REFERENCE:
        pytest.skip(NO_REFERENCE[entry.name])
    contrib = {name for domain, name in operators(built.model) if domain == "com.microsoft"}
    if missing := contrib - {operator.__name__ for operator in numpy_references.OPERATORS}:
        pytest.skip(f"no reference for {sorted(missing)}")
    inputs = feed(built, 0, 1)
    expected = ReferenceEvaluator(built.model, new_ops=numpy_references.OPERATORS).run(None, inputs)
    coarse = entry.name in COARSE or any(array.dtype == np.float16 for array in arrays(inputs))
    assert_close(run(open_session(built.model), built, inputs), expected, 2e-2 if coarse else 1e-4)


@pytest.fixture(autouse=True)
def keep_the_locale():
    """The reference's StringNormalizer sets it for the whole process."""
    before = locale.setlocale(locale.LC_ALL)
    yield
    locale.setlocale(locale.LC_ALL, before)


def test_asking_the_reference_leaves_the_locale_as_it_was():
    graph = 'g () => (string[1] y) <string[1] x = {"a"}> { y = StringNormalizer<locale = "C">(x) }'
    locale.setlocale(locale.LC_CTYPE, "C.UTF-8")
    assert evaluate(onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["" : 17]>{graph}'))[0].tolist() == ["a"]
    assert locale.getlocale()[1] == "UTF-8"
