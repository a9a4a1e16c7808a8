"""Running a bundle again, and judging it afresh."""

from __future__ import annotations

from dataclasses import replace
from datetime import UTC, datetime

from ortstress.bundle.read import Bundle
from ortstress.bundle.revive import Where, revive
from ortstress.errors import UnsupportedError
from ortstress.hunt import Hunt
from ortstress.lab import Lab
from ortstress.machine import describe_environment
from ortstress.recurrence import EXPECTED_FAILURES
from ortstress.results import CaseResult, RunResult
from ortstress.wording import count

_DEFAULT_SECONDS_RANGE = (5.0, 120.0)
_FOLLOW_UP_SECONDS = 60.0


def replay(bundle: Bundle, where: Where, seconds: float | None, seed: int) -> RunResult:
    manifest, known = bundle.manifest, bundle.manifest.finding
    low, high = _DEFAULT_SECONDS_RANGE
    seconds = seconds or min(high, max(low, 3 * EXPECTED_FAILURES * (known.seconds_to_failure or 0)))
    started = datetime.now(UTC).isoformat(timespec="seconds")
    with Lab(where.runtime(bundle)) as lab:
        try:
            finding = revive(bundle, lab, where, seed)
        except UnsupportedError as error:
            environment = describe_environment(lab.inspect())
            case = CaseResult(manifest.name, where.provider(bundle).name, "unsupported", str(error))
        else:
            environment = finding.environment
            hunt = Hunt(
                finding.experiments,
                [finding.setup.scenario],
                threads=manifest.threads,
                gpus=len(environment.gpus),
                chosen_by_user=True,
                on_scenario=lambda activity: None,
            )
            hunt.spend(seconds, _FOLLOW_UP_SECONDS)
            case = _weighed(hunt.result(), EXPECTED_FAILURES * (known.calls_to_failure or 1))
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


def _weighed(case: CaseResult, needed: int) -> CaseResult:
    """We know how rare this failure is, so clean takes more than it would on an unknown model."""
    if case.verdict != "clean" or case.calls >= needed:
        return case
    reason = f"not seen in {count(case.calls, 'call')}, but at its known rate it takes {needed:,}; give more --time"
    return replace(case, verdict="inconclusive", reason=reason, excluded_rate=None)
