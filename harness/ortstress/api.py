"""The one function behind the command line, the pytest plugin and the Python API."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ortstress.cases.graphs.files import read_model
from ortstress.cases.in_memory import Model, as_words
from ortstress.cases.targets import resolve_targets
from ortstress.config.command import command_for
from ortstress.config.providers import find_provider
from ortstress.config.scenarios import select_scenarios
from ortstress.config.settings import Settings, check_settings
from ortstress.protocol.plan import Plan
from ortstress.results.keeping import Keeper
from ortstress.results.records import CaseResult, RunResult
from ortstress.results.store import new_run_folder
from ortstress.runtime.interpreters import choose_runtime
from ortstress.runtime.machine import describe_environment
from ortstress.runtime.pool import WorkerPool
from ortstress.search.budget import Budget
from ortstress.search.campaign import Campaign, Staff
from ortstress.search.experiments import Experiments
from ortstress.search.jobs import Job, plan_jobs
from ortstress.search.resuming import identity_of, resume
from ortstress.search.sources import any_is_private
from ortstress.search.subjects import prepare
from ortstress.search.sweep import sweep

if TYPE_CHECKING:
    from ortstress.followup.document import Documenter

PathText = str | os.PathLike[str]
Pairs = Mapping[str, Any] | Sequence[str]


def run(
    *targets: Model,
    op: str | Sequence[str] | None = None,
    shard: str | None = None,
    resume: bool | None = None,
    ep: str | Sequence[str] | None = None,
    time: float | str | None = None,
    threads: int | None = None,
    seed: int | None = None,
    scenario: str | Sequence[str] | None = None,
    inputs: PathText | Iterable[Any] | Callable[[], Iterable[Any]] | None = None,
    compare: PathText | Callable[[Any, Any], object] | None = None,
    allow_remote: bool | None = None,
    save_inputs: PathText | None = None,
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

    A target may also be ``"app.py:make"``, or that function or class itself; a web app, as
    ``"main.py:app"``; or the URL of a running service.
    No target and no ``op`` means the core set.

    Each keyword is the flag of ``ortstress run`` with the same name, and None is its default.
    Wrong usage or set-up raises ``SetupError``; a finding is a result, not an exception.
    """
    given = {name: value for name, value in locals().items() if name != "targets"}
    settings = check_settings(given)
    with as_words(targets) as words:
        return Run([(word, settings) for word in words], settings).execute()


class Silent:
    """An observer that shows nothing."""

    def started(self, result: RunResult, names: Sequence[str]) -> None:
        pass

    def resumed(self, folder: Path, cases: Sequence[CaseResult]) -> None:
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
        of_core_set: bool = False,
    ) -> None:
        """``of_core_set``: the targets are part of the core set."""
        self._asked, self._settings, self._bundles = asked, settings, bundles
        self._of_core_set = of_core_set
        self._observer = observer or Silent()
        self._documenter: Documenter | None = None
        self._keeper: Keeper | None = None
        self.jobs: list[Job] = []

    @property
    def result(self) -> RunResult | None:
        return self._keeper.result if self._keeper else None

    @property
    def folder(self) -> Path | None:
        return self._keeper.folder if self._keeper and self._keeper.folder.is_dir() else None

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
            self.jobs = plan_jobs(workers, providers, targets, settings)
            stack.callback(self._remove_folder_if_empty)
            keeper = self._sweep() if settings.op else self._campaign()
            keeper.result = replace(keeper.result, complete=True)
            self._save(now=True)
        return keeper.result

    def _begin(self, settings: Settings, budget: Budget, folder: Path | None = None) -> Keeper:
        started = datetime.now(UTC).isoformat(timespec="seconds")
        result = RunResult(
            environment=describe_environment(self.jobs[0].installation),
            started=started,
            seed=settings.seed,
            threads=settings.threads,
            time=budget.seconds,
            open_ended=budget.is_open_ended,
            command=command_for(self._words(), settings),
        )
        folder = folder or new_run_folder(settings.out, started, private=any_is_private(self.jobs))
        self._keeper = Keeper(folder, result)
        self._observer.started(result, [job.target.name for job in self.jobs])
        return self._keeper

    def _words(self) -> list[str]:
        return (
            [job.target.name for job in self.jobs] if self._of_core_set else [os.fspath(one) for one, _ in self._asked]
        )

    @property
    def _seconds(self) -> float | None:
        return self._settings.time if "time" in self._settings.model_fields_set else None

    @property
    def _staff(self) -> Staff:
        return Staff(prepare, self._document, self._observer, self._save)

    def _campaign(self) -> Keeper:
        budget = Budget.of_run(self._seconds, len(self.jobs))
        keeper = self._begin(self._settings, budget)
        Campaign(self.jobs, budget, self._staff).run()
        return keeper

    def _sweep(self) -> Keeper:
        settings, identity = self._settings, identity_of(self.jobs, self._words(), self._settings)
        earlier = resume(self.jobs, identity, settings)
        waiting = [job for job in self.jobs if not job.is_done]
        budget = Budget.of_sweep(self._seconds, len(waiting))
        if earlier:
            keeper = self._begin(settings.model_copy(update={"seed": earlier.seed}), budget, earlier.folder)
            self._observer.resumed(earlier.folder, earlier.done)
        else:
            keeper = self._begin(settings, budget)
        keeper.mark_as_unfinished(identity, earlier.lock if earlier else None)
        finished = False
        try:
            finished = sweep(waiting, budget, self._staff)
        finally:
            self._save(now=True)
            keeper.unmark(finished=finished)
        return keeper

    def _document(self, experiments: Experiments, plan: Plan, case: CaseResult) -> CaseResult:
        from ortstress.followup.document import Documenter  # Slow to load, and most runs find nothing.

        assert self._keeper is not None
        if not self._bundles:
            return case
        if self._documenter is None:
            self._documenter = Documenter(
                self._keeper.result.environment,
                self._keeper.folder,
                workarounds=self._settings.workarounds,
                one_for_each_cause=bool(self._settings.op),
            )
            self._documenter.first = {one.cause: one for one in self._keeper.result.cases[::-1] if one.bundle}
        self._save(now=True)
        return self._documenter(experiments, plan, case)

    def _save(self, *, now: bool = False) -> None:
        assert self._keeper is not None
        cases = [(job.result, job.is_done) for job in self.jobs if job.result]
        self._keeper.keep((case for case, _ in cases), (case for case, is_done in cases if is_done), now=now)

    def _remove_folder_if_empty(self) -> None:
        if self.folder is not None and not any(self.folder.iterdir()):
            self.folder.rmdir()
