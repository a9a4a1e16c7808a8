"""Python's locks, threads and clocks, which tell a world what they wait for. On any other thread they are as ever.

Conditions, events, semaphores, barriers, queues, futures and pools are all made of these.
"""

from __future__ import annotations

import _thread
import functools
import queue
import selectors
import sys
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any

from ortstress.worker.scheduling.python import event_loops
from ortstress.worker.scheduling.python.handover import note_delivery
from ortstress.worker.scheduling.python.older_threads import waiting_outside, waking
from ortstress.worker.scheduling.python.places import line_of
from ortstress.worker.scheduling.python.world import Strand, Timer, current, unscheduled

_real_sleep, _real_monotonic = time.sleep, time.monotonic


def _waited(attempt: Callable[[], object], can_go_on: Callable[[], object], seconds: float | None) -> bool | None:
    """Whether an attempt succeeded in time. None where the thread runs freely, and must wait for itself."""
    timer = None
    while strand := current():
        if attempt():
            return True
        world = strand.world
        if timer is None and seconds is not None:
            timer = Timer(world.now + seconds, seconds, line_of(sys._getframe()), strand.task)
        elif timer and timer.deadline <= world.now:
            return False
        world.wait(strand, can_go_on, timer)
    return None


class Lock:
    __slots__ = ("__weakref__", "_real")
    __module__ = "_thread"

    def __init__(self) -> None:
        self._real: Any = _thread.allocate_lock()

    def acquire(self, blocking: bool = True, timeout: float = -1) -> bool:
        real = self._real
        if blocking and current():
            taken = _waited(lambda: real.acquire(False), lambda: not self.locked(), None if timeout < 0 else timeout)
            if taken is not None:
                return taken
        if not blocking:
            return bool(real.acquire(blocking, timeout))
        return bool(real.acquire(False) or waiting_outside(self, lambda: real.acquire(blocking, timeout)))

    __enter__ = acquire

    def release(self) -> None:
        waking(self, self._real.release)

    def __exit__(self, *_: object) -> None:
        self._real.release()

    def locked(self) -> bool:
        return bool(self._real.locked())

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "_real"), name)

    def __reduce__(self) -> Any:
        return self._real.__reduce__()

    def __repr__(self) -> str:
        return repr(self._real)


class RLock(Lock):
    __slots__ = ()
    __module__ = "_thread"

    def __init__(self) -> None:
        self._real = _thread.RLock()

    def release(self) -> None:
        self._real.release()

    def locked(self) -> bool:
        """Before Python 3.14 only its text tells another thread."""
        return repr(self._real).startswith("<locked")

    def _acquire_restore(self, state: object) -> None:
        _waited(lambda: not self.locked(), lambda: not self.locked(), None)
        self._real._acquire_restore(state)


class SimpleQueue(queue.SimpleQueue):  # type: ignore[type-arg]
    __module__ = "queue"

    def get(self, block: bool = True, timeout: float | None = None) -> Any:
        if block and _waited(self.qsize, self.qsize, timeout) is False:
            raise queue.Empty
        take = functools.partial(super().get, block, timeout)
        return waiting_outside(self, take) if block and self.empty() else take()

    def put(self, item: Any, block: bool = True, timeout: float | None = None) -> None:
        waking(self, functools.partial(super().put, item))

    put_nowait = put


class _Function:
    """Like a built-in one, it does not become a method when a class holds it."""

    def __init__(self, real: Callable[..., Any]) -> None:
        functools.update_wrapper(self, real)
        self._real = real

    def __call__(self, *arguments: Any) -> Any:
        return self._real(*arguments)

    def __reduce__(self) -> str:
        return self._real.__name__


class _Sleep(_Function):
    def __call__(self, *arguments: Any) -> None:
        (seconds,) = arguments
        if seconds < 0 or _waited(bool, bool, seconds) is None:
            _real_sleep(seconds)


class _Clock(_Function):
    def __init__(self, real: Callable[[], float], per_second: float) -> None:
        super().__init__(real)
        self._per_second, self._ahead = per_second, real() / per_second - _real_monotonic()
        self._is_the_time_of_day = real.__name__.startswith("time")

    def __call__(self, *_: Any) -> Any:
        if (strand := current()) is None:
            return self._real()
        seconds = strand.world.read_clock() + self._ahead - strand.world.day_set_back * self._is_the_time_of_day
        return seconds if self._per_second == 1 else int(seconds * self._per_second)


def _start(real: Callable[..., None], thread: threading.Thread) -> None:
    if (parent := current()) is None or thread.ident is not None:
        return real(thread)
    world, run = parent.world, thread.run
    strand = vars(thread)["_ortstress_strand"] = Strand(world, thread, parent.task)

    def run_in_turns() -> None:
        del vars(thread)["run"]
        world.begin(strand)
        try:
            run()
        finally:
            world.end(strand)

    vars(thread)["run"] = run_in_turns
    with unscheduled():  # A pool starts its threads under a lock that is older than ours.
        real(thread)
    return world.admit(strand)


def _join(real: Callable[..., None], thread: threading.Thread, timeout: float | None = None) -> None:
    strand = vars(thread).get("_ortstress_strand")
    if strand and strand is not current() and not strand.world.is_closed:
        has_ended = _waited(lambda: strand.has_ended, lambda: strand.has_ended, timeout)
        if has_ended is False:
            return
        timeout = None if has_ended else timeout
    real(thread, timeout)


def _select(real: Callable[..., Any], selector: Any, timeout: float | None = None) -> Any:
    """An event loop gives up its turn even when it has work, as it may be polling for another thread's."""

    def has_events() -> bool:
        try:
            return bool(real(selector, 0))
        except (OSError, ValueError):  # It has been closed, and its own thread is to hear of that.
            return True

    if (strand := current()) is None:
        return real(selector, timeout)
    world = strand.world
    world.listens_outside |= len(selector.get_map() or ()) > 1  # One is the loop's own, by which it is woken.
    world.wait(strand, has_events, None if timeout is None else Timer(world.now + timeout, timeout, None))
    return real(selector, timeout if world.is_closed else 0)


def _deliver(real: Callable[..., Any], *arguments: Any, **keywords: Any) -> Any:
    if strand := current():
        note_delivery(strand, sys._getframe(2))
    return real(*arguments, **keywords)


def _wrap(owner: type, name: str, wrapper: Callable[..., Any]) -> None:
    real = getattr(owner, name)
    setattr(owner, name, functools.wraps(real)(lambda *arguments, **keywords: wrapper(real, *arguments, **keywords)))


@functools.cache
def install() -> None:
    """Before the user's code is imported, as its libraries make locks and take these names as they are."""
    vars(threading).update(Lock=Lock, _allocate_lock=Lock, _CRLock=RLock)
    vars(queue).update(SimpleQueue=SimpleQueue)
    for name in ("monotonic", "perf_counter", "time"):
        vars(time).update({name: _Clock(vars(time)[name], 1), f"{name}_ns": _Clock(vars(time)[f"{name}_ns"], 1e9)})
    vars(time).update(sleep=_Sleep(_real_sleep))
    vars(threading)["_time"] = vars(queue)["time"] = time.monotonic
    _wrap(threading.Thread, "start", _start)
    _wrap(threading.Thread, "join", _join)
    _wrap(selectors.DefaultSelector, "select", _select)
    for owner, name in ((Future, "set_result"), (queue.Queue, "put"), (threading.Event, "set")):
        _wrap(owner, name, _deliver)
    for name, wrapper in event_loops.WRAPPERS.items():
        _wrap(event_loops.LOOP, name, wrapper)
