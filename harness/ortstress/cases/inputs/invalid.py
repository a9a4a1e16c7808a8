"""Feeds that a model rejects with an error, for the caller that sends bad input while the others must stay right."""

from __future__ import annotations

import itertools
from collections.abc import Iterator

import numpy as np

from ortstress.cases.case import Case
from ortstress.cases.inputs.trial import FeedTester
from ortstress.protocol.plan import SessionSpec
from ortstress.protocol.replies import Refused
from ortstress.runtime.pool import WorkerPool
from ortstress.worker.values.feed_files import Feed, load_feed

_MOST_CANDIDATES = 8
#: Each rejection may cost a new session, so a model that loads slower than this gets fewer candidates.
_SLOW_LOAD = 0.1


def find_invalid_feeds(workers: WorkerPool, case: Case, session: SessionSpec) -> tuple[str, ...]:
    """Those that crash or hang on their own are left out: that would be our invalid input's doing."""
    trial = FeedTester(workers, session, {})
    valid = load_feed(case.feeds.files[case.feeds.values[0]])
    most = _MOST_CANDIDATES if case.signature.load_seconds < _SLOW_LOAD else 2
    inside_kernels = list(itertools.islice(_mismatched(valid, case), most))
    tried = [trial(feed) for feed in (*inside_kernels, *itertools.islice(_wrong_rank(valid), 1))]
    if any(one.accepted for one in tried[: len(inside_kernels)]) and len(valid) > 1:
        # A kernel that took inputs which do not fit each other may have written out of bounds.
        workers.discard_workers()
    return tuple(one.file for one in tried if isinstance(one.outcome, Refused))


def _mismatched(valid: Feed, case: Case) -> Iterator[Feed]:
    """One free axis of one input is longer, which passes ORT's own check and so fails deep inside the graph."""
    for port in case.signature.inputs:
        array = valid.get(port.name)
        for axis, dim in enumerate(port.dims):
            if isinstance(array, np.ndarray) and not isinstance(dim, int) and array.size:
                longer = np.arange(array.shape[axis] + 3)
                yield {**valid, port.name: array.take(longer, axis, mode="wrap")}


def _wrong_rank(valid: Feed) -> Iterator[Feed]:
    for name, value in valid.items():
        if isinstance(value, np.ndarray) and value.ndim:
            yield {**valid, name: value[None]}
