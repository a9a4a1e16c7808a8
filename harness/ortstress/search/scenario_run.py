"""One scenario's part in the hunt on a case: its slices of time, and the evidence that they gather."""

from __future__ import annotations

import math
from dataclasses import replace

from ortstress.config.scenarios import QUICK_TO_SHOW
from ortstress.judge.exploration import can_prove, seconds_to_finish
from ortstress.judge.overlap import exposed_calls
from ortstress.judge.stats import calls_behind
from ortstress.judge.unfailed import MIN_CALLS, blind_spot, not_run, seconds_to_reach, without_failure
from ortstress.protocol.evidence import Evidence, GoldenReport
from ortstress.results.records import ScenarioResult
from ortstress.search.applicability import sessions_needed
from ortstress.search.budget import Standing
from ortstress.search.experiments import Setting

#: Before time goes to rarer ways of calling, the deciding scenarios aim to exclude this rate.
_GOAL_CALLS = math.ceil(calls_behind(1 / 1000))
#: Another process can hide overlap from one slice, or for a moment, but hardly from this many over these seconds.
_LOOKS_FOR_OVERLAP, _SECONDS_FOR_OVERLAP = 4, 2.0


class ScenarioRun:
    def __init__(self, setting: Setting, *, required: bool, deciding: bool) -> None:
        self.experiments, self.plan, self.name = setting.experiments, setting.plan, setting.plan.scenario.name
        self._required, self._deciding = required, deciding
        self.runs: list[Evidence] = []
        self.spent = 0.0
        #: Set once more time would change nothing.
        self.settled = setting.settled
        self._begun = False

    @property
    def golden(self) -> GoldenReport | None:
        return self.experiments.golden(self.plan.session).report if self._begun else None

    @property
    def failed(self) -> Evidence | None:
        return next((run for run in self.runs if run.failure), None)

    @property
    def explores(self) -> bool:
        """Under the user's own settings."""
        return self.plan.scenario.detector.chooses_schedules and not self.plan.scenario.options

    def take_slice(self, seconds: float) -> None:
        if not self._begun:
            self._begin()
        if self.settled or self.failed:
            return
        explored = self.runs[-1].exploration if self.runs else None
        run = self.experiments.run(self.plan, seconds, profile=self._overlap_is_unsure(), explored=explored)
        self.runs.append(run)
        if run.failure:
            self.plan = replace(self.plan, schedule=run.failure.schedule)
        elif run.exploration and run.exploration.finished:
            self.settled = self._unfailed()
        scenario = self.plan.scenario
        # The profiler does not show what ORT's threads do while a session is made.
        if scenario.one_caller and scenario.age == "warm" and not self.failed and not self.runs[0].split_calls:
            self.settled = self._unfailed()  # ORT decides by size whether to start its threads, so it never will.

    def _begin(self) -> None:
        setting = self.experiments.begin(self.plan)
        self.experiments, self.plan, self.settled, self._begun = (
            setting.experiments,
            setting.plan,
            setting.settled,
            True,
        )
        self.runs += [setting.evidence] if setting.evidence else []
        # Such a failure has nothing to do with schedules, and `values` reports it. Only a missing wait it would not:
        # that shows on the simulated device, where `values` runs on a GPU that is mostly in time.
        has_failed = self.settled and self.settled.failure and self.settled.symptom != "unordered"
        if self.explores and has_failed and not (self._required or self._deciding):
            self.settled = not_run(self.name, settled=True)

    def result(self, *, hunt_is_over: bool = False) -> ScenarioResult:
        result = self.settled or (self._unfailed() if self.runs else not_run(self.name, settled=hunt_is_over))
        return self.experiments.weighed(self.plan, result, self.runs)

    def _unfailed(self) -> ScenarioResult:
        assert self.golden is not None
        return without_failure(self.plan, self.runs, self.golden, self.experiments.conditions)

    def standing(self, golden: GoldenReport, *, explored: bool) -> Standing:
        """``golden`` is of any configuration, and only gives the times. ``explored``: a schedule has met cold calls."""
        scenario = self.plan.scenario
        is_called_for = scenario.call == "temporaries" and golden.borrows_inputs
        is_called_for |= scenario.one_caller and golden.failure is not None
        is_called_for |= self.explores and bool(self.plan.session.simulator)  # A GPU that is in time hides its faults.
        may_prove = self.explores and self.experiments.proves_by_schedules and can_prove(self.runs)
        return Standing(
            scenario.weight,
            self.spent,
            len(self.runs),
            self._overhead(golden),
            self._required or is_called_for,
            self._deciding,
            self.name in QUICK_TO_SHOW and not (explored and scenario.age != "warm" and not scenario.one_caller),
            self._seconds_to(MIN_CALLS) if self._deciding else 0.0,
            self._seconds_to(_GOAL_CALLS) if self._deciding else 0.0,
            exhaustible=self.explores,
            to_finish=seconds_to_finish(self.runs) if self.explores and self.runs else 0.0,
            proves=may_prove,  # Where nothing can be proved, it may still find a race.
        )

    def seconds_to_prove(self, golden: GoldenReport) -> float:
        """0 when it is proved, or when time is not what it lacks."""
        if self.runs:
            return self._seconds_to(MIN_CALLS)
        slices = MIN_CALLS / self.plan.callers if self.plan.scenario.age == "fresh-process" else 1
        return slices * self._overhead(golden) + 2 * MIN_CALLS * golden.call_seconds

    def _overlap_is_unsure(self) -> bool:
        """The profiler is dear, so it runs only until it has seen every caller meet another a few times."""
        met = sum(run.overlapped_calls + run.split_calls for run in self.runs)
        return met < 2 * self.plan.callers or 2 * met < sum(run.profiled_calls for run in self.runs)

    def _seconds_to(self, calls: int) -> float:
        scenario, conditions = self.plan.scenario, self.experiments.conditions
        if not self.runs or self.golden is None or blind_spot(self.golden):
            return 0.0
        if scenario.detector.chooses_schedules:
            return seconds_to_finish(self.runs)
        if not exposed_calls(scenario, self.runs, conditions):
            has_looked = len(self.runs) >= _LOOKS_FOR_OVERLAP and self.spent >= _SECONDS_FOR_OVERLAP
            lacks_a_core = conditions.cores < 2 and not conditions.under_the_gil
            is_hopeless = has_looked or lacks_a_core or scenario.one_caller or conditions.takes_turns
            return 0.0 if is_hopeless else 2 * self.runs[-1].seconds
        return seconds_to_reach(calls, scenario, self.runs, conditions)

    def _overhead(self, golden: GoldenReport) -> float:
        plan = self.plan
        seconds = (
            sessions_needed(plan.scenario, plan.threads) * golden.load_seconds + 2 * plan.callers * golden.call_seconds
        )
        return seconds + self.experiments.set_up_seconds(plan, golden, is_first=not self.runs)
