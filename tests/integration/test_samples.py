"""Models with samples: the feeds that are derived from them."""

import numpy as np
import onnxruntime
import pytest

import ortstress
from ortstress.errors import SetupError
from ortstress.runtime.interpreters import choose_runtime
from ortstress.runtime.pool import WorkerPool
from real_models.miniatures import feeds_of, miniature, prepared

IN_PLACE = {"new_k": "past_k", "new_v": "past_v"}


@pytest.fixture(scope="module")
def workers():
    with WorkerPool(choose_runtime(None, None)) as workers:
        yield workers


def decoder_step(cache_length):
    cache = np.random.default_rng(0).standard_normal((1, 1, cache_length, 16), np.float32)
    return {"ids": [[7]], "attention_mask": [[1] * 9], "past_k": cache, "past_v": cache}


SAMPLES = {
    "dense": {"x": np.zeros((1, 4), np.float32)},
    "tokens": {"ids": [[1, 1, 1]], "keep": [[1, 1, 0]]},
    "unet": {"x": np.ones((1, 3, 32, 32), np.float32)},
    "rnn": {"x": np.ones((1, 5, 3), np.float32), "used": [4]},
    "decoder": decoder_step(8),
    "scalar": {"x": 1.5, "k": 3},
    "sequence": {"xs": [[[1, 2, 3, 4]], [[5, 6, 7, 8], [0, 0, 0, 0]]]},
    "optional": {"maybe": [[1, 2, 3, 4]]},
    "map": {"row": {"age": 30, "height": 1.8}},
    "strings": {"colour": ["grün"]},
    "bfloat16": {"x": [[1, 2, 3, 4]]},
    "weight-as-input": {"x": [[1, 2, 3, 4]], "w": np.ones((4, 8), np.float32)},
    "threshold": {"x": np.linspace(-1, 1, 4096, dtype=np.float32)[None]},
}


@pytest.mark.parametrize("name", SAMPLES)
def test_one_sample_gives_valid_feeds_with_different_answers(name, workers, tmp_path):
    case = prepared(workers, miniature(name, tmp_path), inputs=SAMPLES[name])
    session = onnxruntime.InferenceSession(case.session.model)
    assert len({repr(session.run(None, feed)) for feed in feeds_of(case)}) > 1
    for feed in feeds_of(case, "shapes"):
        session.run(None, feed)


def test_the_sample_itself_runs_and_its_mask_is_kept(workers, tmp_path):
    feeds = feeds_of(prepared(workers, miniature("tokens", tmp_path), inputs=SAMPLES["tokens"]))
    assert feeds[0]["ids"].tolist() == [[1, 1, 1]]
    assert all(feed["keep"].tolist() == [[1, 1, 0]] for feed in feeds)


def test_derived_sizes_keep_a_cache_and_its_mask_in_step(workers, tmp_path):
    feeds = feeds_of(prepared(workers, miniature("decoder", tmp_path), inputs=decoder_step(8)), "shapes")
    assert {(feed["past_k"].shape[2], feed["attention_mask"].shape[1]) for feed in feeds} == {(8, 9)}


def test_samples_of_several_shapes_are_the_shapes_that_meet(workers, tmp_path):
    samples = [{"x": np.ones((rows, 4), np.float32)} for rows in (5, 2, 9)]
    feeds = feeds_of(prepared(workers, miniature("dense", tmp_path), inputs=samples), "shapes")
    assert [len(feed["x"]) for feed in feeds] == [2, 5, 9]


def test_a_sample_that_the_model_calls_invalid_is_no_finding(workers, tmp_path):
    with pytest.raises(SetupError, match=r"(?s)rejects inputs.*idx=99"):
        prepared(workers, miniature("tokens", tmp_path), inputs={"ids": [[99]], "keep": [[1]]})


def test_in_place_with_a_cache_that_has_room(tmp_path):
    settings = {"time": 1, "scenario": "values", "seed": 1, "workarounds": False, "out": tmp_path}
    result = ortstress.run(miniature("decoder", tmp_path), inputs=decoder_step(64), in_place=IN_PLACE, **settings)
    assert result.cases[0].calls
    assert not result.cases[0].finding


def test_in_place_with_a_full_cache_is_wrong_usage(workers, tmp_path):
    with pytest.raises(SetupError, match="room for the new steps"):
        prepared(workers, miniature("decoder", tmp_path), inputs=decoder_step(8), in_place=IN_PLACE)
