"""The right answer to every feed of a case, and the checks against it."""

from __future__ import annotations

import json
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np

from ortstress.protocol.evidence import Difference
from ortstress.worker.values.compare import Tolerance, Value, as_value, describe, matches, snapshot, surely_matching
from ortstress.worker.values.feed_files import Feed, load_arrays, save_arrays

#: Stands for an output that a call did not ask for.
NOT_ASKED = Ellipsis
#: Millions of calls will reach further into the noise than the few that it was measured on.
NOISE_MARGIN = 8


def lessons_beside(expected: str) -> str:
    """The file of what the simulated device learned before these golden runs."""
    return f"{expected.removesuffix('.npz')}-lessons.npz"


@dataclass
class ExpectedOutputs:
    names: list[str]
    tolerances: list[Tolerance]
    #: By feed, then by output.
    values: list[list[Value]]
    #: The quickest call, by feed: a first one may be mostly set-up, and a busy machine slows any.
    seconds: list[float]
    slowest_call: float
    load_seconds: float
    #: How many profiler events one call makes.
    events_per_call: int

    def save(self, path: str) -> None:
        forms = [[(value.form, len(value.parts)) for value in row] for row in self.values]
        header = json.dumps({**asdict(replace(self, values=[])), "values": forms})
        parts = (part for row in self.values for value in row for part in value.parts)
        save_arrays(path, {"header": np.array(header), **{str(number): part for number, part in enumerate(parts)}})

    @classmethod
    def load(cls, path: str) -> ExpectedOutputs:
        arrays = load_arrays(path)
        header = json.loads(str(arrays.pop("header")))
        parts = iter(arrays.values())
        header["values"] = [
            [Value(form, tuple(next(parts) for _ in range(count))) for form, count in row] for row in header["values"]
        ]
        header["tolerances"] = [Tolerance(**fields) for fields in header["tolerances"]]
        return cls(**header)

    def loosened(self) -> ExpectedOutputs:
        """For judging another configuration, which may round differently."""
        return replace(self, tolerances=[replace(limit, bound=limit.rounding) for limit in self.tolerances])

    def allow_rounding(self, position: int, noise: float) -> None:
        """Let an output differ by more than the relative ``noise`` that was seen in it."""
        floats = [part for row in self.values for part in row[position].parts if part.dtype.kind == "f"]
        bound = NOISE_MARGIN * max(noise, float(np.finfo(floats[0].dtype).eps))
        self.tolerances[position] = replace(self.tolerances[position], bound=bound)

    def noise(self) -> dict[str, float]:
        return {name: limit.bound for name, limit in zip(self.names, self.tolerances) if limit.bound}

    def size(self, feed: int) -> int:
        return sum(part.nbytes for value in self.values[feed] for part in value.parts)

    def checker(self, feed: int) -> Callable[[Sequence[Any]], bool]:
        """A function that says whether a call's outputs are right. It is the harness's cost per call."""
        row = self.values[feed]
        if not all(value.form == "tensor" and value.parts[0].dtype.kind != "U" for value in row):
            return lambda outputs: self.first_wrong(feed, outputs) is None
        arrays = [value.parts[0] for value in row]
        quick = [(one.shape, one.dtype, surely_matching(one, limit)) for one, limit in zip(arrays, self.tolerances)]

        def check(outputs: Sequence[Any]) -> bool:
            try:
                for seen, (shape, dtype, passes) in zip(outputs, quick):
                    if seen.shape != shape or seen.dtype != dtype or not passes(seen):
                        break
                else:
                    return True
            except (AttributeError, ValueError):  # Not a contiguous array.
                pass
            return self.first_wrong(feed, outputs) is None

        return check

    def first_wrong(self, feed: int, outputs: Sequence[Any]) -> int | None:
        for position, (expected, seen) in enumerate(zip(self.values[feed], outputs)):
            if seen is not NOT_ASKED and not matches(expected, as_value(seen), self.tolerances[position]):
                return position
        return None

    def explain(self, feed: int, outputs: Sequence[Any]) -> tuple[Difference, int | None]:
        """How wrong outputs differ, and another feed to which the first wrong one is the right answer."""
        position = self.first_wrong(feed, outputs) or 0
        seen, tolerance = snapshot(outputs[position]), self.tolerances[position]
        difference = describe(self.names[position], self.values[feed][position], seen, tolerance)
        others = [n for n, row in enumerate(self.values) if n != feed and matches(row[position], seen, tolerance)]
        # Several matches mean a small range of answers, such as class labels, and so prove nothing.
        return difference, others[0] if len(others) == 1 else None


class InputGuard:
    """Notices when ORT writes into the feeds."""

    def __init__(self, feeds: dict[int, Feed]) -> None:
        self._feeds = feeds
        self._originals = {n: {name: snapshot(value) for name, value in feed.items()} for n, feed in feeds.items()}

    def changed(self) -> tuple[int, Difference] | None:
        for number, originals in self._originals.items():
            for name, original in originals.items():
                now = as_value(self._feeds[number][name])
                if not matches(original, now, Tolerance()):
                    return number, replace(describe(name, original, now, Tolerance()), kind="input-changed")
        return None
