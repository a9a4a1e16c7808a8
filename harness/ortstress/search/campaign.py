"""A whole run: every job, within one budget."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Protocol

from ortstress.judge.case import unreached_case
from ortstress.results.records import CaseResult
from ortstress.search.budget import Budget, CaseStanding, next_slice
from ortstress.search.experiments import Experiments, FollowUp
from ortstress.search.hunt import Hunt
from ortstress.search.jobs import Job

#: A sweep gives each case so little time that only required scenarios are sure of a slice.
_IN_EVERY_SWEEP = ("interleave", "intra-op")


class Observer(Protocol):
    def working(self, case: str, activity: str) -> None: ...
    def finished(self, result: CaseResult) -> None: ...


@dataclass(frozen=True)
class Staff:
    """Those whom a campaign hands its other work to."""

    #: Prepares a job for about so many seconds of hunting; or gives the result of one that cannot be hunted.
    prepare: Callable[[Job, float, FollowUp], Experiments | CaseResult]
    follow_up: FollowUp
    observer: Observer
    on_change: Callable[[], None] = lambda: None


class Campaign:
    def __init__(self, jobs: Sequence[Job], budget: Budget, staff: Staff) -> None:
        self._jobs, self._budget, self._staff, self._start = jobs, budget, staff, time.monotonic()
        #: Time spent on following up failures, which comes on top of the budget.
        self.overtime = 0.0
        self._standings = [CaseStanding()] * len(jobs)
        self._announced: dict[int, str] = {}

    def _spent(self) -> float:
        kept_back = sum(job.hunt.experiments.closing_seconds or 0.0 for job in self._jobs if job.hunt)
        return time.monotonic() - self._start - self.overtime + kept_back * (not self._budget.is_open_ended)

    def run(self) -> None:
        while given := next_slice(self._standings, self._budget, self._spent()):
            job = self._jobs[given.case]
            if given.scenario is None:
                self._begin(job, given.seconds)
            else:
                self._take_slice(job, given.scenario, given.seconds)
            standing = job.hunt.standing(job.result, job.preparation_seconds) if job.hunt else CaseStanding(())
            self._standings[given.case] = standing
            scenarios = standing.scenarios or ()
            is_pending = any(
                one.to_goal or one.to_finish or ((one.required or one.decides) and not one.slices) for one in scenarios
            )
            is_pending |= job.hunt is not None and (
                job.hunt.experiments.closing_seconds is not None or not standing.has_verdict
            )
            self._publish(job, is_pending=is_pending)
        begun = sum(standing.scenarios is not None for standing in self._standings)
        for job in self._jobs[begun:]:
            job.result = unreached_case(job.target.name, job.provider.name, self._spent() / begun * len(self._jobs))
        for job in self._jobs:
            if job.hunt and job.result and not job.result.finding:
                job.result = job.hunt.experiments.concluded(job.result, self._staff.follow_up)
            self._publish(job, is_pending=False)

    def _begin(self, job: Job, seconds: float) -> None:
        name, settings, start = job.target.name, job.target.settings, time.monotonic()
        self._staff.observer.working(name, "preparing")
        job.workers.retire_large_workers()
        prepared = self._staff.prepare(job, seconds, self._staff.follow_up)
        job.preparation_seconds = time.monotonic() - start
        if isinstance(prepared, CaseResult):
            job.result = prepared
            self.overtime += job.preparation_seconds * bool(prepared.finding)
            return
        job.hunt = Hunt(
            prepared,
            settings.scenario,
            threads=settings.threads,
            required=settings.scenario or (_IN_EVERY_SWEEP if settings.op and job.provider.on_host else ()),
            on_scenario=lambda activity: self._staff.observer.working(name, activity),
        )
        job.result = job.hunt.result(job.preparation_seconds) if job.hunt.over else None

    def _take_slice(self, job: Job, scenario: int, seconds: float) -> None:
        hunt = job.hunt
        assert hunt is not None
        start, overtime_before, before = time.monotonic(), hunt.overtime, job.result
        hunt.take_slice(scenario, seconds, self._budget.follow_up_seconds(self.overtime, seconds))
        job.result, followed_up = hunt.result(job.preparation_seconds), hunt.overtime - overtime_before
        finding = job.result.finding
        if finding and before is not None and before.finding == finding:
            kept = {key: getattr(before, key) for key in ("bundle", "operator", "notes", "workarounds")}
            job.result = replace(job.result, **kept)
        elif finding or any(one.out_of_memory for one in job.result.scenarios):
            # Waiting for its crashes and hangs must not starve the other cases. They may have begun with its inputs.
            followed_up = max(followed_up, time.monotonic() - start - seconds) + job.preparation_seconds * (not before)
            if finding:
                self._staff.on_change()  # The finding is safe before the slow part begins.
                if job.target.is_a_wrapper:  # A model's line waits for the name of its operator and its bundle.
                    self._publish(job, is_pending=False)
                self._follow_up(job, hunt, job.result, finding.name)
        self.overtime += followed_up

    def _follow_up(self, job: Job, hunt: Hunt, result: CaseResult, scenario: str) -> None:
        self._staff.observer.working(result.name, "following up the finding")
        start = time.monotonic()
        result = hunt.experiments.concluded(result, self._staff.follow_up)
        job.result = self._staff.follow_up(*hunt.setting_of(scenario), result)
        self.overtime += time.monotonic() - start

    def _publish(self, job: Job, *, is_pending: bool) -> None:
        """A case whose figures later slices will change much is announced once it has had them, or at the end."""
        if job.result is None:
            return
        job.result = replace(job.result, stands_for=job.target.stands_for)
        self._staff.on_change()
        if self._announced.get(id(job)) != job.result.verdict and (job.result.finding or not is_pending):
            self._announced[id(job)] = job.result.verdict
            self._staff.observer.finished(job.result)
