"""Running plans on one wrapper."""

from __future__ import annotations

import itertools
import time
from dataclasses import replace

from ortstress.cases.wrapper import accepted, users_frames
from ortstress.config.settings import usable_cores
from ortstress.judge.steps import Conditions
from ortstress.protocol.evidence import Difference, Events, Evidence, GoldenReport
from ortstress.protocol.plan import Plan, SessionSpec
from ortstress.protocol.schedules import Exploration
from ortstress.protocol.wrappers import CallWrapper, MakeWrapperGoldenRuns, Notebook, Wrapper, WrapperGolden
from ortstress.runtime.pool import WorkerPool
from ortstress.runtime.supervisor import Death
from ortstress.search.experiments import GoldenRuns
from ortstress.worker.wrappers.answers import allow_rounding


class WrapperExperiments:
    """As ``Experiments``, which is all that the investigation of a failure needs."""

    def __init__(self, workers: WorkerPool, wrapper: Wrapper, seed: int, golden_seconds: float) -> None:
        self._workers, self._wrapper, self._seeds = workers, wrapper, itertools.count(seed)
        # Python runs one thread at a time, so calls that take turns within a call are all the overlap there is.
        self.conditions = Conditions(max(2, usable_cores()), on_host=False)
        reply = workers.ask(MakeWrapperGoldenRuns(wrapper, golden_seconds))
        if isinstance(reply, Death):
            reply = WrapperGolden(GoldenReport(reply.events.calls, replace(reply.failure, in_golden_runs=True)))
        self.goldens = accepted(workers, reply)

    @property
    def notebook(self) -> Notebook:
        return Notebook.of(self._wrapper)

    def golden(self, session: SessionSpec) -> GoldenRuns:
        return GoldenRuns(self.goldens.report, str(self._wrapper.golden_file))

    def allow_rounding(self, difference: Difference) -> None:
        notebook = self.notebook
        allow_rounding(notebook, difference.name, difference.relative or 0.0)
        notebook.save(self._wrapper)

    def run(
        self,
        plan: Plan,
        seconds: float,
        *,
        enough: Events | None = None,
        fresh: bool = False,
        explored: Exploration | None = None,
        copies: bool = False,
        repeats: bool = True,
    ) -> Evidence:
        start = time.monotonic()
        request = CallWrapper(self._wrapper, plan, next(self._seeds), seconds, enough, explored, copies, repeats)
        reply = self._workers.ask(request, fresh=fresh)
        wall = time.monotonic() - start
        if isinstance(reply, Death):
            reply = self._of_death(reply, max(0.0, wall - reply.silent_seconds))
        return replace(accepted(self._workers, reply), fresh_worker=fresh, wall_seconds=wall)

    def _of_death(self, death: Death, seconds: float) -> Evidence:
        notebook, failure = self.notebook, replace(death.failure, stacks=users_frames(death.failure.stacks))
        if trying := notebook.trying:
            failure = replace(failure, schedule=trying.schedule, steps=trying.steps, shared_state=trying.shared_state)
            replace(notebook, trying=None).save(self._wrapper)
        return Evidence.of_failure(failure, death.events, seconds)
