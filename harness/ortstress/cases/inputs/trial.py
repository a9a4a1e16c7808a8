"""Trying feeds on one thread, to learn which the model accepts."""

from __future__ import annotations

import itertools
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from ortstress.cases.inputs.ports import elements_of, shapes_of
from ortstress.protocol.plan import SessionSpec
from ortstress.protocol.replies import Accepted, Refused
from ortstress.protocol.requests import Try
from ortstress.runtime.pool import WorkerPool
from ortstress.runtime.supervisor import Death
from ortstress.worker.values.feed_files import Feed, save_feed


@dataclass(frozen=True)
class Tried:
    file: str
    shapes: tuple[Any, ...]
    elements: int
    outcome: Accepted | Refused | Death
    #: Equal for feeds whose compared outputs are.
    answer: tuple[int, ...] = ()
    #: Where the user's own feed came from; None for one of ours.
    sample: str | None = None

    @property
    def undefined(self) -> bool:
        return isinstance(self.outcome, Accepted) and self.outcome.undefined

    @property
    def accepted(self) -> bool:
        return isinstance(self.outcome, Accepted)

    @property
    def seconds(self) -> float:
        return self.outcome.seconds if isinstance(self.outcome, Accepted) else 0.0

    @property
    def finite(self) -> bool:
        return isinstance(self.outcome, Accepted) and self.outcome.finite

    @property
    def answer_bytes(self) -> int:
        return self.outcome.output_bytes if isinstance(self.outcome, Accepted) else 0

    @property
    def complaint(self) -> str:
        if isinstance(self.outcome, Death):
            return self.outcome.failure.message
        return self.outcome.message if isinstance(self.outcome, Refused) else ""


class FeedTester:
    def __init__(
        self,
        workers: WorkerPool,
        session: SessionSpec,
        in_place: dict[str, str],
        compared: Collection[int] = (),
        distinct: Mapping[str, int | None] | None = None,
    ) -> None:
        """``compared`` holds the positions of the outputs that should tell feeds apart. ``distinct`` is ``Try``'s."""
        self._distinct = dict(distinct or {})
        self._workers, self._session, self._compared = workers, session.unarranged(), compared
        self.in_place, self.compares = in_place, bool(compared)
        self._folder = workers.new_folder()
        self._numbers = itertools.count()
        #: Everything that the model did not accept.
        self.rejected: list[Tried] = []

    def __call__(
        self, feed: Feed, *, sample: str | None = None, bounded: bool = False, their_indices: bool = False
    ) -> Tried:
        """``sample`` names the user's own feed.

        One of ours is refused when ONNX does not define its result, unless it scatters by ``their_indices``.
        """
        file = str(self._folder / f"{next(self._numbers)}.npz")
        save_feed(file, feed)
        request = Try(self._session, file, self.in_place, distinct=self._distinct, bounded=bounded)
        trusted = self._workers.has_only_served(self._session.model) and not self.rejected
        outcome = self._workers.ask(request)
        if isinstance(outcome, Death) and not trusted:  # An earlier call may be to blame.
            outcome = self._workers.ask(request)
        if isinstance(outcome, Accepted) and outcome.undefined and not (sample or their_indices):
            outcome = Refused("it makes a scatter write twice to one place, and ONNX leaves that result undefined")
        answer = tuple(outcome.checksums[at] for at in self._compared) if isinstance(outcome, Accepted) else ()
        tried = Tried(file, shapes_of(feed), elements_of(feed), outcome, answer, sample)
        if not tried.accepted:
            self.rejected.append(tried)
        return tried


def shape_range(name: str, feeds: Sequence[Tried]) -> str:
    """The sizes that an input takes over some feeds, as ``--shape`` would write them."""
    shapes = [dict(tried.shapes).get(name) or () for tried in feeds]
    shapes = [shape[0] if shape and isinstance(shape[0], tuple) else shape for shape in shapes]
    spans = ((min(sizes), max(sizes)) for sizes in zip(*shapes, strict=False))
    return f"[{','.join(str(low) if low == high else f'{low}..{high}' for low, high in spans)}]"
