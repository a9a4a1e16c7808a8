"""The hammer: the sessions that a scenario calls for, and what each thread does with them in each round."""

from __future__ import annotations

import functools
import itertools
import math
import random
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ortstress.protocol.evidence import Evidence
from ortstress.protocol.plan import API, INTRA_OP, SHARE, SessionSpec
from ortstress.protocol.requests import Experiment
from ortstress.worker.engine import strides
from ortstress.worker.engine.callers import CallerThread, PythonStride, Step
from ortstress.worker.engine.rounds import ROUND_SECONDS, OrtError, Rounds, Script, Stride, blaming_ort
from ortstress.worker.engine.threads import Threads
from ortstress.worker.heartbeat import Heartbeat
from ortstress.worker.ort.calls import Call, pooled
from ortstress.worker.ort.disturbances import Bystander, Disturbance
from ortstress.worker.ort.makers import caller_of, make_call, make_disturbance
from ortstress.worker.ort.profiles import count_overlapped, count_split, end_profile, profiled
from ortstress.worker.ort.sessions import create_session
from ortstress.worker.subjects.session import failures
from ortstress.worker.subjects.session.native_callers import NativeLoop
from ortstress.worker.values.expected import ExpectedOutputs, InputGuard
from ortstress.worker.values.feed_files import load_feed

#: The profiler is slow and keeps every event, so it sees only the first calls.
_PROFILED_CALLS = 48
_PROFILED_EVENTS = 2500
_LATENCY_QUANTILES = 201

#: Makes one thread's stride from the numbers of its feeds.
Strider = Callable[[Sequence[int]], Stride]


def hammer(asked: Experiment, heartbeat: Heartbeat, checkpoint: Callable[[str], None]) -> Evidence:
    """``checkpoint`` is called, when costs are measured, at each moment whose memory matters."""
    return _Hammer(asked, heartbeat, checkpoint if asked.measure else lambda moment: None).run()


class _Hammer:
    def __init__(self, asked: Experiment, heartbeat: Heartbeat, checkpoint: Callable[[str], None]) -> None:
        self._asked, self._plan, self._scenario = asked, asked.plan, asked.plan.scenario
        self._heartbeat, self._checkpoint = heartbeat, checkpoint
        expected = ExpectedOutputs.load(asked.expected)
        self._expected = expected = expected.loosened() if asked.loose else expected
        self._rng = random.Random(asked.seed)
        self._group = asked.feeds.group(self._scenario.inputs)
        used = {*self._group, *(asked.feeds.values if self._scenario.age != "warm" else ())}
        feeds = {number: load_feed(asked.feeds.files[number]) for number in used}
        self._steps = {n: Step(n, feed, expected.checker(n), expected.seconds[n]) for n, feed in feeds.items()}
        self._rounds = Rounds(asked, expected, InputGuard(feeds), heartbeat)
        self._callers = self._rounds.callers
        self._native = NativeLoop(asked.library, self._steps, expected) if asked.library else None

    def run(self) -> Evidence:
        self._heartbeat.expect(self._plan.threads * max(self._expected.slowest_call, self._expected.load_seconds))
        self._heartbeat.counters.append(self._rounds.calls)
        try:
            if self._scenario.age == "warm":
                self._warm_sessions()
            else:
                self._cold_sessions()
        except OrtError as error:
            self._rounds.fail(failures.raised(error))
        latencies = [latency for caller in self._callers for latency in caller.latencies]
        quantiles = np.quantile(latencies, np.linspace(0, 1, _LATENCY_QUANTILES)).tolist() if latencies else ()
        return replace(self._rounds.evidence(), latencies=tuple(quantiles))

    def _new_threads(self) -> Threads:
        self._rounds.count("threads", len(self._callers))
        return Threads(len(self._callers) + (self._scenario.meanwhile != "nothing"))

    def _warm_sessions(self) -> None:
        self._rounds.shares = strides.share_out(self._group, len(self._callers))
        if self._asked.measure:
            self._checkpoint("start")
            self._wake_runtime()
        self._one_life(long=True)
        # A control needs as many sessions and threads as all the runs that failed had between them.
        while not self._rounds.is_over():
            self._one_life(long=False)

    def _one_life(self, *, long: bool) -> None:
        rounds, profile = self._rounds, self._asked.profile and long
        sessions = self._open_all(profile=profile)
        if self._plan.warm_up:
            self._warm_up(sessions)
        self._checkpoint("ready")
        with self._new_threads() as threads:
            striders = self._striders(sessions, threads)
            if not self._asked.measure or profile:
                # Without the disturbance, whose calls the profiler could not tell from the callers'.
                rounds.play(threads, [self._first_calls(*pair, profile) for pair in zip(striders, rounds.shares)])
            if profile:
                self._read_profiles(sessions)
            if long:
                self._steady_rounds(threads, striders, self._disturbance(sessions[0]))
        self._checkpoint("peak")

    def _steady_rounds(self, threads: Threads, striders: Sequence[Strider], disturb: Disturbance | None) -> None:
        rounds, expected = self._rounds, self._expected
        sizes = [expected.size(number) for number in range(len(expected.values))]
        longest = strides.longest_stride(self._plan, native=self._native is not None)
        scripts: list[Script] = [
            itertools.cycle(map(strider, strides.strides(own, expected.seconds, sizes, self._rng, longest)))
            for strider, own in zip(striders, rounds.shares)
        ]
        # A round ends with threads waiting for the slowest, so it must be long beside a call.
        seconds = max(ROUND_SECONDS, 16 * len(self._callers) * max(expected.seconds))
        rounds.start_clock()
        start, calls = time.perf_counter(), rounds.calls()
        while True:
            if self._scenario.short_lived_threads:
                with self._new_threads() as passing:
                    rounds.play(passing, [itertools.islice(script, 1) for script in scripts], math.inf, disturb)
            else:
                rounds.play(threads, scripts, seconds, disturb)
            if rounds.is_over(ignoring=("sessions", "threads")):
                break
        rounds.add(steady_calls=rounds.calls() - calls, steady_seconds=time.perf_counter() - start)

    def _disturbance(self, session: Any) -> Disturbance | None:
        plan, meanwhile, step = self._plan, self._scenario.meanwhile, self._steps[self._group[0]]
        if meanwhile == "nothing":
            return None
        files = self._asked.feeds.invalid if meanwhile == "invalid-input" else filter(None, [plan.other_feed])
        own_model = meanwhile != "other-model"
        spec = plan.session if own_model else replace(plan.session, model=str(plan.other_model))

        def open_another() -> Call:
            in_place = self._asked.feeds.in_place if own_model else {}
            return make_call("run", caller_of(create_session(spec), spec, in_place))

        feeds = [load_feed(file) for file in files] or [step.feed]
        with blaming_ort():
            return make_disturbance(meanwhile, Bystander(session, feeds, step.seconds, open_another))

    def _wake_runtime(self) -> None:
        """A process's first session pays for ORT's own tables and code, which are no cost of the arrangement."""
        spec = self._plan.session
        kept = (API, INTRA_OP, *([SHARE] if "thread-pool" in spec.shares else []))
        options = {key: value for key, value in spec.options.items() if key in kept}
        with blaming_ort():
            session = create_session(replace(spec, model=str(self._plan.other_model), options=options))
            session.run(None, load_feed(str(self._plan.other_feed)))

    def _first_calls(self, strider: Strider, own: Sequence[int], profile: bool) -> Script:
        count = len(own)
        if profile:
            by_events = _PROFILED_EVENTS / max(1, self._expected.events_per_call)
            by_time = self._asked.seconds / max(1e-9, *(self._expected.seconds[number] for number in own))
            count = max(count, int(min(_PROFILED_CALLS, min(by_events, by_time) / len(self._callers))))
        numbers = strides.first_calls(own, self._expected.seconds, self._rng, count)
        return iter([strider(numbers)]) if self._native else (strider([number]) for number in numbers)

    def _cold_sessions(self) -> None:
        one_round = self._scenario.age == "fresh-process"
        convoy = 1 if one_round else strides.convoy_length(self._plan, self._expected.load_seconds)
        self._rounds.start_clock()
        for number in itertools.count():
            with self._new_threads() as threads:
                self._cold_round(threads, number, convoy)
            if one_round or self._rounds.is_over():
                return

    def _cold_round(self, threads: Threads, number: int, convoy: int) -> None:
        # Equal shapes keep the threads in step; growing ones make buffers grow under a reader.
        group = list(self._group if (number + self._asked.seed) % 2 else self._asked.feeds.values)
        self._rounds.shares = shares = strides.share_out(group, len(self._callers))
        self._rng.shuffle(shares)
        profile = self._asked.profile and number < 2
        generations = [self._open_all(profile=profile) for _ in range(convoy)]
        scripts: list[list[Stride]] = [[] for _ in self._callers]
        for sessions in generations:
            if self._plan.warm_up:
                self._warm_up(sessions)
            for script, strider, own in zip(scripts, self._striders(sessions, threads), shares):
                growing = sorted(own, key=group.index)
                script += [strider([feed]) for feed in growing] if self._plan.take_turns else [strider(growing)]
        self._rounds.play(threads, [iter(script) for script in scripts])
        for sessions in generations if profile else ():
            self._read_profiles(sessions)

    def _open_all(self, *, profile: bool) -> list[Any]:
        openers = [functools.partial(self._open, self._spec(n), profile=profile) for n in range(self._plan.sessions)]
        self._rounds.count("sessions", len(openers))
        if len(openers) > 1 and not self._asked.measure:
            with Threads(len(openers)) as threads:
                return threads.together(openers)
        self._checkpoint("baseline")
        sessions = [openers[0]()]
        self._checkpoint("first session")
        sessions += [opener() for opener in openers[1:]]
        self._checkpoint("all sessions")
        return sessions

    def _spec(self, number: int) -> SessionSpec:
        spec, devices = self._plan.session, self._plan.devices
        if devices == 1:
            return spec
        return replace(spec, provider_options={**spec.provider_options, "device_id": str(number % devices)})

    def _open(self, spec: SessionSpec, *, profile: bool) -> Any:
        start = time.perf_counter()
        with self._rounds.turn, blaming_ort():
            session = create_session(profiled(spec) if profile else spec)
        if self._asked.measure:
            self._rounds.add(load_seconds=time.perf_counter() - start)
        self._heartbeat.step()
        return session

    def _call(self, sessions: Sequence[Any], number: int, thread: int, other_session: Any = None) -> Call:
        more = {"example": self._steps[self._group[0]].feed, "other_session": other_session}
        caller = caller_of(sessions[number], self._spec(number), self._asked.feeds.in_place, thread, **more)
        with blaming_ort():
            return make_call(self._scenario.call, caller)

    def _striders(self, sessions: Sequence[Any], threads: Threads) -> list[Strider]:
        plan, other, pool = self._plan, None, None
        if self._scenario.call == "chained":
            other = self._open(replace(plan.session, model=str(plan.other_model)), profile=False)
        if self._scenario.sharing == "pool":
            pool = pooled([self._call(sessions, number, number) for number in range(len(sessions))])

        def strider(caller: CallerThread) -> Strider:
            number = caller.thread % len(sessions)
            prepare: Callable[[list[Step]], Stride]
            if self._native:
                prepare = functools.partial(self._native.prepare, caller, sessions[number])
            else:
                call = pool or self._call(sessions, number, caller.thread, other)
                prepare = functools.partial(PythonStride, caller, call)
            return lambda feeds: prepare([self._steps[feed] for feed in feeds])

        return threads.in_turn([functools.partial(strider, caller) for caller in self._callers])

    def _warm_up(self, sessions: Sequence[Any]) -> None:
        # One call each is enough to time a session, and memory should grow under the callers and not before.
        steps = list(self._steps.values())[: 1 if self._asked.measure else None]
        for (number, session), step in itertools.product(enumerate(sessions), steps):
            with blaming_ort():
                make_call("run", caller_of(session, self._spec(number), self._asked.feeds.in_place))(step.feed)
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
