"""Two calls in an order that we choose, through the preloaded library that ``native/interleave/`` is the source of.

This file imports nothing of ortstress, so that a bundle can carry it.
"""

from __future__ import annotations

import contextlib
import ctypes
import mmap
import os
import pickle
import select
import signal
import threading
import time
import traceback
import warnings
from collections.abc import Callable, Iterable, Sequence
from ctypes import c_double, c_int64, c_uint8, c_uint32, c_uint64, c_void_p
from typing import Any

KINDS = {"read": 1, "write": 2, "lock": 3, "unlock": 4}
#: Flags of an event.
SWAP, COUNTER, SHARED_LOCK, PRIVATE_LOCK, IN_HEAP, MAY_BE_A_STORE, SAME_POINTER = 1, 2, 4, 8, 16, 32, 64
WORD = 8
Stack = c_uint64 * 24
#: A call that takes this many times as long as it did alone is waiting for the other.
_SLOWDOWN = 10
_LEAST_SPIN, _LEAST_SLEEP, _WATCHING_SECONDS = 0.02, 0.2, 0.2


class Event(ctypes.Structure):
    _fields_ = (
        *((name, c_uint64) for name in ("place", "address")),
        *((name, c_uint32) for name in ("nth", "stack")),
        *((name, c_uint8) for name in ("kind", "flags", "size", "before", "after")),
    )

    def words(self) -> range:
        return range(self.address // WORD * WORD, self.address + max(1, self.size), WORD)


class _Stop(ctypes.Structure):
    _fields_ = (("place", c_uint64), *((name, c_uint32) for name in ("nth", "kind", "after")))


class Trial(ctypes.Structure):
    """What one pair of calls is to do, and what it did. ``interleave.h`` explains the fields."""

    _fields_ = (
        ("stops", _Stop * 2),
        *((name, c_uint32) for name in ("record", "word_count")),
        ("words", c_void_p),
        *((name, c_double) for name in ("spin_seconds", "sleep_seconds")),
        ("exit_on_deadlock", c_uint32),
        ("reached", c_uint32 * 2),
        *((name, c_uint32) for name in ("blocked", "deadlock", "incomplete", "crashed", "event_count", "stack_count")),
        ("stopped_at", c_int64),
        ("impossible_bytes", c_uint64),
        ("allocator_locks", c_uint64 * 16),
        ("last_stacks", Stack * 2),
        ("stacks", Stack * 4096),
        ("events", Event * (1 << 16)),
    )

    def forget_outcome(self) -> None:
        """So that it can be played again."""
        ctypes.memset(ctypes.byref(self, Trial.reached.offset), 0, Trial.stacks.offset - Trial.reached.offset)

    def recorded(self) -> list[Event]:
        return list(self.events[: self.event_count])

    def written_words(self) -> set[int]:
        return {word for one in self.recorded() if one.kind == KINDS["write"] for word in one.words()}


def new_trial(
    stops: Sequence[tuple[str, bool, int, int]] = (),
    record: str = "",
    words: Iterable[int] = (),
    call_seconds: float = 0,
) -> Trial:
    """In memory that a child process shares. A stop is its kind, whether it is after the event, its place and count."""
    trial = Trial.from_buffer(mmap.mmap(-1, ctypes.sizeof(Trial)))
    for position, (kind, after, place, nth) in enumerate(stops):
        trial.stops[position] = _Stop(place, nth, KINDS[kind], after)
    ordered = sorted(words)
    trial.kept = (c_uint64 * len(ordered))(*ordered)
    trial.words, trial.word_count, trial.record = ctypes.addressof(trial.kept), len(ordered), KINDS.get(record, 0)
    watching = _WATCHING_SECONDS if stops[1:] or record else 0  # Watching makes the second call far slower.
    trial.spin_seconds = _LEAST_SPIN + _SLOWDOWN * call_seconds + watching
    trial.sleep_seconds = _LEAST_SLEEP + trial.spin_seconds
    trial.exit_on_deadlock = True
    return trial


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


def play(trial: Trial, first: Callable[[], Any], second: Callable[[], Any] = lambda: None) -> list[Any]:
    """What each call returned or raised. With no stop, the second follows the first."""
    process = ctypes.CDLL(None)
    enter, leave = process.interleave_enter, process.interleave_leave
    outcomes: list[Any] = [None, None]

    def act(position: int, call: Callable[[], Any]) -> None:
        enter(position + 1)
        try:
            outcomes[position] = call()
        except Exception as error:
            outcomes[position] = error
        leave()

    process.interleave_prepare(ctypes.byref(trial))
    threads = [threading.Thread(target=act, args=pair) for pair in enumerate((first, second))]
    for thread in threads:
        thread.start()
    process.interleave_play()
    for thread in threads:
        thread.join()
    for error in (one for one in outcomes if trial.impossible_bytes and isinstance(one, Exception)):
        error.args = (f"{error} (it asked for {trial.impossible_bytes:,} bytes at once, more than this machine has)",)
        vars(error)["impossible_size"] = True
    return outcomes


def first_was_stopped() -> bool:
    """In the latest trial of this process or of a copy of it, even one that has died since."""
    return bool(ctypes.CDLL(None).interleave_first_was_stopped())


class Child:
    """Work in a copy of this process. ``work`` is given a function that sends a message back, and returns the last."""

    def __init__(self, work: Callable[[Callable[[Any], None]], Any]) -> None:
        reading, writing = os.pipe()
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", DeprecationWarning)  # Of a worker's own threads, which no child needs.
            self._pid = os.fork()
        if self._pid == 0:
            self._work(work, writing)
        os.close(writing)
        self._pipe = reading
        #: The last one that it sent, and whether that was its result.
        self.message: Any = None
        self.returned = False
        #: The exit status, negative for a signal; None when it was given up on.
        self.status: int | None = None

    @staticmethod
    def _work(work: Callable[[Callable[[Any], None]], Any], pipe: int) -> None:
        def send(message: Any, kind: str = "message") -> None:
            content = pickle.dumps((kind, message))
            stream.write(len(content).to_bytes(8, "little") + content)
            stream.flush()

        try:
            ctypes.CDLL(None).interleave_end_with_parent()
            stream = os.fdopen(pipe, "wb")
            send(work(send), "result")
        except BaseException:
            send(traceback.format_exc(), "error")
        finally:
            os._exit(0)

    def wait(self, patience: float, is_making_progress: Callable[[], bool] = lambda: False) -> Child:
        content, last_sign = b"", time.monotonic()
        try:
            while time.monotonic() - last_sign < patience:
                if is_making_progress():
                    last_sign = time.monotonic()
                if not select.select([self._pipe], [], [], 0.1)[0]:
                    continue
                more = os.read(self._pipe, 1 << 20)
                content = self._take_messages(content + more)
                if not more or self.returned:
                    self.status = os.waitstatus_to_exitcode(os.waitpid(self._pid, 0)[1])
                    break
        finally:
            self.abandon()
        return self

    def abandon(self) -> None:
        if self.status is None:
            with contextlib.suppress(ChildProcessError, ProcessLookupError):
                os.kill(self._pid, signal.SIGKILL)
                os.waitpid(self._pid, 0)
        os.close(self._pipe)

    def _take_messages(self, content: bytes) -> bytes:
        while len(content) >= 8 and len(content) >= (end := 8 + int.from_bytes(content[:8], "little")):
            kind, self.message = pickle.loads(content[8:end])
            if kind == "error":
                raise RuntimeError(self.message)
            self.returned, content = kind == "result", content[end:]
        return content
