"""Differences that a batch may explain, where they could not be taken out at the model."""

from __future__ import annotations

import functools
import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ortstress.protocol.plan import ACCELERATOR_ROUNDING, CPU_ROUNDING
from ortstress.protocol.wrappers import Notebook
from ortstress.worker.subjects.code.answers import Answer
from ortstress.worker.subjects.code.nearness import Yardstick, apart, size_of


def _field_of(path: str) -> str:
    return re.sub(r"\[\d+\]", "[*]", path)


class Leeway:
    """Rounding is allowed. What is merely near does not end the hunt, as worse may come, but it rules out ``clean``."""

    def __init__(
        self, notebook: Notebook, save: Callable[[], None], right: Sequence[Answer], *, is_out_of_sight: bool
    ) -> None:
        """``is_out_of_sight``: it runs in another process, so whether it forms batches is not known."""
        self._notebook, self._save, self._right, self._is_out_of_sight = notebook, save, right, is_out_of_sight

    @functools.cached_property
    def _fields(self) -> dict[str, list[Any]]:
        """Each field's numbers, for each sample. A short list is many parts, and one field."""
        fields = defaultdict(list)
        for answer in self._right:
            for field, numbers in _numbers(answer).items():
                fields[field].append(numbers)
        return fields

    @functools.cached_property
    def _yardsticks(self) -> dict[str, Yardstick]:
        return {field: Yardstick.of(numbers) for field, numbers in self._fields.items()}

    def excuses(self, expected: Answer, seen: Answer, wrong: Sequence[str], *, on_a_device: bool) -> bool:
        notebook = self._notebook
        if not (self._is_out_of_sight or notebook.largest_batch):
            return False
        if not all(_is_number(expected.get(path)) and _is_number(seen.get(path)) for path in wrong):
            return False
        if any(expected[path].shape != seen[path].shape for path in wrong):
            return False
        is_coarse = on_a_device or any(expected[path].dtype == np.float16 for path in wrong)
        rounding, shifts, doubt = ACCELERATOR_ROUNDING if is_coarse else CPU_ROUNDING, {}, ""
        right, other = _numbers(expected), _numbers(seen)
        for field in dict.fromkeys(map(_field_of, wrong)):
            if field not in self._fields or right[field].shape != other[field].shape:
                return False
            moved, yardstick = apart(right[field], other[field]), self._yardsticks[field]
            is_real = any(one.dtype.kind == "f" for one in (right[field], other[field], *self._fields[field]))
            size = size_of(right[field]) if right[field].size > 1 else yardstick.size
            if is_real and size and moved <= rounding * size:
                shifts[field] = moved / size
            elif "[*]" not in field and right[field].size == 1 and not yardstick.reach and self._is_constant(field):
                doubt = f"{field} is the same for every sample and changes under load, as a timing or a gauge would"
            elif is_real and moved <= yardstick.reach and (self._is_out_of_sight or notebook.has_unread_batch):
                doubt = f"{field} moves by {moved / yardstick.size:.1e} of its size under load, as it may in a batch"
            else:
                return False
        is_news = [notebook.note_shift(field, shift) for field, shift in shifts.items()]
        if any(is_news) or (doubt and not notebook.near_miss):
            notebook.near_miss = notebook.near_miss or doubt
            self._save()
        return True

    def _is_constant(self, field: str) -> bool:
        return len({tuple(one.tolist()) for one in self._fields[field]}) == 1


def _is_number(part: Any) -> bool:
    return part is not None and part.dtype.kind in "fiu"


def _numbers(answer: Answer) -> dict[str, Any]:
    fields = defaultdict(list)
    for path, part in answer.items():
        if _is_number(part):
            fields[_field_of(path)].append(part.ravel())
    return {field: np.concatenate(parts) for field, parts in fields.items()}
