"""Running a bundle again, and judging it afresh."""

from __future__ import annotations

from dataclasses import replace
from datetime import UTC, datetime

from ortstress.cases.prepare import LoadFailedError
from ortstress.errors import UnsupportedError
from ortstress.followup.bundle.read import Bundle
from ortstress.followup.bundle.revive import Where, revive
from ortstress.followup.bundle.write import Reproducer
from ortstress.followup.recurrence import EXPECTED_FAILURES
from ortstress.results.records import CaseResult, RunResult
from ortstress.runtime.machine import describe_environment
from ortstress.runtime.pool import WorkerPool
from ortstress.search.hunt import Hunt
from ortstress.wording import count

_DEFAULT_SECONDS_RANGE = (5.0, 120.0)
_FOLLOW_UP_SECONDS = 60.0


def replay(bundle: Bundle, where: Where, seconds: float | None, seed: int) -> RunResult:
    manifest, known = bundle.manifest, bundle.manifest.finding
    low, high = _DEFAULT_SECONDS_RANGE
    seconds = seconds or min(high, max(low, 3 * EXPECTED_FAILURES * (known.seconds_to_failure or 0)))
    started = datetime.now(UTC).isoformat(timespec="seconds")
    name, ep = manifest.name, where.provider(bundle).name
    with WorkerPool(where.runtime(bundle)) as workers:
        try:
            finding = revive(bundle, workers, where, seed)
        except UnsupportedError as error:
            case = CaseResult(name, ep, "unsupported", str(error))
        except LoadFailedError as error:
            symptom = error.failure.symptom
            load = replace(known, symptom=symptom, failure=error.failure)
            case = CaseResult(name, ep, "serial-fault", known.reason, symptom, scenarios=(load,))
        else:
            loads = CaseResult(name, ep, "clean", "the model loads; `ortstress run` tests its calls")
            case = loads if manifest.loading_fails else _hunted(finding, seconds)
        environment = describe_environment(workers.inspect())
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
    hunt = Hunt(
        finding.experiments,
        [finding.setup.scenario],
        threads=max(2, finding.setup.threads),  # One may be enough for the fault, but proves nothing clean.
        gpus=len(finding.environment.gpus),
        chosen_by_user=True,
        on_scenario=lambda activity: None,
    )
    hunt.spend(seconds, _FOLLOW_UP_SECONDS)
    return _weighed(hunt.result(), EXPECTED_FAILURES * (finding.result.calls_to_failure or 1))


def _weighed(case: CaseResult, needed: int) -> CaseResult:
    """We know how rare this failure is, so clean takes more than it would on an unknown model."""
    if case.verdict != "clean" or case.calls >= needed:
        return case
    reason = f"not seen in {count(case.calls, 'call')}, but at its known rate it takes {needed:,}; give more --time"
    return replace(case, verdict="inconclusive", reason=reason, excluded_rate=None)
