"""The hunt on one case: spreading its time over the scenarios, and following up what fails."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

from ortstress.cases.inputs.invalid import find_invalid_feeds
from ortstress.config.scenarios import ESSENTIAL, QUICK_TO_SHOW
from ortstress.config.settings import usable_cores
from ortstress.judge import rules as judge
from ortstress.judge.stats import excluded_rate
from ortstress.protocol.evidence import Evidence, GoldenReport
from ortstress.protocol.plan import Scenario
from ortstress.results.records import CaseResult, ScenarioResult, Verdict
from ortstress.runtime.probes import write_probe
from ortstress.search.applicability import obstacle, sessions_needed, sessions_that_fit
from ortstress.search.experiments import Experiments, GoldenRuns, Setup, evidence_of, setup_for
from ortstress.search.investigation import golden_fault, investigate

#: The first slice, per unit of weight. Short, so that every scenario has its turn early; later ones double.
_FIRST_SLICE = 0.05
_SHORTEST_SLICE = 0.02
#: A turn that costs less than this is affordable on any budget.
_CHEAP_TURN = 0.3
#: A hunt overruns when this much more would turn too few calls into a verdict.
GRACE_SECONDS = 3.0
#: A busy machine can hide overlap from one look by the profiler, but hardly from this many.
_LOOKS_FOR_OVERLAP = 4
#: Roughly what it costs to start a worker, or to load the copy of ORT that the C API uses.
_START_SECONDS = 0.4


@dataclass
class _Track:
    """One scenario's part in the hunt."""

    setup: Setup
    hunts: list[Evidence] = field(default_factory=list)
    spent: float = 0.0
    golden: GoldenRuns | None = None
    #: Set once more time would change nothing.
    settled: ScenarioResult | None = None

    @property
    def scenario(self) -> Scenario:
        return self.setup.scenario

    def settle(self, verdict: Verdict, reason: str) -> None:
        self.settled = ScenarioResult(self.scenario.name, verdict, reason)


class Hunt:
    def __init__(
        self,
        experiments: Experiments,
        scenarios: Sequence[Scenario],
        *,
        threads: int,
        gpus: int,
        chosen_by_user: bool,
        on_scenario: Callable[[str], None],
    ) -> None:
        self.experiments = experiments
        self._on_scenario = on_scenario
        self._notes: list[str] = []
        self._tracks = [self._plan(scenario, threads, gpus) for scenario in scenarios]
        self._required = [track for track in self._tracks if chosen_by_user or track.scenario.name in ESSENTIAL]
        self._first_failure: float | None = None
        self._seconds = 0.0
        #: Time spent on following up failures, which comes on top of the budget.
        self.overtime = 0.0

    def _plan(self, scenario: Scenario, threads: int, gpus: int) -> _Track:
        case = self.experiments.case
        track = _Track(replace(setup_for(case, scenario, threads), devices=max(1, gpus)))
        reason = obstacle(scenario, case, gpus, self.experiments.workers)
        if reason:
            track.settle("unsupported", reason)
        elif sessions_needed(scenario, threads) > (fit := sessions_that_fit(case)):
            track.setup = replace(track.setup, threads=fit)
            self._notes.append(f"{scenario.name} uses {fit} sessions, not {threads}: more would not fit in memory")
        return track

    @property
    def over(self) -> bool:
        """More time cannot change the verdict."""
        settled = [track.settled for track in self._tracks if track.settled]
        decisive = any(
            one.verdict == "race" or (one.verdict == "serial-fault" and one.name in ESSENTIAL) for one in settled
        )
        return decisive or len(settled) == len(self._tracks)

    def seconds_to_a_verdict(self) -> float:
        """About how much more time the required scenarios need for enough calls; 0 when they have them."""
        short = [track for track in self._required if not track.settled and self._seconds_needed(track)]
        return sum(self._seconds_needed(track) + 2 * self._overhead(track) for track in short)

    def setup_of(self, scenario: str) -> Setup:
        return next(track.setup for track in self._tracks if track.scenario.name == scenario)

    def spend(self, seconds: float, follow_up_seconds: float, grace: float = GRACE_SECONDS) -> None:
        """Hunt for about ``seconds``. The required scenarios get their first turn even when there is no time left."""
        deadline = time.monotonic() + seconds
        while not self.over:
            choice = self._choose(deadline - time.monotonic(), grace)
            if choice is None:
                break
            track, slice_seconds = choice
            start = time.monotonic()
            self._take_turn(track, slice_seconds)
            spent = time.monotonic() - start
            track.spent += spent
            self._seconds += spent
            failed = track.hunts[-1] if track.hunts and track.hunts[-1].failure else None
            if self._first_failure is None and (failed or (track.settled and track.settled.failure)):
                after = failed.wall_seconds - (failed.seconds_to_failure or 0) if failed else 0
                self._first_failure = self._seconds - min(after, failed.seconds if failed else 0)
            if failed and not track.settled:
                self._on_scenario(f"{track.scenario.name}: failed, running the control")
                track.settled = investigate(self.experiments, track.setup, track.hunts, follow_up_seconds)
                extra = time.monotonic() - start - spent
                self.overtime += extra
                deadline += extra

    def _choose(self, left: float, grace: float) -> tuple[_Track, float] | None:
        live = [track for track in self._tracks if not track.settled]
        unit = max(0.0, left) / sum(track.scenario.weight for track in live)

        def slice_for(track: _Track) -> float:
            weight = track.scenario.weight
            return max(_SHORTEST_SLICE, weight * min(unit, max(_FIRST_SLICE, track.spent / weight)))

        required = [track for track in self._required if not track.settled]
        for track in required:
            if not track.hunts:
                return track, slice_for(track)
        for track in live:
            if track.scenario.name in QUICK_TO_SHOW and not track.hunts and self._overhead(track) < _CHEAP_TURN:
                return track, slice_for(track)
        for track in required:
            needed = self._seconds_needed(track)
            if needed and left > self._overhead(track):
                return track, min(left, max(needed, slice_for(track)))
            if needed and track.scenario.name in ESSENTIAL and needed + self._overhead(track) < max(0.0, left) + grace:
                return track, max(needed, _SHORTEST_SLICE)
        affordable = [track for track in live if self._overhead(track) + _SHORTEST_SLICE < left]
        track_due = min(affordable, key=lambda track: track.spent / track.scenario.weight, default=None)
        return (track_due, slice_for(track_due)) if track_due else None

    def _seconds_needed(self, track: _Track) -> float:
        """How much more hunting would give enough overlapping calls; 0 when it has them, or none overlap."""
        calls = judge.concurrent_calls(track.scenario, track.hunts)
        if calls == 0 and 0 < len(track.hunts) < _LOOKS_FOR_OVERLAP and not track.scenario.one_caller:
            return track.hunts[-1].seconds
        if not 0 < calls < judge.MIN_CALLS:
            return 0.0
        return 1.2 * sum(hunt.seconds for hunt in track.hunts) * (judge.MIN_CALLS - calls) / calls

    def _overhead(self, track: _Track) -> float:
        """What a turn costs however short it is: sessions, golden runs, and one call from every thread."""
        case, setup, golden = self.experiments.case, track.setup, self._first_golden()
        seconds = sessions_needed(track.scenario, setup.threads) * golden.load_seconds
        seconds += setup.threads * golden.call_seconds
        if not self.experiments.has_golden(setup.session):
            seconds += 2 * (golden.load_seconds + len(case.feeds.files) * golden.call_seconds)
        if track.scenario.meanwhile == "invalid-input" and not track.hunts:
            seconds += 2 * golden.load_seconds
        loads_c_api = track.scenario.call == "native" and not self.experiments.workers.has_used_c_api
        return seconds + (_START_SECONDS if track.scenario.age == "fresh-process" or loads_c_api else 0)

    def _first_golden(self) -> GoldenReport:
        return next((track.golden.report for track in self._tracks if track.golden), GoldenReport(0))

    def _take_turn(self, track: _Track, seconds: float) -> None:
        self._on_scenario(track.scenario.name)
        if track.golden is None:
            self._begin(track)
        if track.settled or (track.hunts and track.hunts[-1].failure):
            return
        profile = sum(hunt.overlapped_calls + hunt.split_calls for hunt in track.hunts) < judge.MIN_CALLS
        track.hunts.append(self.experiments.run(track.setup, seconds, profile=profile))
        if track.scenario.one_caller and not track.hunts[-1].failure and not track.hunts[0].split_calls:
            # ORT decides by size whether to start its threads, so asking again would not change it.
            track.settled = self._unfailed(track)

    def _begin(self, track: _Track) -> None:
        experiments = self.experiments
        track.golden = golden = experiments.golden(track.setup.session)
        report, provider = golden.report, experiments.case.provider
        if golden.serial_failure:
            assert report.failure is not None
            if track.scenario.options and report.failure.symptom == "error" and report.calls == 0:
                track.settle("unsupported", f"the model does not load this way: {report.failure.message}")
            else:
                track.settled = golden_fault(track.setup, report)
        elif not report.placement.get(provider.ort_name):
            ran = ", ".join(report.placement) or "no provider"
            track.settle("unsupported", f"{provider.ort_name} took none of the model's nodes; they ran on {ran}")
        elif golden.borrowed:
            track.hunts.append(evidence_of(report))
        elif track.scenario.meanwhile == "other-model":
            track.setup = replace(track.setup, neighbour=write_probe(experiments.workers.scratch))
        elif track.scenario.meanwhile == "invalid-input":
            invalid = find_invalid_feeds(experiments.workers, experiments.case, track.setup.session)
            experiments.case = replace(experiments.case, feeds=replace(experiments.case.feeds, invalid=invalid))
            if not invalid:
                track.settle("unsupported", "the model rejected none of our invalid inputs")

    def _unfailed(self, track: _Track) -> ScenarioResult:
        scenario, hunts = track.scenario, track.hunts
        if not hunts or track.golden is None:
            reason = "not run, as the verdict was settled" if self.over else "not run, for lack of --time"
            return ScenarioResult(scenario.name, "inconclusive", reason)
        ruling = judge.rule_without_failure(scenario, hunts, track.golden.report, usable_cores())
        reason, calls = ruling.reason, judge.concurrent_calls(scenario, hunts)
        if track in self._required and self._seconds_needed(track):
            reason += f"; give this case about --time {self._time_for_a_verdict()}s"
        if self.experiments.case.provider.takes_turns and scenario.shares_a_session and not calls:
            reason = "ORT runs this provider's calls on one session in turns; --scenario per-thread can overlap them"
        seconds, cpu_seconds = sum(hunt.seconds for hunt in hunts), sum(hunt.cpu_seconds for hunt in hunts)
        return ScenarioResult(
            scenario.name,
            ruling.verdict,
            reason,
            threads=1 if scenario.one_caller else track.setup.threads,
            calls=sum(hunt.calls for hunt in hunts),
            seconds=seconds,
            overlap=judge.overlap_share(scenario, hunts),
            parallelism=cpu_seconds / seconds if cpu_seconds and seconds else None,
            excluded_rate=excluded_rate(calls) if ruling.verdict == "clean" else None,
            our_options=scenario.ort_options,
        )

    def _time_for_a_verdict(self) -> int:
        """With a margin, as a larger budget also buys more inputs and more golden runs."""
        return math.ceil(2 * (self._seconds + self.seconds_to_a_verdict()))

    def result(self, preparation_seconds: float = 0.0) -> CaseResult:
        case = self.experiments.case
        scenarios = [track.settled or self._unfailed(track) for track in self._tracks]
        ruling, rate = judge.rule_on_case(scenarios)
        if ruling.verdict == "clean" and self.experiments.unrepeated:
            reason = "its golden runs failed in a worker that other cases had used, and not again; run it alone"
            ruling, rate = judge.Ruling("inconclusive", reason), None
        golden = self._first_golden()
        result = CaseResult(
            case.name,
            case.provider.name,
            ruling.verdict,
            ruling.reason,
            calls=sum(one.calls for one in scenarios),
            seconds=preparation_seconds + self._seconds + self.overtime,
            first_failure_seconds=None if self._first_failure is None else preparation_seconds + self._first_failure,
            excluded_rate=rate,
            placement=golden.placement,
            noise=golden.noise,
            inputs=case.inputs,
            notes=(*case.notes, *self._notes),
            scenarios=tuple(scenarios),
        )
        return replace(result, symptom=result.finding.symptom) if result.finding else result
