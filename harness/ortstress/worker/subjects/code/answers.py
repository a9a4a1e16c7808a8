"""A call's result as named parts, and comparing those."""

from __future__ import annotations

import asyncio
import dataclasses
import enum
import functools
import inspect
import os
import re
import threading
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Set
from concurrent.futures import Future
from pathlib import PurePath
from typing import Any

import numpy as np

from ortstress.protocol.evidence import Difference
from ortstress.protocol.plan import ACCELERATOR_ROUNDING, CPU_ROUNDING
from ortstress.protocol.wrappers import Notebook
from ortstress.worker.ort.ort_values import is_an_ort_value, readable
from ortstress.worker.scheduling.python.shared_state import fields_of
from ortstress.worker.values.compare import Tolerance, Value, describe, distance
from ortstress.worker.values.expected import NOISE_MARGIN

#: A part's path, such as ``result[0]['score']``, to a copy of its value.
Answer = dict[str, Any]

#: A longer list of numbers is one part, like an array. In a shorter one, each may mean something else.
_LONGEST_RECORD = 8
_DEEPEST = 12
#: An array that is random by less than this is still compared, with the usual margin on top.
_LARGEST_DITHER = 0.03
#: A lone number this large that moves a little is a clock.
_CLOCK_READING = 1e5
#: Ends the path of a part that raised when it was read. Its value is the error.
UNREADABLE = " (unreadable)"


def finished(result: Any) -> Any:
    """A generator, future or coroutine does its work only as it is consumed, which must be part of the call."""
    if inspect.isawaitable(result) or inspect.isasyncgen(result):
        result = asyncio.run_coroutine_threadsafe(_awaited(result), event_loop()).result()
    if isinstance(result, Future):
        result = result.result()
    return list(result) if isinstance(result, Iterator) else result


async def _awaited(result: Any) -> Any:
    return [one async for one in result] if inspect.isasyncgen(result) else await result


_loop_lock = threading.Lock()


def event_loop() -> asyncio.AbstractEventLoop:
    """One for all calls, as in a server. asyncio's locks do not work between loops."""
    with _loop_lock:
        return _started_loop()


@functools.cache
def _started_loop() -> asyncio.AbstractEventLoop:
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, name="event-loop", daemon=True).start()
    return loop


if hasattr(os, "register_at_fork"):  # The loop's thread does not live on in a child.
    os.register_at_fork(after_in_child=_started_loop.cache_clear)


def answer_of(result: Any, arguments: Any) -> Answer:
    """A call that returns nothing has its answer in what it was given."""
    return dict(_parts(arguments, "arguments", ()) if result is None else _parts(result, "result", ()))


def _parts(value: Any, path: str, holders: tuple[int, ...]) -> Iterator[tuple[str, Any]]:
    if id(value) in holders or len(holders) > _DEEPEST:
        return
    try:
        leaf = _leaf(value)
        items = list(_items(value, path)) if leaf is None else []
    except MemoryError:
        raise
    except Exception as error:  # The call itself did not raise. Where serial results can be read, this one is wrong.
        path, leaf = path + UNREADABLE, np.array(f"{type(error).__name__}: {error}")
    if leaf is not None:
        yield path, leaf
        return
    if not items:
        yield path, np.array(f"an empty {type(value).__name__}")
    for inner, item in items:
        yield from _parts(item, inner, (*holders, id(value)))


def _leaf(value: Any) -> Any:
    if isinstance(value, (bytes, bytearray, memoryview)):
        return np.frombuffer(bytes(value), np.uint8)
    if value is None or isinstance(value, (enum.Enum, PurePath)):
        return np.array(str(value))
    if isinstance(value, (str, bool, int, float, complex)):
        array = np.array(value)
    elif isinstance(value, (list, tuple)):
        is_numbers = len(value) > _LONGEST_RECORD and all(isinstance(one, (int, float, np.number)) for one in value)
        return np.array(value) if is_numbers and np.array(value).dtype != object else None
    elif hasattr(value, "detach") and hasattr(value, "cpu"):
        tensor = value.detach().cpu()
        array = (tensor.float() if "bfloat" in str(tensor.dtype) else tensor).numpy().copy()
    elif is_an_ort_value(value):
        content = readable(value)
        array = (value.numpy() if content is None else content).copy()
    elif hasattr(value, "__array__") or hasattr(value, "__array_interface__"):
        array = np.asarray(value).copy()
    else:
        return None
    return array.astype(str) if array.dtype == object else array


def _items(value: Any, path: str) -> Iterator[tuple[str, Any]]:
    if isinstance(value, Mapping):
        yield from ((f"{path}[{key!r}]", item) for key, item in list(value.items()))
    elif hasattr(value, "_asdict"):
        yield from ((f"{path}.{name}", item) for name, item in value._asdict().items())
    elif isinstance(value, (list, tuple, deque, Set)):
        ordered = sorted(value, key=repr) if isinstance(value, Set) else list(value)
        yield from ((f"{path}[{at}]", item) for at, item in enumerate(ordered))
    elif dataclasses.is_dataclass(value):
        yield from ((f"{path}.{one.name}", getattr(value, one.name)) for one in dataclasses.fields(value))
    elif (fields := fields_of(value)) and not callable(value):
        yield from ((f"{path}.{name}", item) for name, item in fields.items())
    else:
        yield path, re.sub(r" at 0x[0-9a-f]+", "", repr(value))


def family_of(path: str) -> str:
    """The same field of every record in a list is one part."""
    return re.sub(r"\[\d+\](?=\.|\[')", "[*]", path)


class Comparer:
    def __init__(
        self, notebook: Notebook, excuses: Callable[[Answer, Answer, list[str]], bool], *, on_a_device: bool
    ) -> None:
        """``excuses`` has the last word on two answers that differ in the parts named."""
        self._notebook, self._excuses, self._on_a_device = notebook, excuses, on_a_device

    def wrong_parts(self, expected: Answer, seen: Answer) -> list[str]:
        paths = dict.fromkeys([*expected, *seen]) if expected.keys() != seen.keys() else expected
        wrong = [path for path in paths if not self._agrees(path, expected.get(path), seen.get(path))]
        return [] if wrong and self._excuses(expected, seen, wrong) else wrong

    def learn_from(self, first: Answer, second: Answer) -> None:
        """Two serial runs that nothing should tell apart."""
        for path in self.beyond_rounding(first, second):
            gap = _gap(first.get(path), second.get(path))
            if gap < _LARGEST_DITHER and first[path].size > _LONGEST_RECORD:
                allow_rounding(self._notebook, path, gap)
            else:
                self._notebook.left_out.add(family_of(path))

    def beyond_rounding(self, first: Answer, second: Answer) -> list[str]:
        """The parts that differ. Those that differ only by rounding are allowed to from now on."""
        differing = []
        for path in self.wrong_parts(first, second):
            gap = _gap(first.get(path), second.get(path))
            is_clock = gap < np.inf and first[path].size == 1 and abs(first[path].item()) > _CLOCK_READING
            if gap < np.inf and gap <= self._rounding(first[path]) and not is_clock:
                allow_rounding(self._notebook, path, gap)
            else:
                differing.append(path)
        return differing

    def difference(self, path: str, expected: Answer, seen: Answer) -> Difference:
        if path not in expected or path not in seen:
            return Difference(path, "shape", "is missing" if path in expected else "should not be there")
        right, other = expected[path], seen[path]
        if right.ndim == other.ndim == 0:
            gap = _gap(right, other)
            slight = gap <= self._rounding(right)
            summary = f"is {repr(other.item())[:200]}, expected {repr(right.item())[:200]}"
            relative, is_whole = gap if slight else None, {right.dtype.kind, other.dtype.kind} <= set("iu")
            return Difference(path, "values", summary, slight=slight, relative=relative, may_be_gauge=is_whole)
        limit = Tolerance(self._notebook.noise.get(family_of(path), 0.0), _scale(right), self._rounding(right))
        if right.dtype.kind == other.dtype.kind == "U":
            right, other = (one.astype(np.result_type(right, other)) for one in (right, other))
        return describe(path, Value("tensor", (right,)), Value("tensor", (other,)), limit)

    def _agrees(self, path: str, right: Any, other: Any) -> bool:
        is_alike = right is not None and other is not None and (right.shape, right.dtype) == (other.shape, other.dtype)
        if is_alike and right.tobytes() == other.tobytes():
            return True
        family = family_of(path)
        return family in self._notebook.left_out or _gap(right, other) <= self._notebook.noise.get(family, 0.0)

    def _rounding(self, part: Any) -> float:
        return ACCELERATOR_ROUNDING if self._on_a_device or part.dtype == np.float16 else CPU_ROUNDING


def allow_rounding(notebook: Notebook, path: str, noise: float) -> None:
    bound = NOISE_MARGIN * max(noise, float(np.finfo(np.float32).eps))
    notebook.noise[family_of(path)] = max(bound, notebook.noise.get(family_of(path), 0.0))


def _scale(part: Any) -> float:
    sizes = np.abs(part[np.isfinite(part)]).astype(np.float64) if part.dtype.kind == "f" else np.zeros(0)
    return float(np.median(sizes[sizes > 0])) if (sizes > 0).any() else 0.0


def _gap(right: Any, other: Any) -> float:
    if right is None or other is None:
        return np.inf
    return distance(Value("tensor", (right,)), Value("tensor", (other,)), _scale(right))
