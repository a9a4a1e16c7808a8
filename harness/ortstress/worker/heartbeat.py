"""Publishing a worker's progress, and every thread's stack when progress stops."""

from __future__ import annotations

import contextlib
import ctypes
import faulthandler
import math
import os
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator
from typing import IO

from ortstress.protocol.vitals import MIN_PATIENCE, SLOWDOWN, Vitals

#: Before the supervisor can declare a hang, so that the stacks are there when it does.
_STACKS_AFTER = MIN_PATIENCE - 1.5
_PR_SET_PDEATHSIG = 1


class Heartbeat:
    def __init__(self, vitals: Vitals, stacks: IO[bytes]) -> None:
        self.vitals = vitals
        vitals.pid = os.getpid()
        #: These count finished calls, without the callers having to report each one.
        self.counters: list[Callable[[], int]] = []
        self._stacks, self._beating = stacks, threading.Lock()
        faulthandler.enable(stacks, all_threads=True)
        if library := os.environ.get("ORTSTRESS_CRASH_LIBRARY"):
            with contextlib.suppress(OSError):  # Built for another C library than this interpreter's.
                ctypes.CDLL(library).report_crashes_to(stacks.fileno())
        threading.Thread(target=self._beat, name="heartbeat", daemon=True).start()

    def step(self) -> None:
        self.vitals.steps += 1

    def expect(self, slowest_seconds: float) -> None:
        """Say how long the steps that follow may take."""
        patience = max(MIN_PATIENCE, SLOWDOWN * slowest_seconds)
        self.vitals.idle_patience, self.vitals.busy_patience = patience, 2 * patience
        self.step()

    def give_up(self) -> None:
        """No thread can go on, so the supervisor need not wait to be sure."""
        if self.vitals.idle_patience:
            self._dump_stacks()
            self.vitals.idle_patience = self.vitals.busy_patience = 0.0

    def _dump_stacks(self) -> None:
        os.write(self._stacks.fileno(), b"Timeout (no progress)\n")
        faulthandler.dump_traceback(self._stacks)

    @contextlib.contextmanager
    def paused(self) -> Iterator[None]:
        """While a forked child beats in its place."""
        with self._beating:
            faulthandler.cancel_dump_traceback_later()
            try:
                yield
            finally:
                self.vitals.pid = os.getpid()

    def resume_in_a_child(self) -> None:
        self.vitals.pid, self._beating = os.getpid(), threading.Lock()
        if sys.platform == "linux":  # A child that hangs must not outlive a harness that is killed.
            ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
        threading.Thread(target=self._beat, name="heartbeat", daemon=True).start()

    def _beat(self) -> None:
        last, since = None, 0.0
        while True:
            with self._beating:
                if self.counters:
                    self.vitals.calls = sum(count() for count in list(self.counters))
                now = (self.vitals.steps, self.vitals.calls)
                if now != last:
                    last, since = now, time.monotonic()
                elif time.monotonic() - since > _STACKS_AFTER:
                    since = math.inf
                    self._dump_stacks()
                # A C thread dumps the stacks when a stuck call holds the GIL. It must not while Python code is
                # running, as it would read frames that change under it, and crash.
                faulthandler.dump_traceback_later(_STACKS_AFTER, file=self._stacks)
            time.sleep(0.2)
