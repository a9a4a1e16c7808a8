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
from ortstress.judge.arrangements import by_association, on_arrangement, on_failed_processes, on_unsteady_golden_runs
from ortstress.judge.golden import on_failed_golden_runs
from ortstress.judge.steps import Ruling
from ortstress.judge.unfailed import not_applicable, not_run, without_failure
from ortstress.protocol.evidence import Evidence
from ortstress.protocol.plan import API, Plan, Scenario
from ortstress.results.records import ScenarioResult
from ortstress.runtime.probes import write_probe
from ortstress.search.applicability import MEMORY_SHARE, obstacle
from ortstress.search.investigation import investigate
from ortstress.search.model_experiments import ModelExperiments
from ortstress.search.plans import plan_for
from ortstress.wording import count, size

_FEWEST_REPEATS, _MOST_REPEATS = 2, 7
_SLICE_RANGE = (0.25, 2.0)
#: Of each repeat's time, this share goes to calls, and the rest to starting processes and loading sessions.
_CALLING_SHARE = 0.4
#: The share of the time that is kept for proving that settings took effect.
_PROVING_SHARE = 0.08
#: The simplest arrangements are compared on any budget.
_ALWAYS_MEASURED = 4
#: A repeat is stretched to hold this many calls of a slow model.
_TIMED_CALLS = 25
_FOLLOW_UP_SECONDS = 30.0
#: Python, numpy and ORT, in every process of its own.
_PROCESS_BYTES = 80 * MIB


@dataclass
class _Entry:
    #: One for each model.
    plans: list[Plan]
    samples: list[Sample] = field(default_factory=list)
    #: Checked calls beyond those of the samples.
    hunts: list[Evidence] = field(default_factory=list)
    ruling: Ruling | None = None

    @property
    def scenario(self) -> Scenario:
        return self.plans[0].scenario


class Survey:
    """``experiments`` holds one case, or several that share a process."""

    def __init__(self, experiments: Sequence[ModelExperiments], scenarios: Sequence[Scenario], threads: int) -> None:
        self._experiments, self._workers, self._gpus = (
            experiments,
            experiments[0].workers,
            max(1, experiments[0].case.gpus),
        )
        self._entries = {scenario.name: self._entry(scenario, threads) for scenario in scenarios}
        self._effects: dict[str, str] = {}

    def plan(self, name: str) -> Plan:
        return self._entries[name].plans[0]

    def _entry(self, scenario: Scenario, threads: int) -> _Entry:
        if scenario.intra_op > 1:
            scenario = replace(scenario, intra_op=max(2, usable_cores()))
        if scenario.name == "pool":
            scenario = replace(scenario, pool_size=max(2, threads // 2))
        callers = max(2, threads // len(self._experiments), scenario.sessions(1, self._gpus))
        entry = _Entry([plan_for(one.case, scenario, callers) for one in self._experiments])
        # A process per worker has nothing to hunt in, but it can be measured wherever a session per thread can.
        asked = replace(scenario, sharing="per-thread") if scenario.sharing == "per-process" else scenario
        reasons = [obstacle(asked, one.case, self._workers) for one in self._experiments]
        sessions = scenario.sessions(callers, self._gpus)
        overhead = _PROCESS_BYTES if scenario.sharing == "per-process" else 0
        estimate = sessions * sum(one.case.session_bytes + overhead for one in self._experiments)
        free = psutil.virtual_memory().available
        if sessions > 1 and estimate > MEMORY_SHARE * free:
            reasons.insert(
                0, f"skipped: {sessions} sessions would need about {size(estimate)}, and {size(free)} is free"
            )
        reason = next(filter(None, reasons), None)
        entry.ruling = on_arrangement(not_applicable(scenario.name, reason)) if reason else None
        return entry

    def measure(self, seconds: float, working: Callable[[str], None]) -> None:
        """The first repeat takes as many arrangements, in their order, as leave time for a second."""
        start = time.monotonic()
        deadline = start + (1 - _PROVING_SHARE) * seconds
        live = [entry for entry in self._entries.values() if not entry.ruling or entry.ruling.verdict != "unsupported"]
        low, high = _SLICE_RANGE
        slice_seconds = min(high, max(low, _CALLING_SHARE * seconds / (3 * max(1, len(live)))))
        for done, entry in enumerate(live):
            if done >= _ALWAYS_MEASURED and time.monotonic() > (start + deadline) / 2:
                live = live[:done]
                break
            working(f"{entry.scenario.name}, repeat 1")
            self._sample(entry, slice_seconds, profile=False)
        pass_seconds = 0.0
        for repeat in range(1, _MOST_REPEATS):
            if repeat >= _FEWEST_REPEATS and time.monotonic() + pass_seconds > deadline:
                break
            start = time.monotonic()
            # Back and forth, so that a machine that slowly gets busier favours none.
            for entry in live if repeat % 2 == 0 else reversed(live):
                if not (entry.samples and entry.ruling):
                    working(f"{entry.scenario.name}, repeat {repeat + 1}")
                    self._sample(entry, slice_seconds, profile=True)
            pass_seconds = time.monotonic() - start
        costs = {row.name: row.costs for row in self.rows() if row.costs}
        for name in costs if len(self._experiments) == 1 else ():
            working(f"{name}, proving its setting")
            self._effects[name] = effect_of(self._experiments[0], self.plan(name), costs)

    def _sample(self, entry: _Entry, seconds: float, *, profile: bool) -> None:
        asked, (probe, probe_feed) = [], write_probe(self._workers.scratch)
        for experiments, plan in zip(self._experiments, entry.plans, strict=True):
            golden = experiments.golden(plan.session)
            if golden.report.failure:
                failed = on_failed_golden_runs(plan, golden.report, experiments.conditions)
                entry.ruling = (
                    (entry.ruling or on_unsteady_golden_runs()) if golden.borrowed else on_arrangement(failed)
                )
                return
            seconds = max(seconds, min(_TIMED_CALLS * golden.report.call_seconds, _SLICE_RANGE[1]))
            warmed = replace(plan, warm_up=True, other_model=probe, other_feed=probe_feed)
            asked.append(replace(experiments.experiment(warmed, seconds), profile=profile, linger=seconds))
        entry.samples.append(sample(self._workers, asked))
        for position, evidence in enumerate(entry.samples[-1].evidence):
            if evidence.failure and not entry.ruling:
                model = position % len(asked)
                self._follow_up(entry, self._experiments[model], entry.plans[model], evidence)

    def _follow_up(self, entry: _Entry, experiments: ModelExperiments, plan: Plan, evidence: Evidence) -> None:
        if plan.scenario.sharing == "per-process":
            entry.ruling = on_failed_processes(evidence)
        elif result := investigate(experiments, plan, [evidence], _FOLLOW_UP_SECONDS):
            entry.ruling = on_arrangement(result)
            self.rule_out(result, plan)

    def rule_out(self, result: ScenarioResult, failed: Plan) -> None:
        for entry in self._entries.values():
            entry.ruling = entry.ruling or by_association(result, failed, entry.plans[0])

    def vouch_for(self, name: str, seconds: float) -> bool:
        """The timed runs had one shape and warm sessions. Before it is recommended, an arrangement meets the rest.

        It passes when it is clean, or lacks nothing for that but more calls.
        """
        entry = self._entries[name]
        variations = [{"inputs": "shapes"}, {"inputs": "shapes", "age": "fresh-session"}, {"age": "fresh-process"}]
        for experiments, plan in zip(self._experiments, entry.plans, strict=True):
            for changes in variations if plan.scenario.sharing != "per-process" else ():
                varied = replace(plan, scenario=replace(plan.scenario, **changes))  # type: ignore[arg-type]
                evidence = experiments.run(varied, seconds / len(variations) / len(self._experiments), profile=True)
                if evidence.failure:
                    self._follow_up(entry, experiments, varied, evidence)
                elif varied.scenario.age == "warm":
                    entry.hunts.append(evidence)
                if entry.ruling:
                    return False
        result = self._unfailed(entry)
        return result.verdict == "clean" or result.seconds_needed is not None

    def _evidence(self, entry: _Entry) -> list[Evidence]:
        return [one for sample in entry.samples for one in sample.evidence] + entry.hunts

    def _unfailed(self, entry: _Entry) -> ScenarioResult:
        experiments, plan, runs = self._experiments[0], entry.plans[0], self._evidence(entry)
        if not runs:
            return not_run(entry.scenario.name, settled=False)
        return without_failure(plan, runs, experiments.golden(plan.session).report, experiments.conditions)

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
            scenario, ruling = entry.scenario, entry.ruling or on_arrangement(self._unfailed(entry))
            sessions = sum(scenario.sessions(plan.threads, self._gpus) for plan in entry.plans)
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
