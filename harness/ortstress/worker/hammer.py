"""The one run loop. It works in rounds: the threads are released together, make their calls, and end."""

from __future__ import annotations

import contextlib
import functools
import itertools
import math
import os
import random
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from time import perf_counter
from typing import Any

from ortstress.worker import mishaps, schedule
from ortstress.worker.answers import Answers, InputGuard
from ortstress.worker.calls import Call, Caller, make_call
from ortstress.worker.disturbances import Setting, make_disturbance
from ortstress.worker.evidence import Evidence, Failure
from ortstress.worker.feed_files import load_feed
from ortstress.worker.lanes import Lane, Mishap, Step
from ortstress.worker.plan import Plan, SessionSpec
from ortstress.worker.profiles import count_overlapped, count_split, end_profile
from ortstress.worker.pulse import Pulse
from ortstress.worker.sessions import create_session
from ortstress.worker.turns import Turns

#: Long enough that starting threads costs little, short enough that a changed input is noticed soon.
_ROUND_SECONDS = 0.25
#: The profiler is slow and keeps every event, so it sees only the first calls.
_PROFILED_CALLS = 48
_PROFILED_EVENTS = 6000

Script = Iterator[tuple[Sequence[Call], Sequence[Step]]]


class _OrtError(Exception):
    """ORT raised outside a checked call: in making a session, say."""


def hammer(plan: Plan, pulse: Pulse) -> Evidence:
    return _Hammer(plan, pulse).run()


class _Hammer:
    def __init__(self, plan: Plan, pulse: Pulse) -> None:
        self.plan, self.scenario, self.pulse = plan, plan.scenario, pulse
        self.answers = Answers.load(plan.golden).loosened() if plan.loose else Answers.load(plan.golden)
        self.rng = random.Random(plan.seed)
        self.group = plan.feeds.group(self.scenario.inputs)
        used = {*self.group, *plan.feeds.values} if self.scenario.age != "warm" else set(self.group)
        feeds = {number: load_feed(plan.feeds.files[number]) for number in used}
        self.guard = InputGuard(feeds)
        self.steps = {number: Step(number, feed, self.answers.checker(number)) for number, feed in feeds.items()}
        self.turn: contextlib.AbstractContextManager[Any] = contextlib.nullcontext()
        if plan.take_turns or plan.locked:
            self.turn = Turns() if plan.take_turns else threading.Lock()
        callers = 1 if self.scenario.one_caller else plan.threads
        self.lanes = [Lane(thread, self.turn, self._note) for thread in range(callers)]
        self.shares = schedule.share_out(self.group, callers)
        self.mishap: Mishap | None = None
        self.failure: Failure | None = None
        self.evidence = Evidence()
        self.start = self.deadline = self.round_end = math.inf

    def run(self) -> Evidence:
        self.pulse.expect(self.plan.threads * max(self.answers.slowest_call, self.answers.load_seconds))
        self.pulse.count_calls = lambda: sum(lane.finished_calls() for lane in self.lanes)
        rounds = self._warm_rounds() if self.scenario.age == "warm" else self._cold_rounds()
        next_input_check = 0.0
        try:
            for _ in rounds:
                over = self._is_over()
                if over or self.mishap or perf_counter() > next_input_check:
                    self._review()
                    next_input_check = perf_counter() + _ROUND_SECONDS / 2
                if over or perf_counter() > self.deadline:
                    break
        except _OrtError as error:
            self._mark_failure()
            self.failure = self.failure or mishaps.raised(error)
        self._review()
        seconds = perf_counter() - self.start if self.start < math.inf else 0.0
        failures = max(sum(lane.failures for lane in self.lanes), int(self.failure is not None))
        return replace(self.evidence, calls=self._calls(), seconds=seconds, failures=failures, failure=self.failure)

    def _warm_rounds(self) -> Iterator[None]:
        scenario, plan = self.scenario, self.plan
        specs = [self._spec(lane.thread) for lane in self.lanes]
        if scenario.sharing == "shared":
            sessions = [self._open(plan.session, profile=plan.profile)] * len(self.lanes)
        else:
            sessions = self._together([functools.partial(self._open, spec, profile=plan.profile) for spec in specs])
        calls = [self._call(*parts) for parts in zip(sessions, specs, self.lanes)]
        sizes = [self.answers.size(number) for number in range(len(self.answers.values))]
        scripts: list[Script] = []
        for call, own in zip(calls, self.shares):
            strides = schedule.strides(
                own, self.answers.seconds, sizes, self.rng, take_turns=plan.take_turns or plan.locked
            )
            scripts.append(itertools.cycle([([call] * len(one), [self.steps[n] for n in one]) for one in strides]))
        disturb = None
        if scenario.meanwhile != "nothing":
            step = self.steps[self.group[0]]
            with _blaming_ort():
                disturb = make_disturbance(Setting(plan, sessions[0], step.feed, self.answers.seconds[step.number]))
        if plan.warm_up:
            self._warm_up(calls)
        if plan.profile:
            # Without the disturbance, whose calls the profiler could not tell from the callers'.
            self._round([self._first_calls(*parts) for parts in zip(calls, self.shares)], _ROUND_SECONDS)
            self._read_profiles(list({id(session): session for session in sessions}.values()))
            yield
        seconds = max(_ROUND_SECONDS, 4 * len(self.lanes) * self.answers.slowest_call)
        while True:
            short = scenario.short_lived_threads
            self._round([itertools.islice(script, 1) for script in scripts] if short else scripts, seconds, disturb)
            yield

    def _first_calls(self, call: Call, own: Sequence[int]) -> Script:
        affordable = _PROFILED_EVENTS // max(1, self.answers.events_per_call * len(self.lanes))
        count = max(len(own) if self.scenario.one_caller else 2, min(_PROFILED_CALLS, affordable))
        return (([call], [self.steps[number]]) for number in itertools.islice(itertools.cycle(own[::-1]), count))

    def _cold_rounds(self) -> Iterator[None]:
        plan = self.plan
        one_round = self.scenario.age == "fresh-process"
        convoy = 1 if one_round else schedule.convoy_length(self.answers.load_seconds)
        for number in itertools.count():
            # Equal shapes keep the threads in step; growing ones make buffers grow under a reader.
            group = list(self.group if (number + plan.seed) % 2 else plan.feeds.values)
            self.shares = schedule.share_out(group, len(self.lanes))
            self.rng.shuffle(self.shares)
            profile = plan.profile and number < 2
            owners = 1 if self.scenario.sharing == "shared" else len(self.lanes)
            sessions = [self._open(plan.session, profile=profile) for _ in range(convoy * owners)]
            scripts: list[Script] = []
            for lane, own in zip(self.lanes, self.shares):
                calls = [
                    self._call(session, plan.session, lane) for session in sessions[lane.thread % owners :: owners]
                ]
                if plan.warm_up and lane.thread == 0:
                    self._warm_up(calls)
                steps = [self.steps[feed] for feed in sorted(own, key=group.index)]
                if plan.take_turns:
                    scripts.append(iter([([call], [step]) for call in calls for step in steps]))
                else:
                    scripts.append(iter([([call] * len(steps), steps) for call in calls]))
            self._round(scripts, math.inf, most_calls=convoy * sum(map(len, self.shares)))
            if profile:
                self._read_profiles(sessions)
            del sessions, scripts, calls  # Or the old sessions would still be alive while the next are made.
            yield
            if one_round:
                return

    def _round(
        self,
        scripts: Sequence[Script],
        seconds: float,
        disturb: Callable[[], object] | None = None,
        most_calls: int | None = None,
    ) -> None:
        now, cpu_before = perf_counter(), time.process_time()
        if self.start == math.inf:
            self.start, self.deadline = now, now + self.plan.seconds
        self.round_end = math.inf if most_calls else min(now + seconds, self.deadline)
        callers_left = threading.Semaphore(0)
        vitals = self.pulse.vitals
        vitals.calls_bound = self._calls() + (most_calls or len(self.lanes))

        def drive(lane: Lane, script: Script) -> None:
            try:
                for calls, steps in script:
                    if not most_calls:
                        vitals.calls_bound += len(steps)
                    lane.run_stride(calls, steps)
                    if perf_counter() > self.round_end:
                        break
            finally:
                callers_left.release()

        def keep_disturbing() -> None:
            assert disturb is not None
            while not callers_left.acquire(blocking=False):
                with self.turn, _blaming_ort():
                    disturb()
                # Give the callers the GIL: a rejected call never releases it.
                time.sleep(0.0002)

        jobs: list[Callable[[], None]] = [functools.partial(drive, *pair) for pair in zip(self.lanes, scripts)]
        jobs += [keep_disturbing] if disturb else []
        self._together(jobs, [] if self.plan.take_turns or len(jobs) == 1 else spread_over_cores(self.rng))
        self._add(cpu_seconds=time.process_time() - cpu_before)

    @staticmethod
    def _together(jobs: Sequence[Callable[[], Any]], cores: Sequence[int] = ()) -> list[Any]:
        barrier = threading.Barrier(len(jobs))

        def released(job: Callable[[], Any], position: int) -> Any:
            if cores:
                os.sched_setaffinity(0, {cores[position % len(cores)]})
            barrier.wait()
            return job()

        with ThreadPoolExecutor(len(jobs), thread_name_prefix="caller") as threads:
            return list(threads.map(released, jobs, itertools.count()))

    def _spec(self, thread: int) -> SessionSpec:
        spec = self.plan.session
        if self.scenario.sharing != "per-device":
            return spec
        return replace(spec, provider_options={**spec.provider_options, "device_id": str(thread % self.plan.devices)})

    def _open(self, spec: SessionSpec, *, profile: bool) -> Any:
        with self.turn, _blaming_ort():
            session = create_session(spec, profile=profile)
        self.pulse.step()
        return session

    def _call(self, session: Any, spec: SessionSpec, lane: Lane) -> Call:
        return make_call(self.scenario.call, Caller(session, spec, self.plan.feeds.in_place, lane.thread))

    def _warm_up(self, calls: Sequence[Call]) -> None:
        for call, step in itertools.product(calls, self.steps.values()):
            with _blaming_ort():
                call(step.feed)
            self.pulse.step()

    def _read_profiles(self, sessions: Sequence[Any]) -> None:
        profiles = [end_profile(session) for session in sessions]
        runs = [profile.runs for profile in profiles]
        if self.scenario.sharing != "shared":
            runs = [list(itertools.chain(*runs))]
        self._add(
            profiled_calls=sum(map(len, runs)),
            overlapped_calls=sum(map(count_overlapped, runs)),
            split_calls=sum(map(count_split, profiles)),
        )

    def _add(self, **amounts: Any) -> None:
        totals = {name: getattr(self.evidence, name) + amount for name, amount in amounts.items()}
        self.evidence = replace(self.evidence, **totals)

    def _calls(self) -> int:
        return sum(lane.finished_calls() for lane in self.lanes)

    def _note(self, mishap: Mishap) -> None:
        if self.mishap is None and self.failure is None:
            self.mishap = mishap
            self._mark_failure()
            if self.round_end < math.inf:
                self.round_end = 0.0  # End the round now, while the other threads still remember this moment.

    def _mark_failure(self) -> None:
        if self.evidence.calls_to_failure is None:
            now = perf_counter()
            self.deadline = min(self.deadline, now + self.plan.linger)
            calls = self._calls() + len(self.lanes)  # Those in flight may be the ones that did the damage.
            self.evidence = replace(self.evidence, calls_to_failure=calls, seconds_to_failure=max(0, now - self.start))

    def _review(self) -> None:
        """Between rounds: explain the first failure, or find that ORT wrote into a feed."""
        if self.failure:
            return
        mishap, changed = self.mishap, self.guard.changed()
        if changed:
            self._mark_failure()
            self.failure = Failure("wrong-output", "", input=changed[0], difference=changed[1])
        elif mishap:
            explained = mishaps.explain(mishap, self.answers, self.shares)
            self.failure = replace(explained, timeline=mishaps.timeline(mishap, self.lanes))
        self.mishap = None

    def _is_over(self) -> bool:
        return perf_counter() > self.deadline or (self.plan.calls is not None and self._calls() >= self.plan.calls)


def spread_over_cores(rng: random.Random) -> list[int]:
    cores = sorted(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else []
    return rng.sample(cores, len(cores))


@contextlib.contextmanager
def _blaming_ort() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        raise _OrtError(str(error)) from None
