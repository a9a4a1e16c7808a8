"""The hunt on one case: its scenarios take turns, and what fails is followed up."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace

from ortstress.judge.case import on_case
from ortstress.judge.simulation import with_confirmation
from ortstress.judge.unfailed import not_applicable
from ortstress.protocol.evidence import GoldenReport
from ortstress.protocol.plan import Plan, Scenario
from ortstress.protocol.schedules import Schedule
from ortstress.results.records import CaseResult, ScenarioResult
from ortstress.search.applicability import obstacle, sessions_needed, sessions_that_fit
from ortstress.search.budget import Standing, next_turn
from ortstress.search.experiments import Experiments
from ortstress.search.investigation import investigate
from ortstress.search.plans import plan_for
from ortstress.search.scenario_run import ScenarioRun
from ortstress.search.simulated import on_lagging_gpu, simulated_twin

#: What one failure's repeats and control may take, unless the campaign says otherwise.
FOLLOW_UP_SECONDS = 60.0
_CONFIRMING_SECONDS = 10.0

#: What a scenario still lacks of some aim, in seconds of calling.
Need = Callable[[Standing], float]


class Hunt:
    def __init__(
        self,
        experiments: Experiments,
        scenarios: Sequence[Scenario],
        *,
        threads: int,
        required: Collection[str],
        on_scenario: Callable[[str], None] = lambda activity: None,
        schedule: Schedule | None = None,
    ) -> None:
        """The ``required`` scenarios get a turn on any budget. ``schedule`` has failed before, and is tried first."""
        self.experiments, self._on_scenario, self._schedule = experiments, on_scenario, schedule
        case, names = experiments.case, [scenario.name for scenario in scenarios]
        usual = case.provider.deciding_scenarios(case.session.provider_options)
        self._deciding = [name for name in names if name in usual] or names
        self._notes: list[str] = []
        self._scenarios = [self._prepare(one, threads, required=one.name in required) for one in scenarios]
        self._first_failure: float | None = None
        self._seconds = 0.0
        self._on_the_gpu: ScenarioResult | None = None
        self.follow_up_seconds = FOLLOW_UP_SECONDS
        #: Time spent on following up failures, which comes on top of the budget.
        self.overtime = 0.0

    def _prepare(self, scenario: Scenario, threads: int, *, required: bool) -> ScenarioRun:
        case, deciding = self.experiments.case, scenario.name in self._deciding
        reason = obstacle(scenario, case, self.experiments.workers)
        if not reason and sessions_needed(scenario, threads) > (fit := sessions_that_fit(case)):
            self._notes.append(f"{scenario.name} uses {fit} sessions, not {threads}: more would not fit in memory")
            threads = fit
        experiments = self.experiments
        if not reason and scenario.detector == "interleave" and case.provider.needs_gpu:
            experiments = experiments.on(simulated_twin(case))
        plan = plan_for(experiments.case, scenario, threads, self._schedule)
        run = ScenarioRun(experiments, plan, required=required or deciding, deciding=deciding)
        run.settled = not_applicable(scenario.name, reason) if reason else None
        return run

    @property
    def over(self) -> bool:
        """More time cannot change the verdict."""
        settled = [one.settled for one in self._scenarios if one.settled]
        deciding = [one.verdict for one in settled if one.name in self._deciding]
        own_fault = any(
            one.verdict == "serial-fault" and not one.our_options for one in settled if one.name in self._deciding
        )
        cannot_run = deciding.count("unsupported") == len(self._deciding)
        raced = any(one.verdict == "race" for one in settled)
        return raced or own_fault or cannot_run or len(settled) == len(self._scenarios)

    def setting_of(self, scenario: str) -> tuple[Experiments, Plan]:
        return next((one.experiments, one.plan) for one in self._scenarios if one.name == scenario)

    def spend(self, seconds: float, slack: float = 0.0, *, first_look: bool = False) -> None:
        """Hunt for about ``seconds``. The required scenarios get their first turn even when there is no time left."""
        deadline = time.monotonic() + seconds - self.overtime
        while not self.over:
            live = self._live()
            left = deadline + self.overtime - time.monotonic()
            if slack and self._is_explored and self.result().verdict == "clean":
                slack = 0.0  # It is only for reaching a verdict.
            turn = next_turn([standing for _, standing in live], left, slack, first_look=first_look)
            if turn is None:
                return
            self._take_turn(live[turn.position][0], turn.seconds)

    def seconds_for(self, need: Need) -> float:
        return 0.0 if self.over else sum(need(one) + one.overhead for _, one in self._live() if need(one))

    def meet(self, need: Need, most_seconds: float) -> None:
        for scenario, standing in self._live():
            if need(standing) and not self.over:
                self._take_turn(scenario, min(most_seconds, standing.towards(need(standing))))

    @property
    def _is_explored(self) -> bool:
        return any(one.settled and one.settled.switch_points for one in self._scenarios)

    def _live(self) -> list[tuple[ScenarioRun, Standing]]:
        golden, explored = self._first_golden(), self._is_explored
        return [(one, one.standing(golden, explored=explored)) for one in self._scenarios if not one.settled]

    def _first_golden(self) -> GoldenReport:
        own = (one for one in self._scenarios if one.experiments.case.provider == self.experiments.case.provider)
        return next(filter(None, (one.golden for one in (*own, *self._scenarios))), GoldenReport(0))

    def _take_turn(self, scenario: ScenarioRun, seconds: float) -> None:
        self._on_scenario(scenario.name)
        start = time.monotonic()
        scenario.take_turn(seconds)
        spent = time.monotonic() - start
        scenario.spent += spent
        self._seconds += spent
        failed, earlier = scenario.failed, self._first_failure
        if earlier is None and (failed or (scenario.settled and scenario.settled.failure)):
            self._first_failure = self._seconds - (failed.seconds - failed.seconds_exposed if failed else 0)
        if failed and not scenario.settled:
            self._on_scenario(f"{scenario.name}: failed, running the control")
            scenario.settled = investigate(scenario.experiments, scenario.plan, scenario.runs, self.follow_up_seconds)
            self.overtime += time.monotonic() - start - spent
            if not (scenario.settled and scenario.settled.failure):
                self._first_failure = earlier
            elif (
                scenario.settled.verdict == "race"
                and scenario.experiments.case.provider != self.experiments.case.provider
            ):
                self._try_on_the_gpu(scenario.plan)

    def _try_on_the_gpu(self, simulated: Plan) -> None:
        self._on_scenario("trying the simulated find on the GPU")
        start, plan = time.monotonic(), on_lagging_gpu(simulated, self.experiments.case)
        run = ScenarioRun(self.experiments, plan, required=True, deciding=False)
        run.take_turn(min(_CONFIRMING_SECONDS, self.follow_up_seconds))
        if run.failed and not run.settled:
            run.settled = investigate(run.experiments, run.plan, run.runs, self.follow_up_seconds)
        self._on_the_gpu = run.result()
        self.overtime += time.monotonic() - start

    def result(self, preparation_seconds: float = 0.0) -> CaseResult:
        case, golden = self.experiments.case, self._first_golden()
        judged = on_case(
            case.name,
            case.provider.name,
            [one.result(hunt_is_over=self.over) for one in self._scenarios],
            self._deciding,
            seconds=preparation_seconds + self._seconds + self.overtime,
            golden_runs_flaked=self.experiments.golden_runs_flaked,
        )
        return replace(
            with_confirmation(judged, self._on_the_gpu) if self._on_the_gpu else judged,
            first_failure_seconds=None if self._first_failure is None else preparation_seconds + self._first_failure,
            seconds_for_all=None if self.over else self._seconds_for_all(golden),
            placement=golden.placement,
            noise=golden.noise,
            inputs=case.inputs,
            notes=(
                *case.notes,
                *self._notes,
                *self._whose_input(judged),
                *_left_to_others(golden, case.session.provider),
            ),
        )

    def _seconds_for_all(self, golden: GoldenReport) -> int | None:
        """Time is shared out by weight, so the scenario that needs the most for its weight decides."""
        live = [one for one in self._scenarios if not one.settled]
        by_weight = max(one.seconds_to_prove(golden) / one.plan.scenario.weight for one in live)
        return (
            math.ceil(self._seconds + by_weight * sum(one.plan.scenario.weight for one in live)) if by_weight else None
        )

    def _whose_input(self, judged: CaseResult) -> list[str]:
        failure = judged.finding.failure if judged.finding else None
        if judged.finding is None or failure is None or failure.input is None or self.experiments.case.hints is None:
            return []
        case = self.setting_of(judged.finding.name)[0].case
        sample = case.samples.get(case.feeds.files[failure.input])
        ours = f"ortstress {'derived from your samples' if case.samples else 'guessed'}"
        return [f"input {failure.input} is " + (f"your sample {sample}" if sample else f"one that {ours}")]


def _left_to_others(golden: GoldenReport, provider: str) -> list[str]:
    others = {name: operators for name, operators in golden.operators.items() if name != provider}
    return [f"{name} ran {', '.join(operators)}" for name, operators in others.items() if provider in golden.operators]
