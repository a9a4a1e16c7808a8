"""Threads that are older than a world, as those of a library's pool are, join it when one of its own wakes them."""

from __future__ import annotations

import _thread
import threading
from collections.abc import Callable
from typing import Any, TypeVar

from ortstress.worker.scheduling.python.world import Strand, current

#: One whose own timeout has just run out never answers.
_ANSWER_SECONDS = 1.0

Result = TypeVar("Result")
#: By thread: the identity of the lock or queue that it really waits for.
_waiting: dict[int, int] = {}
#: By the identity of a lock or queue: who has just woken a thread there, and the lock that it waits for.
_invitations: dict[int, tuple[Strand, Any]] = {}


def waiting_outside(primitive: object, wait: Callable[[], Result]) -> Result:
    me = _thread.get_ident()
    _waiting[me] = id(primitive)
    try:
        return wait()
    finally:
        del _waiting[me]
        if invitation := _invitations.pop(id(primitive), None):
            _accept(*invitation)


def waking(primitive: object, wake: Callable[[], None]) -> None:
    waker = current()
    waiters = [thread for thread, awaited in list(_waiting.items()) if awaited == id(primitive)] if waker else []
    if waker is None or not waiters or any(map(waker.world.has_thread, waiters)):
        wake()
        return
    answer = _thread.allocate_lock()
    answer.acquire()
    _invitations[id(primitive)] = waker, answer
    try:
        wake()
        answer.acquire(timeout=_ANSWER_SECONDS)
    finally:
        _invitations.pop(id(primitive), None)


def _accept(waker: Strand, answer: Any) -> None:
    thread = threading.current_thread()
    strand = vars(thread)["_ortstress_strand"] = Strand(waker.world, thread, waker.task)
    waker.world.admit(strand)
    answer.release()
    waker.world.begin(strand)
