"""A whole run: every job, within one budget."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Protocol

from ortstress.cases.prepare import LoadFailedError
from ortstress.config.scenarios import select_scenarios
from ortstress.errors import UnsupportedError
from ortstress.judge.case import on_case, unreached_case, unsupported_case
from ortstress.judge.golden import on_failed_load
from ortstress.protocol.plan import Plan, Scenario
from ortstress.results.records import LOAD, CaseResult
from ortstress.search.experiments import Experiments
from ortstress.search.hunt import FOLLOW_UP_SECONDS, Hunt, Need
from ortstress.search.jobs import Job
from ortstress.search.plans import plan_for

#: With several cases, each gets a first pass out of this share of the budget. The rest goes to those that need it.
_FIRST_PASS = 0.45
#: To reach a verdict, a run may overrun by this share of its budget, or by these seconds if that is more.
SLACK_SHARE, _SLACK_SECONDS = 0.1, 1.5
#: A failure's repeats and control may take this many times the case's own share, if that is more than is usual.
_FOLLOW_UP_FACTOR = 3
#: Once following up has taken a minute and half the budget, further failures get this much each.
_SHORT_FOLLOW_UP_SECONDS = 15.0
#: A later turn shorter than this is mostly set-up.
_SHORTEST_TURN = 0.4

#: A sweep gives each case so little time that only required scenarios are sure of a turn.
_IN_EVERY_SWEEP = ("interleave", "intra-op")

#: Does for a finding all that follows it, such as writing its bundle.
FollowUp = Callable[[Experiments, Plan, CaseResult], CaseResult]


class Observer(Protocol):
    def working(self, case: str, activity: str) -> None: ...
    def finished(self, result: CaseResult) -> None: ...


class Campaign:
    def __init__(
        self,
        jobs: Sequence[Job],
        seconds: float,
        observer: Observer,
        follow_up: FollowUp,
        on_change: Callable[[], None],
        *,
        slack: float | None = None,
    ) -> None:
        self._jobs, self._seconds = jobs, seconds
        self._slack = max(_SLACK_SECONDS, SLACK_SHARE * seconds) if slack is None else slack
        self._observer, self._follow_up, self._on_change = observer, follow_up, on_change
        self._start = time.monotonic()
        #: Time spent on following up failures, which comes on top of the budget.
        self.overtime = 0.0
        self._announced: dict[int, str] = {}

    def _left(self, share: float = 1.0) -> float:
        return share * self._seconds + self.overtime - (time.monotonic() - self._start)

    def run(self) -> None:
        """A first look at every case; then verdicts, strong verdicts and the rarer scenarios, as far as time goes."""
        alone = len(self._jobs) == 1
        for done, job in enumerate(self._jobs):
            if done and self._left() < -self._slack:
                seconds_for_all = (self._seconds - self._left()) / done * len(self._jobs)
                job.result = unreached_case(job.target.name, job.provider.name, seconds_for_all)
            else:
                self._first_turn(job, len(self._jobs) - done, 1.0 if alone else _FIRST_PASS)
            self._publish(job)
        self._reach_verdicts()
        self._meet(lambda standing: standing.to_finish)
        self._meet(lambda standing: standing.to_verdict)
        if not alone:
            self._meet(lambda standing: standing.to_goal)
            self._share_out_the_rest()
        for job in self._jobs:
            self._publish(job, final=True)

    def _first_turn(self, job: Job, cases_left: int, share: float) -> None:
        start, seconds = time.monotonic(), max(0.0, self._left(share)) / cases_left
        self._observer.working(job.target.name, "preparing")
        # Inputs are sized to the case's part of the whole budget, most of which comes in later turns.
        job.result = self._begin(job, max(0.0, self._left()) / cases_left)
        job.preparation_seconds = time.monotonic() - start
        slack = max(0.0, self._left() + self._slack) / cases_left - seconds
        self._turn(
            job, lambda hunt: hunt.spend(seconds - job.preparation_seconds, slack, first_look=share < 1), seconds
        )
        if job.result and job.result.finding:  # Its crashes may have begun while its inputs were tried.
            self.overtime += job.preparation_seconds

    def _reach_verdicts(self) -> None:
        """Each case by the quicker of two ways: enough overlapping calls, or every switch point."""
        ways: list[Need] = [lambda one: one.to_verdict, lambda one: one.to_finish * one.proves]
        while self._cheapest_step(
            [job for job in self._jobs if job.result and job.result.verdict != "clean"], ways, self._slack
        ):
            pass

    def _meet(self, need: Need) -> None:
        while self._cheapest_step(self._jobs, [need], 0.0):
            pass

    def _cheapest_step(self, jobs: Sequence[Job], needs: Sequence[Need], slack: float) -> bool:
        """The cheapest first, so that as many cases as possible get there. False when none is left or affordable."""
        costs = [(job.hunt.seconds_for(need), job, need) for job in jobs for need in needs if job.hunt]
        steps = [step for step in costs if 0 < step[0] <= self._left() + slack]
        if steps:
            cost, job, need = min(steps, key=lambda step: step[0])
            self._turn(job, lambda hunt: hunt.meet(need, self._left() + slack), cost)
            self._publish(job)
        return bool(steps)

    def _share_out_the_rest(self) -> None:
        waiting = [job for job in self._jobs if job.hunt and not job.hunt.over]
        waiting.sort(key=lambda job: -(job.result.excluded_rate or 0.0) if job.result else 0.0)
        for done, job in enumerate(waiting):
            if (left := self._left()) < _SHORTEST_TURN / 2:
                return
            seconds = min(left, max(_SHORTEST_TURN, left / (len(waiting) - done)))
            self._turn(job, lambda hunt: hunt.spend(seconds), seconds)  # noqa: B023 - called at once.
            self._publish(job)

    def _turn(self, job: Job, act: Callable[[Hunt], None], seconds: float) -> None:
        if (hunt := job.hunt) is None:
            return
        hunt.follow_up_seconds = max(FOLLOW_UP_SECONDS, _FOLLOW_UP_FACTOR * seconds)
        if self.overtime > max(FOLLOW_UP_SECONDS, self._seconds / 2):
            hunt.follow_up_seconds = _SHORT_FOLLOW_UP_SECONDS
        start, overtime_before, before = time.monotonic(), hunt.overtime, job.result
        act(hunt)
        job.result, followed_up = hunt.result(job.preparation_seconds), hunt.overtime - overtime_before
        if job.result.finding or any(one.out_of_memory for one in job.result.scenarios):
            # Waiting for its crashes and hangs must not starve the other cases.
            followed_up = max(followed_up, time.monotonic() - start - seconds)
        if finding := job.result.finding:
            if before is not None and before.finding == finding:
                kept = {key: getattr(before, key) for key in ("bundle", "operator", "notes", "workarounds")}
                job.result = replace(job.result, **kept)
            else:
                self._on_change()  # The finding is safe before the slow part begins.
                job.result = self._document(*hunt.setting_of(finding.name), job.result)
        self.overtime += followed_up
        job.workers.retire_large_workers()

    def _document(self, experiments: Experiments, plan: Plan, result: CaseResult) -> CaseResult:
        self._observer.working(result.name, "writing the bundle")
        start = time.monotonic()
        result = self._follow_up(experiments, plan, result)
        self.overtime += time.monotonic() - start
        return result

    def _publish(self, job: Job, *, final: bool = False) -> None:
        """A case whose figures later turns will change much is announced once it has had them, or at the end."""
        assert job.result is not None
        if not final:
            job.result = replace(job.result, stands_for=job.target.stands_for)
            self._on_change()
        pending = (
            job.hunt is not None
            and not job.result.finding
            and job.hunt.seconds_for(lambda standing: standing.to_goal + standing.to_finish)
        )
        if self._announced.get(id(job)) != job.result.verdict and (final or not pending):
            self._announced[id(job)] = job.result.verdict
            self._observer.finished(job.result)

    def _begin(self, job: Job, seconds: float) -> CaseResult | None:
        """Set up the job's hunt, or return the result of a case that cannot have one."""
        name, settings = job.target.name, job.target.settings
        try:
            case = job.prepare(seconds)
        except UnsupportedError as error:
            return unsupported_case(name, job.provider.name, str(error))
        except LoadFailedError as error:
            result = on_case(name, job.provider.name, [on_failed_load(error.failure)])
            plan = plan_for(error.case, Scenario(LOAD, "loading the model"), 1)
            return self._document(Experiments(job.workers, error.case, 0), plan, result) if result.finding else result
        job.hunt = Hunt(
            Experiments(job.workers, case, settings.seed, golden_seconds=min(0.25, 0.01 * seconds)),
            select_scenarios(settings.scenario),
            threads=settings.threads,
            required=settings.scenario or (_IN_EVERY_SWEEP if settings.op and job.provider.on_host else ()),
            on_scenario=lambda activity: self._observer.working(name, activity),
        )
        return None
