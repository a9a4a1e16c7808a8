"""Calls in an order that we choose, through the preloaded library that ``native/interleave/`` is the source of.

A bundle carries this file.
"""

from __future__ import annotations

import ctypes
import mmap
import threading
from collections.abc import Callable, Iterable
from ctypes import c_double, c_int64, c_uint8, c_uint16, c_uint32, c_uint64, c_void_p
from typing import Any

from ortstress.protocol.schedules import MOST_CALLS, MOST_CHOICES, Choice, Schedule, Unwatched

KINDS = {"read": 1, "write": 2, "lock": 3, "unlock": 4, "update": 5, "overlap": 6, "wait": 7}
#: Flags of an event.
SWAP, COUNTER, SHARED_LOCK, PRIVATE_LOCK, IN_HEAP, MAY_BE_A_STORE, SAME_POINTER, UPDATES, BY_THE_KERNEL = (
    1 << bit for bit in range(9)
)
WORD = 8
Stack = c_uint64 * 24
#: An idle thread of ORT's that spins would have to be caught at it after every operator. No result depends on this.
WITHOUT_SPINNING = {"session.intra_op.allow_spinning": "0"}
_GAPS: tuple[Unwatched, ...] = ("limit", "fork", "long-loops", "system-calls", "repeated-loops")
#: A task that computes for this many times as long as the calls do alone is spinning. Watching makes it far slower.
_SLOWDOWN, _LEAST_SPIN, _WATCHING_SECONDS = 10, 0.02, 0.2


class Event(ctypes.Structure):
    _fields_ = (
        *((name, c_uint64) for name in ("place", "address")),
        *((name, c_uint32) for name in ("nth", "stack")),
        ("flags", c_uint16),
        *((name, c_uint8) for name in ("kind", "size", "before", "after", "task")),
    )

    def words(self) -> range:
        return range(self.address // WORD * WORD, self.address + max(1, self.size), WORD)


class _Choice(ctypes.Structure):
    _fields_ = (("place", c_uint64), *((name, c_uint32) for name in ("nth", "kind", "after", "task")))


class Trial(ctypes.Structure):
    """What some calls are to do, and what they did. ``interleave.h`` explains the fields."""

    _fields_ = (
        ("choices", _Choice * MOST_CHOICES),
        *((name, c_uint32) for name in ("choice_count", "call_count", "record", "record_from")),
        ("words", c_void_p),
        *((name, c_uint32) for name in ("word_count", "exit_on_deadlock", "fences")),
        ("spin_seconds", c_double),
        ("reached", c_uint32 * MOST_CHOICES),
        *((name, c_uint32) for name in ("blocked", "deadlock", "gaps", "crashed", "event_count", "stack_count")),
        *((name, c_uint32) for name in ("contested_count", "parallel_pieces")),
        ("waits", c_uint32 * MOST_CALLS),
        ("faults", c_uint64),
        ("stopped_at", c_int64),
        ("impossible_bytes", c_uint64),
        ("allocator_locks", c_uint64 * 16),
        ("contested", c_uint64 * 64),
        ("stop_events", Event * MOST_CHOICES),
        ("last_stacks", Stack * (MOST_CALLS + 1)),
        ("stacks", Stack * 4096),
        ("events", Event * (1 << 16)),
    )

    #: Its process neither ended nor was seen to deadlock, so playing it again would take as long.
    was_waited_out = False

    def look_in(self, words: Iterable[int]) -> None:
        ordered = sorted(words)
        self.kept = (c_uint64 * len(ordered))(*ordered)
        self.words, self.word_count = ctypes.addressof(self.kept), len(ordered)

    def forget_outcome(self) -> None:
        """So that it can be played again."""
        ctypes.memset(ctypes.byref(self, Trial.reached.offset), 0, Trial.stacks.offset - Trial.reached.offset)

    def recorded(self) -> list[Event]:
        return list(self.events[: self.event_count])

    def written_words(self) -> set[int]:
        """After a watch for overlaps, those that were contested."""
        written = {word for one in self.recorded() if one.kind == KINDS["write"] for word in one.words()}
        return written.union(self.contested[: self.contested_count])

    def unwatched(self) -> frozenset[Unwatched]:
        return frozenset(gap for bit, gap in enumerate(_GAPS) if self.gaps >> bit & 1)


def new_trial(
    schedule: Schedule, record: str = "", since: int = 0, words: Iterable[int] = (), call_seconds: float = 0
) -> Trial:
    """In memory that a child process shares. It records from the choice ``since`` on."""
    trial = Trial.from_buffer(mmap.mmap(-1, ctypes.sizeof(Trial)))
    for position, choice in enumerate(schedule.choices):
        stop = choice.until
        trial.choices[position] = _Choice(stop.place, stop.nth, KINDS[stop.kind], stop.after) if stop else _Choice()
        trial.choices[position].task = choice.task
    trial.choice_count, trial.call_count = len(schedule.choices), len(schedule.calls)
    trial.look_in(words)
    trial.record, trial.record_from, trial.exit_on_deadlock = KINDS.get(record, 0), since, True
    is_watched = record or schedule.stops[1:] or schedule.stops_a_helper
    trial.spin_seconds = _LEAST_SPIN + _SLOWDOWN * call_seconds + _WATCHING_SECONDS * bool(is_watched)
    return trial


def watch_for_words(schedule: Schedule) -> tuple[Schedule, str] | None:
    """Reads, and the helpers' writes, are counted only in some words. Recording this shows in which."""
    if schedule.stops_a_helper:
        return Schedule(schedule.history, schedule.calls[:1], (Choice(1),)), "overlap"
    return (schedule.alone(1), "write") if schedule.stops and schedule.stops[0].kind == "read" else None


def start(*, arena: bool) -> bool:
    """Call it once ORT is imported. False when the library is not preloaded, or malloc is not glibc's."""
    process = ctypes.CDLL(None)
    if not hasattr(process, "interleave_start") or not process.interleave_start():
        return False
    process.interleave_set_arena(arena)
    return True


def take_for_routine(lock: int) -> None:
    """Like the arena's: what it guards is not watched, and of many visits only a few are recorded."""
    ctypes.CDLL(None).interleave_note_allocator_lock(c_void_p(lock))


def drop_foreign_blocks() -> None:
    """Call it before a session is made, so that all of that lies in memory which is watched."""
    ctypes.CDLL(None).interleave_drop_foreign_blocks()


def count_helpers() -> int:
    return int(ctypes.CDLL(None).interleave_count_helpers())


def play(trial: Trial, *calls: Callable[[], Any]) -> list[Any]:
    """What each call returned or raised."""
    process = ctypes.CDLL(None)
    enter, leave = process.interleave_enter, process.interleave_leave
    outcomes: list[Any] = [None] * len(calls)

    def act(task: int, call: Callable[[], Any]) -> None:
        enter(task)
        try:
            outcomes[task] = call()
        except Exception as error:
            outcomes[task] = error
        leave()

    process.interleave_prepare(ctypes.byref(trial))
    threads = [threading.Thread(target=act, args=pair) for pair in enumerate(calls)]
    for task, thread in enumerate(threads):
        thread.start()
        process.interleave_await_arrival(task)  # One after another, so that each gets the same heap every time.
    process.interleave_play()
    for thread in threads:
        thread.join()
    for error in (one for one in outcomes if trial.impossible_bytes and isinstance(one, Exception)):
        error.args = (f"{error} (it asked for {trial.impossible_bytes:,} bytes at once, more than this machine has)",)
        vars(error)["impossible_size"] = True
    return outcomes


def has_stopped() -> bool:
    """Whether a task came to a stop in the latest trial of this process or of a copy of it, even one that has died."""
    return bool(ctypes.CDLL(None).interleave_has_stopped())
