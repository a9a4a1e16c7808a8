"""Playing a schedule in a world: each task runs to its stop, on whatever threads and coroutines work for it."""

from __future__ import annotations

import functools
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from types import FrameType
from typing import Any

from ortstress.protocol.schedules import Choice, Frame, Stop
from ortstress.worker.ort.hooks import Run, listening
from ortstress.worker.scheduling.python.places import is_own, own_frame, where
from ortstress.worker.scheduling.python.tracing import Follower, Tracer
from ortstress.worker.scheduling.python.world import MOST_TURNS, Strand, Timer, World, current, unscheduled

#: A call, which is to be made under the tracer.
Task = Callable[[Tracer], Any]
#: Background work that pauses for longer than this in all has come to its end.
_LONGEST_ROUND = 1.0
#: Correct code may refuse a long queue, so once this many calls are under way, the stopped one goes on.
MOST_AT_ONCE = 3


@dataclass(frozen=True)
class Hold:
    task: int
    stop: Stop
    #: In the user's own code, where any of that led there.
    place: Frame | None


@dataclass(frozen=True)
class PlaceInLine:
    #: The number of a callback, and the play's ``own_steps`` when it was put off.
    callback: int
    own_steps: int


@dataclass
class Played:
    outcomes: list[Any]
    holds: list[Hold] = field(default_factory=list)
    #: The tasks that had to wait for a stopped one, each with the number of holds before it last did.
    blocked: dict[int, int] = field(default_factory=dict)
    #: The line of the user's at which a thread or coroutine that serves calls last handed something over.
    delivery: Frame | None = None
    #: The seconds for which every thread waited, and the origins of the timers that ran out.
    waited: float = 0.0
    expired: frozenset[object] = frozenset()
    #: Something took part that the world does not schedule.
    took_luck: bool = False
    #: Our own code raised as it followed one of them.
    broke: bool = False


@dataclass(frozen=True)
class Rules:
    #: For how long the clock may go on while a task is stopped.
    patience: float = 0.0
    #: It runs out when the helpers are first chosen, and what it wakes is their task.
    timer: Timer | None = None
    on_stop: Callable[[Played], None] = lambda played: None
    on_going_on: Callable[[Stop], None] = lambda stop: None


class Part(Tracer):
    """A task of a schedule."""

    def __init__(self, play: Play, number: int, stops: list[Stop], watcher: Tracer | None) -> None:
        super().__init__()
        self.play, self.number, self.stops, self._watcher = play, number, stops, watcher
        self.has_begun = self.has_ended = self.is_held = self.puts_off_callbacks = False
        self.put_off: list[Callable[[], None]] = []
        #: Where it is stopped at a callback that nothing could have delayed.
        self.place_in_line: PlaceInLine | None = None

    @property
    def tracer(self) -> Tracer | None:
        tracer = self._watcher or (self if self.stops else None)
        return None if tracer is None or tracer.broke else tracer

    def follow(self, call: Callable[[], Any]) -> Any:
        result = call()
        if strand := current():
            strand.world.let_others_rest(strand)  # What the call has left to others is part of it.
        if tracer := self.tracer:
            tracer.has_returned()
        self.stops, self._watcher = [], None
        self.play.played.broke |= self.broke or bool(tracer and tracer.broke)
        return result

    def awaited(self, frame: FrameType) -> None:
        if tracer := self.tracer:
            tracer.safely(tracer.reach, "await", frame)

    def at(self, stop: Stop, frame: FrameType | None) -> None:
        strand = current()
        if not strand or self.is_held or not self.stops or stop != self.stops[0]:
            return
        del self.stops[0]
        self.is_held, self.puts_off_callbacks = True, stop.kind == "await"
        self.play.holding(Hold(self.number, stop, frame and where(own_frame(frame))))
        if stop.kind != "await":
            strand.world.wait(strand, lambda: not self.is_held, keeps_task=True)
            self.play.rules.on_going_on(stop)

    def release(self) -> None:
        self.has_begun, self.is_held, self.puts_off_callbacks = True, False, False
        put_off, self.put_off = self.put_off, []
        for call_next in reversed(put_off):
            call_next()


class Play(Follower):
    """A world's director for one schedule."""

    def __init__(
        self, world: World, calls: int, choices: Sequence[Choice], watchers: dict[int, Tracer], rules: Rules
    ) -> None:
        self._world, self.rules, self.played = world, rules, Played([None] * calls)
        stops = [[one.until for one in choices if one.task == task and one.until] for task in range(calls + 1)]
        self.loop_thread = world.loop_thread
        self.parts = [Part(self, task, own, watchers.get(task)) for task, own in enumerate(stops)]
        self._helpers = self.parts[-1]
        self._coming, self._chosen = [*(one.task for one in choices), *range(calls)], len(choices)
        self._current: Part | None = None
        self._turns, self._since, self._helpers_began = 0, world.now, 0.0
        self.is_over = False
        #: How many callbacks have run the user's own coroutines.
        self.own_steps = 0

    def holding(self, hold: Hold) -> None:
        self.played.holds.append(hold)
        with unscheduled():
            self.rules.on_stop(self.played)

    def take_up(self, strand: Strand, task: object) -> Part | None:
        """Work that no task of this schedule has caused, such as a poll, counts for the one whose turn it is."""
        strand.task = part = task if isinstance(task, Part) and task.play is self else self._current
        self.resumed(strand)
        return part

    def ahead_of(self, callback: int, *, is_prompt: bool) -> list[Part]:
        """The stopped tasks that an event loop would run first. Only one step that came from outside may overtake."""
        lined_up = [(place, one) for one in self.parts if one.put_off and (place := one.place_in_line)]
        return [
            part
            for place, part in sorted(lined_up, key=lambda pair: pair[0].callback)
            if place.callback < callback and (is_prompt or place.own_steps != self.own_steps)
        ]

    def tracer_here(self) -> Tracer | None:
        strand = current()
        part = strand and strand not in self._world.strays and strand.task
        return part.tracer if isinstance(part, Part) and part.play is self else None

    def running(self, run: Run) -> None:
        self.played.took_luck |= run.is_async or current() is None
        super().running(run)

    def pausing(self, strand: Strand) -> None:
        if tracer := self.tracer_here():
            tracer.safely(tracer.pausing)

    def resumed(self, strand: Strand) -> None:
        self.trace_this_thread(self.tracer_here() is not None)

    def choose(self, ready: list[Strand]) -> Strand:
        self._turns += 1
        strand = next((one for one in ready if self._current and one.task is self._current), ready[0])
        if not (strand.is_a_caller or (isinstance(strand.task, Part) and strand.task.play is self)):
            strand.task = self._current
        return strand

    def moves_on(self, ready: list[Strand], idle_seconds: float) -> bool:
        part = self._current
        if part is None and not self._coming:
            was_over, self.is_over = self.is_over, all(one.has_ended for one in self.parts[:-1])
            return self.is_over != was_over
        if part and not (part.is_held or self._has_ended(part, ready)):
            if not self._waits_for_a_stopped_task(ready, idle_seconds):
                return False
            self.played.blocked[part.number] = len(self.played.holds)
            if len(self.played.outcomes) > MOST_AT_ONCE and len(self.played.blocked) + 1 >= MOST_AT_ONCE:
                self._coming, self._chosen = list(range(len(self.played.outcomes))), 0
        self._current = part = self.parts[self._coming.pop(0)] if self._coming else None
        self._turns, self._since, self._chosen = 0, self._world.now, self._chosen - 1
        if self._chosen < 0:
            for one in self.parts:
                one.stops = []
        if part is self._helpers and not part.has_begun and self.rules.timer:
            self._since = self._helpers_began = self._world.now = max(self._world.now, self.rules.timer.deadline)
        for one in [part] if part else self.parts[::-1]:  # Each puts its callbacks first.
            one.release()
        return True

    def _has_ended(self, part: Part, ready: list[Strand]) -> bool:
        if part is not self._helpers:
            return part.has_ended
        due, end = self.rules.timer, self._helpers_began + _LONGEST_ROUND
        own = (one for one in self._world.timers() if one is due or (one.task is part and one.deadline < end))
        is_pausing = due is not None and any(one is due or one.seconds < due.seconds / 2 for one in own)
        return self._turns > MOST_TURNS or not (ready or is_pausing)

    def _waits_for_a_stopped_task(self, ready: list[Strand], idle_seconds: float) -> bool:
        world = self._world
        if not any(one.is_held for one in self.parts):
            return False
        if ready or any(one.goes_last and one.is_woken for one in list(world.strands)):
            return self._turns > MOST_TURNS
        if world.surprises and world.now < self._since + self.rules.patience + world.stalls.window:
            return False  # What it waits for may come from outside.
        return world.next_deadline() > self._since + self.rules.patience


def note_delivery(strand: Strand, frame: FrameType) -> None:
    play = strand.world.director
    if isinstance(play, Play) and not strand.is_a_caller and is_own(frame.f_code.co_filename):
        play.played.delivery = where(frame)


class CallingThreads:
    """They last from one schedule to the next, as a server's do."""

    def __init__(self, world: World) -> None:
        self._world = world
        self._jobs: dict[int, tuple[Part, Task]] = {}
        self._threads: dict[int, threading.Thread] = {}

    def play(
        self,
        tasks: dict[int, Task],
        choices: Sequence[Choice] = (),
        rules: Rules | None = None,
        watchers: dict[int, Tracer] | None = None,
    ) -> Played:
        """``tasks`` are by the numbers of their threads. Should they deadlock, the supervisor reports the hang."""
        world = self._world
        play = Play(world, len(tasks), choices, watchers or {}, rules or Rules())
        start, surprises, world.expired = world.now, world.surprises, set()
        with listening(play), world.entered() as own:
            for number in sorted(tasks.keys() - self._threads.keys()):
                self._threads[number] = threading.Thread(None, self._serve, f"caller-{number}", [number], daemon=True)
                self._threads[number].start()
            self._jobs.update(zip(tasks, zip(play.parts, tasks.values())))
            world.director = play
            world.wait(own, lambda: play.is_over, keeps_task=True)
            world.director = None
        played = play.played
        played.waited, played.expired = world.now - start, frozenset(world.expired)
        played.took_luck |= world.surprises > surprises or bool(world.strays)
        played.broke |= any(one.broke for one in (*play.parts, *(watchers or {}).values()))
        return played

    def _serve(self, number: int) -> None:
        while strand := current():
            strand.is_a_caller, strand.task = True, None
            self._world.wait(strand, functools.partial(self._is_due, number, strand), keeps_task=True)
            if not self._world.is_closed:
                self._work(*self._jobs.pop(number))

    def _is_due(self, number: int, strand: Strand) -> bool:
        part = self._jobs[number][0] if number in self._jobs else None
        strand.task = part
        return part is not None and part.has_begun

    def _work(self, part: Part, task: Task) -> None:
        try:
            part.play.played.outcomes[part.number] = task(part)
        except BaseException as error:
            part.play.played.outcomes[part.number] = error
        part.has_ended = True
