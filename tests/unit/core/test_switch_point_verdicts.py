"""What it means that the schedules which were tried did not fail, and what a verdict's line owns up to."""

from dataclasses import replace
from typing import get_args

import pytest

from ortstress.config.scenarios import SCENARIOS
from ortstress.judge.case import on_case
from ortstress.judge.exploration import on_exploration, seconds_to_finish, switch_points
from ortstress.judge.steps import Conditions
from ortstress.protocol.evidence import Events, Evidence
from ortstress.protocol.plan import Plan, SessionSpec
from ortstress.protocol.schedules import Exploration, Frame, Schedule, Stop, Unwatched
from ortstress.results.records import Gap, ScenarioResult, SwitchPoints


def schedule(point, other_input):
    return Schedule.of_two((), 0, other_input).stopped_at(Stop("write", True, point, 0))


#: Three switch points, with two schedules each.
PLANNED = [schedule(point, other_input) for point in range(3) for other_input in (1, 2)]


def explored(tried, **fields):
    exploration = Exploration(frozenset(PLANNED), frozenset(PLANNED[:tried]), progress=1.0, watching_seconds=0.1)
    return replace(exploration, **fields)


def judged(exploration, blind_spot=None, on_host=True):
    plan, run = Plan(SCENARIOS["interleave"], SessionSpec(""), 4), Evidence(Events(12), 1.0, exploration=exploration)
    return on_exploration(plan, [run], blind_spot, Conditions(2, on_host=on_host))


@pytest.mark.parametrize(
    ("exploration", "tried", "total"),
    [
        (explored(6), 3, 3),
        (explored(5), 2, 3),
        (explored(1), 0, 3),
        (explored(6, unwatched=frozenset(["limit"])), 3, 4),
        (explored(6, progress=0.5), 3, 4),
        (explored(4, unwatched=frozenset(["limit"])), 2, 3),
    ],
)
def test_a_point_is_tried_with_all_its_schedules_and_an_unwatched_call_has_more(exploration, tried, total):
    assert switch_points(exploration) == SwitchPoints(tried, total)


@pytest.mark.parametrize(
    ("result", "verdict", "words", "needs_time"),
    [
        (judged(explored(6)), "clean", "all 3 switch points", False),
        (judged(explored(4)), "inconclusive", "2 of 3 switch points", True),
        (judged(explored(4, missed=frozenset(PLANNED[4:]))), "inconclusive", "could not be reached", False),
        (judged(explored(6, unwatched=frozenset(["limit"]))), "inconclusive", "3 of 4 switch points", False),
        (
            judged(explored(6, unwatched=frozenset(["long-loops"]))),
            "clean",
            "3 switch points tried; not watched",
            False,
        ),
        (judged(explored(4), "no output depends on the inputs"), "inconclusive", "no output depends", False),
        (judged(explored(6), on_host=False), "inconclusive", "only the host's side", False),
        (judged(explored(6, obstacle="no compiler")), "unsupported", "no compiler", False),
        (judged(None), "unsupported", "no account", False),
    ],
)
def test_only_every_switch_point_is_clean(result, verdict, words, needs_time):
    assert (result.verdict, words in result.reason, bool(result.seconds_needed)) == (verdict, True, needs_time)
    assert (result.switch_points is None) == (verdict == "unsupported")


def test_the_time_to_finish_covers_the_trials_and_the_watching_that_are_left():
    run = Evidence(seconds=5.0, exploration=explored(2, trying_seconds=2.0, watching_seconds=3.0, progress=0.5))
    assert seconds_to_finish([run]) == 4 * 1.0 + 2 * 3.0
    assert seconds_to_finish([run, Evidence(exploration=explored(6))]) == 0


def test_a_suspect_is_listed_once_for_its_place_and_changes_no_verdict():
    write = Frame("libops.so", 0x10, "count", "ops.c:7")
    result = judged(explored(6, suspects=frozenset([(write,), (write, Frame("libort.so", 0x20)), ()])))
    assert (result.verdict, [one.location for one in result.suspects]) == ("clean", ["count (ops.c:7)"])


CLEAN = ScenarioResult("values", "clean", "no failure", excluded_rate=1e-3)
TOO_FEW = ScenarioResult("values", "inconclusive", "too few calls", seconds_needed=2.0)
RACE = ScenarioResult("values", "race", "it fails")
PARTLY, REFUSED = judged(explored(4)), judged(explored(0, obstacle="no compiler"))
NO_MEMORY = ScenarioResult("cold", "inconclusive", "memory ran out", out_of_memory=True)


@pytest.mark.parametrize(
    ("scenarios", "gaps"),
    [
        ([CLEAN, judged(explored(6))], []),
        ([CLEAN, PARTLY], [Gap("interleave", "unfinished", None, SwitchPoints(2, 3))]),
        ([TOO_FEW, PARTLY], [Gap("interleave", "unfinished", PARTLY.reason, SwitchPoints(2, 3))]),
        ([PARTLY], []),
        ([RACE, PARTLY], []),
        ([RACE, REFUSED], [Gap("interleave", "could-not-run", "no compiler")]),
        ([REFUSED], []),
        ([CLEAN, NO_MEMORY], [Gap("cold", "out-of-memory")]),
        ([CLEAN, replace(NO_MEMORY, out_of_memory=False)], []),
    ],
)
def test_a_gap_is_what_the_line_has_not_said_already(scenarios, gaps):
    assert list(on_case("m", "cpu", scenarios, ["values"]).gaps) == gaps


@pytest.mark.parametrize(("name", "verdict"), [("interleave", "inconclusive"), ("cold", "clean")])
def test_a_case_with_no_memory_for_two_calls_is_not_clean(name, verdict):
    assert on_case("m", "cpu", [CLEAN, replace(NO_MEMORY, name=name)], ["values"]).verdict == verdict


@pytest.mark.parametrize("unwatched", get_args(Unwatched))
def test_the_line_never_says_all_of_what_was_not_watched_whole(unwatched):
    for others in ([], [CLEAN]):
        case = on_case("m", "cpu", [*others, judged(explored(6, unwatched=frozenset([unwatched])))], ["values"])
        assert "all " not in case.reason.replace("call ", "")
        assert "not watched" in case.reason
