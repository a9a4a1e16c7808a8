"""Running plans on one case, each against golden runs of its own configuration."""

from __future__ import annotations

import itertools
import time
from dataclasses import dataclass, replace

from ortstress.cases.case import Case
from ortstress.protocol.evidence import Evidence, GoldenReport
from ortstress.protocol.plan import (
    API,
    ARRANGEMENT_OPTIONS,
    INTRA_OP,
    SOURCE,
    MakeGoldenRuns,
    Plan,
    Scenario,
    SessionSpec,
)
from ortstress.runtime.native import native_loop_library
from ortstress.runtime.pool import WorkerPool
from ortstress.runtime.supervisor import Death

#: After a failure, calls go on for this long to measure its rate.
LINGER = 0.15
_EXECUTION_MODE = "execution_mode"


@dataclass(frozen=True)
class Setup:
    """A scenario with everything else that an experiment may vary."""

    scenario: Scenario
    session: SessionSpec
    threads: int
    take_turns: bool = False
    locked: bool = False
    warm_up: bool = False
    devices: int = 1
    neighbour: tuple[str, str] | None = None

    def with_options(self, **options: str) -> Setup:
        return replace(self, session=replace(self.session, options={**self.session.options, **options}))

    def control(self) -> Setup:
        """The same calls, one at a time, and without ORT's own threads."""
        serial = replace(self, session=without_ort_threads(self.session), take_turns=True)
        # run_async needs one thread in the pool to run on, which leaves none for the operators.
        return serial.with_options(**{INTRA_OP: "2"}) if self.scenario.call == "async" else serial


@dataclass(frozen=True)
class GoldenRuns:
    report: GoldenReport
    path: str
    #: The golden runs fail only with ORT's own threads, so ``path`` holds those made without them.
    borrowed: bool = False

    @property
    def serial_failure(self) -> bool:
        return self.report.failure is not None and not self.borrowed


def setup_for(case: Case, scenario: Scenario, threads: int) -> Setup:
    options = {INTRA_OP: str(scenario.intra_op), **case.session.options, **scenario.options}
    return Setup(scenario, replace(case.session, options=options), threads)


def without_ort_threads(session: SessionSpec) -> SessionSpec:
    dropped = (_EXECUTION_MODE, "inter_op_num_threads", "session.intra_op_thread_affinities")
    options = {key: value for key, value in session.options.items() if key not in dropped}
    return replace(session, options={**options, INTRA_OP: "1"})


def has_ort_threads(session: SessionSpec) -> bool:
    return session.options.get(INTRA_OP) != "1" or session.options.get(_EXECUTION_MODE) == "ORT_PARALLEL"


class Experiments:
    def __init__(self, workers: WorkerPool, case: Case, seed: int, golden_seconds: float = 0.1) -> None:
        self.workers, self.case = workers, case
        self._seeds = itertools.count(seed)
        self._golden_seconds = golden_seconds
        self._goldens: dict[str, GoldenRuns] = {}
        #: Golden runs that failed in a worker which other cases had used, and passed in a fresh one.
        self.unrepeated: list[GoldenReport] = []

    def has_golden(self, session: SessionSpec) -> bool:
        return _key(_plain(session)) in self._goldens

    def golden(self, session: SessionSpec) -> GoldenRuns:
        session = _plain(session)
        if not self.has_golden(session):
            self._goldens[_key(session)] = self._make_golden(session)
        return self._goldens[_key(session)]

    def _make_golden(self, session: SessionSpec) -> GoldenRuns:
        reference = self.golden(without_ort_threads(session)) if has_ort_threads(session) else None
        if reference and reference.serial_failure:
            return reference
        path = str(self.workers.new_folder() / "golden.npz")
        request = MakeGoldenRuns(
            session,
            self.case.feeds,
            path,
            next(self._seeds),
            self._seconds_to_search_for_noise(session),
            self.case.provider.rounding,
            reference.path if reference else None,
        )
        trusted = self.workers.has_only_served(session.model)
        report = self._calibrate(request)
        if report.failure and reference:
            return GoldenRuns(replace(reference.report, failure=report.failure), reference.path, borrowed=True)
        if report.failure and not trusted:
            suspect, report = report, self._calibrate(request)
            if not report.failure:
                self.unrepeated.append(suspect)
        return GoldenRuns(report, path)

    def _seconds_to_search_for_noise(self, session: SessionSpec) -> float:
        """Only the first configuration is searched at length: the others would take the rest of the budget."""
        if not self._goldens:
            return self._golden_seconds
        suspect = has_ort_threads(session) or any(one.report.noise for one in self._goldens.values())
        return self._golden_seconds / 4 if suspect else 0.0

    def _calibrate(self, request: MakeGoldenRuns) -> GoldenReport:
        reply = self.workers.ask(request)
        if isinstance(reply, Death):
            return GoldenReport(reply.calls, replace(reply.failure, in_golden_runs=True))
        assert isinstance(reply, GoldenReport)
        return reply

    def run(
        self,
        setup: Setup,
        seconds: float,
        *,
        calls: int | None = None,
        fresh: bool = False,
        profile: bool = False,
        linger: float = LINGER,
    ) -> Evidence:
        golden = self.golden(setup.session)
        if golden.serial_failure:
            return evidence_of(golden.report)
        plan = replace(self.plan(setup, seconds), calls=calls, profile=profile, linger=linger)
        if setup.scenario.age != "fresh-process":
            return self._run_once(plan, fresh=fresh)
        total = Evidence()
        while True:
            total = _joined(total, self._run_once(replace(plan, profile=profile and not total.calls), fresh=True))
            if total.failure or total.wall_seconds >= seconds or (calls is not None and total.calls >= calls):
                return total

    def plan(self, setup: Setup, seconds: float) -> Plan:
        golden = self.golden(setup.session)
        through_c = setup.session.options.get(API) == "c" and setup.scenario.call == "native"
        native_loop = native_loop_library() if through_c else None
        return Plan(
            session=setup.session,
            # The same calls from Python, for a bundle on a machine without a compiler.
            scenario=replace(setup.scenario, call="run") if setup.scenario.call == "native" else setup.scenario,
            feeds=self.case.feeds,
            golden=golden.path,
            loose=golden.borrowed,
            threads=setup.threads,
            seed=next(self._seeds),
            seconds=seconds,
            take_turns=setup.take_turns,
            locked=setup.locked or setup.scenario.locked,
            warm_up=setup.warm_up,
            devices=setup.devices,
            neighbour=setup.neighbour,
            native_loop=native_loop,
        )

    def _run_once(self, plan: Plan, *, fresh: bool) -> Evidence:
        if fresh:
            self.workers.discard_worker()
        start = time.monotonic()
        reply = self.workers.ask(replace(plan, seed=next(self._seeds)))
        wall = time.monotonic() - start
        if isinstance(reply, Death):
            seconds = max(0.0, wall - reply.silent_seconds)
            reply = Evidence(reply.calls, seconds, 1, reply.failure, reply.calls, seconds)
        assert isinstance(reply, Evidence)
        return replace(reply, fresh_worker=fresh, wall_seconds=wall)


def evidence_of(failed: GoldenReport) -> Evidence:
    return Evidence(failed.calls, 0.0, 1, failed.failure, failed.calls, 0.0)


def seconds_exposed(evidence: Evidence) -> float:
    return evidence.seconds if evidence.seconds_to_failure is None else evidence.seconds_to_failure


def _plain(session: SessionSpec) -> SessionSpec:
    """What sessions share, and through which API they are made, must not change a bit. The format of the model may."""
    ignored = (*ARRANGEMENT_OPTIONS, "session.use_env_allocators", "session.use_ort_model", "session.use_memory_mapped")
    options = {key: value for key, value in session.options.items() if not key.startswith(ignored)}
    converted = {SOURCE: "ort-file"} if session.options.get(SOURCE, "").startswith("ort") else {}
    return replace(session, options={**options, **converted})


def _key(session: SessionSpec) -> str:
    return repr((session.model, sorted(session.options.items()), sorted(session.provider_options.items())))


def _joined(earlier: Evidence, later: Evidence) -> Evidence:
    """Fresh processes, one after another, as one experiment. Starting them is most of its time."""
    wall = earlier.wall_seconds + later.wall_seconds
    return replace(
        later,
        calls=earlier.calls + later.calls,
        seconds=wall,
        wall_seconds=wall,
        cpu_seconds=0.0,
        calls_to_failure=earlier.calls + later.calls if later.failure else None,
        seconds_to_failure=wall if later.failure else None,
        profiled_calls=earlier.profiled_calls + later.profiled_calls,
        overlapped_calls=earlier.overlapped_calls + later.overlapped_calls,
    )
