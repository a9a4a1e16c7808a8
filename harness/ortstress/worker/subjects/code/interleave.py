"""Stopping one call of a wrapper at each of its lines, and running another there."""

from __future__ import annotations

import contextlib
import functools
import itertools
import threading
import time
from collections.abc import Iterator, Sequence
from dataclasses import replace

from ortstress.protocol.evidence import Events, Evidence, Failure
from ortstress.protocol.schedules import Exploration, Schedule
from ortstress.protocol.wrappers import CallWrapper
from ortstress.worker.subjects.code import schedules
from ortstress.worker.subjects.code.bench import Bench, Client, Outcome, clients_for
from ortstress.worker.subjects.code.duet import Duet, Played
from ortstress.worker.subjects.code.serial_orders import SerialOrders
from ortstress.worker.subjects.code.tracing import RETURNED, Pathfinder, Trace, Tracer

#: Objects that take longer to make are used for many trials, except where a fresh one is the point.
_CHEAP_OBJECT = 0.02
#: So few switch points are tried at once, even where nothing points to one of them.
_FEW_LINES = 30
_SECONDS_FOR_A_SURE_SCHEDULE = 2.0
_REPEATS, _REPEATING_SECONDS = 6, 1.0
#: A trial, and the calls after it that show what it left behind.
_CALLS_IN_A_TRIAL = 2


class _FailedAloneError(Exception):
    """A call fails although nothing stopped it, so a failure after a stop would prove nothing."""

    def __init__(self, failure: Failure) -> None:
        self.failure = failure


class _CannotFollowError(Exception):
    """Our own code raised as it followed a call."""


def interleave(bench: Bench, asked: CallWrapper) -> Evidence:
    explorer = _Explorer(bench, asked)
    bench.misuse.checks_inputs = True
    try:
        return explorer.run()
    except _FailedAloneError as alone:
        return replace(explorer.evidence(), failure=alone.failure, failures=1)
    except _CannotFollowError:
        return Evidence(exploration=Exploration(obstacle="it could not follow a call"))
    finally:
        bench.misuse.checks_inputs, bench.notebook.trying = False, None
        bench.save_notebook()
        explorer.duet.close()


class _Explorer:
    def __init__(self, bench: Bench, asked: CallWrapper) -> None:
        self._bench, self._asked, self._plan = bench, asked, asked.plan
        self._start, self._calls = time.perf_counter(), 0
        self._deadline = self._start + asked.seconds
        self._so_far = asked.explored or Exploration()
        self._traces: dict[Schedule, tuple[Trace, Trace]] = {}
        self._clients: list[Client] = []
        #: Whether a call of a fresh object, and of a used one, has been seen to write.
        self._writes = [False, False]
        #: In the last trial the second call waited for the first, and then ran beside it, so a failure took luck.
        self._ran_freely = False
        self._by_luck: tuple[Schedule, Failure] | None = None
        self._orders = SerialOrders(bench)
        #: Each object is stateful and a client's own, and so takes its golden stream and no other samples.
        self._in_streams = bench.golden.stateful and self._plan.scenario.sharing != "shared"
        self.duet = Duet(bench)

    def run(self) -> Evidence:
        known = self._plan.schedule
        if self._plan.take_turns:
            return self._control([replace(known, stops=())] if known else self._every_pair())
        if known and not self._asked.explored:
            known = replace(known, own_session=self._plan.scenario.sharing != "shared")
            known = self._under_the_lock(replace(known, history=known.history or (known.first,) * self._plan.warm_up))
            if known.stops[0] in self._watch(known)[0].stops and (failure := self._attempt(known, exactly=True)):
                return self._failed(known, failure)
        self._so_far = replace(self._so_far, histories=1)
        try:
            found = self._search() or self._by_luck
        except _FailedAloneError:  # A failure may have left damage behind.
            if not (found := self._by_luck):
                raise
        return self._failed(*found) if found else self.evidence()

    def _search(self) -> tuple[Schedule, Failure] | None:
        """A schedule that fails for sure. One that took luck is only kept, as a later one often shows the same race."""
        for batch in self._batches():
            for schedule in self._planned(batch):
                if schedule in self._so_far.tried or schedule in self._so_far.missed or self._is_late():
                    continue
                failure = self._attempt(schedule)
                if failure and not self._ran_freely:
                    return self._earliest(schedule, failure)
                if failure and not self._by_luck:
                    self._by_luck = schedule, failure
                    self._deadline = max(self._deadline, time.perf_counter() + _SECONDS_FOR_A_SURE_SCHEDULE)
        return None

    def _planned(self, batch: Sequence[Schedule]) -> list[Schedule]:
        planned = [self._under_the_lock(one) for one in batch]
        self._so_far = replace(self._so_far, planned=self._so_far.planned | {*planned})
        return planned

    def _under_the_lock(self, schedule: Schedule) -> Schedule:
        """With a lock around each call, the other can get in only once the first has returned."""
        return replace(schedule, stops=(RETURNED,)) if self._plan.scenario.locked else schedule

    def _earliest(self, schedule: Schedule, failure: Failure) -> tuple[Schedule, Failure]:
        """A race has a window of stops that fail, which opens at the line that is to blame. Mostly this is that one."""
        stops = self._watch(schedule)[0].stops
        passes, fails = -1, stops.index(schedule.stops[0])
        at = fails - 1
        with contextlib.suppress(_FailedAloneError, _CannotFollowError):
            while fails - passes > 1 and len(schedule.stops) == 1:
                earlier = replace(schedule, stops=(stops[at],))
                if (found := self._attempt(earlier)) and not self._ran_freely:
                    fails, schedule, failure = at, earlier, found
                else:
                    passes = at
                at = (passes + fails) // 2
        return schedule, failure

    def _is_late(self) -> bool:
        return time.perf_counter() > self._deadline and bool(self._so_far.tried)

    def _batches(self) -> Iterator[list[Schedule]]:
        """Scenes are watched only as they are needed, so that an easy race is found at once."""
        golden = self._bench.golden
        casting = schedules.Casting(
            golden.samples,
            self._unlikeness,
            own_objects=self._plan.scenario.sharing != "shared",
            warm_up=self._plan.warm_up,
        )
        usual = casting.usual()
        for scene in usual:
            yield schedules.around_writes(scene, self._watch(scene)[0])
        warm = self._traces[usual[0]][0]
        lines = schedules.everywhere(usual[0], warm)
        lines += [one for scene in usual[1:] for one in schedules.where_it_is_cold(scene, self._traces[scene][0], warm)]
        self._planned(lines)
        branches = [] if self._in_streams else casting.for_other_branches(self._paths(usual[0]))
        for scene in (branches := [one for one in dict.fromkeys(branches) if one not in usual]):
            if self._is_late():
                return
            first, second = self._watch(scene)
            yield schedules.around_writes(scene, first)
            known = {one.stops for one in lines}
            lines += [one for one in schedules.everywhere(scene, first) if second.writes or one.stops not in known]
        more = [] if self._in_streams else casting.for_shared_state()
        more = [
            one for one in dict.fromkeys(more) if one not in (*usual, *branches) and self._writes[bool(one.history)]
        ]
        for scene in usual:
            pairs = schedules.with_both_stopped(scene, *self._traces[scene])
            if scene.history or golden.make_seconds < _CHEAP_OBJECT:
                yield pairs
            else:
                lines += pairs
        for scene in more:
            if self._is_late():
                return
            first, second = self._watch(scene)
            # A call that only reads what the other writes, as on a hit in a cache, has no write to be stopped at.
            every_line = schedules.everywhere(scene, first) if second.writes and scene.history else []
            is_urgent = not first.writes and len(every_line) < _FEW_LINES
            lines += [] if is_urgent else every_line
            yield every_line if is_urgent else schedules.around_writes(scene, first)
        is_whole = not any(trace.leaves_its_thread for traces in self._traces.values() for trace in traces)
        self._so_far = replace(self._so_far, watched=frozenset([()]), whole=is_whole)
        yield lines + [
            one for scene in (*branches, *more) for one in schedules.with_both_stopped(scene, *self._traces[scene])
        ]

    def _unlikeness(self, first: int, second: int) -> int:
        answers = self._bench.golden.streams[0]
        return len(self._bench.comparer.wrong_parts(answers[first][1], answers[second][1]))

    def _paths(self, scene: Schedule) -> list[set[int]]:
        """The lines that each sample runs on an object that has been used."""
        samples = range(self._bench.golden.samples)
        client, finders = (
            self._ready(replace(scene, history=(samples[-1],)), exactly=False)[0],
            [Pathfinder() for _ in samples],
        )
        for sample, finder in enumerate(finders):
            self._alone(0, client, sample, finder)
        return [finder.places for finder in finders]

    def _watch(self, scene: Schedule) -> tuple[Trace, Trace]:
        scene = replace(scene, stops=())
        if scene not in self._traces:
            first, second = self._trace(scene, 0), self._trace(scene, 1)
            first.adopt_writes_of(second)
            self._traces[scene] = first, second
            self._writes[bool(scene.history)] |= bool(first.writes or second.writes)
        return self._traces[scene]

    def _trace(self, scene: Schedule, call: int) -> Trace:
        for _ in range(2):
            client = self._ready(scene, exactly=False)[call]
            watcher = self._bench.watcher_of(client.target)
            self._alone(call, client, (scene.first, scene.second)[call], watcher)
            if not watcher.trace.is_rough:
                break
        return watcher.trace

    def _alone(self, thread: int, client: Client, sample: int, tracer: Tracer | None = None) -> None:
        outcome = self.duet.threads[thread].submit(client.send, sample, tracer).result()
        if tracer and tracer.broke:
            raise _CannotFollowError
        if failure := self._judged(outcome):
            raise _FailedAloneError(failure)

    def _judged(self, outcome: Outcome) -> Failure | None:
        self._calls += 1
        self._bench.heartbeat.vitals.calls = self._calls
        if failure := self._bench.failure_of(outcome):
            self._clients = []
        return failure

    def _out_of_order(self, client: Client) -> Outcome | None:
        """The call of a shared stateful object that no serial order explains. The object's life ends here."""
        if client.log is None:
            return None
        self._clients = []
        return self._orders.unexplained(client.log)

    def _ready(self, scene: Schedule, *, exactly: bool) -> list[Client]:
        """Clients whose objects have lived through the scene's history, or at least through its end."""
        golden, history = self._bench.golden, scene.history
        is_dear = golden.make_seconds > _CHEAP_OBJECT or not self._writes[True]
        has_room = bool(self._clients) and min(one.calls_left for one in self._clients) > _CALLS_IN_A_TRIAL + 1
        # A shared stateful object's calls are played again to judge them, so its past must be the scene's own.
        if history and has_room and is_dear and not exactly and self._clients[0].log is None:
            changes = self._writes[True] or replace(scene, stops=()) not in self._traces
            history = history if changes and not golden.stateful else ()
        else:
            lock = threading.Lock() if self._plan.scenario.locked else None
            self._clients = []
            self._clients = clients_for(self._bench, 2, lock, share=not scene.own_session, copies=self._asked.copies)
        clients = self._clients
        for sample in history:
            for thread, client in enumerate(clients[: 1 + scene.own_session]):
                self._alone(thread, client, sample)
        return clients

    def _attempt(self, schedule: Schedule, *, exactly: bool = False) -> Failure | None:
        start, traces = time.perf_counter(), self._watch(schedule)
        clients = self._ready(schedule, exactly=exactly)
        fatal = self._told(Failure("crash", ""), schedule, ["fails", "fails"], blocked=False)
        calls = list(zip(clients, (schedule.first, schedule.second)))
        played = self.duet.play(calls, schedule.stops, functools.partial(self._if_the_worker_dies, fatal))
        if played.broke:
            raise _CannotFollowError
        self._ran_freely = played.blocked
        failure, endings = self._first_failure(played, calls)
        if failure and not played.reached[0]:
            raise _FailedAloneError(failure)
        failure = failure and self._told(failure, schedule, endings, blocked=played.blocked)
        so_far = replace(self._so_far, trying_seconds=self._so_far.trying_seconds + time.perf_counter() - start)
        if not (failure or played.blocked):
            so_far = replace(so_far, suspects=so_far.suspects | schedules.unguarded_writes(schedule, *traces))
        tried, missed = ({schedule}, set()) if played.reached[0] else (set(), {schedule})
        self._so_far = replace(so_far, tried=so_far.tried | tried, missed=so_far.missed | missed)
        return failure

    def _if_the_worker_dies(self, failure: Failure | None) -> None:
        self._bench.notebook.trying = failure
        self._bench.save_notebook()

    def _first_failure(self, played: Played, calls: Sequence[tuple[Client, int]]) -> tuple[Failure | None, list[str]]:
        """And how each of the two calls ends."""
        failures, later = [self._judged(outcome) for outcome in played.outcomes], None
        if not any(failures) and (any(self._writes) or self._bench.golden.stateful):
            outcomes = (client.send(sample) for client, sample in calls[::-1] if client.calls_left)
            later = next(filter(None, map(self._judged, outcomes)), None)
        self._if_the_worker_dies(None)
        if not (any(failures) or later) and (unexplained := self._out_of_order(calls[0][0])):
            wrong = self._bench.failure_of(unexplained)
            failures = [wrong if one.seen is unexplained.seen else None for one in played.outcomes]
            later = None if any(failures) else wrong
        endings = [_ending(failure) for failure in failures]
        endings[0] += f"; a later call {_ending(later)}" if later else ""
        return next(filter(None, failures), later), endings

    def _told(self, failure: Failure, schedule: Schedule, endings: Sequence[str], *, blocked: bool) -> Failure:
        traces = self._watch(schedule)
        steps = tuple(schedules.steps_of(schedule, traces, endings, blocked=blocked))
        shared = schedules.shared_names(schedule.stops[0], *traces)
        return replace(failure, schedule=schedule, steps=steps, shared_state=shared)

    def _failed(self, schedule: Schedule, failure: Failure) -> Evidence:
        found_after, exposure = time.perf_counter() - self._start, Events(self._calls)
        repeats: list[bool] = []
        deadline = time.perf_counter() + _REPEATING_SECONDS
        while self._asked.repeats and len(repeats) < _REPEATS and time.perf_counter() < deadline:
            try:
                repeats.append(self._attempt(schedule, exactly=True) is not None)
            except (_FailedAloneError, _CannotFollowError):  # The damage is in a library, which is not imported anew.
                break
        evidence = replace(self.evidence(), failure=failure, failures=1, seconds_to_failure=found_after)
        if not any(repeats):
            return replace(evidence, events_to_failure=exposure)
        # The search chose this schedule for failing, so only its repeats say how often it does.
        events = Events(2 * len(repeats))
        return replace(
            evidence, events=events, events_to_failure=events, failures=sum(repeats), independent_failures=True
        )

    def _every_pair(self) -> list[Schedule]:
        """For the control of a failure that came under no schedule."""
        samples, own_objects = self._bench.golden.samples, self._plan.scenario.sharing != "shared"
        pairs = [(first, (first + step) % samples) for step in range(1, samples + 1) for first in range(samples)]
        return [Schedule((second,), first, second, own_objects) for first, second in pairs]

    def _control(self, scenes: Sequence[Schedule]) -> Evidence:
        """The same two calls after the same history, in both orders, and the calls after them."""
        enough = self._asked.enough or Events()
        for number in itertools.count():
            scene = scenes[number // 2 % len(scenes)]
            clients = self._ready(scene, exactly=number < 2)
            for thread in (0, 1, 0, 1) if number % 2 else (1, 0, 1, 0):
                if clients[thread].calls_left:
                    self._alone(thread, clients[thread], (scene.first, scene.second)[thread])
            if (unexplained := self._out_of_order(clients[0])) and (failure := self._bench.failure_of(unexplained)):
                raise _FailedAloneError(failure)
            if (number and self._calls >= enough.calls) or time.perf_counter() - self._start > self._asked.seconds:
                break
        return self.evidence()

    def evidence(self) -> Evidence:
        return Evidence(Events(self._calls), time.perf_counter() - self._start, exploration=self._so_far)


def _ending(failure: Failure | None) -> str:
    if failure is None:
        return "returns"
    return "raises an error" if failure.symptom == "error" else "returns a wrong result"
