import pytest

from ortstress.advice.choice import choose, nothing_fits, recommend
from ortstress.advice.data import Costs, Goals, Row
from ortstress.advice.effects import effect_of
from ortstress.advice.surprises import explain_surprises
from ortstress.config.scenarios import SCENARIOS
from ortstress.protocol.plan import Plan, SessionSpec


def row(name, throughputs, mib, p99=10.0, peak=None, **fields):
    costs = Costs(mib, mib / 8, peak or mib, None, 0, 0.1, sum(throughputs) / len(throughputs), throughputs, 1.0, p99)
    return Row(name, name, 1, fields.pop("verdict", "clean"), "", 1000, costs, **fields)


ROWS = [
    row("shared", (98, 102), 50, p99=30),
    row("locked", (60, 61), 50, p99=8),
    row("per-thread", (195, 205), 400, p99=20),
    row("shared-prepacked", (300, 310), 100, only_c_api=True),
]


@pytest.mark.parametrize(
    ("goals", "chosen"),
    [
        (Goals(), "per-thread"),
        (Goals(memory_limit_mib=80), "shared"),
        (Goals(p99_ms=9), "locked"),
        (Goals(memory_limit_mib=200, p99_ms=9.5), "locked"),
    ],
)
def test_the_fastest_within_the_goals_is_chosen(goals, chosen):
    assert choose(ROWS, goals)[0].name == chosen


def test_the_c_api_is_chosen_only_when_python_cannot_meet_the_goals():
    assert choose([ROWS[0], ROWS[3]], Goals(p99_ms=15))[0].name == "shared-prepacked"
    assert "needs the C API" in recommend(*choose(ROWS, Goals()), ROWS, Goals()).text


def test_a_tie_goes_to_the_leaner():
    rows = [row("per-thread", (100, 120), 400), row("shared", (95, 105), 50)]
    chosen, ties = choose(rows, Goals())
    assert (chosen.name, [tie.name for tie in ties]) == ("shared", ["per-thread"])


def test_goals_that_nothing_meets_are_answered_with_the_nearest():
    assert choose(ROWS, Goals(memory_limit_mib=10)) is None
    assert "least memory is 50 MiB (shared)" in nothing_fits(ROWS).text


@pytest.mark.parametrize(
    ("peak", "shared_peak", "words"),
    [
        (408, 400, "saved 2%: it shares activations, and 98% of this model's memory is there before the first call"),
        (2000, 800, "saved 60%: one arena holds the activations of all sessions"),
    ],
)
def test_the_shared_allocator_is_explained_from_the_figures(peak, shared_peak, words):
    rows = [row("per-thread", (100,), 400, peak=peak), row("shared-allocator", (100,), 400, peak=shared_peak)]
    assert explain_surprises(rows) == (f"The shared allocator {words}.",)


@pytest.mark.parametrize(
    ("unpacked", "words"), [((24, 26), "no clear difference in throughput"), ((12, 13), "0.50 times the throughput")]
)
def test_prepacking_is_blamed_only_for_what_it_alone_changes_beyond_the_noise(unpacked, words):
    rows = [row("per-thread", (99, 101), 400), row("ort-initializers", (20, 30), 400)]
    (explanation,) = explain_surprises([*rows, row("ort-initializers-unpacked", unpacked, 100)])
    assert explanation.endswith(f"with {words}.")


def test_a_saving_below_the_noise_of_the_meter_is_not_called_no_effect():
    plan = Plan(SCENARIOS["prepacked-container"], SessionSpec("model.onnx"), 4)
    costs = {name: row(name, (9, 11), mib).costs for name, mib in (("prepacked-container", 4), ("per-thread", 12))}
    assert effect_of(None, plan, costs).startswith("too small to tell: an extra session costs 0.5 MiB, against 1.5")
