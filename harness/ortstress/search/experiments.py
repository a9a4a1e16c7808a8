"""Running plans on one case, each against golden runs of its own configuration."""

from __future__ import annotations

import itertools
from dataclasses import dataclass, replace

from ortstress.cases.case import Case
from ortstress.cases.graphs.weights import export_weights
from ortstress.config.settings import usable_cores
from ortstress.judge.steps import Conditions
from ortstress.protocol.evidence import Difference, Events, Evidence, GoldenReport
from ortstress.protocol.plan import SOURCE, Feeds, Plan, SessionSpec
from ortstress.protocol.requests import Experiment, MakeGoldenRuns
from ortstress.protocol.schedules import Exploration
from ortstress.runtime.pool import WorkerPool
from ortstress.runtime.supervisor import Death
from ortstress.search.detectors import DETECTORS
from ortstress.worker.values.expected import ExpectedOutputs

#: After a failure, calls go on for this long to measure its rate.
LINGER = 0.15


@dataclass(frozen=True)
class GoldenRuns:
    report: GoldenReport
    #: The file of expected outputs.
    expected: str
    #: The golden runs fail only with ORT's own threads, so ``expected`` holds those made without them.
    borrowed: bool = False

    @property
    def serial_failure(self) -> bool:
        return self.report.failure is not None and not self.borrowed

    def as_evidence(self) -> Evidence:
        assert self.report.failure is not None
        return Evidence.of_failure(self.report.failure, Events(self.report.calls))


class Experiments:
    def __init__(self, workers: WorkerPool, case: Case, seed: int, golden_seconds: float = 0.1) -> None:
        self.workers, self.case = workers, case
        provider = case.provider
        self.conditions = Conditions(
            usable_cores(),
            provider.on_host,
            provider.takes_turns,
            provider.rounding_varies,
            provider.is_simulated,
            frozenset(number for number, file in enumerate(case.feeds.files) if file in case.undefined),
        )
        self._seeds = itertools.count(seed)
        self._golden_seconds = golden_seconds
        self._goldens: dict[str, GoldenRuns] = {}
        #: Golden runs failed in a worker which other cases had used, and passed in a fresh one.
        self.golden_runs_flaked = False

    def on(self, case: Case) -> Experiments:
        return Experiments(self.workers, case, next(self._seeds), self._golden_seconds)

    def with_feeds(self, feeds: Feeds) -> Experiments:
        return self.on(replace(self.case, feeds=feeds))

    def run(
        self,
        plan: Plan,
        seconds: float,
        *,
        enough: Events | None = None,
        fresh: bool = False,
        profile: bool = False,
        linger: float = LINGER,
        explored: Exploration | None = None,
    ) -> Evidence:
        golden = self.golden(plan.session)
        if golden.serial_failure:
            return golden.as_evidence()
        experiment = replace(
            self.experiment(plan, seconds), enough=enough, profile=profile, linger=linger, explored=explored
        )
        return DETECTORS[plan.scenario.detector](self.workers, experiment, fresh=fresh)

    def experiment(self, plan: Plan, seconds: float) -> Experiment:
        golden = self.golden(plan.session)
        weights = self.workers.scratch / f"{plan.session.derived_stem.removeprefix('../')}.npz"
        if "initializers" in plan.session.shares and not weights.exists():
            export_weights(plan.session.model, weights)
        return Experiment(plan, self.case.feeds, golden.expected, next(self._seeds), seconds, loose=golden.borrowed)

    def golden_report(self, configuration: str) -> GoldenReport | None:
        """None until its golden runs have been made."""
        return self._goldens[configuration].report if configuration in self._goldens else None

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
