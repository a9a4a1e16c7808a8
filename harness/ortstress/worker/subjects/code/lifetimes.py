"""What ORT goes on using after a call has returned, and whether the wrapper lets that die meanwhile.

Freed memory mostly keeps its content, so such a fault comes and goes, and looks like a race in the wrapper.
"""

from __future__ import annotations

import ctypes
import functools
import time
import weakref
from collections import defaultdict
from collections.abc import Callable
from typing import Any, Literal

import numpy as np

from ortstress.protocol.plan import CallStyle
from ortstress.worker.ort.hooks import Listener, Run
from ortstress.worker.ort.temporaries import SPOILED, points_into

_CALLBACK_SECONDS, _POLL_SECONDS = 1.0, 0.001


class InputWatch(Listener):
    """For the arrays that ``run_async`` is still reading, and those that an output of ``run`` points into."""

    def __init__(self) -> None:
        #: Keep them alive as long as ORT needs them, or overwrite them as they die.
        self.treatment: Literal["keep", "spoil"] = "keep"
        #: The ways of calling in which ORT went on using an input, and in which a run outlived one.
        self.borrowing: set[CallStyle] = set()
        self.outlived: set[CallStyle] = set()

    def running(self, run: Run) -> None:
        arrays = [_owner(one) for one in run.given().values() if isinstance(one, np.ndarray) and one.dtype != object]
        if not run.is_async:
            run.when_done.append(functools.partial(self._look_for_views, arrays))
            return
        self.borrowing.add("async-temporaries")
        if self.treatment == "keep":
            run.when_done.append(lambda _: arrays.clear())
        else:
            run.when_done.append(functools.partial(self._count_the_dead, _spoiled_at_death(arrays)))

    def _look_for_views(self, arrays: list[Any], outputs: list[Any] | None) -> None:
        for output in outputs or ():
            if viewed := [array for array in arrays if points_into([output], [array])]:
                self.borrowing.add("temporaries")
                if self.treatment == "keep":
                    weakref.finalize(output, viewed.clear)
                else:
                    _spoiled_at_death(viewed)

    def _count_the_dead(self, deaths: list[Any], _: object) -> None:
        if [death for death in deaths if not death.detach()]:
            self.outlived.add("async-temporaries")


def _owner(array: Any) -> Any:
    while isinstance(array.base, np.ndarray):
        array = array.base
    return array


def _spoiled_at_death(arrays: list[Any]) -> list[Any]:
    """numpy tells of an array's death before it frees the memory."""
    owners = [one for one in arrays if one.flags.owndata]
    return [weakref.finalize(one, ctypes.memset, one.ctypes.data, SPOILED, one.nbytes) for one in owners]


class CallbackWatch(Listener):
    """Some releases deadlock when a session is destroyed before the callback of its ``run_async`` has returned."""

    def __init__(self, on_change: Callable[[bool], None]) -> None:
        """``on_change`` is told whether a session has now gone that still has a callback to make."""
        self._on_change = on_change
        self._awaited: dict[int, set[object]] = defaultdict(set)
        self._orphans: set[object] = set()
        self._is_quiet = True

    def running(self, run: Run) -> None:
        if run.is_async:
            key, call, self._is_quiet = id(run.session), object(), False
            if key not in self._awaited:
                weakref.finalize(run.session, self._dropped, key)
            self._awaited[key].add(call)
            run.after_callback.append(functools.partial(self._answered, self._awaited[key], call))

    def wait(self) -> None:
        """Before we drop an object, which its user may never do."""
        deadline = time.perf_counter() + _CALLBACK_SECONDS
        while not self._is_quiet and time.perf_counter() < deadline:
            self._is_quiet = not any(list(self._awaited.values()))
            time.sleep(_POLL_SECONDS)  # After the last one too, whose thread needs the GIL to leave Python.

    def _dropped(self, key: int) -> None:
        if awaited := self._awaited.pop(key, None):
            self._orphans |= awaited
            self._on_change(True)

    def _answered(self, awaited: set[object], call: object) -> None:
        awaited.discard(call)
        if call in self._orphans:
            self._orphans.discard(call)
            self._on_change(bool(self._orphans))
