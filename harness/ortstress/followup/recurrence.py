"""Is the same failure still there? Shrinking, workarounds and bisecting all ask this of a changed experiment."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

from ortstress.judge.stats import excluded_rate
from ortstress.protocol.evidence import Evidence, Failure
from ortstress.results.records import ScenarioResult
from ortstress.search.experiments import Experiments, Setup
from ortstress.wording import count, one_in

#: Absence means something once the failure would have shown this many times: the chance of a miss is then 1 in 3,000.
EXPECTED_FAILURES = 8


@dataclass(frozen=True)
class Recurrence:
    #: "same", "other" (it fails in another way), "absent", or "unproven" (too few calls to say so).
    outcome: Literal["same", "other", "absent", "unproven"]
    evidence: Evidence

    def describe(self) -> str:
        evidence, failure = self.evidence, self.evidence.failure
        if failure is None:
            bound = one_in(excluded_rate(evidence.calls))
            return f"not seen in {count(evidence.calls, 'call')}, which excludes a rate above {bound}"
        where = "on one thread" if failure.in_golden_runs else f"within {count(evidence.calls_to_failure or 1, 'call')}"
        return f"{failure.symptom} {where}"


def same_failure(original: ScenarioResult, seen: Failure) -> bool:
    known = original.failure
    assert known is not None
    if seen.symptom != known.symptom or (original.verdict == "race" and seen.in_golden_runs):
        return False
    if known.difference and seen.difference:
        return (known.difference.kind == "input-changed") == (seen.difference.kind == "input-changed")
    return known.operator == seen.operator


def look_for(
    original: ScenarioResult, experiments: Experiments, setup: Setup, *, least: float, most: float, linger: float = 0.0
) -> Recurrence:
    """Hunt for ``least`` seconds, and on up to ``most`` while the calls are too few for absence to mean anything."""
    needed = EXPECTED_FAILURES * (original.calls_to_failure or 1)
    if original.verdict == "serial-fault":
        setup = setup.control()
    evidence = experiments.run(setup, least, linger=linger)
    if not evidence.failure and evidence.calls < needed and most > least:
        evidence = experiments.run(setup, most - least, calls=needed, linger=linger)
    if evidence.failure:
        return Recurrence("same" if same_failure(original, evidence.failure) else "other", evidence)
    return Recurrence("absent" if evidence.calls >= needed else "unproven", evidence)
