"""Differences that a batch may explain, where they could not be taken out at the model."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ortstress.protocol.plan import ACCELERATOR_ROUNDING, CPU_ROUNDING
from ortstress.protocol.wrappers import Notebook
from ortstress.worker.subjects.code.answers import Answer
from ortstress.worker.subjects.code.nearness import Yardstick, apart, furthest, size_of


class Leeway:
    """Rounding is allowed. What is merely near does not end the hunt, as worse may come, but it rules out ``clean``."""

    def __init__(
        self, notebook: Notebook, save: Callable[[], None], right: Sequence[Answer], *, is_out_of_sight: bool
    ) -> None:
        """``is_out_of_sight``: it runs in another process, so whether it forms batches is not known."""
        self._notebook, self._save, self._right, self._is_out_of_sight = notebook, save, right, is_out_of_sight
        self._yardsticks: dict[str, Yardstick] = {}

    def excuses(self, expected: Answer, seen: Answer, wrong: Sequence[str], *, on_a_device: bool) -> bool:
        notebook = self._notebook
        if not (self._is_out_of_sight or notebook.largest_batch):
            return False
        shifts, beyond_rounding = dict[str, float](), defaultdict(list)
        for path in wrong:
            right, other, field = expected.get(path), seen.get(path), re.sub(r"\[\d+\]", "[*]", path)
            if not (_is_number(right) and _is_number(other)) or expected[path].shape != seen[path].shape:
                return False
            if (shift := self._rounding_in(path, right, other, on_a_device=on_a_device)) is None:
                beyond_rounding[field].append(path)
            else:
                shifts[field] = max(shift, shifts.get(field, 0.0))
        doubts = [self._doubt(field, paths, expected, seen) for field, paths in beyond_rounding.items()]
        if not all(doubts):
            return False
        is_news = [notebook.note_shift(field, shift) for field, shift in shifts.items()]
        if any(is_news) or (doubts and not notebook.near_miss):
            notebook.near_miss = notebook.near_miss or next(iter(doubts), "")
            self._save()
        return True

    def _serial(self, path: str) -> list[Any]:
        return [answer[path] for answer in self._right if _is_number(answer.get(path))]

    def _yardstick(self, path: str) -> Yardstick:
        return self._yardsticks.get(path) or self._yardsticks.setdefault(path, Yardstick.of(self._serial(path)))

    def _is_real(self, path: str) -> bool:
        """JSON may write a real number as a whole one."""
        return any(one.dtype.kind == "f" for one in self._serial(path))

    def _rounding_in(self, path: str, right: Any, other: Any, *, on_a_device: bool) -> float | None:
        """By the element that has moved most, and never as far as another sample's answer lies."""
        yardstick, moved = self._yardstick(path), furthest(right, other)
        size = max(size_of(right), yardstick.size if right.size == 1 else 0.0)  # A lone one may be near zero by chance.
        rounding = ACCELERATOR_ROUNDING if on_a_device or right.dtype == np.float16 else CPU_ROUNDING
        is_slight = size and moved <= min(rounding * size, yardstick.reach or np.inf)
        return moved / size if is_slight and self._is_real(path) else None

    def _doubt(self, field: str, paths: Sequence[str], expected: Answer, seen: Answer) -> str:
        """Nothing where neither a batch nor the load can explain it. A short list is many parts, and one field."""
        if paths == [field] and expected[field].size == 1 and len({one.tobytes() for one in self._serial(field)}) == 1:
            return f"{field} is the same for every sample and changes under load, as a timing or a gauge would"
        moved = sum(apart(expected[path], seen[path]) for path in paths)
        is_near = moved <= sum(self._yardstick(path).reach for path in paths) and all(map(self._is_real, paths))
        if not (is_near and (self._is_out_of_sight or self._notebook.has_unread_batch)):
            return ""
        return f"{field} moves a little under load, and more than by rounding, as it may in a batch"


def _is_number(part: Any) -> bool:
    return part is not None and part.dtype.kind in "fiu"
