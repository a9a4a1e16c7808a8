"""Whether a stateful object's answers are those of some serial order of its calls, as Lincheck asks.

An order must keep a call that had returned before another began ahead of it. An object cannot be copied or rewound,
so each order is played on a fresh one, and given up at its first answer that differs.
"""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from ortstress.worker.subjects.code.answers import Answer
from ortstress.worker.subjects.code.workspace import Outcome, Workspace

_MOST_REMEMBERED_BYTES = 64 << 20


class UndecidedError(Exception):
    """There was no time for all orders. Answers that seldom show the state leave many open."""


@dataclass
class _Played:
    """The answer to the last of some samples, and to those that have been sent after them."""

    answer: Answer
    following: dict[int, _Played] = field(default_factory=dict)


class SerialOrders:
    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace
        self._root, self._remembered_bytes = _Played({}), 0
        self._target: Callable[..., Any] | None = None
        self._sent: list[int] = []
        #: The fresh objects that the last search took.
        self.objects, self._deadline = 0, math.inf

    def unexplained(self, calls: Sequence[Outcome], seconds: float = math.inf) -> Outcome | None:
        """Of the order that goes furthest, the call that it fails at, with the answer that it has there.

        ``calls`` are all that one object has had. It must get no more, as the user's code is imported anew.
        """
        self.objects, self._deadline = 0, time.perf_counter() + seconds
        try:
            return self._search(sorted(calls, key=lambda one: one.end))
        finally:
            self._target = None
            if self._remembered_bytes > _MOST_REMEMBERED_BYTES:
                self._root, self._remembered_bytes = _Played({}), 0
                self._workspace.forget_new_draws()

    def _search(self, calls: list[Outcome]) -> Outcome | None:
        nearest: tuple[tuple[int, int], Outcome] | None = None
        order: list[int] = []
        steps = [(self._root, calls, _may_be_first(calls))]
        while steps:
            played, left, choices = steps[-1]
            if not left:
                return None
            if (call := next(choices, None)) is None:
                steps.pop()
                del order[-1:]
                continue
            following = played.following.get(call.sample) or self._play([*order, call.sample], played)
            assert not isinstance(call.seen, BaseException)
            if wrong := self._workspace.comparer.wrong_parts(following.answer, call.seen):
                if nearest is None or (len(left), len(wrong)) < nearest[0]:
                    nearest = (len(left), len(wrong)), replace(call, expected=following.answer)
            else:
                rest = [one for one in left if one is not call]
                steps.append((following, rest, _may_be_first(rest)))
                order.append(call.sample)
        assert nearest is not None
        return nearest[1]

    def _play(self, samples: list[int], before: _Played) -> _Played:
        if self._target is None or self._sent != samples[: min(len(self._sent), len(samples) - 1)]:
            if time.perf_counter() > self._deadline:
                raise UndecidedError
            self._target = None
            (self._target,), self._sent = self._workspace.fresh_objects(1), []
            self.objects += 1
        for sample in samples[len(self._sent) :]:
            seen = self._workspace.call(self._target, sample)
            self._workspace.heartbeat.step()
        self._sent = samples
        answer = {} if isinstance(seen, BaseException) else seen  # No call's answer is empty.
        self._remembered_bytes += sum(part.nbytes + 200 for part in answer.values())
        return before.following.setdefault(samples[-1], _Played(answer))


def _may_be_first(calls: list[Outcome]) -> Iterator[Outcome]:
    """``calls`` are in the order in which they returned, which is the likeliest."""
    return (one for one in calls if one.start <= calls[0].end)
