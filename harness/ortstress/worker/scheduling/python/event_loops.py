"""asyncio in a world: each callback works for the task of a schedule that caused it, and can be put off with it."""

from __future__ import annotations

import asyncio
import itertools
import sys
import threading
import weakref
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from types import FrameType
from typing import Any

from ortstress.worker.scheduling.python.handover import PlaceInLine, Play, note_delivery
from ortstress.worker.scheduling.python.places import is_outdated, is_own, is_users, line_of
from ortstress.worker.scheduling.python.world import Strand, Timer, World, current

LOOP = asyncio.BaseEventLoop
_numbers = itertools.count()
#: By the thread of a loop: the callbacks that the one which is running has asked for.
_caused: dict[Strand, list[_Callback]] = {}


def bring_in(loop: asyncio.AbstractEventLoop, world: World) -> None:
    """The loop that all calls share, which is running on a thread of its own."""
    has_entered = threading.Event()

    def enter() -> None:
        # The threads of the pool that it has are not of this world.
        loop.set_default_executor(ThreadPoolExecutor(thread_name_prefix="asyncio"))
        world.loop_thread = threading.get_ident()
        world.admit(strand := Strand(world, threading.current_thread()))
        has_entered.set()
        world.begin(strand)

    loop.call_soon_threadsafe(enter)
    has_entered.wait()


def cancel_outdated(loop: asyncio.AbstractEventLoop) -> None:
    """The tasks of earlier objects, whose timers would be taken for this object's."""
    for task in asyncio.all_tasks(loop):
        if any(map(is_outdated, _frames_of(task))):
            loop.call_soon_threadsafe(task.cancel)


def _frames_of(task: asyncio.Task[Any]) -> Iterator[FrameType]:
    """The outermost first."""
    awaited: Any = task.get_coro()
    while frame := getattr(awaited, "cr_frame", None) or getattr(awaited, "gi_frame", None):
        yield frame
        awaited = getattr(awaited, "cr_await", None) or getattr(awaited, "gi_yieldfrom", None)


def _is_own(frame: FrameType | None) -> bool:
    return frame is not None and is_own(frame.f_code.co_filename)


class _Callback:
    def __init__(self, loop: Any, callback: Callable[..., object], task: object, timer: Timer | None = None) -> None:
        self._loop, self.__wrapped__, self._task, self._timer = loop, callback, task, timer
        self.handle: Callable[[], asyncio.Handle | None] = lambda: None
        #: The user's code has caused it with no thread, timer or socket in between, so nothing could have delayed it.
        self.is_prompt = False
        self._number = next(_numbers)

    def __repr__(self) -> str:
        """asyncio's log names a callback that has raised."""
        return repr(self.__wrapped__)

    def __call__(self, *arguments: Any) -> None:
        strand = current()
        if strand and self._timer and strand.world.loop_timers.pop(self._timer, None):
            strand.world.expired.add(self._timer.origin)
        play = strand and strand.world.director
        if not (strand and isinstance(play, Play) and (handle := self.handle())):
            self.__wrapped__(*arguments)
            return
        self._task = part = play.take_up(strand, self._task)
        frame = self._awaiting_frame()
        if part and not part.put_off and frame:
            part.awaited(frame)
            part.place_in_line = PlaceInLine(self._number, play.own_steps) if self.is_prompt else None
        # All of a task's callbacks wait with the one that was stopped, as asyncio promises their order.
        if part and part.puts_off_callbacks:
            part.put_off.append(lambda: self._call_next(handle))
        elif _is_own(frame) and (ahead := play.ahead_of(self._number, is_prompt=self.is_prompt)):
            self._call_next(handle)
            for one in reversed(ahead):
                one.release()
        else:
            self._run(strand, play, arguments, is_own_step=_is_own(frame))

    def _run(self, strand: Strand, play: Play, arguments: Sequence[Any], *, is_own_step: bool) -> None:
        caused = _caused[strand] = list[_Callback]()
        try:
            self.__wrapped__(*arguments)
        finally:
            del _caused[strand]
            is_own_step = is_own_step or _is_own(self._awaiting_frame())
            play.own_steps += is_own_step
            for callback in caused:
                callback.is_prompt = is_own_step or self.is_prompt

    def _awaiting_frame(self) -> FrameType | None:
        """Where a coroutine is about to go on: in the user's own code if it is in any."""
        task = getattr(self.__wrapped__, "__self__", None)
        frames = list(_frames_of(task))[::-1] if isinstance(task, asyncio.Task) else []
        found = (frame for fits in (is_own, is_users) for frame in frames if fits(frame.f_code.co_filename))
        return next(found, None)

    def _call_next(self, handle: asyncio.Handle) -> None:
        self._loop._ready.appendleft(handle)
        self._loop._write_to_self()


def _call_soon(real: Callable[..., Any], loop: Any, callback: Any, *arguments: Any, **keywords: Any) -> Any:
    if (strand := current()) is None:
        return real(loop, callback, *arguments, **keywords)
    if arguments and asyncio.isfuture(arguments[0]):  # Its ``set_result`` is native, and has no frame.
        note_delivery(strand, sys._getframe(2))
    wrapped = _Callback(loop, callback, strand.task)
    _caused.get(strand, []).append(wrapped)
    handle = real(loop, wrapped, *arguments, **keywords)
    wrapped.handle = weakref.ref(handle)
    return handle


def _call_at(real: Callable[..., Any], loop: Any, when: float, callback: Any, *arguments: Any, **keywords: Any) -> Any:
    if (strand := current()) is None or when is None:
        return real(loop, when, callback, *arguments, **keywords)
    origin = line_of(sys._getframe()), getattr(callback, "__qualname__", "")
    timer = Timer(when, when - strand.world.now, origin, strand.task)
    wrapped = _Callback(loop, callback, strand.task, timer)
    handle = real(loop, when, wrapped, *arguments, **keywords)
    wrapped.handle = weakref.ref(handle)
    strand.world.loop_timers[timer] = lambda: handle.cancelled() or loop.is_closed()
    return handle


WRAPPERS: dict[str, Callable[..., Any]] = {
    "call_soon": _call_soon,
    "call_soon_threadsafe": _call_soon,
    "call_at": _call_at,
}
