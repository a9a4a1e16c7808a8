from dataclasses import replace

from ortstress.search.budget import Standing, next_turn

DECIDING, MINOR = Standing(5, required=True), Standing(0.3)


def play(standings, seconds, slack=0.0):
    """Each turn takes its time and its overhead, and meets that much of the needs."""
    standings, order = list(standings), []
    while turn := next_turn(standings, seconds, slack):
        one, taken = standings[turn.position], turn.seconds + standings[turn.position].overhead
        needs = {name: max(0.0, getattr(one, name) - turn.seconds) for name in ("to_verdict", "to_goal")}
        standings[turn.position] = replace(one, spent=one.spent + taken, turns=one.turns + 1, **needs)
        seconds -= taken
        order.append(turn.position)
    return standings, order, seconds


def test_with_no_time_only_the_required_have_a_turn():
    assert play([MINOR, DECIDING, replace(MINOR, quick_to_show=True)], 0)[1] == [1]


def test_time_is_shared_by_weight_and_is_not_overrun():
    (heavy, light), _, left = play([Standing(3, overhead=0.01), Standing(1, overhead=0.01)], 100)
    assert 2 < heavy.spent / light.spent < 4.5
    assert 0 <= left < 0.1


def test_every_scenario_has_a_turn_before_any_has_a_second():
    assert sorted(play([DECIDING, *[MINOR] * 9], 60)[1][:10]) == list(range(10))


def test_a_verdict_comes_first_and_may_use_the_slack():
    (deciding, minor), _, left = play([replace(DECIDING, to_verdict=2.5), MINOR], 2, slack=1)
    assert (deciding.to_verdict, minor.turns, -1 < left < 0) == (0, 0, True)


def test_a_verdict_that_is_out_of_reach_does_not_overrun():
    assert play([replace(DECIDING, to_verdict=50), MINOR], 2, slack=1)[2] >= 0


def test_the_goal_never_starves_the_other_scenarios():
    (_, *others), _, _ = play([replace(DECIDING, to_goal=9.5), MINOR, MINOR], 10)
    assert all(one.turns for one in others)


def test_a_first_look_ends_after_the_first_turns():
    assert next_turn([replace(DECIDING, turns=1, to_verdict=1), MINOR], 10, 0, first_look=True) is None
