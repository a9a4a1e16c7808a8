"""Running plans on one model, each against golden runs of its own configuration."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import replace

from ortstress.cases.case import Case
from ortstress.cases.graphs.weights import export_weights
from ortstress.cases.inputs.edges import with_edge_feeds
from ortstress.cases.inputs.invalid import find_invalid_feeds
from ortstress.cases.prepare import LoadFailedError
from ortstress.config.scenarios import select_scenarios
from ortstress.config.settings import usable_cores
from ortstress.errors import UnsupportedError
from ortstress.judge.case import on_case, unsupported_case
from ortstress.judge.golden import misplacement, on_failed_golden_runs, on_failed_load
from ortstress.judge.simulation import simulated_scenario
from ortstress.judge.steps import Conditions
from ortstress.judge.unfailed import not_applicable
from ortstress.protocol.evidence import Difference, Evidence, GoldenReport
from ortstress.protocol.plan import EXPLORER, HAMMER, SOURCE, Feeds, Plan, Scenario, SessionSpec
from ortstress.protocol.replies import Refused
from ortstress.protocol.requests import Describe, Experiment, MakeGoldenRuns, Model
from ortstress.results.records import LOAD, CaseResult, ScenarioResult
from ortstress.runtime.pool import WorkerPool
from ortstress.runtime.supervisor import Death
from ortstress.search.applicability import obstacle, sessions_needed, sessions_that_fit
from ortstress.search.detectors.hammer import hammer
from ortstress.search.detectors.interleave import interleave
from ortstress.search.experiments import Experiments, FollowUp, GoldenRuns, Setting
from ortstress.search.jobs import Job
from ortstress.search.plans import plan_for, with_other_model
from ortstress.search.simulated import on_lagging_gpu, simulated_twin
from ortstress.worker.values.expected import ExpectedOutputs

_DETECTORS = {EXPLORER: interleave, HAMMER: hammer}
#: Roughly what it costs to start a worker, or to load the copy of ORT that the C API uses.
_START_SECONDS = 0.4
_WATCHED_CALLS = 20


def prepare_model(job: Job, seconds: float, follow_up: FollowUp) -> Experiments | CaseResult:
    try:
        case = job.prepare(seconds)
    except UnsupportedError as error:
        return unsupported_case(job.target.name, job.provider.name, str(error))
    except LoadFailedError as error:
        result = on_case(job.target.name, job.provider.name, [on_failed_load(error.failure)])
        plan = plan_for(error.case, Scenario(LOAD, "loading the model"), 1)
        return follow_up(ModelExperiments(job.workers, error.case, 0), plan, result) if result.finding else result
    return ModelExperiments(job.workers, case, job.target.settings.seed, golden_seconds=min(0.25, 0.01 * seconds))


class ModelExperiments(Experiments):
    def __init__(self, workers: WorkerPool, case: Case, seed: int, golden_seconds: float = 0.1) -> None:
        super().__init__(workers, seed)
        provider = case.provider
        self.case, self.name, self.ep, self.proves_by_schedules = case, case.name, provider.name, provider.on_host
        self.conditions = Conditions(
            usable_cores(),
            provider.on_host,
            provider.takes_turns,
            provider.rounding_varies,
            provider.is_simulated,
            frozenset(number for number, file in enumerate(case.feeds.files) if file in case.undefined),
        )
        self._golden_seconds = golden_seconds
        self._goldens: dict[str, GoldenRuns] = {}
        self._notes: list[str] = []

    def on(self, case: Case) -> ModelExperiments:
        return ModelExperiments(self.workers, case, next(self._seeds), self._golden_seconds)

    def with_feeds(self, feeds: Feeds) -> ModelExperiments:
        return self.on(replace(self.case, feeds=feeds))

    def scenarios(self, names: Sequence[str]) -> list[Scenario]:
        return select_scenarios(names)

    def deciding(self) -> Collection[str]:
        return self.case.provider.deciding_scenarios(self.case.session.provider_options)

    def lay_out(self, scenario: Scenario, threads: int) -> Setting:
        case, reason = self.case, obstacle(scenario, self.case, self.workers)
        if not reason and sessions_needed(scenario, threads) > (fit := sessions_that_fit(case)):
            self._notes.append(f"{scenario.name} uses {fit} sessions, not {threads}: more would not fit in memory")
            threads = fit
        needs_a_twin = not reason and scenario.detector.protects_pages and case.provider.needs_gpu
        experiments = self.on(simulated_twin(case)) if needs_a_twin else self
        settled = not_applicable(scenario.name, reason) if reason else None
        return Setting(experiments, plan_for(experiments.case, scenario, threads), settled)

    def begin(self, plan: Plan) -> Setting:
        scenario, session, case = plan.scenario, plan.session, self.case
        if scenario.edges and not case.has_edges:
            has_noise = bool(self.golden(session).report.noise) or self.conditions.rounding_varies
            if feeds := with_edge_feeds(self.workers, case, session, has_noise=has_noise):
                return self.with_feeds(feeds)._begin(plan)
            return Setting(self, plan, not_applicable(scenario.name, "the model takes none of our edge inputs"))
        return self._begin(plan)

    def _begin(self, plan: Plan) -> Setting:
        scenario, session, case, golden = plan.scenario, plan.session, self.case, self.golden(plan.session)
        if golden.serial_failure:
            return Setting(self, plan, on_failed_golden_runs(plan, golden.report, self.conditions))
        reason = misplacement(golden.report, session.provider, session.helpers, case.subject)
        plan = plan if reason else with_other_model(plan, case)
        if golden.borrowed and not reason:  # A schedule would tell more of that failure.
            return Setting(self, plan, evidence=None if scenario.detector.chooses_schedules else golden.as_evidence())
        if not reason and scenario.on_gpu and isinstance(refusal := self.workers.ask(Describe(session)), Refused):
            reason = f"the model does not load this way: {refusal.message}"
        if not reason and scenario.meanwhile == "invalid-input":
            invalid = find_invalid_feeds(self.workers, case, session)
            self.case = replace(case, feeds=replace(case.feeds, invalid=invalid))
            reason = None if invalid else "the model rejected none of our invalid inputs"
        return Setting(self, plan, not_applicable(scenario.name, reason) if reason else None)

    def experiment(self, plan: Plan, seconds: float) -> Experiment:
        golden = self.golden(plan.session)
        weights = self.workers.scratch / f"{plan.session.derived_stem.removeprefix('../')}.npz"
        if "initializers" in plan.session.shares and not weights.exists():
            export_weights(plan.session.model, weights)
        return Experiment(Model(self.case.feeds, golden.expected, golden.borrowed), plan, next(self._seeds), seconds)

    def carry_out(self, experiment: Experiment, *, fresh: bool) -> Evidence:
        return _DETECTORS[experiment.plan.scenario.detector](self.workers, experiment, fresh=fresh)

    def set_up_seconds(self, plan: Plan, golden: GoldenReport, *, is_first: bool) -> float:
        scenario, seconds = plan.scenario, 0.0
        if configuration_of(plan.session) not in self._goldens or (scenario.edges and is_first):
            seconds += 2 * (golden.load_seconds + len(self.case.feeds.files) * golden.call_seconds)
        if scenario.meanwhile == "invalid-input" and is_first:
            seconds += 2 * golden.load_seconds + _START_SECONDS
        if scenario.detector.protects_pages and is_first:  # It starts the provider afresh, and watches some calls.
            seconds += 2 * golden.load_seconds + self.workers.provider_start + _WATCHED_CALLS * golden.call_seconds
        starts = scenario.age == "fresh-process" or (plan.session.through_c and is_first)
        return seconds + _START_SECONDS * starts

    def weighed(self, plan: Plan, result: ScenarioResult, runs: Sequence[Evidence]) -> ScenarioResult:
        return simulated_scenario(result, runs) if self.conditions.is_simulated else result

    def on_hardware(self, simulated: Plan) -> Plan:
        return on_lagging_gpu(simulated, self.case)

    def described(self, case: CaseResult, golden: GoldenReport, failed_on: Experiments | None) -> CaseResult:
        provider, failure = self.case.session.provider, case.finding.failure if case.finding else None
        others = {
            name: ran for name, ran in golden.operators.items() if name != provider and provider in golden.operators
        }
        notes = [*self.case.notes, *self._notes]
        if failure and failure.input is not None and self.case.hints and isinstance(failed_on, ModelExperiments):
            sample = failed_on.case.samples.get(failed_on.case.feeds.files[failure.input])
            ours = f"one that ortstress {'derived from your samples' if failed_on.case.samples else 'guessed'}"
            notes.append(f"input {failure.input} is {f'your sample {sample}' if sample else ours}")
        notes += [f"{name} ran {', '.join(operators)}" for name, operators in others.items()]
        return replace(
            case, placement=golden.placement, noise=golden.noise, inputs=self.case.inputs, notes=tuple(notes)
        )

    def golden(self, session: SessionSpec) -> GoldenRuns:
        if (configuration := configuration_of(session)) not in self._goldens:
            self._goldens[configuration] = self._make_golden(_for_golden_runs(session))
        return self._goldens[configuration]

    def allow_rounding(self, difference: Difference) -> None:
        """In every configuration, as noise that one has shown is likely in the others."""
        for key, golden in self._goldens.items():
            if not golden.serial_failure:
                expected = ExpectedOutputs.load(golden.expected)
                expected.allow_rounding(expected.names.index(difference.name), difference.relative or 0.0)
                expected.save(golden.expected)
                self._goldens[key] = replace(golden, report=replace(golden.report, noise=expected.noise()))

    def _make_golden(self, session: SessionSpec) -> GoldenRuns:
        reference = self.golden(session.without_ort_threads()) if session.has_ort_threads else None
        if reference and reference.serial_failure:
            return reference
        request = MakeGoldenRuns(
            session,
            self.case.feeds,
            str(self.workers.new_folder() / "expected.npz"),
            next(self._seeds),
            self._seconds_to_search_for_noise(session),
            self.case.provider.rounding,
            reference.expected if reference else None,
        )
        trusted = self.workers.has_only_served(session.model)
        report = self._ask(request)
        if report.failure and reference:
            return GoldenRuns(replace(reference.report, failure=report.failure), reference.expected, borrowed=True)
        if report.failure and not trusted:
            report = self._ask(request)
            self.golden_runs_flaked |= report.failure is None
        return GoldenRuns(report, request.expected)

    def _seconds_to_search_for_noise(self, session: SessionSpec) -> float:
        """Only the first configuration is searched at length. Noise that this misses is allowed once it shows."""
        if not self._goldens:
            return self._golden_seconds
        suspect = session.has_ort_threads or any(one.report.noise for one in self._goldens.values())
        return self._golden_seconds / 4 if suspect else 0.0

    def _ask(self, request: MakeGoldenRuns) -> GoldenReport:
        reply = self.workers.ask(request)
        if isinstance(reply, Death):
            return GoldenReport(reply.events.calls, replace(reply.failure, in_golden_runs=True))
        return reply


def _for_golden_runs(session: SessionSpec) -> SessionSpec:
    """How sessions are arranged must not change a bit. The format of the model may."""
    return session.unarranged().with_options(**({SOURCE: "ort-file"} if session.converts else {}))


def configuration_of(session: SessionSpec) -> str:
    """Equal for sessions that share their golden runs."""
    plain = _for_golden_runs(session)
    return repr((plain.model, sorted(plain.options.items()), sorted(plain.provider_options.items())))
