"""The cases that ``--op`` derives: refusals that are followed, pairs and edges, as real releases run them."""

import json

import numpy as np
import onnxruntime
import pytest

import ortstress
from ortstress.cases.kernels.screening import screen
from ortstress.cases.kernels.surveyor import Surveyor
from ortstress.protocol.plan import SessionSpec
from ortstress.runtime.interpreters import choose_runtime
from ortstress.runtime.pool import WorkerPool
from ortstress.worker.inspection import registry as listed
from ortstress_models import TYPICAL_SIZE
from ortstress_models.kernels import from_schema
from ortstress_models.kernels.cases import MOST_CASES_OF_PAIRS, MOST_PARTS, cases_of
from ortstress_models.kernels.edges import EDGE_SIZE
from ortstress_models.kernels.from_catalogue import harvest
from ortstress_models.kernels.from_schema import described_shapes
from ortstress_models.kernels.refusals import mended
from ortstress_models.kernels.registry import INPUT_SHAPES, Operator, Registry


@pytest.fixture(scope="module")
def registry():
    return Registry(listed.schemas(), [one for one in listed.kernels() if one["provider"] == "CPUExecutionProvider"])


@pytest.fixture(scope="module")
def screened(registry):
    with WorkerPool(choose_runtime(None, None)) as workers:
        survey = Surveyor(workers, SessionSpec(""), workers.new_folder())
        yield lambda name: screen(case_named(registry, name), registry, survey)


@pytest.fixture
def no_example_of_rotary(monkeypatch):
    operator, examples = Operator("com.microsoft", "GroupQueryAttention"), harvest().examples
    monkeypatch.setitem(examples, operator, [one for one in examples[operator] if one.label == "gqa-prompt"])


def case_named(registry, name):
    (operator,) = registry.operators(name.partition("/")[0])
    return next(one for one in cases_of(registry, operator) if one.name.endswith(name.partition("/")[2]))


def edges(registry, operator):
    return [part.sources[0].example for part in case_named(registry, f"{operator}/edges").parts()]


@pytest.mark.parametrize(
    ("name", "demanded"),
    [
        ("GroupQueryAttention/with-cos_cache", "with-sin_cache"),
        ("GroupQueryAttention/without-key", "without-value"),
    ],
)
def test_what_a_refusal_names_is_changed_too(screened, no_example_of_rotary, name, demanded):
    found = screened(name)
    assert found.built, found.why_none_ran
    assert any(note.startswith("ORT's refusals led to") and demanded in note for note in found.notes())


def test_attributes_that_must_agree_get_one_value_and_are_changed_once(registry):
    case = case_named(registry, "GroupQueryAttention/k_quant_type=PER_CHANNEL")
    refusal = "CPU GroupQueryAttention requires k_quant_type == v_quant_type, got different types"
    example = mended(next(iter(case.sources[0].forms())), case.schema, refusal)
    assert example.demanded == ("v_quant_type=PER_CHANNEL",)
    assert mended(example, case.schema, refusal) is None


def test_a_refusal_that_nothing_mends_stays_the_reason(screened):
    found = screened("com.microsoft::Attention/do_rotary=1")
    assert found.built is None
    assert "not supported" in found.why_none_ran


@pytest.mark.slow
def test_an_output_that_is_never_written_still_drops_a_guess(screened):
    assert "an output does not repeat" in screened("GroupQueryAttention/all-outputs").why_none_ran


@pytest.mark.slow
def test_a_guess_that_reads_past_the_end_of_an_input_is_dropped(screened, monkeypatch):
    monkeypatch.setattr(from_schema, "_with_its_output", lambda example, *_: example.outputs)
    notes = screened("MultiHeadAttention/pairs-1").notes()
    assert any("with-past_key and with-past_value" in note and note.startswith("left out") for note in notes)


def test_an_attribute_meets_an_optional_input(screened):
    nodes = screened("ai.onnx::GRU/pairs-1").built.model.graph.node
    resets = [one for one in nodes if any(it.name == "linear_before_reset" and it.i for it in one.attribute)]
    assert any(one.input[5:] and one.input[5] for one in resets)


def test_the_pairs_are_bounded_and_leave_out_no_switch(registry):
    operator = Operator("com.microsoft", "GroupQueryAttention")
    cases = [[part.name for part in one.parts()] for one in cases_of(registry, operator) if "/pairs-" in one.name]
    assert [len(one) for one in cases] == [MOST_PARTS] * MOST_CASES_OF_PAIRS
    changes = {change for one in cases for name in one for change in name.split(" and ")}
    assert {"causal=0", "smooth_softmax=1", "with-head_sink", "with-position_ids", "without-key"} <= changes


def test_only_one_feed_is_at_the_edge(screened):
    built, rng = screened("ai.onnx::MatMul/edges").built, np.random.default_rng(0)
    edge, typical = (built.make_feed(rng, size) for size in (EDGE_SIZE, TYPICAL_SIZE))
    assert any(one.shape[-1] == 0 for one in edge.values())
    assert all(one.size for one in typical.values())


def test_a_length_of_zero_is_a_guess_where_the_reference_ignores_it(registry):
    def guessed(operator):
        return {one.is_guessed for one in edges(registry, operator) if "only 0 in sequence_lens" in one.label}

    assert (guessed("ReverseSequence"), guessed("ai.onnx::LSTM")) == ({False}, {True})


@pytest.mark.parametrize("operator", ["ReduceMean", "ArgMax", "GlobalAveragePool"])
def test_no_edge_asks_for_a_value_of_nothing(registry, screened, operator):
    built = screened(f"ai.onnx::{operator}/edges").built
    feed = built.make_feed(np.random.default_rng(0), EDGE_SIZE)
    session = onnxruntime.InferenceSession(built.model.SerializeToString())
    for node, result in zip(built.model.graph.node, session.run(None, feed), strict=True):
        assert feed[node.input[0]].size or not result.size, node.name


def test_the_stored_shapes_are_those_that_the_release_describes(registry, request):
    newest = {str(operator): registry.schemas[operator][-1] for operator in sorted(registry.schemas)}
    described = {name: shapes for name, schema in newest.items() if (shapes := described_shapes(schema))}
    if request.config.getoption("--rewrite-expected"):
        INPUT_SHAPES.write_text(json.dumps(described, indent=1) + "\n")
    stored = json.loads(INPUT_SHAPES.read_text())
    assert stored["GRU"]["initial_h"] == described["GRU"]["initial_h"]
    assert onnxruntime.__version__ != "1.32.0" or stored == described


@pytest.mark.slow
@pytest.mark.parametrize(("release", "symptom"), [("1.19.2", "crash"), ("1.32.0", None)])
def test_a_crash_on_an_empty_input_is_found_with_no_hint(tmp_path, release, symptom):
    (case,) = ortstress.run(op="Einsum/edges", ort=release, seed=1, out=tmp_path, workarounds=False).cases
    assert (case.verdict, case.symptom) == ("serial-fault" if symptom else "clean", symptom)


@pytest.mark.slow
def test_a_race_that_needs_an_attribute_and_two_inputs_is_found_with_no_example(tmp_path, no_example_of_rotary):
    name = "GroupQueryAttention/pairs-1"
    (case,) = ortstress.run(op=name, ort="1.19.2", seed=1, out=tmp_path, workarounds=False).cases
    assert (case.verdict, case.symptom) == ("race", "wrong-output")
