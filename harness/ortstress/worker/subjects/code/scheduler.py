"""Scheduling the calls of the user's callable, on objects that have lived through a schedule's history."""

from __future__ import annotations

import contextlib
import functools
import itertools
import time
from collections.abc import Iterator, Sequence
from dataclasses import replace

from ortstress.protocol.evidence import Failure
from ortstress.protocol.requests import Experiment
from ortstress.protocol.schedules import Schedule, Stop
from ortstress.worker.scheduling.python.handover import MOST_AT_ONCE, Played, Rules
from ortstress.worker.scheduling.python.more_tasks import all_schedules
from ortstress.worker.scheduling.python.narration import account_of
from ortstress.worker.scheduling.python.points import unguarded_writes
from ortstress.worker.scheduling.python.schedule_runner import ScheduleRunner
from ortstress.worker.scheduling.python.tracing import RETURNED, Pathfinder, Tracer
from ortstress.worker.scheduling.python.watching import Trace
from ortstress.worker.scheduling.python.workloads import SamplePairs
from ortstress.worker.scheduling.scheduler import Attempt, Batch, CannotWatchError, FailedError, Strategy
from ortstress.worker.subjects.code.answers import event_loop
from ortstress.worker.subjects.code.serial_orders import SerialOrders
from ortstress.worker.subjects.code.workspace import Client, Outcome, Workspace, clients_of

#: Objects that take longer to make are used for many trials, except where a fresh one is the point.
_CHEAP_OBJECT = 0.02
#: A trial, and the calls after it that show what it left behind.
_CALLS_IN_A_TRIAL = 2
#: Of the processor's time for a long history, which a busy machine does not shorten.
_HISTORY_SECONDS = 2.0
_CANNOT_FOLLOW = "it could not follow a call"


class CodeScheduler:
    def __init__(self, workspace: Workspace, asked: Experiment) -> None:
        self._workspace, self._plan, self._golden = workspace, asked.plan, workspace.golden
        self._own_objects, self.calls = asked.plan.scenario.sharing != "shared", 0
        self.objects_are_dear = self._golden.make_seconds > _CHEAP_OBJECT
        self.follows_streams = self._golden.stateful and self._own_objects
        self._traces: dict[Schedule, tuple[Trace, Trace]] = {}
        self._background: dict[Schedule, Trace | None] = {}
        self._clients: list[Client] = []
        #: Whether a call of a fresh object, and of a used one, has been seen to write.
        self._writes = [False, False]
        #: A call of a used object has left it changed.
        self._remembers = False
        #: The tasks that had to wait in the last schedule.
        self._blocked: set[int] = set()
        self._orders = SerialOrders(workspace)
        self._runner = ScheduleRunner(event_loop(), self._golden.slowest_call, workspace.heartbeat.give_up)
        workspace.import_anew_for_the_next_object()  # The threads that its modules start must be on the runner.
        workspace.misuse.checks_inputs = True

    def close(self) -> None:
        self._workspace.misuse.checks_inputs = False
        self._if_the_worker_dies(None)
        self._runner.close()

    def strategies(self) -> Sequence[Strategy]:
        pairs = SamplePairs(
            self._golden.samples, self._unlikeness, own_objects=self._own_objects, warm_up=self._plan.warm_up
        )

        def planned() -> Iterator[Batch]:
            for batch in all_schedules(self, pairs):
                now, later = ([self._under_the_lock(one) for one in some] for some in (batch.schedules, batch.later))
                yield replace(batch, schedules=now, later=later)

        return [planned]

    def _under_the_lock(self, schedule: Schedule) -> Schedule:
        """With a lock around each call, the other can get in only once the first has returned."""
        return schedule.stopped_at(RETURNED) if self._plan.scenario.locked and not schedule.timer else schedule

    def _unlikeness(self, first: int, second: int) -> int:
        answers = self._golden.streams[0]
        return len(self._workspace.comparer.wrong_parts(answers[first][1], answers[second][1]))

    def paths(self, workload: Schedule) -> list[set[int]]:
        finders = [Pathfinder() for _ in range(self._golden.samples)]
        client = self._ready(replace(workload, history=(len(finders) - 1,)), exactly=False)[0]
        for sample, finder in enumerate(finders):
            self._alone(workload, 0, client, sample, finder)
        return [finder.places for finder in finders]

    def paths_in_a_row(self, workload: Schedule) -> list[set[int]]:
        client, paths = self._ready(replace(workload, history=()), exactly=True)[0], []
        deadline = time.process_time() + _HISTORY_SECONDS
        for sample in itertools.takewhile(lambda _: time.process_time() < deadline, workload.history):
            self._alone(workload, 0, client, sample, finder := Pathfinder())
            paths.append(finder.places)
        return paths

    def timers(self, workload: Schedule) -> int:
        self._ready(workload, exactly=False)
        return len(self._runner.timers())

    def background(self, workload: Schedule) -> Trace | None:
        workload = workload.workload
        if workload not in self._background and not self._golden.stateful:
            clients = self._ready(workload, exactly=True)
            watcher = self._workspace.watcher_of(clients[0].target)
            self._runner.run_background(workload.timer, watcher)
            with contextlib.suppress(FailedError):
                self._background[workload] = None
                for task, call in enumerate(workload.calls):
                    self._alone(workload, task, clients[task], call.input)
                self._background[workload] = watcher.trace
            self._clients = []
        return self._background.get(workload)

    def has_to_wait(self, schedule: Schedule) -> bool:
        if (attempt := self._attempt(self._under_the_lock(schedule))).failure and not attempt.took_luck:
            raise FailedError(attempt)
        return 1 in self._blocked

    def traces(self, workload: Schedule) -> tuple[Trace, Trace]:
        workload = Schedule(workload.history, workload.calls[:2])
        if workload not in self._traces:
            first, second = self._trace(workload, 0), self._trace(workload, 1)
            first.adopt_writes_of(second)
            self._traces[workload] = first, second
            self._writes[bool(workload.history)] |= bool(first.writes or second.writes)
            self._remembers |= bool(workload.history) and (first.leaves_a_change or second.leaves_a_change)
        return self._traces[workload]

    def _traces_by_task(self, schedule: Schedule) -> dict[int, Trace]:
        """A third call is taken to go the second one's way."""
        first, second = self.traces(schedule)
        background = (self.background(schedule) if schedule.timer else None) or Trace()
        return {**dict.fromkeys(range(schedule.helpers), second), 0: first, schedule.helpers: background}

    def _trace(self, workload: Schedule, task: int) -> Trace:
        for _ in range(2):
            client = self._ready(workload, exactly=False)[task]
            watcher = self._workspace.watcher_of(client.target)
            played = self._alone(workload, task, client, workload.calls[task].input, watcher)
            watcher.trace.escapes = played.took_luck or self._runner.misses_a_thread()
            # On a busy machine a call may seem to stall once, as when it waits for ORT's threads.
            if not (watcher.trace.is_rough or played.took_luck):
                break
        return watcher.trace

    def _alone(
        self, workload: Schedule, thread: int, client: Client, sample: int, tracer: Tracer | None = None
    ) -> Played:
        played = self._runner.run_alone(thread, functools.partial(client.send, sample), tracer)
        if played.broke:
            raise CannotWatchError(_CANNOT_FOLLOW)
        if failure := self._judged(played.outcomes[0]):
            raise FailedError(Attempt(workload, reached=False, failure=failure))
        return played

    def _judged(self, outcome: Outcome) -> Failure | None:
        self.calls += 1
        self._workspace.heartbeat.vitals.calls = self.calls
        if failure := self._workspace.failure_of(outcome):
            self._clients = []
        return failure

    def _out_of_order(self, client: Client) -> Outcome | None:
        """The call of a shared stateful object that no serial order explains. The object's life ends here."""
        if client.log is None:
            return None
        self._clients = []
        with self._runner.renewing():
            return self._orders.unexplained(client.log)

    def _ready(self, workload: Schedule, *, exactly: bool) -> list[Client]:
        """Clients whose objects have lived through the workload's history, or at least through its end."""
        history, is_dear = workload.history, self.objects_are_dear or not self._remembers
        has_room = len(self._clients) == len(workload.calls)
        has_room = has_room and min(one.calls_left for one in self._clients) > _CALLS_IN_A_TRIAL + 1
        # A shared stateful object's calls are played again to judge them, so its past must be the workload's own.
        if history and has_room and is_dear and not exactly and self._clients[0].log is None:
            changes = self._remembers or Schedule(workload.history, workload.calls[:2]) not in self._traces
            history = history if changes and not self._golden.stateful else ()
        else:
            self._clients = []
            with self._runner.renewing():
                targets = self._workspace.fresh_objects(workload.instances)
            self._clients = clients_of(self._workspace, targets, len(workload.calls), self._plan)
        clients = self._clients
        for sample in history:
            for thread, client in enumerate(clients[: workload.instances]):
                self._alone(workload, thread, client, sample)
        return clients

    def attempt(self, schedules: Sequence[Schedule], *, is_routine: bool = False) -> list[Attempt]:
        return [self._attempt(schedules[0])]

    def repeat(self, schedule: Schedule, most: int) -> list[Attempt]:
        # A failure may have left damage in a library, which is not imported anew.
        with contextlib.suppress(FailedError, CannotWatchError):
            return [self._attempt(schedule, exactly=True)]
        return []

    def _attempt(self, schedule: Schedule, *, exactly: bool = False, is_patient: bool = True) -> Attempt:
        is_patient &= len(schedule.calls) <= MOST_AT_ONCE  # The waits of many would add up to any deadline.
        traces = self._traces_by_task(schedule)
        clients = self._ready(schedule, exactly=exactly or bool(schedule.timer))

        def narrated(failure: Failure, played: Played, endings: Sequence[str]) -> Failure:
            account = account_of(schedule, traces, played, endings, failure.place)
            return replace(failure, schedule=schedule, steps=account.steps, shared_state=account.shared)

        def on_stop(played: Played) -> None:
            self._if_the_worker_dies(narrated(Failure("crash", ""), played, ["fails"] * len(clients)))

        calls = [(client, call.input) for client, call in zip(clients, schedule.calls)]
        tasks = [functools.partial(client.send, sample) for client, sample in calls]
        rules = Rules(on_stop=on_stop, on_going_on=self._on_going_on)
        played = self._runner.run(tasks, schedule, rules, is_patient=is_patient)
        if played.broke:
            raise CannotWatchError(_CANNOT_FOLLOW)
        self._blocked = set(played.blocked)
        if not (self._own_objects or schedule.history):
            self._workspace.loads.review(self._golden.opened_once)
        failure, endings = self._first_failure(played, calls)
        if failure and not played.holds:
            raise FailedError(Attempt(schedule, reached=False, failure=failure))
        if failure and is_patient and self._runner.met_a_timeout(played):
            # Correct code may give up on a call that we keep stopped. Only what fails in no time at all is a race.
            return self._attempt(schedule, exactly=exactly, is_patient=False)
        failure = failure and narrated(failure, played, endings)
        ran_as_planned = not (failure or played.blocked or played.took_luck)
        suspects = unguarded_writes(schedule, traces[0], traces[1]) if ran_as_planned else set()
        return Attempt(schedule, bool(played.holds), failure, played.took_luck, frozenset(suspects))

    def _on_going_on(self, stop: Stop) -> None:
        if stop.kind == "run" and not stop.after:
            self._workspace.misuse.check_inputs()

    def _if_the_worker_dies(self, failure: Failure | None) -> None:
        self._workspace.notebook.trying = failure
        self._workspace.save_notebook()

    def _first_failure(self, played: Played, calls: Sequence[tuple[Client, int]]) -> tuple[Failure | None, list[str]]:
        """And how each of the calls ends."""
        failures, later = [self._judged(outcome) for outcome in played.outcomes], None
        if not any(failures) and (any(self._writes) or self._golden.stateful):
            outcomes = (client.send(sample) for client, sample in calls[::-1] if client.calls_left)
            with self._runner.world.entered():
                later = next(filter(None, map(self._judged, outcomes)), None)
        self._if_the_worker_dies(None)
        if not (any(failures) or later) and (unexplained := self._out_of_order(calls[0][0])):
            wrong = self._workspace.failure_of(unexplained)
            failures = [wrong if one.seen is unexplained.seen else None for one in played.outcomes]
            later = None if any(failures) else wrong
        endings = [_ending(failure) for failure in failures]
        endings[0] += f"; a later call {_ending(later)}" if later else ""
        return next(filter(None, failures), later), endings

    def explained(self, attempt: Attempt) -> Failure:
        """A race has a window of stops that fail, which opens at the line that is to blame. Mostly this is that one."""
        attempt = self._with_two_calls(attempt) or self._with_fewer_passers(attempt)
        schedule, failure, trace = attempt.schedule, attempt.failure, self.traces(attempt.schedule)[0]
        assert failure is not None
        stops = [stop for at, stop in enumerate(trace.stops) if at not in trace.on_the_loop]
        is_plain = schedule == schedule.stopped_at(schedule.stops[0]) and schedule.stops[0] in stops
        if attempt.took_luck or not is_plain or self._plan.schedule:
            return failure
        passes, fails = -1, stops.index(schedule.stops[0])
        at = fails - 1
        with contextlib.suppress(FailedError, CannotWatchError):
            while fails - passes > 1:
                earlier = self._attempt(schedule.stopped_at(stops[at]))
                if earlier.failure and not earlier.took_luck:
                    fails, failure = at, earlier.failure
                else:
                    passes = at
                at = (passes + fails) // 2
        return failure

    def _with_two_calls(self, attempt: Attempt) -> Attempt | None:
        """Of a crowd, one stopped call and one other may be enough."""
        crowd = attempt.schedule
        stopped = [one for one in crowd.choices if one.until] if len(crowd.calls) > 2 else []
        with contextlib.suppress(FailedError, CannotWatchError):
            for choice in [] if self._plan.schedule else stopped:
                assert choice.until is not None
                pair = crowd.calls[choice.task], crowd.calls[not choice.task]
                plain = self._attempt(Schedule(crowd.history, pair).stopped_at(choice.until))
                if plain.failure and not plain.took_luck:
                    return plain
        return None

    def _with_fewer_passers(self, attempt: Attempt) -> Attempt:
        """Their number says how large the pool is."""
        crowd = attempt.schedule
        with contextlib.suppress(FailedError, CannotWatchError):
            for count in range(3, len(crowd.calls)) if not self._plan.schedule else ():
                fewer = self._attempt(Schedule(crowd.history, crowd.calls[:count]).stopped_at(*crowd.stops))
                if fewer.failure and not fewer.took_luck:
                    return fewer
        return attempt

    def fitted(self, schedule: Schedule) -> Schedule | None:
        first, second = (call.input for call in schedule.calls[:2])
        workload = Schedule.of_two(
            schedule.history or (first,) * self._plan.warm_up, first, second, apart=self._own_objects
        )
        fitted = replace(schedule, history=workload.history, calls=(*workload.calls, *schedule.calls[2:]))
        if self._own_objects and len(fitted.calls) > 2:
            return None
        fitted = self._under_the_lock(fitted)
        lead = next(one for one in fitted.choices if one.until)
        return fitted if lead.until in self._traces_by_task(fitted)[lead.task].stops else None

    def one_at_a_time(self, workload: Schedule | None, number: int) -> Failure | None:
        """Each call twice, as the calls after a trial are checked too. By default every pair of samples meets."""
        samples, pair = self._golden.samples, number // 2
        first, second = pair % samples, (pair + pair // samples + 1) % samples
        workload = workload or Schedule.of_two([second], first, second, apart=self._own_objects)
        clients, tasks = self._ready(workload, exactly=number < 2), list(range(len(workload.calls)))
        if workload.timer:
            self._runner.run_background(workload.timer)
        for task in (tasks if number % 2 else tasks[::-1]) * 2:
            if clients[task].calls_left:
                self._alone(workload, task, clients[task], workload.calls[task].input)
        unexplained = self._out_of_order(clients[0])
        return self._workspace.failure_of(unexplained) if unexplained else None


def _ending(failure: Failure | None) -> str:
    if failure is None:
        return "returns"
    endings = {"error": "raises an error", "unordered": "does not wait for the device"}
    return endings.get(failure.symptom, "returns a wrong result")
