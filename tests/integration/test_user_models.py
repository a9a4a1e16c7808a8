"""Models with no samples: the feeds that are worked out from the graph, and the verdicts that follow."""

import numpy as np
import onnx
import onnxruntime
import pytest

import ortstress
from ortstress.runtime.interpreters import choose_runtime
from ortstress.runtime.pool import WorkerPool
from real_models.miniatures import GRAPHS, build, feeds_of, miniature, prepared
from support import save_model

IN_PLACE = {"new_k": "past_k", "new_v": "past_v"}
EXTERNAL = {"save_as_external_data": True, "location": "weights.bin", "size_threshold": 0}


@pytest.fixture(scope="module")
def workers():
    with WorkerPool(choose_runtime(None, None)) as workers:
        yield workers


def hunt(path, **settings):
    settings = {"time": 0.7, "scenario": "values", "seed": 1, "workarounds": False, **settings}
    return ortstress.run(path, out=path.parent / "results", **settings).cases[0]


def shapes_of(case, name):
    return [feed[name].shape for feed in feeds_of(case, "shapes")]


@pytest.mark.parametrize("name", sorted(GRAPHS.keys() - {"picky", "no-inputs"}))
def test_guessed_feeds_are_valid_and_get_different_answers(name, workers, tmp_path):
    case = prepared(workers, miniature(name, tmp_path))
    session = onnxruntime.InferenceSession(case.session.model)
    compared = [output.name for output in session.get_outputs() if output.name not in case.feeds.random_outputs]
    answers = {repr(session.run(compared, feed)) for feed in feeds_of(case)}
    assert len(answers) > 1
    assert not any("nan" in answer for answer in answers)
    for feed in feeds_of(case, "shapes"):
        session.run(None, feed)


def test_indices_span_their_table_and_masks_pad_at_the_end(workers, tmp_path):
    case = prepared(workers, miniature("tokens", tmp_path), shape={"ids": "4,200"})
    feed = feeds_of(case)[0]
    assert set(feed["ids"].flat) == set(range(37))
    assert set(feed["keep"].flat) == {0, 1}
    assert (np.diff(feed["keep"]) <= 0).all()
    assert case.inputs[0] == "ids: int64 [4,200], indices below 37"


def test_a_free_dimension_is_overridden_in_both_apis(tmp_path):
    model = save_model(tmp_path / "m.onnx", "g (float[batch,n] x) => (float[batch,n] y) { y = Softmax(x) }")
    case = hunt(model, option={"free_dimension.batch": 3}, scenario=["shapes", "native"])
    assert case.inputs[0].startswith("x: float32 [3,")
    assert all(one.calls and not one.failure for one in case.scenarios)
    with pytest.raises(ortstress.SetupError, match=r"Did you mean .*free_dimension\.batch"):
        hunt(model, option={"free_dimension.batsh": 3})
    with pytest.raises(ortstress.SetupError, match="whole number"):
        hunt(model, option={"free_dimension.batch": "many"})


def test_sizes_are_multiples_of_the_strides(workers, tmp_path):
    shapes = shapes_of(prepared(workers, miniature("unet", tmp_path)), "x")
    assert all(channels == 3 and height % 32 == 0 for _, channels, height, _ in shapes)


def test_lengths_agree_with_the_time_axis(workers, tmp_path):
    used = feeds_of(prepared(workers, miniature("rnn", tmp_path)))[0]["used"]
    assert used.min() < used.max() == 5


def test_a_free_dimension_that_allows_one_size_gets_it(workers, tmp_path):
    assert feeds_of(prepared(workers, miniature("hidden-size", tmp_path)))[0]["x"].shape[1] == 23


def test_caches_are_tried_empty_and_filled(workers, tmp_path):
    lengths = [shape[2] for shape in shapes_of(prepared(workers, miniature("decoder", tmp_path)), "past_k")]
    assert min(lengths) == 0 < max(lengths)


def test_a_range_of_shapes_is_covered_from_end_to_end(workers, tmp_path):
    rows = [shape[0] for shape in shapes_of(prepared(workers, miniature("dense", tmp_path), shape="x=3..40,4"), "x")]
    assert (rows[0], rows[-1]) == (3, 40)


def test_a_large_input_starts_with_a_batch_of_one(workers, tmp_path):
    graph = "g (float[n, 512, 512] x) => (float[n, 512, 512] y) { a = MatMul(x, x) b = MatMul(a, a) y = MatMul(b, x) }"
    onnx.save(build(graph, {}), tmp_path / "slow.onnx")
    assert max(shapes_of(prepared(workers, tmp_path / "slow.onnx", seconds=1), "x"))[0] <= 2


@pytest.mark.parametrize("name", ["attention", "decoder"])
@pytest.mark.parametrize("in_place", [{}, IN_PLACE], ids=["copied", "in-place"])
def test_guesses_at_a_cache_cause_no_finding(name, in_place, tmp_path):
    case = hunt(miniature(name, tmp_path), in_place=in_place, scenario=["values", "shapes"])
    assert case.calls
    assert not case.finding


def test_the_deterministic_part_of_a_random_model_is_compared(tmp_path, verdict_only):
    case = hunt(miniature("noisy", tmp_path), time=None, scenario=())
    assert case.verdict == "clean"
    assert "random, so checked only for type: y; compared: mean" in case.notes


def test_a_model_with_hundreds_of_inputs_gets_few_feeds_on_a_short_budget(workers, tmp_path):
    names = [f"x{number}" for number in range(300)]
    graph = (
        f"g ({', '.join(f'float[n, 8] {name}' for name in names)}) => (float[n, 8] y) {{ y = Sum({', '.join(names)}) }}"
    )
    assert len(prepared(workers, save_model(tmp_path / "m.onnx", graph), seconds=2).feeds.files) <= 5


def test_a_model_without_inputs_proves_nothing(tmp_path):
    assert hunt(miniature("no-inputs", tmp_path)).verdict in ("inconclusive", "unsupported")


def test_external_weights_beside_the_model_are_not_copied(workers, tmp_path):
    path = miniature("dense", tmp_path, **EXTERNAL)
    assert prepared(workers, path).session.model == str(path)


@pytest.mark.parametrize("name", ["dense", "noisy"])
def test_a_hugging_face_cache_of_links(name, workers, tmp_path):
    blobs, snapshot = tmp_path / "blobs", tmp_path / "snapshots" / "main"
    blobs.mkdir()
    snapshot.mkdir(parents=True)
    path = miniature(name, snapshot, **EXTERNAL)
    for number, file in enumerate(list(snapshot.iterdir())):
        file.rename(blobs / f"{number:064x}")
        file.symlink_to(f"../../blobs/{number:064x}")
    assert feeds_of(prepared(workers, path))


@pytest.mark.parametrize(("name", "random_outputs"), [("tokens", ()), ("noisy", ("y",))])
def test_the_ort_format(name, random_outputs, workers, tmp_path):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
    options.optimized_model_filepath = str(tmp_path / "model.ort")
    onnxruntime.InferenceSession(miniature(name, tmp_path), options)
    assert prepared(workers, tmp_path / "model.ort").feeds.random_outputs == random_outputs


@pytest.mark.parametrize("narrow", ["INT2", "UINT2", "INT4", "FLOAT8E8M0", "FLOAT8E5M2"])
def test_a_type_that_numpy_lacks_is_carried_in_a_wider_one(narrow, workers, tmp_path):
    x = onnx.helper.make_tensor_value_info("x", getattr(onnx.TensorProto, narrow), ["n", 8])
    y = onnx.helper.make_tensor_value_info("y", onnx.TensorProto.FLOAT, ["n", 8])
    graph = onnx.helper.make_graph([onnx.helper.make_node("Cast", ["x"], ["y"], to=1)], "g", [x], [y])
    onnx.save(
        onnx.helper.make_model(graph, opset_imports=[onnx.helper.make_opsetid("", 25)], ir_version=13),
        path := tmp_path / "m.onnx",
    )
    case = prepared(workers, path)
    session = onnxruntime.InferenceSession(case.session.model)
    assert len({session.run(None, feed)[0].tobytes() for feed in feeds_of(case)}) > 1
