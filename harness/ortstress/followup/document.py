"""What a run does for each finding: name the operator, try workarounds, write the bundle."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path

from ortstress.cases.graphs.files import read_model
from ortstress.cases.graphs.walk import suspect_operator
from ortstress.followup.bundle.write import file_stem, write_bundle
from ortstress.followup.reproducer import Reproducer
from ortstress.followup.workarounds import try_workarounds
from ortstress.protocol.plan import Plan
from ortstress.results.records import LOAD, CaseResult, Environment, Workaround
from ortstress.search.experiments import Experiments

_WORKAROUND_SECONDS = 8.0
#: A run installs nothing that it was not asked to.
_NEWEST_RELEASE = Workaround("the newest release", "untried", "`ortstress workarounds BUNDLE` installs and tries it")


def document(
    experiments: Experiments,
    plan: Plan,
    case: CaseResult,
    environment: Environment,
    folder: Path,
    tried: set[tuple[object, ...]] | None,
) -> CaseResult:
    """``tried`` collects the causes whose workarounds are known; with None, no workaround is tried."""
    result = case.finding
    assert result is not None
    assert result.failure is not None
    loading_fails = result.name == LOAD
    model = read_model(Path(plan.session.model)).model
    case = replace(case, operator=result.failure.operator or (suspect_operator(model) if model else None))
    finding = Reproducer(experiments, plan, result, environment, case.operator)
    # A hang on one thread would use up their time on the first.
    promising = case.verdict == "race" or not (loading_fails or case.symptom == "hang")
    if tried is not None and promising and case.cause not in tried:
        tried.add(case.cause)
        finding = replace(finding, workarounds=(*try_workarounds(finding, _WORKAROUND_SECONDS), _NEWEST_RELEASE))
    case = replace(case, workarounds=finding.workarounds)
    destination = unused_path(folder / f"{file_stem(case.name)}-{file_stem(case.ep)}.zip")
    try:
        notes = write_bundle(finding, destination)
    except OSError as error:
        return replace(case, notes=(*case.notes, f"could not write the bundle {destination}: {error}"))
    return replace(case, bundle=str(destination), notes=(*case.notes, *notes))


def unused_path(wanted: Path) -> Path:
    path, number = wanted, 1
    while path.exists():
        number += 1
        path = wanted.with_stem(f"{wanted.stem}-{number}")
    return path
