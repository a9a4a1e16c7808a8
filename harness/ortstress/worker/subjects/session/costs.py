"""Measuring what a way of sharing costs: the hammer's calls are timed, and it pauses wherever memory is read."""

from __future__ import annotations

import contextlib
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np

from ortstress.protocol.evidence import Evidence
from ortstress.protocol.plan import API, INTRA_OP, SHARE
from ortstress.protocol.requests import Experiment, Measure
from ortstress.worker.engine.callers import Step
from ortstress.worker.engine.hammer import Hammer
from ortstress.worker.engine.rounds import Rounds
from ortstress.worker.engine.subject import blaming_the_subject
from ortstress.worker.heartbeat import Heartbeat
from ortstress.worker.ort.sessions import create_session
from ortstress.worker.subjects.session.subject import SessionSubject
from ortstress.worker.values.feed_files import load_feed

_LATENCY_QUANTILES = 201


def measure(request: Measure, heartbeat: Heartbeat, checkpoint: Callable[[str], None]) -> tuple[Evidence, ...]:
    barrier = threading.Barrier(len(request.experiments))

    def meet(moment: str) -> None:
        with contextlib.suppress(threading.BrokenBarrierError):
            if barrier.wait() == 0:
                checkpoint(moment)
            barrier.wait()

    def carry_out(experiment: Experiment) -> Evidence:
        try:
            return _Meter(_BrieflyWarmed(experiment, heartbeat), meet).measured()
        finally:
            barrier.abort()  # One that fails early must not keep the others waiting.

    with ThreadPoolExecutor(len(request.experiments)) as threads:
        others = threads.map(carry_out, request.experiments[1:])
        return carry_out(request.experiments[0]), *others


class _BrieflyWarmed(SessionSubject):
    def warming_steps(self) -> list[Step]:
        """One call each is enough to time a session, and memory should grow under the callers and not before."""
        return super().warming_steps()[:1]


class _Meter(Hammer):
    def __init__(self, subject: SessionSubject, checkpoint: Callable[[str], None]) -> None:
        super().__init__(subject, Rounds(subject, is_timed=True))
        self._checkpoint = checkpoint

    def measured(self) -> Evidence:
        evidence = self.run()
        latencies = [latency for caller in self.rounds.callers for latency in caller.latencies]
        quantiles = np.quantile(latencies, np.linspace(0, 1, _LATENCY_QUANTILES)).tolist() if latencies else ()
        return replace(evidence, latencies=tuple(quantiles))

    def lives(self) -> None:
        asked, sessions = self.subject.asked, []
        self.rounds.shares = self.subject.shares(len(self.rounds.callers))
        self._checkpoint("start")
        self._wake_runtime()
        self._checkpoint("baseline")
        for number in range(asked.plan.sessions):
            start = time.perf_counter()
            sessions.append(self.open(number, profile=asked.profile))
            self.rounds.add(load_seconds=time.perf_counter() - start)
            if not number:
                self._checkpoint("first session")
        self._checkpoint("all sessions")
        self.prepared(sessions)
        self._checkpoint("ready")
        self.life(sessions, profile=asked.profile, long=True, first_calls=asked.profile)
        self._checkpoint("peak")

    def _wake_runtime(self) -> None:
        """A process's first session pays for ORT's own tables and code, which are no cost of the arrangement."""
        plan = self.subject.asked.plan
        kept = (API, INTRA_OP, *([SHARE] if "thread-pool" in plan.session.shares else []))
        options = {key: value for key, value in plan.session.options.items() if key in kept}
        with blaming_the_subject():
            session = create_session(replace(plan.session, model=str(plan.other_model), options=options))
            session.run(None, load_feed(str(plan.other_feed)))
