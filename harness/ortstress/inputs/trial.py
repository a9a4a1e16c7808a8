"""Trying feeds on one thread, to learn which the model accepts."""

from __future__ import annotations

import itertools
from dataclasses import dataclass
from typing import Any

from ortstress.inputs.ports import elements_of, shapes_of
from ortstress.lab import Lab
from ortstress.supervisor import Death
from ortstress.worker.evidence import Accepted, Refused
from ortstress.worker.feed_files import Feed, save_feed
from ortstress.worker.plan import SessionSpec, Try


@dataclass(frozen=True)
class Tried:
    file: str
    shapes: tuple[Any, ...]
    elements: int
    outcome: Accepted | Refused | Death

    @property
    def accepted(self) -> bool:
        return isinstance(self.outcome, Accepted)

    @property
    def seconds(self) -> float:
        return self.outcome.seconds if isinstance(self.outcome, Accepted) else 0.0

    @property
    def complaint(self) -> str:
        if isinstance(self.outcome, Death):
            return self.outcome.failure.message
        return self.outcome.message if isinstance(self.outcome, Refused) else ""


class Trial:
    def __init__(self, lab: Lab, session: SessionSpec, in_place: dict[str, str]) -> None:
        self._lab, self._session, self._in_place = lab, session, in_place
        self._folder = lab.new_folder()
        self._numbers = itertools.count()
        #: Everything that the model did not accept.
        self.rejected: list[Tried] = []

    def __call__(self, feed: Feed) -> Tried:
        file = str(self._folder / f"{next(self._numbers)}.npz")
        save_feed(file, feed)
        request = Try(self._session, file, self._in_place)
        trusted = self._lab.has_only_served(self._session.model) and not self.rejected
        outcome = self._lab.ask(request)
        if isinstance(outcome, Death) and not trusted:  # An earlier call may be to blame.
            outcome = self._lab.ask(request)
        tried = Tried(file, shapes_of(feed), elements_of(feed), outcome)
        if not tried.accepted:
            self.rejected.append(tried)
        return tried
