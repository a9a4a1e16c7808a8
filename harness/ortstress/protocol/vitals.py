"""Signs of life, in a small shared file that stays readable after the worker has died or frozen."""

from __future__ import annotations

import ctypes
import mmap
from pathlib import Path

from ortstress.protocol.evidence import Events

#: No call finishing for this long is a hang, however quick the golden calls were. Noisy machines stall for a second.
MIN_PATIENCE = 5.0
#: With nothing to compare with, wait this long for a process that sleeps, and this long for one that computes
#: (TensorRT builds engines for minutes).
UNKNOWN_PATIENCE = (30.0, 1800.0)
#: A hang is no progress for this many times the slowest known step.
SLOWDOWN = 20


class Vitals(ctypes.Structure):
    _fields_ = (
        # On Windows the process that the harness starts may be only a launcher.
        ("pid", ctypes.c_int64),
        ("steps", ctypes.c_int64),
        ("calls", ctypes.c_int64),
        # Upper bounds on what had happened when a crash comes, which is what sizes its control.
        ("calls_begun", ctypes.c_int64),
        ("disturbances", ctypes.c_int64),
        ("sessions", ctypes.c_int64),
        ("threads", ctypes.c_int64),
        # Every caller has been through its first calls, in which a device may start and load its libraries.
        ("warm", ctypes.c_bool),
        ("idle_patience", ctypes.c_double),
        ("busy_patience", ctypes.c_double),
    )

    def reset(self) -> None:
        self.calls = self.calls_begun = self.disturbances = self.sessions = self.threads = 0
        self.warm = False
        self.idle_patience, self.busy_patience = UNKNOWN_PATIENCE

    def events(self) -> Events:
        return Events(max(1, self.calls, self.calls_begun), self.disturbances, self.sessions, self.threads)


def map_vitals(path: Path) -> Vitals:
    with path.open("r+b") as file:
        return Vitals.from_buffer(mmap.mmap(file.fileno(), ctypes.sizeof(Vitals)))
