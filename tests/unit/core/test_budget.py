from dataclasses import replace

import pytest

from ortstress.search.budget import MOST_SECONDS_FOR_A_CASE, Budget, CaseStanding, Standing, next_slice

DECIDING, MINOR = Standing(5, decides=True), Standing(0.3)
EXPLORING = Standing(5, exhaustible=True, proves=True, to_finish=30)


def play(cases, budget):
    """Each slice takes its time and its overhead, and meets that much of the needs. An exhaustible one ends early."""
    standings, order, spent = [CaseStanding()] * len(cases), [], 0.0
    while given := next_slice(standings, budget, spent):
        case = standings[given.case]
        if given.scenario is None:
            standings[given.case] = CaseStanding(list(cases[given.case]))
            continue
        one = case.scenarios[given.scenario]
        taken = (
            min(given.seconds, one.to_finish) if one.exhaustible and one.to_finish else given.seconds
        ) + one.overhead
        needs = {name: max(0.0, getattr(one, name) - given.seconds) for name in ("to_verdict", "to_goal", "to_finish")}
        case.scenarios[given.scenario] = replace(one, spent=one.spent + taken, slices=one.slices + 1, **needs)
        proved = any(one.proves and not one.to_finish for one in case.scenarios)
        has_verdict = proved or not any(one.to_verdict for one in case.scenarios)
        standings[given.case] = CaseStanding(case.scenarios, case.spent + taken, has_verdict)
        spent += taken
        order.append((given.case, given.scenario))
    return standings, order, spent


def play_one(scenarios, seconds, slack=0.0):
    (case,), order, spent = play([scenarios], Budget(seconds, slack))
    return case.scenarios, [scenario for _, scenario in order], seconds - spent


def test_with_no_time_only_the_required_have_a_slice():
    assert play_one([MINOR, DECIDING, replace(MINOR, quick_to_show=True)], 0)[1] == [1]


def test_time_is_shared_by_weight_and_is_not_overrun():
    (heavy, light), _, left = play_one([Standing(3, overhead=0.01), Standing(1, overhead=0.01)], 100)
    assert 2 < heavy.spent / light.spent < 4.5
    assert 0 <= left < 0.1


def test_every_scenario_has_a_slice_before_any_has_a_second():
    assert sorted(play_one([DECIDING, *[MINOR] * 9], 60)[1][:10]) == list(range(10))


def test_a_verdict_comes_first_and_may_use_the_slack():
    (deciding, minor), _, left = play_one([replace(DECIDING, to_verdict=2.5), MINOR], 2, slack=1)
    assert (deciding.to_verdict, minor.slices, -1 < left < 0) == (0, 0, True)


def test_a_verdict_that_is_out_of_reach_does_not_overrun():
    assert play_one([replace(DECIDING, to_verdict=50), MINOR], 2, slack=1)[2] >= 0


def test_the_goal_never_starves_the_other_scenarios():
    (_, *others), _, _ = play_one([replace(DECIDING, to_goal=9.5), MINOR, MINOR], 10)
    assert all(one.slices for one in others)


def test_every_case_has_its_first_look_before_any_gets_more():
    _, order, _ = play([[replace(DECIDING, to_verdict=1), MINOR]] * 3, Budget(10))
    assert order[:3] == [(0, 0), (1, 0), (2, 0)]


def test_a_case_that_is_close_to_a_verdict_spends_its_time_on_that():
    (exploring, hammering, minor), _, _ = play_one(
        [replace(EXPLORING, to_finish=9), replace(DECIDING, to_verdict=99), MINOR], 9, 1
    )
    assert (exploring.to_finish, hammering.slices, minor.slices) == (0, 1, 0)


def test_cases_that_the_time_does_not_reach_are_not_begun():
    cases, _, _ = play([[replace(DECIDING, overhead=2)]] * 9, Budget.of_run(3, 9))
    assert [case.scenarios is not None for case in cases] == [True] * 3 + [False] * 6


@pytest.mark.parametrize("slowdown", [0.1, 0.5, 1.9])
def test_with_no_time_given_the_same_scenarios_reach_the_same_verdict_on_any_machine(slowdown):
    quick = Standing(1, overhead=slowdown, quick_to_show=True)
    scenarios = [replace(DECIDING, to_verdict=999), replace(EXPLORING, to_finish=30 * slowdown), quick]
    (case,), order, spent = play([scenarios], Budget.of_run(None, 1))
    assert (case.has_verdict, order[:3]) == (True, [(0, 1), (0, 0), (0, 2)])
    assert spent < 31 * slowdown + 5


def test_with_no_time_given_a_case_stops_at_the_cap():
    endless = [replace(EXPLORING, to_finish=1e5), replace(DECIDING, to_verdict=1e5)]
    (first, second), _, _ = play([endless, [EXPLORING]], Budget.of_run(None, 2))
    assert (first.has_verdict, first.spent < 1.01 * MOST_SECONDS_FOR_A_CASE, second.has_verdict) == (False, True, True)


@pytest.mark.parametrize(("cases", "slices"), [(1, 1), (20, 1), (368, 0)])
def test_with_no_time_given_each_cheap_scenario_is_tried_once_however_late_the_verdict(cases, slices):
    scenarios = [replace(EXPLORING, to_finish=50), *[replace(MINOR, overhead=0.01)] * 9, replace(MINOR, overhead=5)]
    standings, _, _ = play([scenarios] * cases, Budget.of_run(None, cases))
    assert [one.slices for one in standings[-1].scenarios[1:]] == [slices] * 9 + [0]
