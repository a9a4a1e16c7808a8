"""A whole run: every target on every provider, within one budget."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Protocol

from ortstress.cases.case import Case
from ortstress.cases.prepare import LoadFailedError, prepare
from ortstress.cases.targets import Target
from ortstress.config.providers import Provider
from ortstress.config.scenarios import select_scenarios
from ortstress.errors import UnsupportedError
from ortstress.protocol.evidence import Signature
from ortstress.protocol.plan import Feeds, SessionSpec
from ortstress.results.records import CaseResult, ScenarioResult
from ortstress.runtime.pool import WorkerPool
from ortstress.search.experiments import Experiments
from ortstress.search.hunt import GRACE_SECONDS, Hunt

#: With several cases, each gets a first pass out of this share of the budget. The rest goes to those that need it.
_FIRST_PASS = 0.7
#: Past this share of the budget, no case overruns its time to reach a verdict.
_LATEST = 1.2
#: What one failure's repeats and control may take: at least this, or this many times the case's own share.
_FOLLOW_UP_SECONDS, _FOLLOW_UP_FACTOR = 60.0, 3
#: Once following up has taken as long as the whole budget, further failures get this much each.
_SHORT_FOLLOW_UP_SECONDS = 15.0
#: A later turn shorter than this is mostly set-up.
_SHORTEST_TURN = 0.4


class Observer(Protocol):
    def working(self, case: str, activity: str) -> None: ...
    def finished(self, result: CaseResult) -> None: ...


@dataclass
class Job:
    """One target on one provider."""

    target: Target
    provider: Provider
    workers: WorkerPool
    options: dict[str, str]
    hunt: Hunt | None = None
    preparation_seconds: float = 0.0
    result: CaseResult | None = None


class Campaign:
    def __init__(
        self,
        jobs: Sequence[Job],
        seconds: float,
        gpus: int,
        observer: Observer,
        follow_up: Callable[[Hunt, CaseResult], CaseResult],
        on_change: Callable[[], None],
    ) -> None:
        self._jobs, self._seconds, self._gpus = jobs, seconds, gpus
        self._observer, self._follow_up, self._on_change = observer, follow_up, on_change
        self._start = time.monotonic()
        self._overtime = 0.0

    def _left(self, share: float = 1.0) -> float:
        return share * self._seconds + self._overtime - (time.monotonic() - self._start)

    def run(self) -> None:
        share = _FIRST_PASS if len(self._jobs) > 1 else 1.0
        for done, job in enumerate(self._jobs):
            self._turn(job, max(0.0, self._left(share)) / (len(self._jobs) - done))
        waiting = sorted((job for job in self._jobs if job.hunt and not job.hunt.over), key=_neediest_first)
        for done, job in enumerate(waiting if share < 1 else ()):
            left = self._left()
            if left < _SHORTEST_TURN / 2:
                break
            assert job.hunt is not None
            fair = max(_SHORTEST_TURN, left / (len(waiting) - done), job.hunt.seconds_to_a_verdict())
            self._turn(job, min(left, fair))

    def _turn(self, job: Job, seconds: float) -> None:
        start, before = time.monotonic(), job.result
        if job.hunt is None:
            self._observer.working(job.target.name, "preparing")
            job.result = self._begin(job, seconds)
            job.preparation_seconds = time.monotonic() - start
        if job.hunt is not None:
            allowed = max(_FOLLOW_UP_SECONDS, _FOLLOW_UP_FACTOR * seconds)
            if self._overtime > max(_FOLLOW_UP_SECONDS, self._seconds / 2):
                allowed = _SHORT_FOLLOW_UP_SECONDS
            overtime_before = job.hunt.overtime
            # Many small overruns must not add up to a large one.
            grace = GRACE_SECONDS if len(self._jobs) == 1 or self._left(_LATEST) > -GRACE_SECONDS else 0.0
            job.hunt.spend(seconds - (time.monotonic() - start), allowed, grace)
            followed_up = job.hunt.overtime - overtime_before
            if job.hunt.result().finding:  # Waiting for its crashes and hangs must not starve the other cases.
                followed_up = max(followed_up, time.monotonic() - start - seconds)
            self._overtime += followed_up
            job.result = job.hunt.result(job.preparation_seconds)
            if job.result.finding:
                self._document(job, before)
            job.workers.retire_if_large()
        assert job.result is not None
        self._on_change()
        if before is None or before.verdict != job.result.verdict:
            self._observer.finished(job.result)

    def _document(self, job: Job, before: CaseResult | None) -> None:
        assert job.hunt is not None
        assert job.result is not None
        if before is not None and before.finding == job.result.finding:
            kept = {key: getattr(before, key) for key in ("bundle", "operator", "notes", "workarounds")}
            job.result = replace(job.result, **kept)
            return
        self._on_change()  # The finding is safe before the slow part begins.
        self._observer.working(job.target.name, "writing the bundle")
        start = time.monotonic()
        job.result = self._follow_up(job.hunt, job.result)
        self._overtime += time.monotonic() - start

    def _begin(self, job: Job, seconds: float) -> CaseResult | None:
        """Set up the job's hunt, or return the result of a case that cannot have one."""
        name, settings = job.target.name, job.target.settings
        try:
            case = prepare(job.workers, job.target, job.provider, job.options, seconds)
        except UnsupportedError as error:
            return CaseResult(name, job.provider.name, "unsupported", str(error))
        except LoadFailedError as error:
            reason = "loading the model fails on one thread"
            load = ScenarioResult("load", "serial-fault", reason, error.failure.symptom, 1, failure=error.failure)
            result = CaseResult(name, job.provider.name, "serial-fault", reason, load.symptom, scenarios=(load,))
            return self._follow_up(_hunt_without_calls(job, error.session), result)
        job.hunt = Hunt(
            Experiments(job.workers, case, settings.seed, golden_seconds=min(0.5, 0.05 * seconds)),
            select_scenarios(settings.scenario),
            threads=settings.threads,
            gpus=self._gpus,
            chosen_by_user=bool(settings.scenario),
            on_scenario=lambda activity: self._observer.working(name, activity),
        )
        return None


def _hunt_without_calls(job: Job, session: SessionSpec) -> Hunt:
    """All that there is to document of a model which crashes or hangs as it loads."""
    workers, target, provider = job.workers, job.target, job.provider
    nothing, synthetic = Signature((), (), (), 0.0), not isinstance(target.source, Path)
    case = Case(target.name, provider, session, Feeds((), ()), nothing, workers.new_folder(), synthetic=synthetic)
    return Hunt(Experiments(workers, case, 0), [], threads=1, gpus=0, chosen_by_user=False, on_scenario=lambda _: None)


def _neediest_first(job: Job) -> tuple[bool, float]:
    """Cases that more time would settle, then the least tested."""
    assert job.hunt is not None
    assert job.result is not None
    return not job.hunt.seconds_to_a_verdict(), -(job.result.excluded_rate or 0.0)
