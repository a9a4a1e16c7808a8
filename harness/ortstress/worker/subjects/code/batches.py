"""Taking the batch out of a model's answers, so that the code around the model can be compared bit for bit.

A row's answer may depend on its company: by rounding, or by more where a model quantises the batch as a whole. No
serial run forms a batch. So where a row is one that the golden runs sent, and the model's answer to it is near the one
that they got and repeats, the user's code is handed theirs. A mix-up, in the feed or in handing out the rows, remains.
"""

from __future__ import annotations

import functools
import threading
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from ortstress.protocol.plan import ACCELERATOR_ROUNDING, CPU, CPU_ROUNDING
from ortstress.protocol.wrappers import Notebook
from ortstress.worker.ort.hooks import Listener, Run
from ortstress.worker.subjects.code.nearness import Yardstick, apart, corner, furthest, size_of

#: Every worker loads what is kept.
_MOST_BYTES = 32 << 20

Feed = dict[str, Any]
#: A run's place among the golden runs of its model, and a row's place in that run.
Origin = tuple[int, int]


@dataclass(frozen=True)
class SerialRun:
    feed: Feed
    outputs: list[Any]


#: By model and the outputs asked for; then by the content of the feed.
SerialRuns = dict[tuple[str, tuple[str, ...]], dict[object, SerialRun]]


def _content(feed: Feed) -> object:
    return tuple((name, one.shape, _bytes(one)) for name, one in sorted(feed.items()))


def _bytes(array: Any) -> bytes:
    return repr(array.tolist()).encode() if array.dtype.kind in "OU" else bytes(array.tobytes())


def _rows_in(feed: Feed) -> int:
    """By the largest input, as a small one may hold a setting for the whole batch."""
    largest = max(feed.values(), key=lambda one: (one.ndim, one.size))
    return int(largest.shape[0]) if largest.ndim else 0


class Batches(Listener):
    def __init__(self, notebook: Notebook, save: Callable[[], None], model_of: Callable[[Any], str]) -> None:
        self._notebook, self._save, self._model_of = notebook, save, model_of
        self._noting = threading.Lock()
        self.start_from({}, is_learning=False)

    def start_from(self, serial: SerialRuns, *, is_learning: bool) -> None:
        self._serial, self._is_learning, self._kept_bytes = serial, is_learning, 0
        self._tables: dict[object, _Rows] = {}

    def running(self, run: Run) -> None:
        if not (self._serial or self._is_learning):
            return
        # Reading what lies on a device would wait for it, and so hide a race.
        feed = run.feed() if run.session.get_providers()[0] == CPU else run.given()
        if not feed or not all(isinstance(one, np.ndarray) for one in feed.values()):
            return
        if not self._is_learning and _rows_in(feed) < 2:
            return
        key = self._model_of(run.session), tuple(run.output_names())
        known = self._serial.setdefault(key, {}) if self._is_learning else self._serial.get(key)
        if known is None or _content(feed) in known:
            return
        feed = {name: one.copy() for name, one in feed.items()}
        if self._is_learning:
            run.when_done.append(functools.partial(self._keep, known, feed))
        elif known:
            run.when_done.append(functools.partial(self._settle, run, key, feed))

    def _keep(self, known: dict[object, SerialRun], feed: Feed, outputs: list[Any] | None) -> None:
        arrays = outputs if outputs and all(isinstance(one, np.ndarray) for one in outputs) else []
        size = sum(one.nbytes for one in (*feed.values(), *feed.values(), *arrays))
        if outputs is not None and self._kept_bytes + size <= _MOST_BYTES:
            self._kept_bytes += size
            known[_content(feed)] = SerialRun(feed, [one.copy() for one in arrays])

    def _settle(self, run: Run, key: tuple[str, tuple[str, ...]], feed: Feed, outputs: list[Any] | None) -> None:
        if outputs is None:
            return
        count, serial = _rows_in(feed), list(self._serial[key].values())
        names = tuple(sorted(name for name, one in feed.items() if one.shape[:1] == (count,)))
        rows = self._tables.get((key, names)) or self._tables.setdefault((key, names), _Rows(serial, names))
        is_by_rows = bool(outputs) and all(isinstance(one, np.ndarray) and one.shape[:1] == (count,) for one in outputs)
        origins = rows.origins(feed, count) if is_by_rows else {}
        if count > rows.most:
            self._note_batch(count, is_read=bool(origins))
        is_on_a_device = run.session.get_providers()[0] != CPU
        rounding = ACCELERATOR_ROUNDING if is_on_a_device else CPU_ROUNDING
        moved = {row: shifts for row, at in origins.items() if (shifts := rows.shifts(at, outputs, row, rounding))}
        if not moved:
            return
        labels = [f"{name} of {Path(key[0]).name}" for name in key[1]]
        largest = dict(zip(labels, map(max, zip(*moved.values()))))
        if any(shift > self._notebook.batch_shifts.get(label, 0.0) for label, shift in largest.items()):
            if run.is_async or not _repeats(run.session, key[1], feed, outputs, rounding):
                self._note_batch(count, is_read=not run.is_async)
                return
            self._note_batch(count, is_read=True, shifts=largest)
        if any(largest.values()):
            outputs[:] = [one.copy() for one in outputs]  # An output may be a view of the user's input.
            for row in moved:
                for output, alone in zip(outputs, rows.answers(origins[row])):
                    corner(output[row, ...], alone.shape)[...] = alone

    def _note_batch(self, count: int, *, is_read: bool, shifts: dict[str, float] | None = None) -> None:
        notebook = self._notebook
        with self._noting:
            if count > notebook.largest_batch or shifts or not (is_read or notebook.has_unread_batch):
                notebook.largest_batch = max(count, notebook.largest_batch)
                notebook.has_unread_batch |= not is_read
                for label, shift in (shifts or {}).items():
                    notebook.note_shift(label, shift)
                self._save()


def _repeats(session: Any, names: Sequence[str], feed: Feed, outputs: list[Any], rounding: float) -> bool:
    """What the batch does to an answer it does every time. What a race inside the session does, it does not."""
    for first, again in zip(outputs, session.run(list(names), feed)):
        is_close = first.dtype.kind == "f" and first.shape == again.shape
        if not (_bytes(first) == _bytes(again) or (is_close and furthest(first, again) <= rounding * size_of(first))):
            return False
    return True


class _Rows:
    """The rows that the golden runs sent to one model. ``names`` are the inputs that have a row for each."""

    def __init__(self, serial: Sequence[SerialRun], names: tuple[str, ...]) -> None:
        self._serial, self._names = serial, names
        self.most = max(_rows_in(one.feed) for one in serial)
        self._origins: dict[object, list[Origin]] = defaultdict(list)
        shapes = set()
        for at, one in enumerate(serial):
            arrays = [*(one.feed.get(name, np.empty(0)) for name in names), *one.outputs]
            if one.outputs and all(array.shape[:1] == (_rows_in(one.feed),) for array in arrays):
                shapes.add(own := tuple(one.feed[name].shape[1:] for name in names))
                for row in range(_rows_in(one.feed)):
                    self._origins[self._key(one.feed, row, own)].append((at, row))
        self._shapes = sorted(shapes, reverse=True)
        answers = [self.answers(origins[0]) for origins in self._origins.values()]
        self._yardsticks = [Yardstick.of(each) if each[0].dtype.kind == "f" else None for each in zip(*answers)]

    def _key(self, feed: Feed, row: int, shapes: Sequence[tuple[int, ...]]) -> object:
        own = {name: corner(feed[name][row, ...], shape) for name, shape in zip(self._names, shapes)}
        return _content({**feed, **own})

    def answers(self, origin: Origin) -> list[Any]:
        return [one[origin[1], ...] for one in self._serial[origin[0]].outputs]

    def origins(self, feed: Feed, count: int) -> dict[int, Origin]:
        candidates = {row: found for row in range(count) if (found := self._candidates(feed, row))}

        def company(row: int, origin: Origin) -> float:
            """Two requests may hold the same row. It is from the one whose other rows lie around it."""
            (at, place), rows = origin, len(self._serial[origin[0]].outputs[0])
            found = sum((at, other) in candidates.get(row - place + other, ()) for other in range(rows))
            return found if found == rows else found / rows

        return {
            row: max(found, key=functools.partial(company, row)) if found[1:] and len(found) <= count else found[0]
            for row, found in candidates.items()
        }

    def _candidates(self, feed: Feed, row: int) -> list[Origin]:
        parts = [feed[name][row, ...] for name in self._names]
        for shapes in self._shapes:
            found = self._origins.get(self._key(feed, row, shapes))
            if found and all(map(_is_padded, parts, shapes)):
                return found
        return []

    def shifts(self, origin: Origin, outputs: list[Any], row: int, rounding: float) -> list[float] | None:
        """How far each output has moved, as a share of its usual size. None where a batch does not explain that."""
        shifts = []
        for output, alone, yardstick in zip(outputs, self.answers(origin), self._yardsticks):
            seen = output[row, ...]
            if seen.ndim != alone.ndim or (seen := corner(seen, alone.shape)).shape != alone.shape:
                return None
            if _bytes(seen) == _bytes(alone) or yardstick is None:  # A label goes with the scores beside it.
                shifts.append(0.0)
            elif (moved := apart(alone, seen)) <= max(yardstick.reach, rounding * yardstick.size) and yardstick.size:
                shifts.append(moved / yardstick.size)
            else:
                return None
        return shifts if any(shifts) else None


def _is_padded(part: Any, shape: tuple[int, ...]) -> bool:
    """With one value throughout. Anything else there is another request's data."""
    if part.shape == shape:
        return True
    is_padding = np.ones(part.shape, bool)
    corner(is_padding, shape)[...] = False
    return len(np.unique(part[is_padding])) <= 1
