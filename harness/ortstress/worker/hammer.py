"""Carrying out a plan: the sessions that its scenario calls for, and what each thread does with them in each round."""

from __future__ import annotations

import functools
import itertools
import queue
import random
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ortstress.protocol.evidence import Evidence
from ortstress.protocol.plan import API, INTRA_OP, SHARE, Plan, SessionSpec
from ortstress.worker import failures, strides
from ortstress.worker.callers import CallerThread, PythonStride, Step
from ortstress.worker.calls import Call, Caller, make_call
from ortstress.worker.disturbances import Setting, make_disturbance
from ortstress.worker.expected import ExpectedOutputs, InputGuard
from ortstress.worker.feed_files import Feed, load_feed
from ortstress.worker.heartbeat import Heartbeat
from ortstress.worker.native_callers import NativeLoop
from ortstress.worker.profiles import count_overlapped, count_split, end_profile
from ortstress.worker.rounds import ROUND_SECONDS, OrtError, Rounds, Script, Stride, blaming_ort, together
from ortstress.worker.sessions import create_session

#: The profiler is slow and keeps every event, so it sees only the first calls.
_PROFILED_CALLS = 48
_PROFILED_EVENTS = 2500
_LATENCY_QUANTILES = 201

#: Makes one thread's stride from the numbers of its feeds.
Strider = Callable[[Sequence[int]], Stride]


def hammer(plan: Plan, heartbeat: Heartbeat, checkpoint: Callable[[str], None]) -> Evidence:
    """``checkpoint`` is called, when the plan measures costs, at each moment whose memory matters."""
    return _Hammer(plan, heartbeat, checkpoint if plan.measure else lambda moment: None).run()


class _Hammer:
    def __init__(self, plan: Plan, heartbeat: Heartbeat, checkpoint: Callable[[str], None]) -> None:
        self._plan, self._scenario, self._heartbeat, self._checkpoint = plan, plan.scenario, heartbeat, checkpoint
        answers = ExpectedOutputs.load(plan.golden)
        self._answers = answers = answers.loosened() if plan.loose else answers
        self._rng = random.Random(plan.seed)
        self._group = plan.feeds.group(self._scenario.inputs)
        used = {*self._group, *(plan.feeds.values if self._scenario.age != "warm" else ())}
        feeds = {number: load_feed(plan.feeds.files[number]) for number in used}
        self._steps = {number: Step(number, feed, answers.checker(number)) for number, feed in feeds.items()}
        self._rounds = Rounds(plan, answers, InputGuard(feeds), heartbeat)
        self._callers = self._rounds.callers
        self._native = NativeLoop(plan.native_loop, self._steps, answers) if plan.native_loop else None

    def run(self) -> Evidence:
        self._heartbeat.expect(self._plan.threads * max(self._answers.slowest_call, self._answers.load_seconds))
        self._heartbeat.counters.append(self._rounds.calls)
        try:
            if self._scenario.age == "warm":
                self._warm_rounds()
            else:
                self._cold_rounds()
        except OrtError as error:
            self._rounds.fail(failures.raised(error))
        latencies = [latency for caller in self._callers for latency in caller.latencies]
        quantiles = np.quantile(latencies, np.linspace(0, 1, _LATENCY_QUANTILES)).tolist() if latencies else ()
        return replace(self._rounds.evidence(), latencies=tuple(quantiles))

    def _warm_rounds(self) -> None:
        plan, rounds = self._plan, self._rounds
        rounds.shares = strides.share_out(self._group, len(self._callers))
        if plan.measure:
            self._checkpoint("start")
            self._wake_runtime()
        sessions = self._open_all(profile=plan.profile)
        striders = self._striders(sessions)
        if plan.warm_up:
            self._warm_up(sessions)
        self._checkpoint("ready")
        if plan.profile:
            # Without the disturbance, whose calls the profiler could not tell from the callers'.
            rounds.play([self._first_calls(*pair) for pair in zip(striders, rounds.shares)], ROUND_SECONDS)
            self._read_profiles(sessions)
        sizes = [self._answers.size(number) for number in range(len(self._answers.values))]
        longest = strides.longest_stride(plan)
        scripts: list[Script] = [
            itertools.cycle(map(strider, strides.strides(own, self._answers.seconds, sizes, self._rng, longest)))
            for strider, own in zip(striders, rounds.shares)
        ]
        disturb = None
        if self._scenario.meanwhile != "nothing":
            step = self._steps[self._group[0]]
            with blaming_ort():
                disturb = make_disturbance(Setting(plan, sessions[0], step.feed, self._answers.seconds[step.number]))
        seconds = max(ROUND_SECONDS, 4 * len(self._callers) * self._answers.slowest_call)
        # The profiled calls may have used up the time, and they were not disturbed.
        owes_a_round = disturb is not None
        while owes_a_round or not rounds.is_over():
            owes_a_round = False
            short = self._scenario.short_lived_threads
            rounds.play([itertools.islice(script, 1) for script in scripts] if short else scripts, seconds, disturb)
        self._checkpoint("peak")

    def _wake_runtime(self) -> None:
        """A process's first session pays for ORT's own tables and code, which are no cost of the arrangement."""
        assert self._plan.neighbour is not None
        model, feed = self._plan.neighbour
        spec = self._plan.session
        kept = (API, INTRA_OP, *([SHARE] if spec.options.get(SHARE) == "thread-pool" else []))
        options = {key: value for key, value in spec.options.items() if key in kept}
        with blaming_ort():
            create_session(replace(spec, model=model, options=options)).run(None, load_feed(feed))

    def _first_calls(self, strider: Strider, own: Sequence[int]) -> Script:
        affordable = _PROFILED_EVENTS // max(1, self._answers.events_per_call * len(self._callers))
        count = max(len(own) if self._scenario.one_caller else 2, min(_PROFILED_CALLS, affordable))
        numbers = strides.first_calls(own, self._answers.seconds, self._rng, count)
        return iter([strider(numbers)]) if self._native else (strider([number]) for number in numbers)

    def _cold_rounds(self) -> None:
        one_round = self._scenario.age == "fresh-process"
        convoy = 1 if one_round else strides.convoy_length(self._answers.load_seconds)
        for number in itertools.count():
            self._cold_round(number, convoy)
            if one_round or self._rounds.is_over():
                return

    def _cold_round(self, number: int, convoy: int) -> None:
        plan = self._plan
        # Equal shapes keep the threads in step; growing ones make buffers grow under a reader.
        group = list(self._group if (number + plan.seed) % 2 else plan.feeds.values)
        self._rounds.shares = shares = strides.share_out(group, len(self._callers))
        self._rng.shuffle(shares)
        profile = plan.profile and number < 2
        generations = [self._open_all(profile=profile) for _ in range(convoy)]
        scripts: list[list[Stride]] = [[] for _ in self._callers]
        for sessions in generations:
            if plan.warm_up:
                self._warm_up(sessions)
            for script, strider, own in zip(scripts, self._striders(sessions), shares):
                growing = sorted(own, key=group.index)
                script += [strider([feed]) for feed in growing] if plan.take_turns else [strider(growing)]
        self._rounds.play([iter(script) for script in scripts])
        for sessions in generations if profile else ():
            self._read_profiles(sessions)

    def _open_all(self, *, profile: bool) -> list[Any]:
        specs = [self._spec(number) for number in range(self._plan.sessions)]
        if len(specs) > 1 and not self._plan.measure:
            return together([functools.partial(self._open, spec, profile=profile) for spec in specs])
        self._checkpoint("baseline")
        sessions = [self._open(specs[0], profile=profile)]
        self._checkpoint("first session")
        sessions += [self._open(spec, profile=profile) for spec in specs[1:]]
        self._checkpoint("all sessions")
        return sessions

    def _spec(self, number: int) -> SessionSpec:
        spec, devices = self._plan.session, self._plan.devices
        if devices == 1 or spec.device == "cpu" or self._scenario.sharing not in ("per-device", "pool"):
            return spec
        return replace(spec, provider_options={**spec.provider_options, "device_id": str(number % devices)})

    def _open(self, spec: SessionSpec, *, profile: bool) -> Any:
        start = time.perf_counter()
        with self._rounds.turn, blaming_ort():
            session = create_session(spec, profile=profile)
        if self._plan.measure:
            self._rounds.add(load_seconds=time.perf_counter() - start)
        self._heartbeat.step()
        return session

    def _call(self, sessions: Sequence[Any], number: int, thread: int) -> Call:
        caller = Caller(sessions[number], self._spec(number), self._plan.feeds.in_place, thread)
        return make_call(self._scenario.call, caller)

    def _striders(self, sessions: Sequence[Any]) -> list[Strider]:
        pool: queue.SimpleQueue[Call] = queue.SimpleQueue()
        for number in range(len(sessions)) if self._scenario.sharing == "pool" else ():
            pool.put(self._call(sessions, number, number))

        def borrowing(feed: Feed) -> Sequence[Any]:
            call = pool.get()
            try:
                return call(feed)
            finally:
                pool.put(call)

        def strider(caller: CallerThread) -> Strider:
            number = caller.thread % len(sessions)
            prepare: Callable[[list[Step]], Stride]
            if self._native:
                prepare = functools.partial(self._native.prepare, caller, sessions[number])
            else:
                call = borrowing if self._scenario.sharing == "pool" else self._call(sessions, number, caller.thread)
                prepare = functools.partial(PythonStride, caller, call)
            return lambda feeds: prepare([self._steps[feed] for feed in feeds])

        return [strider(caller) for caller in self._callers]

    def _warm_up(self, sessions: Sequence[Any]) -> None:
        # One call each is enough to time a session, and memory should grow under the callers and not before.
        steps = list(self._steps.values())[: 1 if self._plan.measure else None]
        for number, step in itertools.product(range(len(sessions)), steps):
            with blaming_ort():
                self._call(sessions, number, 0)(step.feed)
            self._heartbeat.step()

    def _read_profiles(self, sessions: Sequence[Any]) -> None:
        try:
            profiles = [end_profile(session, with_nodes=self._scenario.one_caller) for session in sessions]
        except RuntimeError:
            return  # WebGPU's profiler raises once a race has damaged it. Only the calls count as evidence.
        runs = [run for profile in profiles for run in profile.runs]
        self._rounds.add(
            profiled_calls=len(runs),
            overlapped_calls=count_overlapped(runs),
            split_calls=sum(map(count_split, profiles)),
        )
