"""Which of the user's lines sent each step to the simulated device, so that two unordered steps can be named."""

from __future__ import annotations

import functools
import inspect
import sys
import threading
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import onnxruntime as ort

from ortstress.protocol.evidence import Failure
from ortstress.protocol.schedules import Frame
from ortstress.worker.devices import simulator
from ortstress.worker.scheduling.python.places import own_frame, where
from ortstress.worker.simulation.step_log import unordered

#: All of ORT's Python API that can send work to a device.
_SENDING = {
    ort.InferenceSession: ("__init__", "run", "run_with_iobinding", "run_with_ort_values", "run_with_ortvaluevector"),
    ort.IOBinding: ("bind_cpu_input", "bind_input", "bind_ortvalue_input", "copy_outputs_to_cpu"),
    ort.OrtValue: ("ortvalue_from_numpy", "update_inplace", "numpy"),
    ort: ("copy_tensors",),
}
#: The device knows each by its number, from 1.
_numbers: dict[Frame, int] = {}
_own = threading.local()


@functools.cache
def install() -> None:
    for owner, names in _SENDING.items():
        for name in (one for one in names if hasattr(owner, one)):
            is_a_factory = isinstance(inspect.getattr_static(owner, name), (classmethod, staticmethod))
            placed = _placed(getattr(owner, name))
            setattr(owner, name, staticmethod(placed) if is_a_factory else placed)


def _placed(original: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(original)
    def placed(*positional: Any, **keywords: Any) -> Any:
        outer = getattr(_own, "place", 0)
        _own.place = outer or _numbers.setdefault(where(own_frame(sys._getframe())), len(_numbers) + 1)
        simulator.library().device_set_place(_own.place)
        try:
            return original(*positional, **keywords)
        finally:
            _own.place = outer
            simulator.library().device_set_place(outer)

    return placed


def as_failure(error: simulator.UnorderedError) -> Failure:
    """The wait is missing before the later step."""
    by_number, failure = {number: place for place, number in list(_numbers.items())}, unordered(error)
    earlier, later = places = [by_number.get(step.place) for step in error.steps]
    steps = tuple(replace(step, sent_from=place) for step, place in zip(failure.device_steps, places))
    return replace(failure, device_steps=steps, place=later or earlier)
