"""What a run does for each finding: name the operator, try workarounds, write the bundle."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path

from ortstress.bundle.write import Finding, file_stem, write_bundle
from ortstress.graphs.files import read_model
from ortstress.graphs.walk import suspect_operator
from ortstress.hunt import Hunt
from ortstress.results import CaseResult, Environment
from ortstress.workarounds import try_workarounds

_WORKAROUND_SECONDS = 8.0


class Documenter:
    def __init__(self, environment: Environment, folder: Path, *, workarounds: bool) -> None:
        self._environment, self._folder, self._workarounds = environment, folder, workarounds
        self._causes: set[tuple[object, ...]] = set()

    def __call__(self, hunt: Hunt, case: CaseResult) -> CaseResult:
        result = case.finding
        assert result is not None
        assert result.failure is not None
        setup = hunt.setup_of(result.name)
        model = read_model(Path(setup.session.model)).model
        case = replace(case, operator=result.failure.operator or (suspect_operator(model) if model else None))
        finding = Finding(hunt.experiments, setup, result, self._environment, case.operator)
        # One defect can fail many models of a sweep, and its workarounds are the same for all.
        if self._workarounds and case.verdict == "race" and case.cause not in self._causes:
            self._causes.add(case.cause)
            finding = replace(finding, workarounds=try_workarounds(finding, _WORKAROUND_SECONDS))
        case = replace(case, workarounds=finding.workarounds)
        destination = unused_path(self._folder / f"{file_stem(case.name)}-{file_stem(case.ep)}.zip")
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
