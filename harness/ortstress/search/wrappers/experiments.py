"""Running plans on the user's own callable."""

from __future__ import annotations

import time
from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import Path

from ortstress.cases.inputs.readers import natural_order
from ortstress.cases.saved_inputs import folder_for, save_inputs
from ortstress.cases.wrapper import accepted, open_wrapper, random_outputs, users_frames
from ortstress.config.providers import find_provider
from ortstress.config.settings import usable_cores
from ortstress.judge.blame import Usage, is_its_own, with_blame
from ortstress.judge.simulation import simulated_code, with_missing_waits
from ortstress.judge.steps import Conditions
from ortstress.judge.wrappers import (
    before_the_hunt,
    may_be_state,
    on_investigated,
    on_near_miss,
    on_turned_away,
    on_undecided_rounds,
    with_batch_shifts,
    with_own_faults,
)
from ortstress.protocol.evidence import Difference, Evidence, Failure, GoldenReport
from ortstress.protocol.plan import CAPABILITY, DEVICE_COUNT, Plan, Scenario, SessionSpec
from ortstress.protocol.requests import Experiment
from ortstress.protocol.wrappers import (
    MAX_SAMPLES,
    Address,
    Function,
    IsOnlyTiming,
    MakeWrapperGoldenRuns,
    Notebook,
    WrapperGolden,
)
from ortstress.results.records import SIMULATED_EP, CaseResult, ScenarioResult, Suspect
from ortstress.results.wrapper_notes import advice_on_state, doubts_about, on_batches, on_files, on_refusals
from ortstress.runtime.logs import first_python_frame
from ortstress.runtime.supervisor import Death
from ortstress.search.budget import Budget
from ortstress.search.detectors.asking import evidence_from
from ortstress.search.experiments import Experiments, FollowUp, GoldenRuns, Setting
from ortstress.search.jobs import Job
from ortstress.search.wrappers.missing_waits import hunt_on_the_simulated_device, waits_for_a_gpu
from ortstress.search.wrappers.scenarios import wrapper_scenarios
from ortstress.search.wrappers.sessions import device_of, hunt_alone, provider_of
from ortstress.worker.subjects.code.answers import allow_rounding

#: Of the case's time: one pass of the golden runs, of which there are three, and the sessions alone.
_GOLDEN_SHARE, _SESSIONS_SHARE = 0.05, 0.2
_SECONDS_TO_FIND_STATE = 5.0
#: For the sessions alone, once the code is known to have a fault of its own.
_SECONDS_BESIDE_A_FINDING = 2.0
_FILES_ARE_REMEMBERED = "calls failed once they had been removed"


class WrapperExperiments(Experiments):
    ends_at_any_finding = True

    def __init__(self, job: Job, make: Function | Address, seconds: float) -> None:
        super().__init__(job.workers, job.target.settings.seed)
        self._job, self.name, self.conditions = job, job.target.name, Conditions(usable_cores(), under_the_gil=True)
        self._wrapper, opened, self._given = open_wrapper(job.workers, make, job.target.settings, device_of(job))
        self._make, self.is_a_service = make, opened.is_a_service
        #: Single numbers that were wrong, and are known to be no timings.
        self._no_timings: set[tuple[str, ...]] = set()
        #: A worker crashed or hung while a destroyed session still had a callback of ``run_async`` to finish.
        self._died_with_an_orphan = False
        job.workers.at_exit.callback(self._remove_created_files)
        self._golden_seconds = _GOLDEN_SHARE * seconds
        self.goldens = self._golden_runs()
        if self.goldens.report.failure and self.notebook.created_files and not self.notebook.why_files_stay:
            self._keep_created_files()
        models = {one.spec.model: random_outputs(Path(one.spec.model)) for one in self.goldens.sessions}
        if random := {model: names for model, names in models.items() if names != ()}:
            replace(self.notebook, random_outputs=random, left_out=set(), noise={}).save(self._wrapper)
            self.goldens = self.goldens if self.goldens.report.failure else self._golden_runs()
        sessions = self.goldens.sessions
        providers = [provider_of(job, one) for one in sessions]
        self.ep = next((one.name for one in providers if one.is_simulated), providers[0].name if providers else "cpu")
        if waits_for_a_gpu(job, sessions):  # A schedule of Python's lines does not choose when the GPU gets there.
            self.conditions = replace(self.conditions, on_host=False)
        self.closing_seconds, self._saved = _SESSIONS_SHARE * seconds * bool(sessions), self._saved_inputs()

    def _remove_created_files(self) -> None:
        """A race may have left them damaged, and a second run must meet the cold start too."""
        notebook = self.notebook
        is_kept = notebook.why_files_stay not in ("", _FILES_ARE_REMEMBERED)  # They were dear to make.
        if not is_kept:
            replace(notebook, why_files_stay="").remove_created_files()

    def _keep_created_files(self) -> None:
        """The golden runs may have failed only because a library, which is not imported anew, remembers the files."""
        self.workers.discard_workers()
        self._remove_created_files()
        replace(self.notebook, why_files_stay=_FILES_ARE_REMEMBERED).save(self._wrapper)
        self.goldens = self._golden_runs()
        if self.goldens.report.failure:
            replace(self.notebook, why_files_stay="").save(self._wrapper)

    def scenarios(self, names: Sequence[str]) -> list[Scenario]:
        return wrapper_scenarios(names, self.goldens, is_a_service=self.is_a_service)

    def deciding(self) -> Collection[str]:
        """No schedule stops inside the writing of a file, so a cold start on disk must be hammered too."""
        notebook = self.notebook
        return "values", "streams", "fork", *["cold"] * bool(notebook.created_files and not notebook.why_files_stay)

    def expected(self, names: Sequence[str]) -> Collection[str]:
        return names

    def lay_out(self, scenario: Scenario, threads: int) -> Setting:
        return Setting(self, Plan(scenario, SessionSpec(self._wrapper.scratch), threads))

    def begin(self, plan: Plan) -> Setting:
        goldens, has_dead_inputs = self.goldens, bool(self.goldens.dead_inputs)
        settled = before_the_hunt(
            plan, goldens.report, self.conditions, goldens.disturbance, has_dead_inputs=has_dead_inputs
        )
        return Setting(self, plan, settled)

    def has_changed_its_mind(self, result: ScenarioResult) -> bool:
        """More orders may show that the callable is stateful."""
        if self.goldens.stateful or not may_be_state(result):
            return False
        goldens = self._golden_runs(_SECONDS_TO_FIND_STATE)
        self.goldens = goldens if goldens.stateful else self.goldens
        return goldens.stateful

    def _golden_runs(self, searching_seconds: float = 0.0) -> WrapperGolden:
        reply = self.workers.ask(MakeWrapperGoldenRuns(self._wrapper, self._golden_seconds, searching_seconds))
        if isinstance(reply, Death):
            report = GoldenReport(reply.events.calls, replace(self._failure_of(reply), in_golden_runs=True))
            reply = WrapperGolden(report, sessions=tuple(self.notebook.sessions.values()))
        return accepted(self.workers, reply)

    @property
    def notebook(self) -> Notebook:
        return Notebook.of(self._wrapper)

    def golden(self, session: SessionSpec) -> GoldenRuns:
        return GoldenRuns(self.goldens.report, str(self._wrapper.golden_file))

    def allow_rounding(self, difference: Difference) -> None:
        notebook = self.notebook
        allow_rounding(notebook, difference.name, difference.relative or 0.0)
        notebook.save(self._wrapper)

    def experiment(self, plan: Plan, seconds: float) -> Experiment:
        return Experiment(self._wrapper, plan, next(self._seeds), seconds)

    def carry_out(self, experiment: Experiment, *, fresh: bool) -> Evidence:
        while True:
            evidence = evidence_from(self.workers, experiment, fresh=fresh, failure_of=self._failure_of)
            if not (self._was_only_timing() and evidence.failure):
                return evidence

    def weighed(self, plan: Plan, result: ScenarioResult, runs: Sequence[Evidence]) -> ScenarioResult:
        puts_in_order = self.goldens.stateful and plan.scenario.sharing == "shared" and not result.switch_points
        notebook = self.notebook
        undecided = notebook.undecided_rounds if puts_in_order else 0
        result = on_undecided_rounds(on_investigated(plan, result, runs), undecided)
        if self.ep == SIMULATED_EP:
            result = simulated_code(result, notebook.unmodelled, notebook.device_doubts)
        return on_turned_away(on_near_miss(result, notebook.near_miss), notebook.turned_away)

    def _was_only_timing(self) -> bool:
        """Whether the first wrong answer of the last run is right after all. Its timings are left out from now on."""
        notebook = self.notebook
        if (doubt := notebook.doubt) is None:
            return False
        replace(notebook, doubt=None).save(self._wrapper)
        if doubt.parts in self._no_timings:
            return False
        reply = self.workers.ask(IsOnlyTiming(self._wrapper, doubt), fresh=True)
        if reply is not True:
            self._no_timings.add(doubt.parts)
        return reply is True

    def _failure_of(self, death: Death) -> Failure:
        notebook, stacks = self.notebook, users_frames(death.failure.stacks)
        failure = replace(death.failure, stacks=stacks, place=death.failure.place or first_python_frame(stacks))
        if trying := notebook.trying:
            failure = replace(failure, schedule=trying.schedule, steps=trying.steps, shared_state=trying.shared_state)
        self._died_with_an_orphan |= notebook.has_orphaned_callback
        replace(notebook, trying=None, has_orphaned_callback=False, doubt=None).save(self._wrapper)
        return failure

    def described(self, case: CaseResult, golden: GoldenReport, failed_on: Experiments | None) -> CaseResult:
        notebook = self.notebook
        misuse = [Suspect(place, f"misuse: {what}") for what, place in notebook.misuse.items()]
        repeated = [
            Suspect(place, f"{times} overlapping calls each opened {model}, which serial calls open once")
            for place, (model, times) in notebook.repeated_loads.items()
        ]
        misused = (f"{one.reason} ({one.location})" for one in misuse if case.finding)
        return replace(
            with_batch_shifts(case, notebook.batch_shifts),
            stateful=self.goldens.stateful,
            noise=notebook.noise,
            left_out=tuple(sorted(notebook.left_out)),
            suspects=() if case.finding else (*case.suspects, *misuse, *repeated),
            location=case.location or (misuse[0].location if misuse and case.finding else None),
            notes=(*self._saved, *misused, *self._notes(), *doubts_about(case, is_a_service=self.is_a_service)),
        )

    def concluded(self, case: CaseResult, follow_up: FollowUp) -> CaseResult:
        """Its sessions are tested without it, to tell whose fault a finding is."""
        start, recorded, dead_inputs = time.monotonic(), self.goldens.sessions, self.goldens.dead_inputs
        each = (self.closing_seconds or 0.0) / max(1, len(recorded))
        usage = Usage(self.notebook.shares_a_session, dead_inputs, self._died_with_an_orphan)
        if "time" in self._job.target.settings.model_fields_set:
            budget = Budget.of_wrapped_session(each)
        elif case.finding and is_its_own(case.finding, usage):  # The remedies wait for this, and no verdict does.
            budget = Budget(0.0, _SECONDS_BESIDE_A_FINDING / max(1, len(recorded)))
        else:
            budget = Budget.of_wrapped_session(None)
        sessions = [hunt_alone(self._job, one, dead_inputs, budget, follow_up) for one in recorded]
        blamed = with_own_faults(with_blame(case, sessions, usage), self.notebook.own_faults)
        if not blamed.finding and waits_for_a_gpu(self._job, recorded):
            simulated = hunt_on_the_simulated_device(self._job, self._anew, budget, follow_up)
            blamed = with_missing_waits(blamed, simulated)
        return replace(blamed, seconds=case.seconds + time.monotonic() - start)

    def _anew(self, job: Job, seconds: float, follow_up: FollowUp) -> Experiments:
        return WrapperExperiments(job, self._make, seconds)

    def _saved_inputs(self) -> list[str]:
        root, sessions = self._job.inputs_folder, self.goldens.sessions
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

    def _notes(self) -> list[str]:
        golden, settings, notes = self.goldens, self._job.target.settings, []
        if golden.stateful:
            notes.append(advice_on_state(golden))
        notes += [*on_batches(self.notebook), *on_refusals(golden), *on_files(self.notebook)]
        if settings.compare:
            notes.append(f"results that differed were judged by {Path(settings.compare).name}")
        random = self.notebook.random_outputs
        for name in dict.fromkeys(one.name for one in golden.sessions if one.spec.model in random):
            notes.append(f"{name} has a random operator, so a feed that came again was given the same draw")
        if self._given == 1 and golden.samples > 1:
            notes.append(f"there was one sample, so {golden.samples - 1} more were derived from its arrays")
        elif 0 < golden.samples < self._given:
            why = f"the limit is {MAX_SAMPLES}" if golden.samples == MAX_SAMPLES else "more --time would allow more"
            notes.append(f"only the first {golden.samples} samples were used: {why}")
        asked = {find_provider(name).name for name in settings.ep} if "ep" in settings.model_fields_set else {self.ep}
        if self.ep == SIMULATED_EP:
            notes.append("your code was given the outputs that the CPU provider computed")
        if settings.option or set(settings.ep_option) - {CAPABILITY, DEVICE_COUNT} or asked != {self.ep}:
            notes.append("your code opens its own sessions, so --ep, --option and --ep-option did not apply")
        return notes
