"""The one function behind the command line, the pytest plugin and the Python API."""

from __future__ import annotations

import os
import shlex
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from ortstress.cases.graphs.files import read_model
from ortstress.cases.in_memory import Model, as_words
from ortstress.cases.targets import resolve_targets
from ortstress.config.providers import find_provider
from ortstress.config.scenarios import select_scenarios
from ortstress.config.settings import Settings, check_settings
from ortstress.protocol.plan import Plan
from ortstress.results.records import CaseResult, RunResult
from ortstress.results.store import new_run_folder, save_result
from ortstress.runtime.interpreters import choose_runtime
from ortstress.runtime.machine import describe_environment
from ortstress.runtime.pool import WorkerPool
from ortstress.search.campaign import Campaign
from ortstress.search.experiments import Experiments
from ortstress.search.jobs import Job, plan_jobs

PathText = str | os.PathLike[str]
Pairs = Mapping[str, Any] | Sequence[str]

#: Twenty models need longer than one.
_CORE_SET_SECONDS = 60.0


def run(
    *targets: Model,
    ep: str | Sequence[str] | None = None,
    time: float | str | None = None,
    threads: int | None = None,
    seed: int | None = None,
    scenario: str | Sequence[str] | None = None,
    inputs: PathText | Iterable[Mapping[str, Any]] | Callable[[], Iterable[Mapping[str, Any]]] | None = None,
    shape: Pairs | None = None,
    in_place: Pairs | None = None,
    custom_ops: PathText | Sequence[PathText] | None = None,
    option: Pairs | None = None,
    ep_option: Pairs | None = None,
    ort: str | None = None,
    python: PathText | None = None,
    out: PathText | None = None,
    workarounds: bool | None = None,
) -> RunResult:
    """Hunt for races in ``targets``: models as files, bytes or protos, or names and globs of the catalogue.

    No target means the core set.

    Each keyword is the flag of ``ortstress run`` with the same name, and None is its default.
    Wrong usage or set-up raises ``SetupError``; a finding is a result, not an exception.
    """
    given = {name: value for name, value in locals().items() if name != "targets"}
    settings = check_settings(given)
    with as_words(targets) as words:
        return Run([(word, settings) for word in words], settings).execute()


class Silent:
    """An observer that shows nothing."""

    def started(self, result: RunResult, cases: int) -> None:
        pass

    def working(self, case: str, activity: str) -> None:
        pass

    def calling(self, calls: int) -> None:
        pass

    def finished(self, result: CaseResult) -> None:
        pass


class Run:
    """``result`` holds the finished cases at every moment, also after ``execute`` was interrupted."""

    def __init__(
        self,
        asked: Sequence[tuple[PathText, Settings]],
        settings: Settings,
        observer: Silent | None = None,
        *,
        bundles: bool = True,
        slack: float | None = None,
        of_core_set: bool = False,
    ) -> None:
        """``slack`` is how far the run may overrun for a verdict. ``of_core_set``: the targets are part of that."""
        if not asked and "time" not in settings.model_fields_set:
            settings = settings.model_copy(update={"time": _CORE_SET_SECONDS})
        self._asked, self._settings, self._bundles = asked, settings, bundles
        self._slack, self._of_core_set = slack, of_core_set
        self._observer = observer or Silent()
        self._causes: set[tuple[object, ...]] = set()
        self.jobs: list[Job] = []
        self.result: RunResult | None = None
        self.folder: Path | None = None

    def execute(self, ready: WorkerPool | None = None) -> RunResult:
        """``ready`` is a pool whose worker has had a head start. It is used if it has the right runtime."""
        settings = self._settings
        providers = list({one.name: one for one in map(find_provider, settings.ep)}.values())
        targets = resolve_targets(self._asked, settings)
        if self._of_core_set:
            targets = [replace(target, of_core_set=True) for target in targets]
        for target in targets:
            select_scenarios(target.settings.scenario)
            if isinstance(target.source, Path) and len(targets) > 1:
                read_model(target.source)  # A bad file must not wait for the hunts before it.
        with ExitStack() as stack:
            runtime = choose_runtime(settings.ort, settings.python, providers)
            workers = ready if ready and ready.runtime == runtime else stack.enter_context(WorkerPool(runtime))
            workers.on_calls = self._observer.calling
            self.jobs = plan_jobs(workers, providers, targets)
            started = datetime.now(UTC).isoformat(timespec="seconds")
            self.folder = new_run_folder(settings.out, started)
            stack.callback(self._remove_folder_if_empty)
            self.result = RunResult(
                environment=describe_environment(self.jobs[0].installation),
                started=started,
                seed=settings.seed,
                threads=settings.threads,
                time=settings.time,
                command=_command(
                    [job.target.name for job in self.jobs]
                    if self._of_core_set
                    else [os.fspath(word) for word, _ in self._asked],
                    settings,
                ),
            )
            self._observer.started(self.result, len(self.jobs))
            follow_up = self._document if self._bundles else lambda experiments, plan, case: case
            Campaign(self.jobs, settings.time, self._observer, follow_up, self._save, slack=self._slack).run()
            self.result = replace(self.result, complete=True)
            self._save()
        return self.result

    def _document(self, experiments: Experiments, plan: Plan, case: CaseResult) -> CaseResult:
        from ortstress.followup.document import document  # Slow to load, and most runs find nothing.

        assert self.result is not None
        assert self.folder is not None
        # One defect can fail many models of a sweep, and its workarounds are the same for all.
        tried = self._causes if self._settings.workarounds else None
        return document(experiments, plan, case, self.result.environment, self.folder, tried)

    def _save(self) -> None:
        assert self.result is not None
        assert self.folder is not None
        self.result = replace(self.result, cases=tuple(job.result for job in self.jobs if job.result))
        try:
            save_result(self.folder, replace(self.result, problems=()))
            self.result = replace(self.result, problems=())
        except OSError as error:
            problem = f"could not write {self.folder}/result.json ({error.strerror}); it lacks the latest cases"
            self.result = replace(self.result, problems=(problem,))

    def _remove_folder_if_empty(self) -> None:
        if self.folder is not None and self.folder.is_dir() and not any(self.folder.iterdir()):
            self.folder.rmdir()
            self.folder = None


def _command(targets: Sequence[str], settings: Settings) -> str:
    words = ["ortstress", "run", *targets]
    for name, value in settings:
        flag = f"--{name.replace('_', '-')}"
        if name == "time":
            words += [flag, f"{value:g}s"]
        elif isinstance(value, dict):
            words += [word for key, text in value.items() for word in (flag, f"{key}={text}")] * (name != "inputs")
        elif isinstance(value, tuple) and name != "inputs":
            words += [word for item in value for word in (flag, str(item))]
        elif isinstance(value, str | os.PathLike | int) and name not in ("out", "workarounds"):
            words += [flag, str(value)]
    return shlex.join(words)
