"""A calling thread whose strides run in ``native/loop.c``, so that calls of a few microseconds overlap."""

from __future__ import annotations

import ctypes
from collections.abc import Sequence
from ctypes import POINTER, byref, c_double, c_int, c_int64, c_size_t, c_void_p
from time import perf_counter
from typing import Any

import numpy as np

from ortstress.worker.engine.callers import CallerThread, FailedCall, Step
from ortstress.worker.ort import c_api
from ortstress.worker.values.expected import ExpectedOutputs


class _Expected(ctypes.Structure):
    _fields_ = (
        ("data", c_void_p),
        ("bytes", c_size_t),
        ("shape", POINTER(c_int64)),
        ("rank", c_size_t),
        ("type", c_int),
    )


class _Feed(ctypes.Structure):
    _fields_ = (("names", c_void_p), ("inputs", c_void_p), ("count", c_size_t), ("expected", POINTER(_Expected)))


class NativeLoop:
    """The compiled loop, and the feeds and answers in the form that it reads."""

    def __init__(self, library: str, steps: dict[int, Step], answers: ExpectedOutputs) -> None:
        self._stride = ctypes.CDLL(library).ortstress_stride
        self._stride.argtypes = (c_void_p, c_void_p, c_void_p, c_size_t, c_void_p, c_size_t, *(c_void_p,) * 3)
        self._stride.restype = c_size_t
        self._tensors = {number: c_api.Tensors(step.input) for number, step in steps.items()}
        self._feeds = {}
        for number, tensors in self._tensors.items():
            expected = [
                _Expected(
                    array.ctypes.data,
                    array.nbytes,
                    (c_int64 * array.ndim)(*array.shape),
                    array.ndim,
                    c_api.element_type(array.dtype),
                )
                for array in (value.parts[0] for value in answers.values[number])
            ]
            addresses = ctypes.addressof(tensors.names), ctypes.addressof(tensors.values)
            self._feeds[number] = _Feed(*addresses, len(tensors.values), (_Expected * len(expected))(*expected))
        self._addresses = {number: ctypes.addressof(feed) for number, feed in self._feeds.items()}

    def prepare(self, caller: CallerThread, session: c_api.Session, steps: Sequence[Step]) -> NativeStride:
        feeds = (c_void_p * len(steps))(*(self._addresses[step.number] for step in steps))
        return NativeStride(self._stride, caller, session, steps, feeds)


class NativeStride:
    def __init__(
        self, loop: Any, caller: CallerThread, session: c_api.Session, steps: Sequence[Step], feeds: Any
    ) -> None:
        self._loop, self._caller, self._session, self._steps, self._feeds = loop, caller, session, steps, feeds
        self._outputs, self._status = (c_void_p * len(session.output_names))(), c_void_p()

    def __len__(self) -> int:
        return len(self._steps)

    def __call__(self) -> None:
        caller, steps, session, api = self._caller, self._steps, self._session, c_api.api()
        stamps = np.zeros(len(steps) + 1)
        with caller.turn:
            start = perf_counter()
            right = self._loop(
                api.table,
                session.handle,
                self._feeds,
                len(steps),
                session.output_names,
                len(self._outputs),
                self._outputs,
                byref(self._status),
                stamps.ctypes.data + ctypes.sizeof(c_double),
            )
        made = min(len(steps), right + 1)
        stamps = stamps[: made + 1] + start
        caller.record(steps, stamps)
        if right == len(steps):
            return
        # Not bit for bit, which NaN or rounding noise may yet excuse.
        outcome: Any
        try:
            api.check(self._status.value)
            outcome = [api.take_array(value) for value in self._outputs]
        except RuntimeError as error:
            outcome = error
        if isinstance(outcome, Exception) or not steps[right].check(outcome):
            caller.fail(FailedCall(caller.thread, caller.calls, steps[right].number, outcome, float(stamps[right])))
