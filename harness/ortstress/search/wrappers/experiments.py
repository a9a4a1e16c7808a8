"""Running plans on one wrapper."""

from __future__ import annotations

import itertools
import time
from dataclasses import replace
from pathlib import Path

from ortstress.cases.wrapper import accepted, random_outputs, users_frames
from ortstress.config.settings import usable_cores
from ortstress.judge.steps import Conditions
from ortstress.protocol.evidence import Difference, Events, Evidence, Failure, GoldenReport
from ortstress.protocol.plan import Plan, SessionSpec
from ortstress.protocol.schedules import Exploration
from ortstress.protocol.wrappers import (
    CallWrapper,
    IsOnlyTiming,
    MakeWrapperGoldenRuns,
    Notebook,
    Wrapper,
    WrapperGolden,
)
from ortstress.runtime.logs import first_python_frame
from ortstress.runtime.pool import WorkerPool
from ortstress.runtime.supervisor import Death
from ortstress.search.experiments import GoldenRuns
from ortstress.worker.subjects.code.answers import allow_rounding


class WrapperExperiments:
    """As ``Experiments``, which is all that the investigation of a failure needs."""

    def __init__(self, workers: WorkerPool, wrapper: Wrapper, seed: int, golden_seconds: float) -> None:
        self._workers, self._wrapper, self._seeds = workers, wrapper, itertools.count(seed)
        # Python runs one thread at a time, so calls that take turns within a call are all the overlap there is.
        self.conditions = Conditions(max(2, usable_cores()), on_host=False)
        #: Single numbers that were wrong, and are known to be no timings.
        self._no_timings: set[tuple[str, ...]] = set()
        #: A worker crashed or hung while a destroyed session still had a callback of ``run_async`` to finish.
        self.died_with_an_orphan = False
        self._golden_seconds = golden_seconds
        self.goldens = self._golden_runs()
        models = {one.spec.model: random_outputs(Path(one.spec.model)) for one in self.goldens.sessions}
        if random := {model: names for model, names in models.items() if names != ()}:
            replace(self.notebook, random_outputs=random, left_out=set(), noise={}).save(wrapper)
            self.goldens = self.goldens if self.goldens.report.failure else self._golden_runs()

    def finds_state(self, seconds: float) -> bool:
        """Whether more orders show that the callable is stateful. They are its golden runs from then on."""
        if (goldens := self._golden_runs(seconds)).stateful:
            self.goldens = goldens
        return goldens.stateful

    def _golden_runs(self, searching_seconds: float = 0.0) -> WrapperGolden:
        reply = self._workers.ask(MakeWrapperGoldenRuns(self._wrapper, self._golden_seconds, searching_seconds))
        if isinstance(reply, Death):
            report = GoldenReport(reply.events.calls, replace(self._failure_of(reply), in_golden_runs=True))
            reply = WrapperGolden(report, sessions=tuple(self.notebook.sessions.values()))
        return accepted(self._workers, reply)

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
        request = CallWrapper(self._wrapper, plan, next(self._seeds), seconds, enough, explored, copies, repeats)
        evidence = self._evidence(request, fresh=fresh)
        while self._was_only_timing() and evidence.failure:
            evidence = self._evidence(request, fresh=fresh)
        return evidence

    def _evidence(self, request: CallWrapper, *, fresh: bool) -> Evidence:
        start = time.monotonic()
        reply = self._workers.ask(request, fresh=fresh)
        wall = time.monotonic() - start
        if isinstance(reply, Death):
            reply = Evidence.of_failure(self._failure_of(reply), reply.events, max(0.0, wall - reply.silent_seconds))
        return replace(accepted(self._workers, reply), fresh_worker=fresh, wall_seconds=wall)

    def _was_only_timing(self) -> bool:
        """Whether the first wrong answer of the last run is right after all. Its timings are left out from now on."""
        notebook = self.notebook
        if (doubt := notebook.doubt) is None:
            return False
        replace(notebook, doubt=None).save(self._wrapper)
        if doubt.parts in self._no_timings:
            return False
        reply = self._workers.ask(IsOnlyTiming(self._wrapper, doubt), fresh=True)
        if reply is not True:
            self._no_timings.add(doubt.parts)
        return reply is True

    def _failure_of(self, death: Death) -> Failure:
        notebook, stacks = self.notebook, users_frames(death.failure.stacks)
        failure = replace(death.failure, stacks=stacks, place=death.failure.place or first_python_frame(stacks))
        if trying := notebook.trying:
            failure = replace(failure, schedule=trying.schedule, steps=trying.steps, shared_state=trying.shared_state)
        self.died_with_an_orphan |= notebook.has_orphaned_callback
        replace(notebook, trying=None, has_orphaned_callback=False, doubt=None).save(self._wrapper)
        return failure
