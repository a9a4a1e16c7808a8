"""Signs of life, in a small shared file that stays readable after the worker has died or frozen."""

from __future__ import annotations

import ctypes
import faulthandler
import mmap
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import IO

#: No call finishing for this long is a hang, however quick the golden calls were. Noisy machines stall for a second.
MIN_PATIENCE = 5.0
#: With nothing to compare with, wait this long for a process that sleeps, and this long for one that computes
#: (TensorRT builds engines for minutes).
UNKNOWN_PATIENCE = (30.0, 1800.0)
#: A hang is no progress for this many times the slowest known step.
SLOWDOWN = 20
#: Before the supervisor can declare a hang, so that the stacks are there when it does.
_STACKS_AFTER = MIN_PATIENCE - 1.5


class Vitals(ctypes.Structure):
    _fields_ = (
        ("steps", ctypes.c_int64),
        ("calls", ctypes.c_int64),
        # An upper bound on the calls made when a crash comes, which is what sizes its control.
        ("calls_bound", ctypes.c_int64),
        ("idle_patience", ctypes.c_double),
        ("busy_patience", ctypes.c_double),
    )


def map_vitals(path: Path) -> Vitals:
    with path.open("r+b") as file:
        return Vitals.from_buffer(mmap.mmap(file.fileno(), ctypes.sizeof(Vitals)))


class Heartbeat:
    """The worker's side: publishes progress, and dumps every thread's stack when progress stops."""

    def __init__(self, vitals: Vitals, stacks: IO[bytes]) -> None:
        self.vitals = vitals
        #: These count finished calls, without the callers having to report each one.
        self.counters: list[Callable[[], int]] = []
        self._stacks = stacks
        faulthandler.enable(stacks, all_threads=True)
        threading.Thread(target=self._beat, name="heartbeat", daemon=True).start()

    def step(self) -> None:
        self.vitals.steps += 1

    def expect(self, slowest_seconds: float | None) -> None:
        """Say how long the steps that follow may take, or None when that is not known yet."""
        if slowest_seconds is None:
            self.vitals.idle_patience, self.vitals.busy_patience = UNKNOWN_PATIENCE
        else:
            patience = max(MIN_PATIENCE, SLOWDOWN * slowest_seconds)
            self.vitals.idle_patience, self.vitals.busy_patience = patience, 2 * patience
        self.step()

    def _beat(self) -> None:
        last = None
        while True:
            if self.counters:
                self.vitals.calls = sum(count() for count in list(self.counters))
            now = (self.vitals.steps, self.vitals.calls)
            if now != last:
                last = now
                # A C thread does the dumping, so it works when the stuck call holds the GIL.
                faulthandler.dump_traceback_later(_STACKS_AFTER, file=self._stacks)
            time.sleep(0.2)
