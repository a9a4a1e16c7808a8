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
from ortstress.search.model_experiments import ModelExperiments

_WORKAROUND_SECONDS = 8.0
#: A run installs nothing that it was not asked to.
_NEWEST_RELEASE = Workaround("the newest release", "untried", "`ortstress workarounds BUNDLE` installs and tries it")


class Documenter:
    """One defect can fail many models of a run. Its workarounds are the same for all, and one bundle may do."""

    def __init__(self, environment: Environment, folder: Path, *, workarounds: bool, one_for_each_cause: bool) -> None:
        self._environment, self._folder = environment, folder
        self._workarounds, self._one_for_each_cause = workarounds, one_for_each_cause
        #: The first case of each cause.
        self.first: dict[tuple[object, ...], CaseResult] = {}

    def __call__(self, experiments: Experiments, plan: Plan, case: CaseResult) -> CaseResult:
        if not isinstance(experiments, ModelExperiments):  # A bundle would hold the user's code, so there is none.
            is_theirs = case.verdict == "race" and case.blame != "onnxruntime" and self._workarounds
            tried = (
                try_workarounds(experiments, plan, case.finding, _WORKAROUND_SECONDS)
                if is_theirs and case.finding
                else ()
            )
            return replace(case, workarounds=tried or case.workarounds)
        case = replace(case, operator=_operator_at_fault(experiments, plan, case))
        first = self.first.get(case.cause)
        if first and first.bundle and first.name != case.name and self._one_for_each_cause:
            note = f"it fails as {first.name} does, whose bundle this is; run it alone for its own"
            return replace(case, bundle=first.bundle, notes=(*case.notes, note))
        workarounds = self._workarounds and first is None
        case = _document(experiments, plan, case, self._environment, self._folder, workarounds=workarounds)
        self.first.setdefault(case.cause, case)
        return case


def _operator_at_fault(experiments: ModelExperiments, plan: Plan, case: CaseResult) -> str | None:
    assert case.finding is not None
    assert case.finding.failure is not None
    model, subject = read_model(Path(plan.session.model)).model, experiments.case.subject
    only_subject = subject[0] if len(subject) == 1 and experiments.case.is_of_kernels else None
    return case.finding.failure.operator or only_subject or (suspect_operator(model) if model else None)


def _document(
    experiments: ModelExperiments,
    plan: Plan,
    case: CaseResult,
    environment: Environment,
    folder: Path,
    *,
    workarounds: bool,
) -> CaseResult:
    result = case.finding
    assert result is not None
    loading_fails = result.name == LOAD
    finding = Reproducer(experiments, plan, result, environment, case.operator)
    # A hang on one thread would use up their time on the first.
    promising = case.verdict == "race" or not (loading_fails or case.symptom == "hang")
    if workarounds and promising:
        finding = replace(
            finding, workarounds=(*try_workarounds(experiments, plan, result, _WORKAROUND_SECONDS), _NEWEST_RELEASE)
        )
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
