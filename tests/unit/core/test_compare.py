import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

from ortstress.worker.values.compare import Tolerance, as_value, describe, matches, snapshot, surely_matching
from ortstress.worker.values.expected import NOT_ASKED, ExpectedOutputs, InputGuard
from ortstress.worker.values.feed_files import load_feed, save_feed

TENSORS = arrays(st.sampled_from(["f2", "f4", "f8", "i1", "u2", "i8", "?"]), array_shapes(min_dims=0, max_dims=3))


def answers_for(*rows, tolerance=Tolerance()):  # noqa: B008
    values = [[snapshot(output) for output in row] for row in rows]
    return ExpectedOutputs(
        [f"y{n}" for n in range(len(rows[0]))], [tolerance] * len(rows[0]), values, [0.0] * len(rows), 0, 0, 1
    )


@settings(derandomize=True, deadline=None)
@given(TENSORS, st.data())
def test_any_flipped_bit_is_noticed_unless_nan_stays_nan(array, data):
    check, damaged = answers_for([array]).checker(0), array.copy()
    assert check([array.copy()])
    raw = damaged.reshape(-1).view(np.uint8)
    at = data.draw(st.integers(0, raw.size - 1))
    raw[at] ^= 1 << data.draw(st.integers(0, 7))
    both_nan = array.dtype.kind == "f" and all(np.isnan(one.flat[at // array.itemsize]) for one in (array, damaged))
    assert check([damaged]) == both_nan


@pytest.mark.parametrize(
    ("expected", "seen", "kind"),
    [
        (np.zeros(4, "f4"), np.zeros(4, "i4"), "type"),
        (np.zeros((2, 2), "f4"), np.zeros(4, "f4"), "shape"),
        (np.zeros(1, "f4"), -np.zeros(1, "f4"), "values"),
        (np.array(["a", "b"], object), np.array(["a", "bb"], object), "values"),
        ([np.ones(2), np.ones(3)], [np.ones(2)], "shape"),
        ([np.ones(2), np.ones(3)], [np.ones(2), np.zeros(3)], "values"),
        ([{"cat": 0.25}], [{"cat": 0.5}], "values"),
        ([{"cat": 0.25}], [{"dog": 0.25}], "values"),
        (None, np.ones(1), "type"),
    ],
)
def test_every_kind_of_value_is_compared(expected, seen, kind, tmp_path):
    answers_for([expected]).save(str(tmp_path / "golden.npz"))
    answers = ExpectedOutputs.load(str(tmp_path / "golden.npz"))
    assert answers.checker(0)([expected])
    assert not answers.checker(0)([seen])
    assert answers.explain(0, [seen])[0].kind == kind


def test_a_difference_names_its_first_and_worst_elements():
    expected = np.arange(6, dtype="f4").reshape(2, 3)
    seen = expected + np.array([[0, 0.5, 0], [0, 0, 40]], "f4")
    difference = describe("y", as_value(expected), as_value(seen), Tolerance())
    assert (difference.first.index, difference.first.expected, difference.first.seen) == ((0, 1), "1.0", "1.5")
    assert difference.worst.index == (1, 2)
    assert difference.summary == "differs in 2 of 6 elements"


def test_noise_excuses_only_what_is_within_its_bound():
    expected, limit = as_value(np.array([1.0, 100.0], "f4")), Tolerance(bound=1e-6, scale=1.0, rounding=1e-4)
    assert matches(expected, as_value(np.array([1.0000001, 100.00001], "f4")), limit)
    assert not matches(expected, as_value(np.array([1.0001, 100.0], "f4")), limit)
    assert not matches(expected, as_value(np.array([1.0, np.nan], "f4")), limit)


def test_a_random_output_keeps_its_type():
    check = answers_for([np.ones(3, "f4")], tolerance=Tolerance(random=True)).checker(0)
    assert check([np.zeros(7, "f4")])
    assert not check([np.ones(3, "f8")])


def test_an_output_that_was_not_asked_for_is_not_wrong():
    check = answers_for([np.ones(2), np.zeros(2)]).checker(0)
    assert check([NOT_ASKED, np.zeros(2)])
    assert not check([NOT_ASKED, np.ones(2)])


def test_the_right_answer_to_another_input_is_recognised():
    answers = answers_for([np.full(3, 1.0)], [np.full(3, 2.0)], [np.full(3, 3.0)])
    assert answers.explain(0, [np.full(3, 3.0)])[1] == 2
    assert answers.explain(0, [np.full(3, 4.0)])[1] is None


def test_a_changed_input_is_noticed():
    feed = {"x": np.zeros(4, "f4")}
    guard = InputGuard({7: feed})
    assert guard.changed() is None
    feed["x"][2] = 1
    number, difference = guard.changed()
    assert (number, difference.kind, difference.first.index) == (7, "input-changed", (2,))


def test_feeds_survive_a_file_and_come_back_aligned(tmp_path):
    feed = {
        "file": np.arange(3.0),
        "a/b 'c'\n": np.array(["é", ""], object),
        "sequence": [np.ones(2, "f4"), np.zeros(1, "f4")],
        "map": {"k": 0.5},
        "scalar": np.array(3),
    }
    save_feed(tmp_path / "feed.npz", feed)
    loaded = load_feed(tmp_path / "feed.npz")
    assert loaded.keys() == feed.keys()
    assert all(matches(as_value(feed[name]), as_value(loaded[name]), Tolerance()) for name in feed)
    assert loaded["file"].ctypes.data % 64 == 0


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8"])
@pytest.mark.parametrize("bound", [1e-7, 1e-3, 0.16])
@pytest.mark.parametrize("scale", [0.0, 1.0])
def test_the_quick_test_passes_nothing_beyond_the_bound(dtype, bound, scale):
    limits, tolerance = np.finfo(dtype), Tolerance(bound, scale)
    special = [0.0, -0.0, np.inf, -np.inf, np.nan, limits.max, limits.min, limits.smallest_subnormal]
    numbers = np.array([*special, *np.random.default_rng(0).standard_normal(30)], dtype)
    passed = 0
    with np.errstate(all="ignore"):
        for expected in numbers.reshape(-1, 1):
            margin = bound * (abs(expected.astype("f8")) + scale)
            edges = np.concatenate([expected - margin, expected + margin]).astype(dtype)
            near = [np.nextafter(edges, np.array(towards, dtype)) for towards in (-np.inf, np.inf)]
            passes = surely_matching(expected, tolerance)
            for seen in filter(passes, np.concatenate([numbers, edges, *near]).reshape(-1, 1)):
                passed += 1
                assert matches(as_value(expected), as_value(seen), tolerance), (expected, seen)
    assert passed >= len(numbers) - 1  # Each equals itself, but for NaN.
