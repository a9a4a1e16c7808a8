"""What a run does for each finding: name the operator, try workarounds, write the bundle."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path

from ortstress.bundle.manifest import LOAD
from ortstress.bundle.write import Finding, file_stem, write_bundle
from ortstress.case import Case
from ortstress.experiments import Experiments, setup_for
from ortstress.graphs.files import read_model
from ortstress.graphs.walk import suspect_operator
from ortstress.hunt import Hunt
from ortstress.lab import Lab
from ortstress.providers import Provider
from ortstress.results import CaseResult, Environment, Workaround
from ortstress.scenarios import SCENARIOS
from ortstress.targets import Target
from ortstress.workarounds import try_workarounds
from ortstress.worker.evidence import Signature
from ortstress.worker.plan import Feeds, SessionSpec

_WORKAROUND_SECONDS = 8.0
#: A run installs nothing that it was not asked to.
_NEWEST_RELEASE = Workaround("the newest release", "untried", "`ortstress workarounds BUNDLE` installs and tries it")


class Documenter:
    def __init__(self, environment: Environment, folder: Path, *, workarounds: bool) -> None:
        self._environment, self._folder, self._workarounds = environment, folder, workarounds
        self._causes: set[tuple[object, ...]] = set()

    def __call__(self, hunt: Hunt, case: CaseResult) -> CaseResult:
        result = case.finding
        assert result is not None
        assert result.failure is not None
        loading_fails = result.name == LOAD
        setup = (
            setup_for(hunt.experiments.case, SCENARIOS["values"], 1) if loading_fails else hunt.setup_of(result.name)
        )
        model = read_model(Path(setup.session.model)).model
        case = replace(case, operator=result.failure.operator or (suspect_operator(model) if model else None))
        finding = Finding(hunt.experiments, setup, result, self._environment, case.operator)
        # One defect can fail many models of a sweep, and its workarounds are the same for all.
        # A hang on one thread would use up their time on the first.
        promising = case.verdict == "race" or not (loading_fails or case.symptom == "hang")
        if self._workarounds and promising and case.cause not in self._causes:
            self._causes.add(case.cause)
            finding = replace(finding, workarounds=(*try_workarounds(finding, _WORKAROUND_SECONDS), _NEWEST_RELEASE))
        case = replace(case, workarounds=finding.workarounds)
        destination = unused_path(self._folder / f"{file_stem(case.name)}-{file_stem(case.ep)}.zip")
        try:
            notes = write_bundle(finding, destination)
        except OSError as error:
            return replace(case, notes=(*case.notes, f"could not write the bundle {destination}: {error}"))
        return replace(case, bundle=str(destination), notes=(*case.notes, *notes))


def hunt_without_calls(lab: Lab, target: Target, provider: Provider, session: SessionSpec) -> Hunt:
    """All that there is to document of a model which crashes or hangs as it loads."""
    nothing, synthetic = Signature((), (), (), 0.0), not isinstance(target.source, Path)
    case = Case(target.name, provider, session, Feeds((), ()), nothing, lab.new_folder(), synthetic=synthetic)
    return Hunt(Experiments(lab, case, 0), [], threads=1, gpus=0, chosen_by_user=False, on_scenario=lambda _: None)


def unused_path(wanted: Path) -> Path:
    path, number = wanted, 1
    while path.exists():
        number += 1
        path = wanted.with_stem(f"{wanted.stem}-{number}")
    return path
