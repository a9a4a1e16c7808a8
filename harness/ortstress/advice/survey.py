"""Measuring every arrangement, in interleaved repeats, and testing each for races on the way."""

from __future__ import annotations

import statistics
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

import psutil

from ortstress.advice.costs import summarise
from ortstress.advice.data import Row
from ortstress.advice.effects import effect_of
from ortstress.advice.meter import MIB, Sample, sample
from ortstress.config.settings import usable_cores
from ortstress.judge import rules as judge
from ortstress.protocol.evidence import Evidence
from ortstress.protocol.plan import API, Scenario
from ortstress.results.records import FINDINGS, ScenarioResult
from ortstress.runtime.probes import write_probe
from ortstress.search.applicability import MEMORY_SHARE, obstacle
from ortstress.search.experiments import Experiments, Setup, has_ort_threads, setup_for
from ortstress.search.investigation import investigate
from ortstress.wording import count, size

_FEWEST_REPEATS, _MOST_REPEATS = 2, 7
_SLICE_RANGE = (0.25, 2.0)
#: Of each repeat's time, this share goes to calls, and the rest to starting processes and loading sessions.
_CALLING_SHARE = 0.4
_FOLLOW_UP_SECONDS = 30.0
#: Python, numpy and ORT, in every process of its own.
_PROCESS_BYTES = 80 * MIB


@dataclass
class _Entry:
    #: One for each model.
    setups: list[Setup]
    samples: list[Sample] = field(default_factory=list)
    #: Checked calls beyond those of the samples.
    hunts: list[Evidence] = field(default_factory=list)
    ruling: judge.Ruling | None = None

    @property
    def scenario(self) -> Scenario:
        return self.setups[0].scenario


class Survey:
    """``experiments`` holds one case, or several that share a process."""

    def __init__(
        self, experiments: Sequence[Experiments], scenarios: Sequence[Scenario], threads: int, gpus: int
    ) -> None:
        self._experiments, self._workers, self._gpus = experiments, experiments[0].workers, gpus
        self._entries = {scenario.name: self._entry(scenario, threads) for scenario in scenarios}
        self._effects: dict[str, str] = {}

    def setup(self, name: str) -> Setup:
        return self._entries[name].setups[0]

    def _entry(self, scenario: Scenario, threads: int) -> _Entry:
        if scenario.intra_op > 1:
            scenario = replace(scenario, intra_op=max(2, usable_cores()))
        if scenario.name == "pool":
            scenario = replace(scenario, pool_size=max(2, threads // 2))
        callers = max(2, threads // len(self._experiments), scenario.sessions(1, max(1, self._gpus)))
        entry = _Entry(
            [replace(setup_for(one.case, scenario, callers), devices=max(1, self._gpus)) for one in self._experiments]
        )
        # A process per worker has nothing to hunt in, but it can be measured wherever a session per thread can.
        asked = replace(scenario, sharing="per-thread") if scenario.sharing == "per-process" else scenario
        reasons = [obstacle(asked, one.case, self._gpus, self._workers) for one in self._experiments]
        sessions = scenario.sessions(callers, max(1, self._gpus))
        overhead = _PROCESS_BYTES if scenario.sharing == "per-process" else 0
        estimate = sessions * sum(one.case.session_bytes + overhead for one in self._experiments)
        free = psutil.virtual_memory().available
        if sessions > 1 and estimate > MEMORY_SHARE * free:
            reasons.insert(
                0, f"skipped: {sessions} sessions would need about {size(estimate)}, and {size(free)} is free"
            )
        reason = next(filter(None, reasons), None)
        entry.ruling = judge.Ruling("unsupported", reason) if reason else None
        return entry

    def measure(self, seconds: float, working: Callable[[str], None]) -> None:
        deadline = time.monotonic() + seconds
        live = [entry for entry in self._entries.values() if not entry.ruling or entry.ruling.verdict != "unsupported"]
        low, high = _SLICE_RANGE
        slice_seconds = min(high, max(low, _CALLING_SHARE * seconds / (3 * max(1, len(live)))))
        pass_seconds = 0.0
        for repeat in range(_MOST_REPEATS):
            if repeat >= _FEWEST_REPEATS and time.monotonic() + pass_seconds / 2 > deadline:
                break
            start = time.monotonic()
            # Back and forth, so that a machine that slowly gets busier favours none.
            for entry in live if repeat % 2 == 0 else reversed(live):
                if not (entry.samples and entry.ruling):
                    working(f"{entry.scenario.name}, repeat {repeat + 1}")
                    self._sample(entry, slice_seconds, profile=repeat > 0)
            pass_seconds = time.monotonic() - start
        costs = {row.name: row.costs for row in self.rows() if row.costs}
        for name in costs if len(self._experiments) == 1 else ():
            working(f"{name}, proving its setting")
            self._effects[name] = effect_of(self._experiments[0], self.setup(name), costs)

    def _sample(self, entry: _Entry, seconds: float, *, profile: bool) -> None:
        plans = []
        for experiments, setup in zip(self._experiments, entry.setups, strict=True):
            golden = experiments.golden(setup.session)
            if golden.report.failure:
                self._golden_failed(entry, setup, golden.report.failure.message, borrowed=golden.borrowed)
                return
            enough = judge.MIN_CALLS / _FEWEST_REPEATS * golden.report.call_seconds
            seconds = max(seconds, min(enough, _SLICE_RANGE[1]))
            plan = experiments.plan(replace(setup, warm_up=True, neighbour=write_probe(self._workers.scratch)), seconds)
            plans.append(replace(plan, measure=True, profile=profile, linger=seconds))
        entry.samples.append(sample(self._workers, plans))
        for position, evidence in enumerate(entry.samples[-1].evidence):
            if evidence.failure and not entry.ruling:
                model = position % len(plans)
                self._follow_up(entry, self._experiments[model], entry.setups[model], evidence)

    def _golden_failed(self, entry: _Entry, setup: Setup, message: str, *, borrowed: bool) -> None:
        if borrowed:
            entry.ruling = entry.ruling or judge.Ruling("inconclusive", "its golden runs fail with ORT's own threads")
        elif message and setup.scenario.options:
            entry.ruling = judge.Ruling("unsupported", f"the model does not run this way: {message}")
        else:
            entry.ruling = judge.Ruling("serial-fault", "it fails in the golden runs, on one thread")

    def _follow_up(self, entry: _Entry, experiments: Experiments, setup: Setup, evidence: Evidence) -> None:
        if setup.scenario.sharing == "per-process":
            entry.ruling = judge.Ruling("serial-fault", "it fails with one caller in each process")
            return
        result = investigate(experiments, setup, [evidence], _FOLLOW_UP_SECONDS)
        entry.ruling = judge.Ruling(result.verdict, f"{result.symptom}: {result.reason}")
        self.rule_out(result, setup)

    def rule_out(self, finding: ScenarioResult, setup: Setup) -> None:
        """A race can be rare, so whatever shares as much as the arrangement that raced is not trusted either."""
        if finding.verdict not in FINDINGS and finding.failure is None:
            return
        threaded = finding.inside_operator
        for entry in self._entries.values():
            scenario = entry.scenario
            if finding.verdict == "serial-fault":
                affected = setup.scenario.ort_options.items() <= scenario.options.items()
            elif threaded:
                affected = has_ort_threads(entry.setups[0].session)
            else:
                as_bold = _boldness(scenario) >= _boldness(setup.scenario)
                affected = as_bold and setup.scenario.ort_options.items() <= scenario.options.items()
            if affected and not entry.ruling:
                same = (scenario.sharing, scenario.options, scenario.locked) == (
                    setup.scenario.sharing,
                    setup.scenario.ort_options,
                    setup.scenario.locked,
                )
                same &= scenario.intra_op > 1 if threaded else scenario.intra_op == 1
                found = f"{finding.verdict} ({finding.symptom}) in the scenario {finding.name}"
                entry.ruling = (
                    judge.Ruling(finding.verdict, found)
                    if same
                    else judge.Ruling("inconclusive", f"not trusted, given the {found}")
                )

    def vouch_for(self, name: str, seconds: float) -> bool:
        """The timed runs had one shape and warm sessions. Before it is recommended, an arrangement meets the rest."""
        entry = self._entries[name]
        variations = [{"inputs": "shapes"}, {"inputs": "shapes", "age": "fresh-session"}, {"age": "fresh-process"}]
        for experiments, setup in zip(self._experiments, entry.setups, strict=True):
            for changes in variations if setup.scenario.sharing != "per-process" else ():
                varied = replace(setup, scenario=replace(setup.scenario, **changes))  # type: ignore[arg-type]
                evidence = experiments.run(varied, seconds / len(variations) / len(self._experiments), profile=True)
                if evidence.failure:
                    self._follow_up(entry, experiments, varied, evidence)
                    return False
                entry.hunts.append(evidence)
        return self._ruling(entry).verdict == "clean"

    def _evidence(self, entry: _Entry) -> list[Evidence]:
        return [one for sample in entry.samples for one in sample.evidence] + entry.hunts

    def _ruling(self, entry: _Entry) -> judge.Ruling:
        if entry.ruling:
            return entry.ruling
        report = self._experiments[0].golden(entry.setups[0].session).report
        # Callers in processes of their own cannot meet, any more than under a lock.
        scenario = replace(entry.scenario, locked=entry.scenario.locked or entry.scenario.sharing == "per-process")
        return judge.rule_without_failure(scenario, self._evidence(entry), report, usable_cores())

    def has_failed(self, name: str) -> bool:
        return self._entries[name].ruling is not None

    def rows(self) -> list[Row]:
        alone = [
            one.readings["baseline"].memory
            for entry in self._entries.values()
            for one in entry.samples
            if "baseline" in one.readings
            and entry.scenario.sharing != "per-process"
            and API not in entry.scenario.options
        ]
        rows = []
        for name, entry in self._entries.items():
            scenario, ruling = entry.scenario, self._ruling(entry)
            sessions = sum(scenario.sessions(setup.threads, max(1, self._gpus)) for setup in entry.setups)
            idle = statistics.median(alone or [0.0]) if scenario.sharing == "per-process" else None
            summary = scenario.summary.replace("a pool of sessions", f"a pool of {count(sessions, 'session')}")
            calls = sum(one.calls for one in self._evidence(entry))
            costs = summarise(entry.samples, sessions, idle)
            effect = self._effects.get(name, "")
            rows.append(
                Row(
                    name,
                    summary,
                    sessions,
                    ruling.verdict,
                    ruling.reason,
                    calls,
                    costs,
                    effect,
                    API in scenario.options,
                )
            )
        return rows


def _boldness(scenario: Scenario) -> int:
    """How much the calls that run at the same time have in common."""
    if scenario.sharing == "per-process":
        return 0
    return 1 if scenario.locked else 3 if scenario.sharing == "shared" else 2
