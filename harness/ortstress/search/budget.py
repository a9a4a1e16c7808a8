"""Who has the next slice of time, and how long it is. Pure: all of a run's budgeting is here."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

#: With no --time, a case is hunted until it has a verdict, but no longer than this.
MOST_SECONDS_FOR_A_CASE = 600.0
#: Beyond its verdict it then gets about this much for the rarer scenarios; and each of many cases less.
_OPEN_ENDED_SECONDS = 4.0
#: Inputs are sized so that a case could be hammered in its share of the time. With no --time they count on this.
_NOMINAL_SECONDS, _NOMINAL_SHARE = 20.0, 3.0
#: To reach a verdict, a run may overrun by this share of its --time, or by these seconds if that is more.
_SLACK_SHARE, _SLACK_SECONDS = 0.1, 1.5
#: A sweep's case gets this much where no --time is given, and may overrun by so much, or by so many shares under one.
_SWEEP_SECONDS, _SWEEP_SLACK, _SWEEP_SHARES = 1.0, 30.0, 2
#: A wrapper's session may overrun its share by as many shares, and by at least this.
_SESSION_SLACK = 5.0
#: What one failure's repeats and control may take; and once following up has taken that and half the budget.
FOLLOW_UP_SECONDS, _SHORT_FOLLOW_UP_SECONDS = 60.0, 15.0

#: The first slice, per unit of weight. Short, so that every scenario has one early; later ones double.
_FIRST_SLICE = 0.05
SHORTEST_SLICE = 0.02
#: A slice that costs less than this is affordable on any budget.
_CHEAP_SLICE = 0.3
#: With no --time this much is, so that only on a large model does it depend on the machine which scenarios run.
_AFFORDABLE_SLICE = 2.0
#: With no --time, each rarer scenario gets one slice if the case's share is at least the first of these. Where
#: schedules give the verdict, the share must hold so many such slices.
_LEAST_SHARE_FOR_ALL, _SLICES_IN_A_SHARE = 0.5, 16
#: With several cases, the first look at each takes up to this part of its share. The rest goes to those that need it.
_FIRST_LOOK = 0.45
#: The most of a case's time that the first slice of an exhaustible scenario takes. It mostly ends sooner.
_EXHAUSTIBLE_SHARE = 0.4
#: The goal comes before the other scenarios only while it leaves them this share of the time.
_KEPT_FOR_OTHERS = 0.3
_TRUSTED_GROWTH = 3


@dataclass(frozen=True)
class Budget:
    """Following up failures comes on top of it."""

    seconds: float
    #: How far past that the run may go, to try what is quick and to reach verdicts.
    slack: float = 0.0
    is_open_ended: bool = False

    @classmethod
    def of_run(cls, seconds: float | None, cases: int) -> Budget:
        if seconds is None:
            return cls(_OPEN_ENDED_SECONDS * math.sqrt(cases), MOST_SECONDS_FOR_A_CASE * cases, is_open_ended=True)
        return cls(seconds, max(_SLACK_SECONDS, _SLACK_SHARE * seconds))

    @classmethod
    def of_sweep(cls, seconds: float | None, cases: int) -> Budget:
        return cls(_SWEEP_SECONDS * cases, is_open_ended=True) if seconds is None else cls.of_run(seconds, cases)

    @classmethod
    def of_wrapped_session(cls, share: float | None) -> Budget:
        """For a session that the user's code opened. Only its verdict matters."""
        if share is None:
            return cls(0.0, MOST_SECONDS_FOR_A_CASE, is_open_ended=True)
        return cls(share, max(_SESSION_SLACK, _SWEEP_SHARES * share))

    def part_of_sweep(self, spent: float, cases_left: int) -> Budget:
        share = max(0.0, self.seconds - spent) / cases_left
        return Budget(share, _SWEEP_SLACK if self.is_open_ended else min(_SWEEP_SLACK, _SWEEP_SHARES * share))

    def is_used_up(self, spent: float) -> bool:
        """No further case is begun."""
        return not self.is_open_ended and spent > self.seconds + self.slack

    def follow_up_seconds(self, overtime: float, slice_seconds: float) -> float:
        """``overtime`` is what following up has taken so far."""
        if overtime > max(FOLLOW_UP_SECONDS, self.seconds / 2):
            return _SHORT_FOLLOW_UP_SECONDS
        return FOLLOW_UP_SECONDS if self.is_open_ended else max(FOLLOW_UP_SECONDS, _TRUSTED_GROWTH * slice_seconds)


@dataclass(frozen=True)
class Standing:
    """Where a scenario that is not settled yet stands."""

    weight: float
    spent: float = 0.0
    slices: int = 0
    #: What a slice costs however short it is.
    overhead: float = 0.0
    #: It gets a slice on any budget.
    required: bool = False
    #: So does this, unless the case has its verdict without it.
    decides: bool = False
    #: Where it finds a fault at all, it mostly does in its first few calls.
    quick_to_show: bool = False
    #: The calling that it still needs for the case to have a verdict, and to have a strong one.
    to_verdict: float = 0.0
    to_goal: float = 0.0
    #: It has only so much to try, and goes first. What it still needs to finish that.
    exhaustible: bool = False
    to_finish: float = 0.0
    #: Finishing would give the case its verdict, or else all that more time can give.
    proves: bool = False


@dataclass(frozen=True)
class CaseStanding:
    #: None until the case has been prepared.
    scenarios: Sequence[Standing] | None = None
    spent: float = 0.0
    has_verdict: bool = False
    #: Every switch point has been tried.
    is_exhausted: bool = False


@dataclass(frozen=True)
class Slice:
    case: int
    #: None for preparing the case, whose inputs are then sized to ``seconds``.
    scenario: int | None
    seconds: float


#: What a scenario still lacks of some aim, in seconds of calling.
Need = Callable[[Standing], float]
_WAYS_TO_A_VERDICT: tuple[Need, ...] = (lambda one: one.to_finish * one.proves, lambda one: one.to_verdict)


def next_slice(cases: Sequence[CaseStanding], budget: Budget, spent: float) -> Slice | None:
    """A first look at every case; then verdicts, strong verdicts and the rarer scenarios, as far as time goes."""
    return next(_by_urgency(cases, budget, spent), None)


def _by_urgency(cases: Sequence[CaseStanding], budget: Budget, spent: float) -> Iterator[Slice]:
    left, begun = budget.seconds - spent, sum(case.scenarios is not None for case in cases)
    if begun:
        yield from _first_look(cases, begun - 1, budget, left)
    if begun < len(cases) and not (begun and budget.is_used_up(spent)):
        nominal = _NOMINAL_SECONDS if len(cases) == 1 else _NOMINAL_SHARE
        yield Slice(begun, None, nominal if budget.is_open_ended else max(0.0, left) / (len(cases) - begun))
    live = [(at, case) for at, case in enumerate(cases) if case.scenarios]
    cap = MOST_SECONDS_FOR_A_CASE if budget.is_open_ended else math.inf
    undecided = [(at, case) for at, case in live if not case.has_verdict and case.spent < cap]
    ways = _costs(undecided, _WAYS_TO_A_VERDICT)
    yield from (one for cost, one in ways if cost <= min(left + budget.slack, cap - cases[one.case].spent))
    yield from _untried(live, budget.seconds / len(cases) * budget.is_open_ended)
    yield from (_within(one, left) for cost, one in _costs(live, [lambda one: one.to_finish]) if cost < left)
    # A verdict that is out of reach is still worth more than anything else.
    yield from (_within(one, left - overhead) for _, one in ways if left > (overhead := _overhead(cases, one)) + 0.1)
    goals = _costs(live, [lambda one: one.to_goal])
    yield from (one for cost, one in goals if cost < (1 - _KEPT_FOR_OTHERS) * left)
    yield from _by_weight(live, left)


def _first_look(cases: Sequence[CaseStanding], position: int, budget: Budget, left: float) -> Iterator[Slice]:
    case, sharers = cases[position], len(cases) - position
    share = (left + case.spent) / sharers * (_FIRST_LOOK if len(cases) > 1 else 1) - case.spent
    most = (left + budget.slack + case.spent) / sharers - case.spent
    most = min(most, MOST_SECONDS_FOR_A_CASE - case.spent) if budget.is_open_ended else most
    standings = case.scenarios or ()
    fresh = [(at, one) for at, one in enumerate(standings) if not one.slices]
    sharing = [
        one for one in standings if one.required or one.decides or one.quick_to_show or len(cases) == 1
    ] or standings
    for at, one in fresh:
        seconds = share if len(standings) == 1 else _EXHAUSTIBLE_SHARE * (most if one.proves else share / 2)
        # Half is kept for the hammer, in case the schedules turn out to be too many.
        seconds = most / 2 if budget.is_open_ended and one.proves else seconds
        if one.exhaustible and (one.required or one.decides or one.overhead < seconds):
            yield Slice(position, at, max(SHORTEST_SLICE, seconds))
    affordable = _AFFORDABLE_SLICE if budget.is_open_ended else min(_CHEAP_SLICE, most)
    wanted = [(at, one) for at, one in fresh if one.required or (one.decides and not case.has_verdict)]
    quick = [(at, one) for at, one in fresh if (one.decides or one.quick_to_show) and one.overhead < affordable]
    for at, one in (*wanted, *quick):
        yield Slice(position, at, _weighted(one, share / sum(other.weight for other in sharing)))


def _untried(cases: Sequence[tuple[int, CaseStanding]], share: float) -> Iterator[Slice]:
    """A fault that takes another way of calling mostly shows in its first calls."""
    for position, case in cases if share >= _LEAST_SHARE_FOR_ALL else ():
        most = share / _SLICES_IN_A_SHARE if case.is_exhausted else share / 2
        fresh = (at for at, one in enumerate(case.scenarios or ()) if not one.slices and one.overhead < most)
        yield from (Slice(position, at, _FIRST_SLICE) for at in fresh)


def _costs(cases: Sequence[tuple[int, CaseStanding]], needs: Sequence[Need]) -> list[tuple[float, Slice]]:
    """The cheapest first, so that as many cases as possible get there. Each comes with the next step towards it."""
    found = []
    for position, case in cases:
        for need in needs:
            if lacking := [(at, one) for at, one in enumerate(case.scenarios or ()) if need(one)]:
                at, first = lacking[0]
                cost = sum(need(one) + one.overhead for _, one in lacking)
                found.append((cost, Slice(position, at, _towards(first, need(first)))))
    return sorted(found, key=lambda pair: pair[0])


def _towards(one: Standing, seconds: float) -> float:
    """An estimate from a short slice is rough, so it is trusted only so far. An exhaustible one ends by itself."""
    if one.exhaustible:
        return 2 * seconds + one.overhead
    return max(SHORTEST_SLICE, min(seconds, max(1.0, _TRUSTED_GROWTH * one.spent)))


def _within(one: Slice, seconds: float) -> Slice:
    return Slice(one.case, one.scenario, min(one.seconds, seconds))


def _overhead(cases: Sequence[CaseStanding], one: Slice) -> float:
    return (cases[one.case].scenarios or ())[one.scenario or 0].overhead


def _weighted(one: Standing, unit: float) -> float:
    return max(SHORTEST_SLICE, one.weight * min(max(0.0, unit), max(_FIRST_SLICE, one.spent / one.weight)))


def _by_weight(cases: Sequence[tuple[int, CaseStanding]], left: float) -> Iterator[Slice]:
    for position, case in sorted(cases, key=lambda pair: pair[1].spent):
        standings = case.scenarios or ()
        if affordable := [(at, one) for at, one in enumerate(standings) if 2 * one.overhead + SHORTEST_SLICE < left]:
            at, due = min(affordable, key=lambda pair: pair[1].spent / pair[1].weight)
            unit = left / len(cases) / sum(one.weight for one in standings)
            # A slice that is mostly set-up proves little.
            yield Slice(position, at, min(left - due.overhead, max(_weighted(due, unit), 3 * due.overhead)))
