"""Running a bundle again, and judging it afresh."""

from __future__ import annotations

from dataclasses import replace
from datetime import UTC, datetime

from ortstress.cases.prepare import LoadFailedError
from ortstress.errors import UnsupportedError
from ortstress.followup.bundle.read import Bundle
from ortstress.followup.bundle.revive import Where, revive
from ortstress.followup.recurrence import FIRST_LOOK
from ortstress.followup.reproducer import Reproducer
from ortstress.judge.case import loading_case, on_case, unsupported_case
from ortstress.judge.golden import on_failed_load
from ortstress.judge.recurrence import on_replay
from ortstress.results.records import CaseResult, RunResult
from ortstress.runtime.installation import inspect
from ortstress.runtime.machine import describe_environment
from ortstress.runtime.pool import WorkerPool
from ortstress.search.hunt import Hunt

_DEFAULT_SECONDS_RANGE = (5.0, 120.0)


def replay(bundle: Bundle, where: Where, seconds: float | None, seed: int) -> RunResult:
    manifest, known = bundle.manifest, bundle.manifest.finding
    low, high = _DEFAULT_SECONDS_RANGE
    seconds = seconds or min(high, max(low, 3 * FIRST_LOOK * (known.seconds_to_failure or 0)))
    started = datetime.now(UTC).isoformat(timespec="seconds")
    name, ep = manifest.name, where.provider(bundle).name
    with WorkerPool(where.runtime(bundle)) as workers:
        try:
            finding = revive(bundle, workers, where, seed)
        except UnsupportedError as error:
            case = unsupported_case(name, ep, str(error))
        except LoadFailedError as error:
            case = on_case(name, ep, [on_failed_load(error.failure)])
        else:
            case = loading_case(name, ep) if manifest.loading_fails else _hunted(finding, seconds)
        environment = describe_environment(inspect(workers))
    if case.finding:
        case = replace(case, bundle=str(bundle.path), operator=manifest.operator)
    return RunResult(
        environment=environment,
        started=started,
        seed=seed,
        threads=manifest.threads,
        time=seconds,
        complete=True,
        cases=(case,),
    )


def _hunted(finding: Reproducer, seconds: float) -> CaseResult:
    threads = max(2, finding.plan.threads)  # One may be enough for the fault, but proves nothing clean.
    hunt = Hunt(
        finding.experiments,
        [finding.plan.scenario.name],
        threads=threads,
        required=[finding.plan.scenario.name],
        schedule=finding.plan.schedule,
    )
    hunt.spend(seconds)
    return on_replay(finding.result, hunt.result())
