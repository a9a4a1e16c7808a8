"""The simulated CUDA device, through the library that ``native/device/`` is the source of.

This file imports nothing of ortstress, so that a bundle can carry it.
"""

from __future__ import annotations

import ctypes
import functools
from collections.abc import Callable, Sequence
from ctypes import c_char, c_size_t, c_uint32, c_uint64
from pathlib import Path
from typing import Any

import numpy as np

#: The name of the one more output that a call has here. It stands for all that the call sent to the device.
SENT = "the work sent to the device"
_LONGEST_NAME, _MOST_NOTED = 120, 32
_THE_HOST = 2**32 - 1
#: What the device goes on reading.
_kept: dict[str, Any] = {}


class Step(ctypes.Structure):
    _fields_ = (
        ("name", c_char * _LONGEST_NAME),
        ("identity", c_uint64),
        *((name, c_uint32) for name in ("position", "sender", "place", "stream")),
        *((name, c_uint32) for name in ("is_default_stream", "writes", "is_pinned")),
    )

    @property
    def sender_name(self) -> str:
        if self.stream == _THE_HOST:
            return "the host"
        return "the default stream" if self.is_default_stream else f"stream {self.stream}"

    def __str__(self) -> str:
        return f"{self.name.decode()} {'writes' if self.writes else 'reads'} it on {self.sender_name}"


class _CallReport(ctypes.Structure):
    _fields_ = (("sent", c_uint64), ("stray", Step), ("earlier", Step), ("later", Step))


class UnorderedError(Exception):
    def __init__(self, earlier: Step, later: Step) -> None:
        super().__init__(f"nothing orders two uses of one piece of memory: {earlier}, and {later}")
        self.steps = earlier, later


class Sent(np.ndarray):
    #: The first step of the call that no golden run has had, if any.
    stray: Step | None = None


@functools.cache
def start(folder: str, capability: int, devices: int) -> None:
    """Once these are loaded under CUDA's names, ORT gets them in place of any real ones."""
    files = Path(folder).absolute()
    _kept["library"] = ctypes.CDLL(str(files / "libdevice.so"), ctypes.RTLD_GLOBAL)
    for stand_in in (files / "liblacking.so", *files.glob("lib*.so.*")):
        ctypes.CDLL(str(stand_in), ctypes.RTLD_GLOBAL)
    library().device_configure(int(next(files.glob("cuda-*")).name.partition("-")[2]), capability, devices)
    table = _kept["kernels"] = np.fromfile(files / "kernels.txt", np.uint8)
    library().device_set_kernel_table(*_span(table))


def is_running() -> bool:
    return "library" in _kept


def library() -> Any:
    return _kept["library"]


def address_of(symbol: str) -> int:
    return ctypes.addressof(c_char.in_dll(library(), symbol))


def fetch(function: str, element: Any) -> Any:
    """A copy of the array that a function of the device returns with its size."""
    size, call = c_size_t(), library()[function]
    call.restype = ctypes.c_void_p
    return np.frombuffer(ctypes.string_at(call(ctypes.byref(size)), size.value), element)


def _span(array: Any) -> tuple[ctypes.c_void_p, c_size_t]:
    return ctypes.c_void_p(array.ctypes.data), c_size_t(array.nbytes)


def load_lessons(path: str | None) -> None:
    """What a rehearsal has learned: its table, and the true values of downloads by their digests. None forgets all."""
    values = dict(np.load(path)) if path else {"table": np.empty(0)}
    library().device_load_lessons(*_span(values["table"]))
    for digest in filter(str.isdigit, values):
        library().device_add_value(c_uint64(int(digest)), *_span(values[digest]))
    _kept["values"] = values


def watched(call: Callable[[Any], Sequence[Any]], *, is_comparable: bool = True) -> Callable[[Any], Sequence[Any]]:
    """The call, with ``SENT`` after its outputs. It raises ``UnorderedError`` once any work was unordered."""
    # These keep the GIL: to hand it over twice more would cost more than they do.
    quick = ctypes.PyDLL(library()._name)
    begin, end = quick.device_begin_call, quick.device_end_call

    def watching(feed: Any) -> Sequence[Any]:
        report = _CallReport()
        begin()
        try:
            outputs = call(feed)
        finally:
            end(ctypes.byref(report))
        if report.earlier.name:
            raise UnorderedError(report.earlier, report.later)
        sent = np.array([report.sent], np.uint64).view(Sent)
        sent.stray = report.stray if report.stray.name else None
        return [*outputs, sent if is_comparable else ...]

    return watching


def take_unordered() -> UnorderedError | None:
    """The first two such steps that no call has collected."""
    library().device_end_call(ctypes.byref(report := _CallReport()))
    return UnorderedError(report.earlier, report.later) if report.earlier.name else None


def forget_findings() -> None:
    take_unordered()
    take_notes()


def take_notes() -> list[frozenset[str]]:
    """What is not modelled, steps that may be unordered, and steps that are: in this process or a copy of it."""
    library().device_notes.restype = ctypes.POINTER(c_char * _LONGEST_NAME * _MOST_NOTED * 3)
    notes = library().device_notes().contents
    taken = [frozenset(row.value.decode(errors="replace") for row in rows if row.value) for rows in notes]
    ctypes.memset(notes, 0, ctypes.sizeof(notes))
    return taken
