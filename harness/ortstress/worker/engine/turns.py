"""Taking the concurrency away: threads that run strictly one at a time."""

from __future__ import annotations

import threading
from collections import deque


class Turns:
    """A first-come, first-served lock.

    A plain lock lets its last holder take it again and again. The control needs the threads' calls to interleave,
    or it would miss an answer that depends on the previous caller.
    """

    def __init__(self) -> None:
        self._guard = threading.Lock()
        self._queue: deque[threading.Lock] = deque()

    def __enter__(self) -> None:
        ticket = threading.Lock()
        with self._guard:
            if self._queue:
                ticket.acquire()
            self._queue.append(ticket)
        ticket.acquire()

    def __exit__(self, *_: object) -> None:
        with self._guard:
            self._queue.popleft()
            if self._queue:
                self._queue[0].release()
