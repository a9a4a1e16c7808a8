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
        start, windows = used - self.excused, 0

        def has_stalled() -> bool:
            nonlocal used, windows
            earlier, used, windows = used, _cpu_seconds(thread), windows + 1
            if used - self.excused - start > self._longest:
                return True
            if used - earlier >= _IDLE_SHARE * self.window or _is_runnable(thread.native_id):
                return False
            # It may wait for the GIL, or for ORT's threads, while a busy machine gives those no time.
            return windows * self.window > self._longest or not any(map(_is_runnable, _other_threads()))

        return has_stalled


def _cpu_seconds(thread: threading.Thread) -> float:
    if hasattr(time, "pthread_getcpuclockid") and thread.ident and thread.is_alive():
        with contextlib.suppress(OSError):
            return time.clock_gettime(time.pthread_getcpuclockid(thread.ident))
    return time.process_time()


def _other_threads() -> list[int]:
    with contextlib.suppress(OSError):
        return list({int(one.name) for one in Path("/proc/self/task").iterdir()} - {threading.get_native_id()})
    return []


def _is_runnable(native_id: int | None) -> bool:
    """On a busy machine a thread may get no time although it waits for nothing."""
    with contextlib.suppress(OSError):
        return Path(f"/proc/self/task/{native_id}/stat").read_text().rpartition(") ")[2][0] in "RD"
    return False
