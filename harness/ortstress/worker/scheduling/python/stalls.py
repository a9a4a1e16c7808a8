"""The last resort for a thread that waits by means which are not modelled: in native code, or by spinning."""

from __future__ import annotations

import contextlib
import threading
import time
from collections.abc import Callable
from pathlib import Path

#: A thread that has slept this long, and twice as long as a call takes alone, waits for another.
_LEAST_SLEEP = 0.015
#: One that has computed this long, and many times as long as a call takes alone, spins on a lock of its own making.
_LEAST_SPIN, _SLOWDOWN = 0.5, 30
_IDLE_SHARE = 0.2


class StallWatch:
    """A wrong guess only lets two threads run at once, as the system might."""

    def __init__(self, step_seconds: float) -> None:
        self.window, self._longest = _LEAST_SLEEP + 2 * step_seconds, _LEAST_SPIN + _SLOWDOWN * step_seconds
        #: The processor time that has gone to watching calls, which is no spinning.
        self.excused = 0.0

    def watching(self, thread: threading.Thread) -> Callable[[], bool]:
        """What it returns is to be asked once in each window."""
        used = _cpu_seconds(thread)
        start = used - self.excused

        def has_stalled() -> bool:
            nonlocal used
            earlier, used = used, _cpu_seconds(thread)
            is_asleep = used - earlier < _IDLE_SHARE * self.window and not _is_runnable(thread)
            return is_asleep or used - self.excused - start > self._longest

        return has_stalled


def _cpu_seconds(thread: threading.Thread) -> float:
    if hasattr(time, "pthread_getcpuclockid") and thread.ident and thread.is_alive():
        with contextlib.suppress(OSError):
            return time.clock_gettime(time.pthread_getcpuclockid(thread.ident))
    return time.process_time()


def _is_runnable(thread: threading.Thread) -> bool:
    """On a busy machine a thread may get no time although it waits for nothing. So may one that has the GIL."""
    with contextlib.suppress(OSError):
        return Path(f"/proc/self/task/{thread.native_id}/stat").read_text().rpartition(") ")[2][0] in "RD"
    return False
