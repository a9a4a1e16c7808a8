"""Running plans on one subject. The hunt, the controls and the workarounds know no more of it than this."""

from __future__ import annotations

import itertools
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace

from ortstress.judge.steps import Conditions
from ortstress.protocol.evidence import Difference, Events, Evidence, GoldenReport
from ortstress.protocol.plan import Plan, Scenario, SessionSpec
from ortstress.protocol.requests import Experiment
from ortstress.protocol.schedules import Exploration
from ortstress.results.records import INTERLEAVE, CaseResult, ScenarioResult
from ortstress.runtime.pool import WorkerPool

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


@dataclass(frozen=True)
class Setting:
    """Where a scenario runs, and what is known of it before it has."""

    experiments: Experiments
    plan: Plan
    settled: ScenarioResult | None = None
    #: Its golden runs have failed already, with concurrency of ORT's own.
    evidence: Evidence | None = None


#: Does for a finding all that follows it, such as trying workarounds and writing its bundle.
FollowUp = Callable[["Experiments", Plan, CaseResult], CaseResult]


class Experiments(ABC):
    name: str
    ep: str
    conditions: Conditions
    #: What ``concluded`` may take, out of the budget. None where it changes nothing.
    closing_seconds: float | None = None
    #: Any failure ends the hunt. Otherwise a serial fault in a minor scenario leaves the search for races to go on.
    ends_at_any_finding = False
    #: Trying every switch point is enough for ``clean``.
    proves_by_schedules = True

    def __init__(self, workers: WorkerPool, seed: int) -> None:
        self.workers, self._seeds = workers, itertools.count(seed)
        #: Golden runs failed in a worker which other cases had used, and passed in a fresh one.
        self.golden_runs_flaked = False

    @abstractmethod
    def scenarios(self, names: Sequence[str]) -> list[Scenario]:
        """With no names, all that run by default."""

    @abstractmethod
    def deciding(self) -> Collection[str]:
        """The scenarios that must be clean for the case to be."""

    @abstractmethod
    def lay_out(self, scenario: Scenario, threads: int) -> Setting:
        """It runs nothing."""

    @abstractmethod
    def begin(self, plan: Plan) -> Setting:
        """Before a scenario's first slice. It makes the golden runs."""

    @abstractmethod
    def golden(self, session: SessionSpec) -> GoldenRuns: ...

    @abstractmethod
    def allow_rounding(self, difference: Difference) -> None: ...

    @abstractmethod
    def described(self, case: CaseResult, golden: GoldenReport, failed_on: Experiments | None) -> CaseResult:
        """With what the user should know of its inputs and golden runs."""

    @abstractmethod
    def experiment(self, plan: Plan, seconds: float) -> Experiment: ...

    @abstractmethod
    def carry_out(self, experiment: Experiment, *, fresh: bool) -> Evidence:
        """``fresh`` asks for a worker that has run nothing."""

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
        if (golden := self.golden(plan.session)).serial_failure:
            return golden.as_evidence()
        asked = self.experiment(plan, seconds)
        return self.carry_out(
            replace(asked, enough=enough, profile=profile, linger=linger, explored=explored), fresh=fresh
        )

    def expected(self, names: Sequence[str]) -> Collection[str]:
        """The scenarios of which the verdict's line says so when they did not run or finish."""
        return (INTERLEAVE,)

    def set_up_seconds(self, plan: Plan, golden: GoldenReport, *, is_first: bool) -> float:
        """What a slice costs beyond opening its instances."""
        return 0.0

    def weighed(self, plan: Plan, result: ScenarioResult, runs: Sequence[Evidence]) -> ScenarioResult:
        """What else the judge must know to rule on a scenario of this subject."""
        return result

    def on_hardware(self, simulated: Plan) -> Plan | None:
        """The plan that would show a simulated race on the real device."""
        return None

    def has_changed_its_mind(self, result: ScenarioResult) -> bool:
        """This result shows that the golden runs had missed something. They are made anew, and the hunt starts over."""
        return False

    def concluded(self, case: CaseResult, follow_up: FollowUp) -> CaseResult:
        """Once the hunt is over."""
        return case
