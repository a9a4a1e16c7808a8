"""Which scenario of a case has the next turn, and for how long. Pure."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

#: The first slice, per unit of weight. Short, so that every scenario has its turn early; later ones double.
_FIRST_SLICE = 0.05
SHORTEST_SLICE = 0.02
#: A turn that costs less than this is affordable on any budget.
_CHEAP_TURN = 0.3
#: The goal comes before the other scenarios only while it leaves them this share of the time.
_KEPT_FOR_OTHERS = 0.3
_TRUSTED_GROWTH = 3
#: The most of a case's time that the first turn of an exhaustible scenario takes. It mostly ends sooner.
_EXHAUSTIBLE_SHARE = 0.4


@dataclass(frozen=True)
class Standing:
    """Where a scenario that is not settled yet stands."""

    weight: float
    spent: float = 0.0
    turns: int = 0
    #: What a turn costs however short it is.
    overhead: float = 0.0
    #: It gets a turn on any budget.
    required: bool = False
    #: Where it finds a fault at all, it mostly does in its first few calls.
    quick_to_show: bool = False
    #: The calling that it still needs for the case to have a verdict, and to have a strong one.
    to_verdict: float = 0.0
    to_goal: float = 0.0
    #: It has only so much to try, and goes first. What it still needs to finish that.
    exhaustible: bool = False
    to_finish: float = 0.0
    #: Finishing would give the case its verdict.
    proves: bool = False

    def towards(self, seconds: float) -> float:
        """A turn that meets a need. An estimate from a short turn is rough, so it is trusted only so far."""
        if self.exhaustible:  # It ends by itself.
            return 2 * seconds + self.overhead
        return max(SHORTEST_SLICE, min(seconds, max(1.0, _TRUSTED_GROWTH * self.spent)))


@dataclass(frozen=True)
class Turn:
    position: int
    seconds: float


def next_turn(standings: Sequence[Standing], left: float, slack: float, *, first_look: bool = False) -> Turn | None:
    """``slack`` is how far past the budget the case may go, to try what is quick and to reach a verdict.

    A ``first_look`` ends after the first turns, as other cases may need the rest more.
    """
    sharing = [one for one in standings if one.required or one.quick_to_show or not first_look] or standings
    unit = max(0.0, left) / sum(one.weight for one in sharing)

    def slice_for(one: Standing) -> float:
        return max(SHORTEST_SLICE, one.weight * min(unit, max(_FIRST_SLICE, one.spent / one.weight)))

    for position, one in enumerate(standings):
        seconds = left if len(standings) == 1 else _EXHAUSTIBLE_SHARE * (left + slack if one.proves else left / 2)
        if one.exhaustible and not one.turns and (one.required or one.overhead < seconds):
            return Turn(position, max(SHORTEST_SLICE, seconds))
    for position, one in enumerate(standings):
        if one.required and not one.turns:
            return Turn(position, slice_for(one))
    for position, one in enumerate(standings):
        if one.quick_to_show and not one.turns and one.overhead < min(_CHEAP_TURN, left + slack):
            return Turn(position, slice_for(one))
    if first_look:
        return None
    for position, one in enumerate(standings):
        if one.to_verdict and one.to_verdict + one.overhead < left + slack:
            return Turn(position, one.towards(one.to_verdict))
    for position, one in enumerate(standings):
        if one.to_finish and one.to_finish + one.overhead < left:
            return Turn(position, min(left, 2 * one.to_finish + one.overhead))
    for position, one in enumerate(standings):
        if one.to_verdict and one.overhead + SHORTEST_SLICE < left:
            return Turn(position, left - one.overhead)
    if sum(one.to_goal + one.overhead for one in standings if one.to_goal) < (1 - _KEPT_FOR_OTHERS) * left:
        for position, one in enumerate(standings):
            if one.to_goal:
                return Turn(position, one.towards(one.to_goal))
    affordable = [(at, one) for at, one in enumerate(standings) if 2 * one.overhead + SHORTEST_SLICE < left]
    if not affordable:
        return None
    position, due = min(affordable, key=lambda pair: pair[1].spent / pair[1].weight)
    # A turn that is mostly set-up proves little.
    return Turn(position, min(left - due.overhead, max(slice_for(due), 3 * due.overhead)))
