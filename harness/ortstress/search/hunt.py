"""The hunt on one case: its scenarios get slices of time, and what fails is followed up."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace

from ortstress.judge.case import on_case
from ortstress.judge.simulation import revised_by_the_gpu, with_confirmation
from ortstress.protocol.evidence import GoldenReport
from ortstress.protocol.plan import Plan
from ortstress.protocol.schedules import Schedule
from ortstress.results.records import CaseResult
from ortstress.search.budget import FOLLOW_UP_SECONDS, SHORTEST_SLICE, Budget, CaseStanding, next_slice
from ortstress.search.experiments import Experiments, Setting
from ortstress.search.investigation import investigate
from ortstress.search.scenario_run import ScenarioRun

#: For trying a simulated race on the GPU, and for finding the schedule of one that the hammer met first.
_CONFIRMING_SECONDS = 10.0


class Hunt:
    def __init__(
        self,
        experiments: Experiments,
        scenarios: Sequence[str],
        *,
        threads: int,
        required: Collection[str],
        on_scenario: Callable[[str], None] = lambda activity: None,
        schedule: Schedule | None = None,
    ) -> None:
        """The ``required`` scenarios get a slice on any budget. ``schedule`` has failed before, and is tried first."""
        self.experiments, self._on_scenario, self._schedule = experiments, on_scenario, schedule
        self._names, self._threads, self._required = scenarios, threads, required
        #: The time that went to its slices; and to following up failures, which comes on top of the budget.
        self.seconds = self.overtime = 0.0
        self._start_over()

    def _start_over(self) -> None:
        scenarios = self.experiments.scenarios(self._names)
        names = [scenario.name for scenario in scenarios]
        self._deciding = [name for name in names if name in self.experiments.deciding()] or names
        self._scenarios = [
            ScenarioRun(
                replace(setting, plan=replace(setting.plan, schedule=self._schedule)),
                required=name in self._required,
                deciding=name in self._deciding,
            )
            for name, setting in zip(
                names, (self.experiments.lay_out(one, self._threads) for one in scenarios), strict=True
            )
        ]
        self._first_failure: float | None = None
        self._on_the_gpu: ScenarioRun | None = None

    @property
    def over(self) -> bool:
        """More time cannot change the verdict."""
        settled = [one.settled for one in self._scenarios if one.settled]
        deciding = [one for one in settled if one.name in self._deciding]
        ending = settled if self.experiments.ends_at_any_finding else deciding
        own_fault = any(one.verdict == "serial-fault" and not one.our_options for one in ending)
        cannot_run = sum(one.verdict == "unsupported" for one in deciding) == len(self._deciding)
        raced = any(one.verdict == "race" for one in settled)
        return raced or own_fault or cannot_run or len(settled) == len(self._scenarios)

    def setting_of(self, scenario: str) -> tuple[Experiments, Plan]:
        every = filter(None, (self._on_the_gpu, *self._scenarios))
        return next((one.experiments, one.plan) for one in every if one.name == scenario)

    def spend(self, seconds: float) -> None:
        """For a hunt that has the time to itself."""
        start, budget = self.seconds, Budget(seconds)
        while given := next_slice([self.standing(self.result())], budget, self.seconds - start):
            self.take_slice(given.scenario or 0, given.seconds)

    def standing(self, so_far: CaseResult | None, preparation_seconds: float = 0.0) -> CaseStanding:
        golden, explored = (
            self._first_golden(),
            any(one.settled and one.settled.switch_points for one in self._scenarios),
        )
        scenarios = [one.standing(golden, explored=explored) for one in self._live()]
        has_verdict = so_far is not None and so_far.verdict != "inconclusive"
        is_exhausted = any(one.explores and one.settled and one.settled.verdict == "clean" for one in self._scenarios)
        return CaseStanding(scenarios, self.seconds + preparation_seconds, has_verdict, is_exhausted)

    def _live(self) -> list[ScenarioRun]:
        return [] if self.over else [one for one in self._scenarios if not one.settled]

    def _first_golden(self) -> GoldenReport:
        own = (one for one in self._scenarios if not self._is_on_a_twin(one))
        return next(filter(None, (one.golden for one in (*own, *self._scenarios))), GoldenReport(0))

    def _is_on_a_twin(self, scenario: ScenarioRun) -> bool:
        """The case is on a real GPU, and this scenario on the simulated device."""
        return scenario.experiments.ep != self.experiments.ep

    def take_slice(self, position: int, seconds: float, follow_up_seconds: float = FOLLOW_UP_SECONDS) -> None:
        """``position`` is among the scenarios of its standing."""
        scenario = self._live()[position]
        self._run(scenario, seconds, follow_up_seconds)
        start, result = time.monotonic(), scenario.settled
        if result and result.failure and self.experiments.has_changed_its_mind(result):
            self._start_over()
        elif result and result.verdict == "race" and self._is_on_a_twin(scenario):
            self._try_on_the_gpu(scenario.plan, follow_up_seconds)
        elif result and result.verdict == "race" and not result.schedule and self.experiments.proves_by_schedules:
            for explorer in (one for one in self._scenarios if one.explores and one.runs and not one.settled):
                self._run(explorer, _CONFIRMING_SECONDS, follow_up_seconds, is_overtime=True)  # Only it names the line.
            return
        self.overtime += time.monotonic() - start

    def _run(
        self, scenario: ScenarioRun, seconds: float, follow_up_seconds: float, *, is_overtime: bool = False
    ) -> None:
        self._on_scenario(scenario.name)
        start = time.monotonic()
        scenario.take_slice(seconds)
        spent = 0.0 if is_overtime else time.monotonic() - start
        scenario.spent += spent
        self.seconds += spent
        failed = scenario.failed
        if failed and not scenario.settled:
            self._on_scenario(f"{scenario.name}: failed, running the control")
            scenario.settled = investigate(scenario.experiments, scenario.plan, scenario.runs, follow_up_seconds)
        if self._first_failure is None and scenario.settled and scenario.settled.failure:
            self._first_failure = self.seconds - (failed.seconds - failed.seconds_exposed if failed else 0)
        self.overtime += time.monotonic() - start - spent

    def _try_on_the_gpu(self, simulated: Plan, follow_up_seconds: float) -> None:
        if plan := self.experiments.on_hardware(simulated):
            self._on_scenario("trying the simulated find on the GPU")
            run = ScenarioRun(Setting(self.experiments, plan), required=True, deciding=False)
            deadline = time.monotonic() + min(_CONFIRMING_SECONDS, follow_up_seconds)
            # A slice ends early at a difference that then turns out to be rounding.
            while not run.settled and (not run.runs or time.monotonic() < deadline):
                run.take_slice(max(SHORTEST_SLICE, deadline - time.monotonic()))
                if run.failed and not run.settled:
                    run.settled = investigate(run.experiments, run.plan, run.runs, follow_up_seconds)
            self._on_the_gpu = run

    def result(self, preparation_seconds: float = 0.0) -> CaseResult:
        experiments, golden = self.experiments, self._first_golden()
        results = [one.result(hunt_is_over=self.over) for one in self._scenarios]
        on_gpu = self._on_the_gpu.result() if self._on_the_gpu else None
        judged = on_case(
            experiments.name,
            experiments.ep,
            revised_by_the_gpu(on_gpu, results) if on_gpu else results,
            self._deciding,
            expected=experiments.expected([one.name for one in self._scenarios]),
            seconds=preparation_seconds + self.seconds + self.overtime,
            golden_runs_flaked=experiments.golden_runs_flaked,
        )
        judged = replace(
            with_confirmation(judged, on_gpu) if on_gpu else judged,
            first_failure_seconds=None if self._first_failure is None else preparation_seconds + self._first_failure,
            seconds_for_all=None if self.over else self._seconds_for_all(golden),
        )
        return experiments.described(
            judged, golden, self.setting_of(judged.finding.name)[0] if judged.finding else None
        )

    def _seconds_for_all(self, golden: GoldenReport) -> int | None:
        """Time is shared out by weight, so the scenario that needs the most for its weight decides."""
        live = self._live()
        by_weight = max(one.seconds_to_prove(golden) / one.plan.scenario.weight for one in live)
        total = self.seconds + by_weight * sum(one.plan.scenario.weight for one in live)
        return math.ceil(total) if by_weight else None
