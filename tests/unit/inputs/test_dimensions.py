import pytest

from ortstress.cases.graphs.hints import Hints
from ortstress.cases.inputs.dimensions import Dimensions, Layout, Size, parse_ranges, parse_shapes
from ortstress.cases.inputs.expressions import evaluate
from ortstress.errors import SetupError
from ortstress.protocol.replies import Port

IMAGE = Port("x", "tensor(float)", ("n", 3, "h", "w"))
DECODER = [
    Port("ids", "tensor(int64)", ("batch", "steps")),
    Port("attention_mask", "tensor(int64)", ("batch", "past_steps + 1")),
    Port("past_key", "tensor(float)", ("batch", 2, "past_steps", 8)),
]


@pytest.mark.parametrize(
    ("dimension", "size"),
    [
        ("2*n + 1", 21),
        ("floor(n/4) - 1", 1),
        ("Max(n, 32)", 32),
        ("n//3", 3),
        ("n", None),
        ("batch-size", None),
        ("batch size", None),
        ("n/0", None),
        ("9**9**9", None),
        ("print(n)", None),
    ],
)
def test_dimension_expressions(dimension, size):
    assert evaluate(dimension, lambda name: 10) == size


@pytest.mark.parametrize(
    ("layout", "steps", "mask", "cache"),
    [
        (Layout(), 16, 32, 16),
        (Layout(single_step=True), 1, 17, 16),
        (Layout(empty_cache=True), 16, 16, 0),
        (Layout(single_step=True, cache_has_room=True), 1, 17, 17),
    ],
)
def test_a_mask_spans_the_cache_and_the_new_steps(layout, steps, mask, cache):
    shapes, _, _ = Dimensions(DECODER, Hints(), {}).resolve(layout, Size(16))
    assert shapes == {"ids": (2, steps), "attention_mask": (2, mask), "past_key": (2, 2, cache, 8)}


def test_sizes_stay_within_the_rotary_tables():
    _, _, total = Dimensions(DECODER, Hints(positions=64), {}).resolve(Layout(), Size(4096))
    assert total == 64


def test_a_given_shape_sets_the_inputs_that_share_its_names():
    shapes, _, _ = Dimensions(DECODER, Hints(), {"ids": [(5, 5), (3, 3)]}).resolve(Layout(), Size(16))
    assert shapes["attention_mask"] == (5, 19)


@pytest.mark.parametrize("text", ["1..8,3,224", "[1 .. 8, 3, 224]", "1..8x3x224"])
def test_ways_of_writing_a_shape(text):
    assert parse_ranges("x", text) == [(1, 8), (3, 3), (224, 224)]


@pytest.mark.parametrize(
    ("given", "words"),
    [
        ({"xx": "1,3,8,8"}, "Did you mean x"),
        ({"x": "1,3,8"}, "Give every axis"),
        ({"x": "1,4,8,8"}, "change only the free ones"),
        ({"x": "8..1,3,8,8"}, "rising range"),
        ({"x": "-1,3,8,8"}, "neither a size"),
        ({"x": "9999,3,9999,9999"}, "limit of 268,435,456 elements"),
    ],
)
def test_a_wrong_shape_is_explained(given, words):
    with pytest.raises(SetupError, match=words):
        parse_shapes(given, [IMAGE])
