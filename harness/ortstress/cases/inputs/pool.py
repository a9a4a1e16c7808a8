"""The feeds that a case ends up with, and how many it can afford."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from ortstress.cases.inputs.trial import FeedTester, Tried
from ortstress.protocol.plan import Feeds
from ortstress.worker.values.feed_files import Feed

#: Every feed is called about this often before the hunt starts: once on trial, twice in the golden runs.
_CALLS_PER_FEED = 3
#: Writing and reading a feed takes about this long for each array, which only counts when there are many.
_SECONDS_PER_ARRAY, _FEW_ARRAYS = 0.0002, 10
#: Of the case's time, for each of the two groups.
_SHARE_PER_GROUP = 0.1
_MOST_PER_GROUP = 32
#: Feeds and their answers are held several times over.
_BYTES_PER_GROUP = 256 << 20
#: Golden runs this short are affordable on any budget.
_ALWAYS_AFFORDABLE = 0.03
#: A case's time should buy this many calls: 6,000 exclude 1 in 1,000 twice over, and two cores make them.
_CALLS_WANTED = 6000
#: A call this quick is never made smaller, on any budget. Quicker ones overlap less, for the GIL.
_NEVER_SLOW = 0.0002


@dataclass(frozen=True)
class Pool:
    values: Sequence[Tried]
    shapes: Sequence[Tried]
    #: One line for each input, on where its values came from.
    descriptions: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()

    @property
    def samples(self) -> dict[str, str]:
        return {tried.file: tried.sample for tried in (*self.values, *self.shapes) if tried.sample}

    @property
    def undefined(self) -> frozenset[str]:
        return frozenset(tried.file for tried in (*self.values, *self.shapes) if tried.undefined)

    def as_feeds(self) -> Feeds:
        files = list(dict.fromkeys(tried.file for tried in (*self.values, *self.shapes)))
        varied = len({tried.shapes for tried in self.shapes}) > 1
        ascending = sorted(self.shapes, key=lambda tried: tried.elements) if varied else []
        return Feeds(
            tuple(files),
            tuple(files.index(tried.file) for tried in self.values),
            tuple(files.index(tried.file) for tried in ascending),
        )


@dataclass(frozen=True)
class Allowance:
    threads: int
    seconds: float

    @property
    def call_seconds(self) -> float:
        return max(_NEVER_SLOW, self.seconds / _CALLS_WANTED)

    @property
    def longest_call(self) -> float:
        """For the one feed of real size."""
        return _SHARE_PER_GROUP * self.seconds / _CALLS_PER_FEED

    def is_slow(self, tried: Tried) -> bool:
        return tried.seconds > self.call_seconds

    def group_size(self, typical: Tried) -> int:
        """Two feeds for each thread, unless that takes too long or too much memory."""
        seconds = max(_ALWAYS_AFFORDABLE, _SHARE_PER_GROUP * self.seconds)
        by_time = seconds / (
            _CALLS_PER_FEED * max(typical.seconds, _SECONDS_PER_ARRAY * (len(typical.shapes) - _FEW_ARRAYS), 1e-9)
        )
        by_memory = _BYTES_PER_GROUP / max(1, typical.answer_bytes + 4 * typical.elements)
        return max(2, int(min(max(8, 2 * self.threads), _MOST_PER_GROUP, by_time, by_memory)))


def fill(
    group: Sequence[Tried], wanted: int, make: Callable[[], Feed], trial: FeedTester, *, their_indices: bool = False
) -> list[Tried]:
    """Add accepted feeds until there are ``wanted``, or until too many were rejected.

    A mix-up between two calls shows only if their answers differ, so feeds with a new answer are preferred. One
    repeat always stays, even above ``wanted``: an output left over from an earlier call looks just like one.
    """
    filled, repeats, misses = list(group), list[Tried](), 0
    while len(filled) < wanted and len(repeats) < wanted and misses < max(2, len(filled) + len(repeats)):
        tried = trial(make(), their_indices=their_indices)
        if not tried.accepted:
            misses += 1
        elif trial.compares and any(tried.answer == other.answer for other in filled):
            repeats.append(tried)
        else:
            filled.append(tried)
    return filled + repeats[: max(1, wanted - len(filled))]


def answers_differ(group: Sequence[Tried]) -> bool:
    return len({tried.answer for tried in group}) > 1


def spread_evenly(items: Iterable[int], wanted: int) -> list[int]:
    """At most ``wanted`` of the items, the first and the last among them."""
    every = list(items)
    if len(every) <= wanted:
        return every
    return [every[round(step * (len(every) - 1) / (wanted - 1))] for step in range(wanted)]
