"""The hunt on one wrapper: its golden runs, both detectors, its sessions alone, and the remedies."""

from __future__ import annotations

import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from ortstress.cases.inputs.readers import natural_order
from ortstress.cases.saved_inputs import folder_for, save_inputs
from ortstress.cases.wrapper import open_wrapper
from ortstress.config.providers import find_provider
from ortstress.judge.blame import Usage, with_blame
from ortstress.judge.case import on_case
from ortstress.judge.exploration import seconds_to_finish
from ortstress.judge.unfailed import not_run, without_failure
from ortstress.judge.wrappers import (
    before_the_hunt,
    may_be_state,
    on_investigated,
    on_undecided_rounds,
    with_own_faults,
)
from ortstress.protocol.evidence import Evidence
from ortstress.protocol.plan import Plan, Scenario, SessionSpec
from ortstress.protocol.wrappers import MAX_SAMPLES, Function
from ortstress.results.records import CaseResult, ScenarioResult, Suspect
from ortstress.results.wrapper_notes import advice_on_state, doubts_about
from ortstress.search.campaign import FollowUp, Observer
from ortstress.search.hunt import FOLLOW_UP_SECONDS
from ortstress.search.investigation import investigate
from ortstress.search.jobs import Job
from ortstress.search.wrappers.experiments import WrapperExperiments
from ortstress.search.wrappers.remedies import try_remedies
from ortstress.search.wrappers.scenarios import wrapper_scenarios
from ortstress.search.wrappers.sessions import hunt_alone

#: Of the case's time: one pass of the golden runs, of which there are three, and the sessions alone.
_GOLDEN_SHARE, _SESSIONS_SHARE = 0.05, 0.2
#: Of what is left, for each scenario's first turn, and then for its second.
_TURNS = (
    *(("interleave", 0.6), ("cold", 0.15), ("values", 0.4), ("interleave-streams", 0.5), ("streams", 0.4)),
    *(("interleave", 0.8), ("interleave-streams", 0.8)),
)
_SHORTEST_TURN = 0.1
#: The first schedules are the likeliest, and are tried on any budget.
_SHORTEST_EXPLORING = 1.0
#: Only a schedule names the line, so one is looked for when the hammer was first.
_SECONDS_FOR_A_LINE = 10.0
#: The hammer seldom meets a window of one line, so the last few schedules are worth running over for.
_SECONDS_TO_FINISH = 3.0
_SECONDS_TO_FIND_STATE = 5.0


class WrapperHunt:
    def __init__(self, job: Job, seconds: float, observer: Observer, follow_up: FollowUp) -> None:
        self._job, self._seconds, self._observer, self._follow_up = job, seconds, observer, follow_up
        self._start, self._settings = time.monotonic(), job.target.settings
        self._say("preparing")
        assert isinstance(job.target.source, Function)
        wrapper, self._given = open_wrapper(job.workers, job.target.source, self._settings.inputs)
        self._experiments = WrapperExperiments(job.workers, wrapper, self._settings.seed, _GOLDEN_SHARE * seconds)
        self._session = SessionSpec(wrapper.scratch)
        self._begin()

    def _begin(self) -> None:
        self._golden = self._experiments.goldens
        scenarios = wrapper_scenarios(self._settings.scenario, self._golden)
        self._plans = {one.name: Plan(one, self._session, self._settings.threads) for one in scenarios}
        self._deciding = next(name for name in ("values", "streams", *self._plans) if name in self._plans)
        self._runs: dict[str, list[Evidence]] = {}
        self._settled: dict[str, ScenarioResult] = {}
        self._first_failure: float | None = None

    def run(self, on_finding: Callable[[CaseResult], None]) -> CaseResult:
        """``on_finding`` gets a finding before the slow part begins."""
        notes = self._saved_inputs()
        self._hunt(self._start)
        hides_state = not self._golden.stateful and any(map(may_be_state, self._settled.values()))
        if hides_state and self._experiments.finds_state(_SECONDS_TO_FIND_STATE):
            self._begin()
            self._hunt(time.monotonic())
        result = self._result(notes)
        if result.finding:
            on_finding(result)
        self._say("its sessions alone")
        each = _SESSIONS_SHARE * self._seconds / max(1, len(self._golden.sessions))
        dead_inputs, notebook = self._golden.dead_inputs, self._experiments.notebook
        sessions = [hunt_alone(self._job, one, dead_inputs, each, self._follow_up) for one in self._golden.sessions]
        usage = Usage(notebook.shares_a_session, dead_inputs, self._experiments.died_with_an_orphan)
        result = with_own_faults(with_blame(result, sessions, usage), notebook.own_faults)
        if result.blame != "onnxruntime" and result.verdict == "race" and self._settings.workarounds:
            self._say("remedies")
            assert result.finding is not None
            plan = replace(self._plans[result.finding.name], schedule=result.finding.schedule)
            result = replace(result, workarounds=tuple(try_remedies(self._experiments, plan, result.finding)))
        self._job.workers.retire_large_workers()
        return replace(result, seconds=time.monotonic() - self._start)

    def _say(self, activity: str) -> None:
        self._observer.working(self._job.target.name, activity)

    def _saved_inputs(self) -> list[str]:
        root, sessions = self._job.inputs_folder, self._golden.sessions
        if root is None:
            return []
        names = [one.name for one in sessions]
        names = [name if names.count(name) == 1 else f"{at}-{name}" for at, name in enumerate(names)]
        return [
            save_inputs(
                sorted(Path(one.feeds).glob("*.npz"), key=natural_order),
                folder_for(root, name, alone=len(sessions) == 1),
            )
            for name, one in zip(names, sessions, strict=True)
        ]

    def _settled_beforehand(self, plan: Plan) -> ScenarioResult | None:
        golden, conditions = self._golden, self._experiments.conditions
        return before_the_hunt(
            plan, golden.report, conditions, golden.disturbance, has_dead_inputs=bool(golden.dead_inputs)
        )

    def _hunt(self, start: float) -> None:
        if settled := self._settled_beforehand(self._plans[self._deciding]):
            self._first_failure, self._settled[self._deciding] = time.monotonic() - self._start, settled
            return
        deadline = start + self._seconds * (1 - _SESSIONS_SHARE * bool(self._golden.sessions))
        for name, share in (*_TURNS, (self._deciding, 1.0)):
            left, runs = deadline - time.monotonic(), self._runs.get(name, [])
            explored = runs[-1].exploration if runs else None
            is_done = name in self._settled or (explored and explored.finished) or (runs and left < _SHORTEST_TURN)
            if any(one.failure for one in self._settled.values()):
                break
            if name in self._plans and not is_done:
                explores = self._plans[name].scenario.detector == "interleave"
                self._take_turn(name, max(share * left, _SHORTEST_EXPLORING if explores else _SHORTEST_TURN))

        for name, plan in self._plans.items():
            explores = plan.scenario.detector == "interleave" and name in self._runs and name not in self._settled
            needed = seconds_to_finish(self._runs[name]) if explores else 0.0
            races = [one for one in self._settled.values() if one.verdict == "race"]
            if needed and races and not any(one.schedule for one in races):
                self._take_turn(name, _SECONDS_FOR_A_LINE)
            elif 0 < needed < _SECONDS_TO_FINISH and not self._settled:
                self._take_turn(name, 2 * _SECONDS_TO_FINISH)

    def _take_turn(self, name: str, seconds: float) -> None:
        self._say(name)
        plan, runs = self._plans[name], self._runs.setdefault(name, [])
        if settled := self._settled_beforehand(plan):
            self._settled[name] = settled
            return
        runs.append(self._experiments.run(plan, seconds, explored=runs[-1].exploration if runs else None))
        if runs[-1].failure:
            failed_after = time.monotonic() - self._start - (runs[-1].seconds - runs[-1].seconds_exposed)
            self._say(f"{name}: failed, running the control")
            if result := investigate(self._experiments, plan, runs, FOLLOW_UP_SECONDS):
                self._settled[name] = result = on_investigated(plan, result, runs)
                self._first_failure = self._first_failure or (failed_after if result.failure else None)

    def _scenario(self, scenario: Scenario) -> ScenarioResult:
        name, conditions = scenario.name, self._experiments.conditions
        if name in self._settled:
            return self._settled[name]
        if not self._runs.get(name):
            return not_run(name, settled=any(one.failure for one in self._settled.values()))
        conditions = replace(conditions, on_host=scenario.detector == "interleave")
        result = without_failure(self._plans[name], self._runs[name], self._golden.report, conditions)
        puts_in_order = scenario.detector == "hammer" and scenario.sharing == "shared"
        return on_undecided_rounds(result, self._experiments.notebook.undecided_rounds * puts_in_order)

    def _result(self, notes: list[str]) -> CaseResult:
        golden, notebook, seconds = self._golden, self._experiments.notebook, time.monotonic() - self._start
        scenarios = [self._scenario(plan.scenario) for plan in self._plans.values()]
        ep = find_provider(golden.sessions[0].spec.provider).name if golden.sessions else "cpu"
        case = on_case(
            self._job.target.name, ep, scenarios, ("values", "streams"), expected=self._plans, seconds=seconds
        )
        misuse = [Suspect(place, f"misuse: {what}") for what, place in notebook.misuse.items()]
        notes = [
            *notes,
            *(f"{one.reason} ({one.location})" for one in misuse if case.finding),
            *self._notes(ep),
            *doubts_about(case),
        ]
        return replace(
            case,
            first_failure_seconds=self._first_failure,
            stateful=golden.stateful,
            noise=notebook.noise,
            left_out=tuple(sorted(notebook.left_out)),
            suspects=() if case.finding else (*case.suspects, *misuse),
            location=case.location or (misuse[0].location if misuse and case.finding else None),
            notes=tuple(notes),
        )

    def _notes(self, ep: str) -> list[str]:
        golden, settings, notes = self._golden, self._settings, []
        if golden.stateful:
            notes.append(advice_on_state(golden))
        random = self._experiments.notebook.random_outputs
        for name in dict.fromkeys(one.name for one in golden.sessions if one.spec.model in random):
            notes.append(f"{name} has a random operator, so a feed that came again was given the same draw")
        if self._given == 1 and golden.samples > 1:
            notes.append(f"there was one sample, so {golden.samples - 1} more were derived from its arrays")
        elif 0 < golden.samples < self._given:
            why = f"the limit is {MAX_SAMPLES}" if golden.samples == MAX_SAMPLES else "more --time would allow more"
            notes.append(f"only the first {golden.samples} samples were used: {why}")
        asked = {find_provider(name).name for name in settings.ep} if "ep" in settings.model_fields_set else {ep}
        if settings.option or settings.ep_option or asked != {ep}:
            notes.append("your code opens its own sessions, so --ep, --option and --ep-option did not apply")
        return notes
