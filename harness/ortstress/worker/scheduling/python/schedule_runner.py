"""A world with its calling threads and its event loop, and what is known of the timers in it."""

from __future__ import annotations

import asyncio
import contextlib
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from ortstress.protocol.schedules import Choice, Schedule
from ortstress.worker.scheduling.python import event_loops
from ortstress.worker.scheduling.python.handover import CallingThreads, Played, Rules, Task
from ortstress.worker.scheduling.python.places import is_outdated, is_own, stack_of
from ortstress.worker.scheduling.python.tracing import Tracer
from ortstress.worker.scheduling.python.world import Timer, World

#: For the readings of the clock, each of which moves it a little.
_SLACK = 0.001


class ScheduleRunner:
    def __init__(self, loop: asyncio.AbstractEventLoop, call_seconds: float, on_deadlock: Callable[[], None]) -> None:
        self.world, self._loop, self._call_seconds = World(call_seconds, on_deadlock), loop, call_seconds
        event_loops.bring_in(loop, self.world)
        self._threads = CallingThreads(self.world)
        #: How long a call waits when it is alone, and the origins of the timers that run out then.
        self._usual_wait, self._usual_timers = _SLACK, set[object]([None])

    def close(self) -> None:
        self.world.close()

    @contextlib.contextmanager
    def renewing(self) -> Iterator[None]:
        """Around the making of fresh objects."""
        self.world.set_the_time_of_day()
        with self.world.entered():
            yield
            self.world.retire_outdated()
            event_loops.cancel_outdated(self._loop)

    def run_alone(self, thread: int, task: Task, watcher: Tracer | None) -> Played:
        self._pass_the_time_of_a_call()
        played = self._threads.play({thread: task}, watchers={0: watcher} if watcher else None)
        self._usual_wait = max(self._usual_wait, played.waited + _SLACK)
        self._usual_timers |= played.expired
        return played

    def run(self, tasks: Sequence[Task], schedule: Schedule, rules: Rules, *, is_patient: bool) -> Played:
        """A patient run keeps a task stopped while the others wait as long as one does alone."""
        self._pass_the_time_of_a_call()
        rules = replace(rules, patience=self._usual_wait * is_patient, timer=self._approach(schedule.timer))
        return self._threads.play(dict(enumerate(tasks)), schedule.choices, rules)

    def run_background(self, timer: int, watcher: Tracer | None = None) -> None:
        rules = Rules(timer=self._approach(timer))
        self._threads.play({}, [Choice(0)], rules, {0: watcher} if watcher else None)
        if watcher:
            watcher.has_returned()

    def met_a_timeout(self, played: Played) -> bool:
        return not played.expired <= self._usual_timers

    def timers(self) -> list[Timer]:
        """The longest first. Of those that are alike only the last, as the others may be an earlier object's."""
        by_origin = {(one.origin, round(one.seconds, 1)): one for one in self.world.timers()}
        return sorted(by_origin.values(), key=lambda one: (-round(one.seconds, 3), repr(one.origin)))

    def misses_a_thread(self) -> bool:
        """The user's code has one that is older than the runner, as when its module cannot be imported anew."""
        ours = {threading.get_ident(), *(one.thread.ident for one in list(self.world.strands))}
        for ident, innermost in sys._current_frames().items():
            frames = [] if ident in ours else [one for one in stack_of(innermost) if is_own(one.f_code.co_filename)]
            if frames and not any(map(is_outdated, frames)):
                return True
        return False

    def _pass_the_time_of_a_call(self) -> None:
        """Code that limits its rate must see calls come no faster than the golden runs sent them."""
        self.world.now += self._call_seconds

    def _approach(self, number: int) -> Timer | None:
        """The clock jumps while no call is under way, and the timers that it passes do their work."""
        timers = self.timers() if number else []
        if not 0 < number <= len(timers):
            return None
        with self.world.entered():
            self.world.now = max(self.world.now, timers[number - 1].deadline - 2 * self._usual_wait)
        return timers[number - 1]
