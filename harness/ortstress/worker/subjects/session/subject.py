"""The plan's session, with the feeds of its case and the outputs of its golden runs."""

from __future__ import annotations

import functools
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from ortstress.protocol.evidence import Evidence, Failure
from ortstress.protocol.plan import SessionSpec
from ortstress.protocol.requests import Experiment, Model
from ortstress.worker.engine import strides
from ortstress.worker.engine.callers import CallerThread, Step
from ortstress.worker.engine.subject import Disturbance, Stride, Subject, Timing, blaming_the_subject
from ortstress.worker.heartbeat import Heartbeat
from ortstress.worker.ort.calls import Call, pooled
from ortstress.worker.ort.disturbances import Bystander
from ortstress.worker.ort.makers import caller_of, make_call, make_disturbance
from ortstress.worker.ort.profiles import count_overlapped, count_split, end_profile, profiled
from ortstress.worker.ort.sessions import create_session
from ortstress.worker.scheduling.scheduler import Scheduler
from ortstress.worker.subjects.session import failures
from ortstress.worker.subjects.session.native_callers import NativeLoop
from ortstress.worker.values.expected import ExpectedOutputs, InputGuard
from ortstress.worker.values.feed_files import load_feed

#: The profiler is slow and keeps every event, so it sees only the first calls.
_PROFILED_CALLS = 48
_PROFILED_EVENTS = 2500


class SessionSubject(Subject):
    def __init__(self, asked: Experiment, heartbeat: Heartbeat) -> None:
        super().__init__(asked, heartbeat)
        assert isinstance(asked.subject, Model)
        self.model, self._plan, self._scenario = asked.subject, asked.plan, asked.plan.scenario
        expected = ExpectedOutputs.load(self.model.expected)
        self.expected = expected = expected.loosened() if self.model.loose else expected
        self.timing = Timing(expected.seconds, expected.slowest_call, expected.load_seconds)
        self._group = self.model.feeds.group(self._scenario.inputs)
        used = {*self._group, *(self.model.feeds.values if self.is_short_lived else ())}
        feeds = {number: load_feed(self.model.feeds.files[number]) for number in used}
        self.steps = {n: Step(n, feed, expected.checker(n), expected.seconds[n]) for n, feed in feeds.items()}
        self._guard = InputGuard(feeds)
        self._native = NativeLoop(self.model.library, self.steps, expected) if self.model.library else None
        self.has_a_native_loop = self._native is not None
        self._other_session: Any = None
        self._pool: Call | None = None

    def open(self, number: int, *, profile: bool) -> Any:
        with blaming_the_subject():
            return create_session(profiled(self._spec(number)) if profile else self._spec(number))

    def prepare(self, instances: Sequence[Any]) -> None:
        self._warm_up(instances)
        if self._scenario.call == "chained":
            self._other_session = create_session(replace(self._plan.session, model=str(self._plan.other_model)))
        if self._scenario.sharing == "pool":
            self._pool = pooled([self._call(instances, number, number) for number in range(len(instances))])

    def warming_steps(self) -> list[Step]:
        return list(self.steps.values())

    def _warm_up(self, instances: Sequence[Any]) -> None:
        for number, session in enumerate(instances if self._plan.warm_up else ()):
            for step in self.warming_steps():
                make_call("run", caller_of(session, self._spec(number), self.model.feeds.in_place))(step.input)
                self.heartbeat.step()

    def call(self, instances: Sequence[Any], thread: int) -> Call:
        return self._pool or self._call(instances, thread % len(instances), thread)

    def explain(self, number: int, outcome: Any) -> Failure:
        return failures.explain(number, outcome, self.expected)

    def exploring(self, search: Callable[[Scheduler], Evidence]) -> Evidence:
        from ortstress.worker.subjects.session.isolation import Isolation  # Needs Linux.

        return Isolation(self.asked, self.expected, self.heartbeat).run(search)

    def shares(self, threads: int) -> list[list[int]]:
        return strides.share_out(self._group, threads)

    def first_inputs(self, round_number: int, threads: int) -> list[list[int]]:
        """Equal shapes keep the threads in step; growing ones make buffers grow under a reader."""
        group = list(self._group if (round_number + self.asked.seed) % 2 else self.model.feeds.values)
        shares = [sorted(own, key=group.index) for own in strides.share_out(group, threads)]
        return self.rng.sample(shares, threads)

    def instances_in_a_round(self) -> int:
        is_single = self._scenario.age == "fresh-process"
        return 1 if is_single else strides.convoy_length(self._plan, self.timing.load_seconds)

    def profiled_calls(self) -> int:
        by_events = _PROFILED_EVENTS / max(1, self.expected.events_per_call)
        by_time = self.asked.seconds / max(1e-9, *(self.timing.seconds[number] for number in self._group))
        return int(min(_PROFILED_CALLS, min(by_events, by_time) / self._plan.callers))

    def output_bytes(self, number: int) -> int:
        return self.expected.size(number)

    def strider(self, instances: Sequence[Any], caller: CallerThread) -> Callable[[list[Step]], Stride]:
        if self._native:
            return functools.partial(self._native.prepare, caller, instances[caller.thread % len(instances)])
        return super().strider(instances, caller)

    def disturbance(self, instances: Sequence[Any]) -> Disturbance | None:
        plan, meanwhile, step = self._plan, self._scenario.meanwhile, self.steps[self._group[0]]
        if meanwhile == "nothing":
            return None
        files = self.model.feeds.invalid if meanwhile == "invalid-input" else filter(None, [plan.other_feed])
        own_model = meanwhile != "other-model"
        spec = plan.session if own_model else replace(plan.session, model=str(plan.other_model))

        def open_another() -> Call:
            in_place = self.model.feeds.in_place if own_model else {}
            return make_call("run", caller_of(create_session(spec), spec, in_place))

        feeds = [load_feed(file) for file in files] or [step.input]
        with blaming_the_subject():
            return make_disturbance(meanwhile, Bystander(instances[0], feeds, step.seconds, open_another))

    def review(self, *, has_failed: bool) -> Failure | None:
        changed = self._guard.changed()
        return Failure("wrong-output", "", input=changed[0], difference=changed[1]) if changed else None

    def overlap(self, instances: Sequence[Any]) -> Counter[str]:
        try:
            profiles = [end_profile(session, with_nodes=self._scenario.one_caller) for session in instances]
        except RuntimeError:
            return Counter()  # WebGPU's profiler raises once a race has damaged it. Only the calls count as evidence.
        runs = [run for profile in profiles for run in profile.runs]
        split = sum(map(count_split, profiles))
        return Counter(profiled_calls=len(runs), overlapped_calls=count_overlapped(runs), split_calls=split)

    def _spec(self, number: int) -> SessionSpec:
        spec, devices = self._plan.session, self._plan.devices
        if devices == 1:
            return spec
        return replace(spec, provider_options={**spec.provider_options, "device_id": str(number % devices)})

    def _call(self, sessions: Sequence[Any], number: int, thread: int) -> Call:
        more = {"example": self.steps[self._group[0]].input, "other_session": self._other_session}
        caller = caller_of(sessions[number], self._spec(number), self.model.feeds.in_place, thread, **more)
        with blaming_the_subject():
            return make_call(self._scenario.call, caller)
