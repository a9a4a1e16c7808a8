"""The types of what ``repro.py`` is told. A bundle's script has the values in place of this module."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ortstress.worker.ort.calls import Call, Caller
from ortstress.worker.ort.disturbances import Bystander, Disturbance

SECONDS: float
#: No call finishing for this long is a hang.
PATIENCE: float
SERIAL_FAULT: bool
LOADING_FAILS: bool

#: The attributes of a ``SessionSpec``, and those that differ in the control and in the golden runs.
SESSION: dict[str, Any]
IN_CONTROL: dict[str, Any]
IN_GOLDEN_RUNS: dict[str, Any]
ENVIRONMENT: dict[str, str]
ENVIRONMENT_IN_CONTROL: dict[str, str]
PLUGIN_MODULE: str
#: It was found on the simulated device; its calls differ from the golden ones there; and how a real one may round.
SIMULATED: bool
SENDS_OTHER_WORK: bool
GPU_ROUNDING: float

AGE: str
SHARING: str
CALL: str
MEANWHILE: str
LOCKED: bool
SHORT_LIVED_THREADS: bool
THREADS: int
SESSIONS: int
DEVICES: int
#: The inputs that each thread sends, and other such lists for some rounds of fresh sessions.
SHARES: list[list[int]]
EQUAL_SHARES: list[list[int]]
#: Calls between checks, and fresh sessions in a round.
STRIDE: int
CONVOY: int
CALL_SECONDS: float
OTHER_MODEL: str
#: What the disturbing thread sends.
DISTURBING_INPUTS: list[str]
#: The fields of a ``Schedule``, where the failure has one, and whether the sessions have an arena.
SCHEDULE: dict[str, Any]
ARENA: bool

INPUTS: int
PLAIN_INPUTS: bool
OUTPUTS: list[str]
ONLY_TENSORS: bool
IN_PLACE: dict[str, str]
RANDOM_OUTPUTS: tuple[str, ...]
#: By output, what rounding can explain: relative, and absolute.
NOISE: dict[str, tuple[float, float]]
INPUT_CHANGES: bool
OLDER_THREAD: bool

make_call: Callable[[Caller], Call]
make_golden_call: Callable[[Caller], Call]
make_disturbance: Callable[[Bystander], Disturbance]
