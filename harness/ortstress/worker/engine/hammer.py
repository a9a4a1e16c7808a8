"""The hammer: the instances that a plan calls for, and what each thread does with them in each round."""

from __future__ import annotations

import functools
import itertools
import math
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from ortstress.protocol.evidence import Evidence
from ortstress.worker.engine import strides
from ortstress.worker.engine.callers import CallerThread
from ortstress.worker.engine.forking import in_a_child
from ortstress.worker.engine.rounds import ROUND_SECONDS, Rounds, Script
from ortstress.worker.engine.subject import Stride, Subject, SubjectError, blaming_the_subject
from ortstress.worker.engine.threads import Threads

#: Makes one thread's stride from the numbers of its inputs.
Strider = Callable[[Sequence[int]], Stride]
_PROFILED_ROUNDS = 2


def hammer(subject: Subject) -> Evidence:
    return Hammer(subject, Rounds(subject)).run()


class Hammer:
    def __init__(self, subject: Subject, rounds: Rounds) -> None:
        self.subject, self.rounds, self._asked, self._plan = subject, rounds, subject.asked, subject.asked.plan
        #: Opened before the fork, and not used yet.
        self._inherited: list[Any] = []

    def run(self) -> Evidence:
        subject, rounds, timing = self.subject, self.rounds, self.subject.timing
        subject.heartbeat.expect(self._plan.threads * max(timing.slowest_call, timing.load_seconds))
        subject.heartbeat.counters.append(rounds.calls)
        if not self._plan.scenario.forked:
            return self._run()
        try:
            held = self._opened(profile=self._asked.profile)  # The child must not destroy them.
        except SubjectError as error:
            rounds.fail(replace(subject.explain(0, error), input=None))
            return rounds.evidence()
        self._inherited = list(held)
        return in_a_child(self._run, subject.heartbeat)

    def _run(self) -> Evidence:
        subject, rounds = self.subject, self.rounds
        try:
            with subject.hammering():
                self.lives()
        except SubjectError as error:
            rounds.fail(replace(subject.explain(0, error), input=None))
        rounds.add(**subject.counted_overlap())
        return rounds.evidence()

    def lives(self) -> None:
        if self.subject.is_short_lived:
            self._short_lives()
            return
        self.rounds.shares = self.subject.shares(len(self.rounds.callers))
        self.life(self.open_all(profile=self._asked.profile), profile=self._asked.profile, long=True)
        # A control needs as many instances and threads as all the runs that failed had between them.
        while not self.rounds.is_over():
            self.life(self.open_all(profile=False), profile=False, long=False)

    def life(self, instances: Sequence[Any], *, profile: bool, long: bool, first_calls: bool = True) -> None:
        rounds = self.rounds
        with self._new_threads() as threads:
            striders = self._striders(instances, threads)
            if first_calls:  # Without the disturbance, whose calls a profiler could not tell from the callers'.
                rounds.play(threads, [self._first_calls(*pair, profile) for pair in zip(striders, rounds.shares)])
            if profile:
                rounds.add(**self.subject.overlap(instances))
            if long:
                self._steady_rounds(threads, striders, instances)

    def open_all(self, *, profile: bool) -> list[Any]:
        inherited, self._inherited = self._inherited, []
        return self.prepared(inherited or self._opened(profile=profile))

    def _opened(self, *, profile: bool) -> list[Any]:
        openers = [functools.partial(self.open, number, profile=profile) for number in range(self._plan.sessions)]
        if len(openers) > 1 and self.subject.opens_side_by_side:
            with Threads(len(openers)) as threads:
                return threads.together(openers)
        return [opener() for opener in openers]

    def open(self, number: int, *, profile: bool) -> Any:
        self.rounds.count("sessions")
        with self.rounds.turn:
            instance = self.subject.open(number, profile=profile)
        self.subject.heartbeat.step()
        return instance

    def prepared(self, instances: list[Any]) -> list[Any]:
        with blaming_the_subject():
            self.subject.prepare(instances)
        return instances

    def _new_threads(self) -> Threads:
        self.rounds.count("threads", len(self.rounds.callers))
        return Threads(len(self.rounds.callers) + (self._plan.scenario.meanwhile != "nothing"))

    def _striders(self, instances: Sequence[Any], threads: Threads) -> list[Strider]:
        def strider(caller: CallerThread) -> Strider:
            prepare = self.subject.strider(instances, caller)
            return lambda numbers: prepare([self.subject.steps[number] for number in numbers])

        return threads.in_turn([functools.partial(strider, caller) for caller in self.rounds.callers])

    def _first_calls(self, strider: Strider, own: Sequence[int], profile: bool) -> Script:
        subject = self.subject
        count = max(min(len(own), strides.MOST_FIRST_CALLS), subject.profiled_calls() if profile else 0)
        numbers = strides.first_calls(own, subject.timing.seconds, subject.rng, count)
        return iter([strider(numbers)]) if subject.has_a_native_loop else (strider([number]) for number in numbers)

    def _steady_rounds(self, threads: Threads, striders: Sequence[Strider], instances: Sequence[Any]) -> None:
        rounds, subject, seconds = self.rounds, self.subject, self.subject.timing.seconds
        sizes = list(map(subject.output_bytes, range(len(seconds))))
        longest = strides.longest_stride(self._plan, native=subject.has_a_native_loop)
        scripts: list[Script] = [
            itertools.cycle(map(strider, strides.strides(own, seconds, sizes, subject.rng, longest)))
            for strider, own in zip(striders, rounds.shares)
        ]
        disturb = subject.disturbance(instances)
        # A round ends with threads waiting for the slowest, so it must be long beside a call.
        round_seconds = max(ROUND_SECONDS, 16 * len(rounds.callers) * max(seconds))
        rounds.start_clock()
        start, calls = time.perf_counter(), rounds.calls()
        while True:
            if self._plan.scenario.short_lived_threads:
                with self._new_threads() as passing:
                    rounds.play(passing, [itertools.islice(script, 1) for script in scripts], math.inf, disturb)
            else:
                rounds.play(threads, scripts, round_seconds, disturb)
            if rounds.is_over(ignoring=("sessions", "threads")):
                break
        rounds.add(steady_calls=rounds.calls() - calls, steady_seconds=time.perf_counter() - start)

    def _short_lives(self) -> None:
        self.rounds.start_clock()
        for number in itertools.count():
            with self._new_threads() as threads:
                self._short_life(threads, number)
            if self._plan.scenario.age == "fresh-process" or self.rounds.is_over():
                return

    def _short_life(self, threads: Threads, number: int) -> None:
        subject, rounds, profile = self.subject, self.rounds, self._asked.profile and number < _PROFILED_ROUNDS
        generations = [self.open_all(profile=profile) for _ in range(subject.instances_in_a_round())]
        rounds.shares = subject.first_inputs(number, len(rounds.callers))
        one_by_one = self._plan.take_turns or self._plan.scenario.locked
        scripts: list[list[Stride]] = [[] for _ in rounds.callers]
        for instances in generations:
            for script, strider, own in zip(scripts, self._striders(instances, threads), rounds.shares):
                script += [strider([one]) for one in own] if one_by_one else [strider(own)]
        rounds.play(threads, [iter(script) for script in scripts])
        for instances in generations if profile else ():
            rounds.add(**subject.overlap(instances))
