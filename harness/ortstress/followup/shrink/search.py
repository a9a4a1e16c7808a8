"""The search for a smaller finding. The failure is flaky, so every decision rests on repeated tries."""

from __future__ import annotations

import itertools
import math
import time
from collections.abc import Callable, Iterator
from dataclasses import replace

from ortstress.cases.graphs.cutting import operator_nodes
from ortstress.cases.graphs.walk import all_nodes
from ortstress.followup.recurrence import FIRST_LOOK, look_for
from ortstress.followup.reproducer import Reproducer
from ortstress.followup.shrink import candidates
from ortstress.judge.golden import on_failed_golden_runs
from ortstress.judge.recurrence import same_failure
from ortstress.results.records import ScenarioResult
from ortstress.search.applicability import obstacle
from ortstress.search.investigation import investigate
from ortstress.wording import count

#: A candidate must fail in this many separate workers. A hang costs seconds each time, so it gets by with one.
_FAILURES_TO_ACCEPT = 2
#: A candidate may take this many times as long to fail as the best so far, or this many seconds, and no longer:
#: a reproducer that fails soon is worth more than one that is merely small.
_SLOWER_FACTOR, _QUICK_SECONDS = 2.0, 0.05
_SHORTEST_TRY = 0.3
_FRUITLESS_PASSES = 2
#: Accepted steps are confirmed against the control once they add up to this much time.
_CONFIRM_EVERY = 25.0
_CONFIRM_SECONDS = 30.0
#: More operators than this are a place, not a culprit.
_MOST_NAMED = 3


class Shrinker:
    def __init__(
        self, finding: Reproducer, seconds: float, on_best: Callable[[Reproducer], None], say: Callable[[str], None]
    ) -> None:
        #: The smallest that has been confirmed in fresh workers and against its control.
        self.best = self._current = finding
        self._on_best, self._say = on_best, say
        self._deadline = time.monotonic() + seconds
        self._confirmed_at = time.monotonic()
        self._seconds_to_failure = finding.result.seconds_to_failure or 0.0
        #: A schedule fails every time, however long it took to find.
        self._exact = finding.plan.scenario.detector.chooses_schedules
        self._required_failures = 1 if self._exact or finding.result.symptom == "hang" else _FAILURES_TO_ACCEPT

    def shows(self) -> bool:
        """Whether the failure is there at all, on this machine."""
        left = self._deadline - time.monotonic()
        return self._still_fails(self._current, max(_SHORTEST_TRY, min(left / 4, 10 * self._try_seconds()))) is not None

    def shrink(self) -> None:
        """Passes repeat until two gain nothing, so a candidate that passed by luck gets another try."""
        fruitless = 0
        while fruitless < _FRUITLESS_PASSES and not self._out_of_time():
            before = self.best
            self._cut_nodes()
            while any(self._adopt(*step) for step in self._in_time(candidates.simpler_bodies(self._current))):
                self._cut_nodes()
            self._confirm()
            for make in (candidates.simpler_plans, candidates.fewer_feeds, candidates.smaller_shapes):
                while any(self._adopt(*step) for step in self._in_time(make(self._current))):
                    pass
            undone = not self._confirm()
            fruitless = fruitless + 1 if self.best is before and not undone else 0

    def adopt_confirmed(self, change: str, candidate: Reproducer) -> bool:
        """For a change that is wanted even if the failure becomes rarer."""
        if self._still_fails(candidate, 10 * self._try_seconds()) is None:
            return False
        self._say(f"still fails with {change}")
        self._current = candidate
        return self._confirm()

    def _out_of_time(self) -> bool:
        return time.monotonic() > self._deadline

    def _in_time(self, steps: Iterator[tuple[str, Reproducer]]) -> Iterator[tuple[str, Reproducer]]:
        return itertools.takewhile(lambda _: not self._out_of_time(), steps)

    def _cut_nodes(self) -> None:
        """Delta debugging: drop each of a few stretches of nodes, and cut finer when none can go."""
        parts = 2
        while (model := candidates.model_file(self._current).model) and len(nodes := operator_nodes(model)) > 1:
            parts = min(parts, len(nodes))
            for part in reversed(range(parts)):
                if self._out_of_time():
                    return
                keep = nodes[: len(nodes) * part // parts] + nodes[len(nodes) * (part + 1) // parts :]
                smaller = candidates.with_nodes(self._current, set(keep))
                if smaller and self._adopt(count(len(keep), "node"), smaller):
                    parts = max(2, parts - 1)
                    break
            else:
                if parts == len(nodes):
                    return
                parts *= 2

    def _try_seconds(self) -> float:
        return max(_SHORTEST_TRY, FIRST_LOOK * self._seconds_to_failure)

    def _adopt(self, change: str, candidate: Reproducer) -> bool:
        seconds = self._still_fails(candidate, self._try_seconds())
        slowest = math.inf if self._exact else max(_QUICK_SECONDS, _SLOWER_FACTOR * self._seconds_to_failure)
        if seconds is None or seconds > slowest:
            return False
        self._say(f"still fails with {change}")
        self._current = candidate
        # A few tries are a rough measure, so the estimate only drifts towards them.
        self._seconds_to_failure = (self._seconds_to_failure + seconds) / 2
        if time.monotonic() - self._confirmed_at > _CONFIRM_EVERY:
            self._confirm()
        return True

    def _still_fails(self, candidate: Reproducer, seconds: float) -> float | None:
        """The mean time to the same failure, or None when it does not come, or another does."""
        if not _can_be_replayed(candidate, self.best):
            return None
        spent = 0.0
        for _ in range(self._required_failures):
            found = look_for(self.best.result, candidate.experiments, candidate.plan, least=seconds, most=seconds)
            if found.outcome != "same":
                return None
            spent += found.runs[-1].seconds_exposed
        return spent / self._required_failures

    def _confirm(self) -> bool:
        """Judge the current candidate as a new finding. One that was accepted by luck is undone."""
        if self._current is self.best:
            return True
        confirmed = _judged(self._current, self.best, 5 * self._try_seconds())
        self._confirmed_at = time.monotonic()
        if confirmed is None:
            self._say("undone: the smaller case did not fail reliably enough to confirm; more --time may help")
            self._current = self.best
            self._required_failures += 1
        else:
            self.best = self._current = confirmed
            self._on_best(confirmed)
        self._seconds_to_failure = self.best.result.seconds_to_failure or 0.0
        return confirmed is not None


def _can_be_replayed(candidate: Reproducer, known: Reproducer) -> bool:
    """Whether its scenario still applies, and a fixed release could still be told to be clean."""
    if obstacle(candidate.plan.scenario, candidate.experiments.case, candidate.experiments.workers):
        return False
    now, before = (one.experiments.golden(one.plan.session).report for one in (candidate, known))
    return now.sensitive or not before.sensitive


def _judged(candidate: Reproducer, known: Reproducer, seconds: float) -> Reproducer | None:
    experiments, plan = candidate.experiments, candidate.plan
    golden = experiments.golden(plan.session)
    if golden.serial_failure:
        result: ScenarioResult | None = on_failed_golden_runs(plan, golden.report, experiments.conditions)
    else:
        # Only a search tells where the other call's access is, so a schedule is found anew.
        anew, seconds = replace(plan, schedule=None), _CONFIRM_SECONDS if plan.schedule else seconds
        result = investigate(experiments, plan, [experiments.run(anew, seconds, fresh=True)], _CONFIRM_SECONDS)
    if result is None or result.failure is None:
        return None
    if result.verdict != known.result.verdict or not same_failure(known.result, result.failure):
        return None
    operator = operators_at_fault(candidate) or result.failure.operator
    return replace(candidate, plan=replace(plan, schedule=result.failure.schedule), result=result, operator=operator)


def operators_at_fault(finding: Reproducer) -> str | None:
    model = candidates.model_file(finding).model
    names = dict.fromkeys(node.op_type for node in all_nodes(model.graph.node)) if model else {}
    names.pop("Constant", None)
    if len(names) > 1:  # It stands where a body's node was cut out.
        names.pop("Identity", None)
    return " + ".join(names) if 0 < len(names) <= _MOST_NAMED else None
