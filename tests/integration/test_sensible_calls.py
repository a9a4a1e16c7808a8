"""Our own feeds are legal, reach the edges, and are told from the user's."""

from dataclasses import replace

import numpy as np
import onnx
import pytest

import ortstress
import planted
from ortstress.cases.inputs.edges import with_edge_feeds
from ortstress.runtime.interpreters import choose_runtime
from ortstress.runtime.pool import WorkerPool
from real_models.miniatures import build, feeds_of, prepared
from support import defect, manifest_of, save_model

ROWS = 8192
SCATTER = """g (float[{table}, 16] x, int64[{rows}] slot, float[{rows}, 16] u) => (float[{table}, 16] y) {{
    one = Constant <value = int64 {{1}}> ()
    last = Constant <value_ints = [1]> ()
    {step}
    at = Unsqueeze(moved, last)
    y = ScatterND(x, at, u) }}"""
#: The height has to end as one row, as a text recogniser's does.
RECOGNISER = """g (float[n, 3, ?, w] x) => (float[] y) {
    a = Conv <strides = [16, 1]> (x, k)
    b = AveragePool <kernel_shape = [3, 2], strides = [3, 2]> (a)
    rows = Constant <value_ints = [2]> ()
    y = Squeeze(b, rows) }"""


@pytest.fixture(scope="module")
def workers():
    with WorkerPool(choose_runtime(None, None)) as workers:
        yield workers


def scatter(folder, step="moved = Add(slot, one)", rows=ROWS):
    return save_model(folder / "scatter.onnx", SCATTER.format(table=rows + 1, rows=rows, step=step))


def sample(slots):
    rng, rows = np.random.default_rng(0), len(slots)
    return {"x": np.zeros((rows + 1, 16), "f4"), "slot": slots, "u": rng.standard_normal((rows, 16), "f4")}


@pytest.mark.parametrize("inputs", [None, [sample(np.arange(64)[::-1])]], ids=["guessed", "sampled"])
def test_slots_stay_distinct_and_within_their_table(workers, tmp_path, inputs):
    feeds = feeds_of(prepared(workers, scatter(tmp_path, rows=64), inputs=inputs))
    assert len(feeds) > 1
    assert all(sorted(feed["slot"]) == list(range(64)) for feed in feeds)


def test_feeds_that_repeat_a_slot_behind_an_unknown_operator_are_left_out(workers, tmp_path):
    model = scatter(tmp_path, "moved = Max(slot, slot)", rows=64)
    case = prepared(workers, model, inputs=[sample(np.arange(64))])
    assert all(len(set(feed["slot"])) == 64 for feed in feeds_of(case))


@pytest.mark.parametrize("slots", [np.arange(64), np.arange(64) % 7], ids=["distinct", "repeated"])
@pytest.mark.parametrize("step", ["moved = Max(slot, slot)", "moved = Add(slot, one)"])
def test_one_sample_keeps_its_slots_while_its_other_inputs_vary(workers, tmp_path, step, slots):
    case = prepared(workers, scatter(tmp_path, step, rows=64), inputs=[sample(slots)])
    feeds = feeds_of(case)
    assert len({feed["u"].tobytes() for feed in feeds}) > 2
    assert all(np.array_equal(feed["slot"], slots) for feed in feeds)
    assert len(case.undefined) == (len(feeds) if len(set(slots)) < 64 else 0)


def test_a_sample_whose_result_onnx_leaves_open_blames_nobody(tmp_path):
    settings = {"scenario": "intra-op", "time": 3, "seed": 1, "out": tmp_path}
    (case,) = ortstress.run(scatter(tmp_path), inputs=[sample(np.arange(ROWS) % 7)], **settings).cases
    assert case.finding is None
    assert any("ONNX leaves that result undefined" in note for note in case.notes)


@pytest.mark.parametrize("inputs", [None, [{"x": np.ones((1, 3, 48, 64), "f4")}]], ids=["guessed", "sampled"])
def test_a_height_that_takes_one_size_is_held_while_the_width_varies(workers, tmp_path, inputs):
    onnx.save(build(RECOGNISER, {"k": (3, 3, 1, 1)}), tmp_path / "m.onnx")
    shapes = [feed["x"].shape for feed in feeds_of(prepared(workers, tmp_path / "m.onnx", inputs=inputs), "shapes")]
    assert {height for _, _, height, _ in shapes} == {48}
    assert len({width for *_, width in shapes}) > 2
    assert max(batch for batch, *_ in shapes) <= 3


def test_a_fault_at_an_edge_is_said_to_be_ours_and_the_hunt_goes_on(planted_library, tmp_path):
    model = planted.write_model("fails-on-denormals", tmp_path)
    settings = {"scenario": ["values", "edges"], "time": 2, "seed": 1, "workarounds": False, "out": tmp_path}
    (case,) = ortstress.run(model, custom_ops=planted_library, **settings).cases
    assert (case.verdict, case.symptom, case.finding.name) == ("serial-fault", "crash", "edges")
    assert case.reason.endswith("(seen only under our setting inputs=edges)")
    assert case.scenarios[0].calls > 0
    assert manifest_of(case.bundle)["reproduction"]["shown"] > 0
    native = case.finding.failure.stacks.partition("Current thread")[0]
    assert "fails_on_denormals (look_alikes.c:" in native


def test_the_edges_of_an_index_fit_its_type(workers, tmp_path):
    graph = "g (uint8[n] ids) => (float[n, 8] y) { at = Cast <to = 7> (ids) y = Gather(table, at) }"
    onnx.save(build(graph, {"table": (1000, 8)}), tmp_path / "m.onnx")
    case = prepared(workers, tmp_path / "m.onnx")
    edges = feeds_of(replace(case, feeds=with_edge_feeds(workers, case, case.session, has_noise=False)), "shapes")[2:]
    assert [(len(feed["ids"]), set(feed["ids"])) for feed in edges[:1]] == [(0, set())]
    assert [set(feed["ids"]) for feed in edges[-2:]] == [{0}, {254}]


def test_a_finding_says_whose_input_failed(planted_library, tmp_path):
    np.savez(tmp_path / "mine.npz", x=np.arange(128, dtype="f4").reshape(2, 64))
    settings = {"scenario": "values", "seed": 1, "workarounds": False, "out": tmp_path, "custom_ops": planted_library}
    (case,) = ortstress.run(
        planted.write_model("writes-input", tmp_path), inputs=tmp_path / "mine.npz", **settings
    ).cases
    assert f"input 0 is your sample {tmp_path / 'mine.npz'}" in case.notes


@pytest.mark.slow
def test_an_answer_that_depends_on_the_threads_age_is_reported_as_that(tmp_path):
    graph = """g (float[n, 64] x) => (float[n, 64] y) {
        tiny = Constant <value = float {1e-37}> ()
        less = Constant <value = float {1e-3}> ()
        a = Mul(x, tiny)
        b = Abs(a)
        c = Mul(b, less)
        y = Sign(c) }"""
    settings = {"option": "session.set_denormal_as_zero=1", "time": 2, "seed": 1, "workarounds": False, "out": tmp_path}
    (case,) = ortstress.run(save_model(tmp_path / "m.onnx", graph), ort="1.32.0", **settings).cases
    assert (case.verdict, case.finding.reason) == ("serial-fault", "the answer depends on which thread calls")
    assert case.finding.failure.difference.kind == "older-thread"
    assert manifest_of(case.bundle)["reproduction"]["shown"] > 0


@pytest.mark.slow
@pytest.mark.parametrize(("release", "symptom"), [("1.19.2", "crash"), ("1.32.0", None)])
def test_einsum_over_an_empty_axis_is_reached_without_samples(tmp_path, release, symptom):
    (case,) = ortstress.run(defect("einsum-empty")[0], ort=release, time=8, workarounds=False, out=tmp_path).cases
    assert case.symptom == symptom
