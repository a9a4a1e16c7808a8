"""Writing a finding's bundle."""

from __future__ import annotations

import json
import re
import shutil
import zipfile
from collections.abc import Sequence
from dataclasses import asdict, replace
from pathlib import Path, PureWindowsPath

from ortstress.cases.case import Case
from ortstress.cases.graphs.files import read_model, stage
from ortstress.cases.graphs.weights import export_weights
from ortstress.followup.bundle.device import copy_device
from ortstress.followup.bundle.issue import issue_text, summary
from ortstress.followup.bundle.manifest import MANIFEST, Manifest
from ortstress.followup.bundle.modules import copy_imported_modules
from ortstress.followup.bundle.node import node_text
from ortstress.followup.bundle.privacy import Scrubber, strip_annotations, with_plain_weight_names
from ortstress.followup.bundle.script import DERIVED, OTHER_FEED, OTHER_MODEL, repro_script
from ortstress.followup.bundle.trust import remember_as_own
from ortstress.followup.bundle.tryout import try_script
from ortstress.followup.reproducer import Reproducer
from ortstress.protocol.plan import Plan
from ortstress.results.records import LOAD, ScenarioResult
from ortstress.results.store import replacing
from ortstress.runtime.interpreters import write_bare_package
from ortstress.runtime.native import native_library
from ortstress.wording import size
from ortstress.worker.native import building
from ortstress.worker.values.expected import lessons_beside

GITHUB_ATTACHMENT_BYTES = 25 * 1000 * 1000
#: Weights barely compress, and gigabytes of them take minutes to find that out.
_COMPRESS_BELOW = 64 << 20


def file_stem(name: str) -> str:
    return re.sub(r"[^A-Za-z0-9.]+", "-", re.sub(r"\.(onnx|ort)\b", "", name)).strip("-.")[:80] or "model"


def write_bundle(
    finding: Reproducer, destination: Path, *, try_it: bool = True, own: bool = True, private: bool = False
) -> list[str]:
    """Returns what its finder should know before sending it. What came from a stranger is not ``own``."""
    experiments, plan = finding.experiments, replace(finding.plan, schedule=finding.result.schedule)
    case, workers = experiments.case, experiments.workers
    folder = workers.new_folder()
    libraries = [Path(path) for path in (*plan.session.custom_ops, *filter(None, [plan.session.plugin_library]))]
    places = [workers.scratch, workers.runtime.python.parents[1], Path(plan.session.model).parent]
    scrubber = Scrubber([*places, *(library.parent for library in libraries)])
    golden = experiments.golden(plan.session) if finding.result.name != LOAD else None
    case = _only_the_feeds_used(case, plan, keep_all=finding.result.verdict != "race")
    manifest = _gather(finding, case, scrubber, folder)
    failure = manifest.finding.failure
    assert failure is not None

    def write_script(scripted: Plan) -> None:
        script = repro_script(manifest, summary(manifest, plan), case, scripted, golden)
        _write_texts(folder, {"repro.py": script})
        copy_imported_modules(script, folder)

    write_script(plan)
    if plan.schedule and (interleaver := native_library("interleave")):
        shutil.copyfile(interleaver, folder / "libinterleave.so")
        shutil.copytree(building.INTERLEAVER_SOURCES, folder / "libinterleave")
    if plan.session.simulator:
        copy_device(Path(plan.session.simulator), Path(lessons_beside(golden.expected)) if golden else None, folder)
    if workers.runtime.library:
        write_bare_package(folder / "bare")
    texts = {
        "requirements.txt": "\n".join(manifest.requirements()),
        "logs/ort.log": failure.log,
        "logs/stacks.txt": failure.stacks,
    }
    _write_texts(folder, texts)
    members = _members(folder)  # Before the script runs, and perhaps leaves caches here.
    if try_it:
        workers.discard_workers()
        tried = try_script(folder, workers.runtime, plan, write_script, race=finding.result.verdict == "race")
        manifest = replace(manifest, reproduction=tried)
    reports = {"ISSUE.md": issue_text(manifest, plan), MANIFEST: json.dumps(asdict(manifest), indent=1)}
    _write_texts(folder, reports)
    with (
        replacing(destination, private=private) as partial,
        zipfile.ZipFile(partial, "w", strict_timestamps=False) as archive,
    ):
        for name in (*reports, *members):
            small = (folder / name).stat().st_size < _COMPRESS_BELOW
            archive.write(folder / name, name, zipfile.ZIP_DEFLATED if small else zipfile.ZIP_STORED)
    if own:
        remember_as_own(destination)
    binaries = (*manifest.custom_ops, *filter(None, [manifest.plugin_library]))
    revealing = [name for name in binaries if scrubber.occurs_in((folder / name).read_bytes())]
    shutil.rmtree(folder, ignore_errors=True)
    return _advice(manifest, destination, revealing)


def _only_the_feeds_used(case: Case, plan: Plan, *, keep_all: bool) -> Case:
    feeds, scenario = case.feeds, plan.scenario
    invalid = feeds.invalid if scenario.meanwhile == "invalid-input" else ()
    if keep_all or scenario.inputs != "values":
        return replace(case, feeds=replace(feeds, invalid=invalid))
    files = tuple(feeds.files[number] for number in feeds.values)
    return replace(case, feeds=replace(feeds, files=files, values=tuple(range(len(files))), shapes=(), invalid=invalid))


def _gather(finding: Reproducer, case: Case, scrubber: Scrubber, folder: Path) -> Manifest:
    """Copy the model, the feeds and the libraries into ``folder``, and describe them."""
    session = finding.plan.session
    source = with_plain_weight_names(read_model(Path(session.model)))
    if source.model is not None:
        strip_annotations(source.model)
    model = stage(source, folder, source.model)

    def copy(paths: Sequence[str], pattern: str) -> tuple[str, ...]:
        names = [pattern.format(number=number, name=Path(path).name) for number, path in enumerate(paths)]
        for path, name in zip(paths, names, strict=True):
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(path, folder / name)
        return tuple(names)

    for path, name in ((finding.plan.other_model, OTHER_MODEL), (finding.plan.other_feed, OTHER_FEED)):
        if path:
            shutil.copyfile(path, folder / name)
    if "initializers" in session.shares:
        export_weights(session.model, folder / f"{DERIVED}.npz")
    own_plugin = session.plugin_library if not case.provider.plugin_module else None
    used = case.feeds.files
    result = scrubber.finding(finding.result)
    return Manifest(
        name=case.name if case.synthetic else PureWindowsPath(case.name).name,
        ep=case.provider.name,
        provider=session.provider,
        environment=finding.environment,
        finding=_renumbered(result, finding.experiments.case.feeds.files, used),
        operator=finding.operator,
        threads=finding.plan.threads,
        options=scrubber.options(session.options, case.folder),
        provider_options=scrubber.options(session.provider_options, case.folder),
        model=model.name,
        inputs=copy(used, "inputs/{number}.npz"),
        invalid_inputs=copy(case.feeds.invalid, "invalid-inputs/{number}.npz"),
        custom_ops=copy(session.custom_ops, "custom-ops/{number}/{name}"),
        plugin_library=copy([own_plugin], "plugin/{name}")[0] if own_plugin else None,
        values=case.feeds.values,
        shapes=case.feeds.shapes,
        in_place=case.feeds.in_place,
        random_outputs=case.feeds.random_outputs,
        on_bare_library=finding.experiments.workers.runtime.library is not None,
        node=scrubber.text(
            node_text(source.model, finding.result, finding.operator, finding.experiments.case.feeds.files)
        ),
        holds_user_data=not case.synthetic,
        remaining=finding.remaining,
        workarounds=tuple(replace(one, evidence=scrubber.text(one.evidence)) for one in finding.workarounds),
    )


def _renumbered(result: ScenarioResult, before: Sequence[str], after: Sequence[str]) -> ScenarioResult:
    """So that "input 3" in the report is ``inputs/3.npz``."""
    assert result.failure is not None
    numbers: dict[int | None, int] = {old: after.index(file) for old, file in enumerate(before) if file in after}
    failure = result.failure
    renumbered = replace(failure, input=numbers.get(failure.input), answers_input=numbers.get(failure.answers_input))
    return replace(result, failure=renumbered)


def _write_texts(folder: Path, texts: dict[str, str]) -> None:
    for name, text in texts.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(text.rstrip("\n") + "\n" if text else "", encoding="utf-8", errors="replace")


def _members(folder: Path) -> list[str]:
    return [path.relative_to(folder).as_posix() for path in sorted(folder.rglob("*")) if path.is_file()]


def _advice(manifest: Manifest, bundle: Path, telling_libraries: Sequence[str]) -> list[str]:
    notes = []
    if tried := manifest.reproduction:
        serially = {True: "; it shows with --serial too", False: ", and not with --serial", None: ""}[
            tried.shown_serially
        ]
        notes.append(f"the bundle's repro.py showed the failure in {tried.shown} of {tried.runs} runs{serially}")
    if bundle.stat().st_size > GITHUB_ATTACHMENT_BYTES:
        notes.append(
            f"at {size(bundle.stat().st_size)} the bundle exceeds GitHub's 25 MB; `ortstress shrink` cuts it down"
        )
    if manifest.holds_user_data:
        notes.append(
            "the bundle holds your weights and inputs; `ortstress shrink BUNDLE --random-data` replaces both, "
            "and checks that the failure survives"
        )
    notes += [f"{name} has paths of this machine compiled in; strip it before sending" for name in telling_libraries]
    return notes
