"""The one function behind the command line, the pytest plugin and the Python API."""

from __future__ import annotations

import os
import shlex
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path
from time import monotonic
from typing import TYPE_CHECKING, Any

from ortstress.cases.graphs.files import read_model
from ortstress.cases.in_memory import Model, as_words
from ortstress.cases.targets import resolve_targets
from ortstress.config.providers import find_provider
from ortstress.config.scenarios import select_scenarios
from ortstress.config.settings import Settings, check_settings
from ortstress.protocol.plan import Plan
from ortstress.protocol.wrappers import Function
from ortstress.results.records import CaseResult, RunResult
from ortstress.results.store import new_run_folder, save_result
from ortstress.results.unfinished import Unfinished, take_over
from ortstress.runtime.interpreters import choose_runtime
from ortstress.runtime.machine import describe_environment
from ortstress.runtime.pool import WorkerPool
from ortstress.search.campaign import Campaign
from ortstress.search.experiments import Experiments
from ortstress.search.jobs import Job, plan_jobs
from ortstress.search.sweep import SECONDS_PER_CASE, sweep
from ortstress.search.wrappers.hunt import WrapperHunt

if TYPE_CHECKING:
    from ortstress.followup.document import Documenter

PathText = str | os.PathLike[str]
Pairs = Mapping[str, Any] | Sequence[str]

#: Twenty models need longer than one.
_CORE_SET_SECONDS = 60.0
#: A result with so many cases that it takes this long to write is written only after this many times as much work.
_SLOW_SAVE_SECONDS, _WORK_PER_SAVE = 0.02, 50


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

    A target may also be ``"app.py:make"``, or that function or class itself.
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

    def started(self, result: RunResult, cases: int) -> None:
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
        slack: float | None = None,
        of_core_set: bool = False,
    ) -> None:
        """``slack`` is how far the run may overrun for a verdict. ``of_core_set``: the targets are part of that."""
        if not asked and not settings.op and "time" not in settings.model_fields_set:
            settings = settings.model_copy(update={"time": _CORE_SET_SECONDS})
        self._asked, self._settings, self._bundles = asked, settings, bundles
        self._slack, self._of_core_set = slack, of_core_set
        self._observer = observer or Silent()
        self._documenter: Documenter | None = None
        self._unfinished: Unfinished | None = None
        self._next_save = 0.0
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
            self.jobs = plan_jobs(workers, providers, targets, settings)
            stack.callback(self._remove_folder_if_empty)
            if settings.op:
                self._sweep()
            else:
                self._begin(settings, settings.time)
                each = settings.time / len(self.jobs)
                if models := self._after_the_wrappers(self.jobs, each):
                    Campaign(
                        models, each * len(models), self._observer, self._document, self._save, slack=self._slack
                    ).run()
            assert self.result is not None
            self.result = replace(self.result, complete=True)
            self._save(now=True)
        return self.result

    def _begin(self, settings: Settings, seconds: float, folder: Path | None = None) -> None:
        started = datetime.now(UTC).isoformat(timespec="seconds")
        self.folder = folder or new_run_folder(settings.out, started)
        self.result = RunResult(
            environment=describe_environment(self.jobs[0].installation),
            started=started,
            seed=settings.seed,
            threads=settings.threads,
            time=seconds,
            command=self._command(settings),
        )
        self._observer.started(self.result, len(self.jobs))

    def _sweep(self) -> None:
        """It goes on with an earlier one that the same command began, on the same build."""
        settings, is_limited = self._settings, "time" in self._settings.model_fields_set
        only_ours = (
            not any(isinstance(job.target.source, Path | Function) for job in self.jobs) and not settings.custom_ops
        )
        seed = settings.seed if "seed" in settings.model_fields_set else 0
        build = (self.jobs[0].installation, describe_environment(self.jobs[0].installation).ortstress)
        identity = repr((self._command(settings.model_copy(update={"seed": seed, "time": 1})), build))
        earlier = take_over(settings.out, identity) if settings.resume and only_ours else None
        stored = (
            {(one.name, one.ep): one for one in earlier[1].cases if (one.name, one.ep) in earlier[2]} if earlier else {}
        )
        for job in self.jobs:
            job.result = stored.get((job.target.name, job.provider.name))
            job.is_done = job.result is not None
            if earlier:
                job.target = replace(
                    job.target, settings=job.target.settings.model_copy(update={"seed": earlier[1].seed})
                )
        waiting = [job for job in self.jobs if not job.is_done]
        seconds = settings.time if is_limited else SECONDS_PER_CASE * len(waiting)
        settings = settings.model_copy(update={"seed": earlier[1].seed}) if earlier else settings
        self._begin(settings, seconds, earlier[0].folder if earlier else None)
        assert self.folder is not None
        self._unfinished = earlier[0] if earlier else Unfinished(self.folder, identity)
        if stored:
            self._observer.resumed(self.folder, list(stored.values()))
        finished = False
        try:
            waiting = self._after_the_wrappers(waiting, settings.time)
            finished = sweep(waiting, seconds, self._observer, self._document, self._save, is_limited=is_limited)
        finally:
            self._save(now=True)
            self._unfinished.close(finished=finished)
            self._unfinished = None

    def _after_the_wrappers(self, jobs: Sequence[Job], seconds_each: float) -> list[Job]:
        """Hunts those, and returns the others."""
        wrappers = [job for job in jobs if isinstance(job.target.source, Function)]
        for job in wrappers:

            def keep(result: CaseResult, job: Job = job) -> None:
                job.result = result
                self._save(now=True)

            keep(result := WrapperHunt(job, seconds_each, self._observer, self._document).run(keep))
            self._observer.finished(result)
        return [job for job in jobs if not isinstance(job.target.source, Function)]

    def _command(self, settings: Settings) -> str:
        named = [job.target.name for job in self.jobs] if self._of_core_set else [word for word, _ in self._asked]
        return _command([os.fspath(word) for word in named], settings)

    def _document(self, experiments: Experiments, plan: Plan, case: CaseResult) -> CaseResult:
        from ortstress.followup.document import Documenter  # Slow to load, and most runs find nothing.

        assert self.result is not None
        assert self.folder is not None
        if not self._bundles:
            return case
        if self._documenter is None:
            self._documenter = Documenter(
                self.result.environment,
                self.folder,
                workarounds=self._settings.workarounds,
                one_for_each_cause=bool(self._settings.op),
            )
            self._documenter.first = {one.cause: one for one in self.result.cases[::-1] if one.bundle}
        self._save(now=True)
        return self._documenter(experiments, plan, case)

    def _save(self, *, now: bool = False) -> None:
        assert self.result is not None
        assert self.folder is not None
        self.result, start = (
            replace(self.result, cases=tuple(job.result for job in self.jobs if job.result)),
            monotonic(),
        )
        if start < self._next_save and not now:
            return
        try:
            save_result(self.folder, replace(self.result, problems=()))
            self.result = replace(self.result, problems=())
            if self._unfinished:
                self._unfinished.note((job.target.name, job.provider.name) for job in self.jobs if job.is_done)
        except OSError as error:
            problem = f"could not write {self.folder}/result.json ({error.strerror}); it lacks the latest cases"
            self.result = replace(self.result, problems=(problem,))
        if (took := monotonic() - start) > _SLOW_SAVE_SECONDS:
            self._next_save = monotonic() + _WORK_PER_SAVE * took

    def _remove_folder_if_empty(self) -> None:
        if self.folder is not None and self.folder.is_dir() and not any(self.folder.iterdir()):
            self.folder.rmdir()
            self.folder = None


def _command(targets: Sequence[str], settings: Settings) -> str:
    words = ["ortstress", "run", *targets]
    for name, value in settings:
        flag = f"--{name.replace('_', '-')}"
        if name == "time":  # For a sweep, only one that was given is a deadline.
            words += [flag, f"{value:g}s"] if not settings.op or name in settings.model_fields_set else []
        elif isinstance(value, dict):
            words += [word for key, text in value.items() for word in (flag, f"{key}={text}")] * (name != "inputs")
        elif isinstance(value, tuple) and name != "inputs":
            words += [word for item in value for word in (flag, str(item))]
        elif isinstance(value, str | os.PathLike | int) and name not in ("out", "workarounds", "resume", "save_inputs"):
            words += [flag, str(value)]
    return shlex.join(words)
