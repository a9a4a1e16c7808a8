"""One scenario's part in the hunt on a case: its turns, and the evidence that they gather."""

from __future__ import annotations

import math
from dataclasses import replace

from ortstress.cases.inputs.edges import with_edge_feeds
from ortstress.cases.inputs.invalid import find_invalid_feeds
from ortstress.config.scenarios import QUICK_TO_SHOW
from ortstress.judge.exploration import seconds_to_finish
from ortstress.judge.golden import misplacement, on_failed_golden_runs
from ortstress.judge.overlap import telling_calls
from ortstress.judge.simulation import simulated_scenario
from ortstress.judge.stats import calls_behind
from ortstress.judge.unfailed import MIN_CALLS, blind_spot, not_applicable, not_run, seconds_to_reach, without_failure
from ortstress.protocol.evidence import Evidence, GoldenReport
from ortstress.protocol.plan import Plan
from ortstress.protocol.replies import Refused
from ortstress.protocol.requests import Describe
from ortstress.results.records import ScenarioResult
from ortstress.search.applicability import sessions_needed
from ortstress.search.budget import Standing
from ortstress.search.experiments import Experiments, configuration_of
from ortstress.search.plans import with_other_model

#: Before time goes to rarer ways of calling, the deciding scenarios aim to exclude this rate.
_GOAL_CALLS = math.ceil(calls_behind(1 / 1000))
#: A busy machine can hide overlap from one turn, but hardly from this many.
_LOOKS_FOR_OVERLAP = 4
#: Roughly what it costs to start a worker, or to load the copy of ORT that the C API uses.
_START_SECONDS = 0.4
_WATCHED_CALLS = 20


class ScenarioRun:
    def __init__(self, experiments: Experiments, plan: Plan, *, required: bool, deciding: bool) -> None:
        self.experiments, self._required, self._deciding = experiments, required, deciding
        self.plan, self.name = plan, plan.scenario.name
        self.runs: list[Evidence] = []
        self.spent = 0.0
        #: Set once more time would change nothing.
        self.settled: ScenarioResult | None = None
        self._begun = False
        self._configuration = configuration_of(plan.session)

    @property
    def golden(self) -> GoldenReport | None:
        return self.experiments.golden_report(self._configuration) if self._begun else None

    @property
    def failed(self) -> Evidence | None:
        return next((run for run in self.runs if run.failure), None)

    def take_turn(self, seconds: float) -> None:
        if not self._begun:
            self._begun = True
            self.settled = self._begin()
        if self.settled or self.failed:
            return
        explored = self.runs[-1].exploration if self.runs else None
        run = self.experiments.run(self.plan, seconds, profile=self._overlap_is_unsure(), explored=explored)
        self.runs.append(run)
        if run.failure:
            self.plan = replace(self.plan, schedule=run.failure.schedule)
        elif run.exploration and run.exploration.finished:
            self.settled = self.result()
        scenario = self.plan.scenario
        # The profiler does not show what ORT's threads do while a session is made.
        if scenario.one_caller and scenario.age == "warm" and not self.failed and not self.runs[0].split_calls:
            self.settled = self.result()  # ORT decides by size whether to start its threads, so it never will.

    def result(self, *, hunt_is_over: bool = False) -> ScenarioResult:
        result = self._judged(hunt_is_over=hunt_is_over)
        return simulated_scenario(result, self.runs) if self.experiments.conditions.is_simulated else result

    def _judged(self, *, hunt_is_over: bool) -> ScenarioResult:
        if self.settled:
            return self.settled
        if not self.runs or self.golden is None:
            return not_run(self.name, settled=hunt_is_over)
        return without_failure(self.plan, self.runs, self.golden, self.experiments.conditions)

    def standing(self, golden: GoldenReport, *, explored: bool) -> Standing:
        """``golden`` is of any configuration, and only gives the times. ``explored``: a schedule has met cold calls."""
        explores = self.plan.scenario.detector == "interleave" and not self.plan.scenario.options
        return Standing(
            self.plan.scenario.weight,
            self.spent,
            len(self.runs),
            self._overhead(golden),
            self._required or (golden.borrows_inputs and self.plan.scenario.call == "temporaries"),
            self.name in QUICK_TO_SHOW and not (explored and self.plan.scenario.age != "warm"),
            self._seconds_to(MIN_CALLS) if self._deciding else 0.0,
            self._seconds_to(_GOAL_CALLS) if self._deciding else 0.0,
            exhaustible=explores,
            to_finish=seconds_to_finish(self.runs) if explores and self.runs else 0.0,
            proves=explores and self.experiments.conditions.on_host and not blind_spot(golden),
        )

    def seconds_to_prove(self, golden: GoldenReport) -> float:
        """0 when it is proved, or when time is not what it lacks."""
        if self.runs:
            return self._seconds_to(MIN_CALLS)
        turns = MIN_CALLS / self.plan.callers if self.plan.scenario.age == "fresh-process" else 1
        return turns * self._overhead(golden) + 2 * MIN_CALLS * golden.call_seconds

    def _begin(self) -> ScenarioResult | None:
        if self.plan.scenario.edges and not self.experiments.case.has_edges:
            noise = self.experiments.golden(self.plan.session).report.noise
            has_noise = bool(noise) or self.experiments.conditions.rounding_varies
            feeds = with_edge_feeds(
                self.experiments.workers, self.experiments.case, self.plan.session, has_noise=has_noise
            )
            if feeds is None:
                return not_applicable(self.name, "the model takes none of our edge inputs")
            self.experiments = self.experiments.with_feeds(feeds)
        experiments, scenario, session = self.experiments, self.plan.scenario, self.plan.session
        golden, case = experiments.golden(session), experiments.case
        if golden.serial_failure and scenario.detector == "interleave" and not (self._required or scenario.options):
            return not_run(self.name, settled=True)  # The fault has nothing to do with schedules; `values` reports it.
        if golden.serial_failure:
            return on_failed_golden_runs(self.plan, golden.report, experiments.conditions)
        if reason := misplacement(golden.report, session.provider, session.helpers, case.subject):
            return not_applicable(self.name, reason)
        self.plan = with_other_model(self.plan, case)
        if golden.borrowed:
            self.runs.append(golden.as_evidence())
        elif scenario.on_gpu and isinstance(refusal := experiments.workers.ask(Describe(session)), Refused):
            return not_applicable(self.name, f"the model does not load this way: {refusal.message}")
        elif scenario.meanwhile == "invalid-input":
            invalid = find_invalid_feeds(experiments.workers, case, session)
            experiments.case = replace(case, feeds=replace(case.feeds, invalid=invalid))
            if not invalid:
                return not_applicable(self.name, "the model rejected none of our invalid inputs")
        return None

    def _overlap_is_unsure(self) -> bool:
        """The profiler is dear, so it runs only until it has seen every caller meet another a few times."""
        met = sum(run.overlapped_calls + run.split_calls for run in self.runs)
        return met < 2 * self.plan.callers or 2 * met < sum(run.profiled_calls for run in self.runs)

    def _seconds_to(self, calls: int) -> float:
        scenario, conditions = self.plan.scenario, self.experiments.conditions
        if not self.runs or self.golden is None or blind_spot(self.golden):
            return 0.0
        if scenario.detector == "interleave":
            return seconds_to_finish(self.runs)
        if not telling_calls(scenario, self.runs, conditions):
            hopeless = len(self.runs) >= _LOOKS_FOR_OVERLAP or scenario.one_caller or conditions.takes_turns
            return 0.0 if hopeless or conditions.cores < 2 else 2 * self.runs[-1].seconds
        return seconds_to_reach(calls, scenario, self.runs, conditions)

    def _overhead(self, golden: GoldenReport) -> float:
        """Sessions, golden runs, and the first calls of every thread."""
        plan, scenario = self.plan, self.plan.scenario
        seconds = sessions_needed(scenario, plan.threads) * golden.load_seconds + 2 * plan.callers * golden.call_seconds
        if not self.experiments.golden_report(self._configuration):
            seconds += 2 * (golden.load_seconds + len(self.experiments.case.feeds.files) * golden.call_seconds)
        if scenario.meanwhile == "invalid-input" and not self.runs:
            seconds += 2 * golden.load_seconds + _START_SECONDS
        if scenario.detector == "interleave":  # Each turn starts the provider afresh, and watches some calls.
            seconds += 2 * golden.load_seconds + self.experiments.workers.provider_start
            seconds += 0 if self.runs else _WATCHED_CALLS * golden.call_seconds
        starts = scenario.age == "fresh-process" or (plan.session.through_c and not self.runs)
        return seconds + (_START_SECONDS if starts else 0)
