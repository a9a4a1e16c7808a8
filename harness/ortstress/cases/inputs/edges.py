"""Legal feeds at the edges of what a model takes: axes and lengths of 0 and 1, and extreme values."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from ortstress.cases.case import Case
from ortstress.cases.graphs.hints import Hints, Role
from ortstress.cases.inputs.derive import resizable
from ortstress.cases.inputs.dimensions import Dimensions
from ortstress.cases.inputs.trial import FeedTester
from ortstress.cases.inputs.values import roles_of, whole_numbers_in
from ortstress.protocol.plan import Feeds, SessionSpec
from ortstress.runtime.pool import WorkerPool
from ortstress.runtime.supervisor import Death
from ortstress.worker.values.feed_files import Feed, load_feed

_MOST_CANDIDATES = 12
_ORDINARY_FEEDS = 2


def with_edge_feeds(workers: WorkerPool, case: Case, session: SessionSpec, *, has_noise: bool) -> Feeds | None:
    """Some of the case's feeds, and the edges that the model does not reject. A crash is no rejection."""
    assert case.hints is not None
    ordinary = [case.feeds.files[number] for number in case.feeds.values[:_ORDINARY_FEEDS]]
    trial, edges = FeedTester(workers, session, {}), []
    for feed in itertools.islice(_edges(load_feed(ordinary[0]), case, case.hints), _MOST_CANDIDATES):
        tried = trial(feed, bounded=True)
        # An extreme value may rightly make a call very long, or very large.
        crashed = isinstance(tried.outcome, Death) and tried.outcome.failure.symptom == "crash"
        # Beside the largest float, rounding decides whether a result overflows, so no answer there is the right one.
        is_comparable = not (has_noise and _holds_the_largest_float(feed))
        edges += [tried.file] * ((tried.accepted and is_comparable) or crashed)
        if isinstance(tried.outcome, Death):
            break
    if trial.rejected and not case.provider.on_host:
        workers.discard_workers()  # What a provider rejected may have left damage.
    files = (*ordinary, *edges)
    values, every = tuple(range(len(ordinary))), tuple(range(len(files)))
    return replace(case.feeds, files=files, values=values, shapes=every, invalid=()) if edges else None


def _holds_the_largest_float(feed: Feed) -> bool:
    floats = (one for one in feed.values() if isinstance(one, np.ndarray) and one.dtype.kind == "f")
    return any((np.abs(one) == np.finfo(one.dtype).max).any() for one in floats)


def _edges(feed: Feed, case: Case, hints: Hints) -> Iterator[Feed]:
    roles, dimensions = roles_of(case.signature.inputs, hints), Dimensions(case.signature.inputs, hints, {})
    arrays = {name: value for name, value in feed.items() if isinstance(value, np.ndarray)}
    for symbol, size in itertools.product(next(iter(resizable(dimensions, feed, roles)), ()), (0, 1)):
        cuts = {
            name: [slice(size if axis == symbol else None) for axis in dimensions.axes.get(name, ())] for name in arrays
        }
        yield {**feed, **{name: arrays[name][(*cut, ...)].copy() for name, cut in cuts.items()}}
    # Other values could make a scatter write twice to one place, or set a size in a graph that we cannot read.
    if hints.scatter_indices or not hints.dims:
        return
    for end in (0, 1):
        free = {name: value for name, value in arrays.items() if name not in hints.sizing and value.size}
        extremes = {name: _extreme(value, roles.get(name), end) for name, value in free.items()}
        if any(value is not free[name] for name, value in extremes.items()):
            yield {**feed, **extremes}


def _extreme(value: Any, role: Role | None, end: int) -> Any:
    """The lower or the upper ``end``; the same object where nothing else is known to be legal."""
    if role and role.kind == "index" and isinstance(role.limit, int):
        limit = min(role.limit, whole_numbers_in(value.dtype))
        return np.full_like(value, limit - 1 if end else role.least) if role.least < limit else value
    if role and role.kind == "length":
        return np.minimum(value, end).astype(value.dtype).reshape(value.shape)
    if role is None and value.dtype.kind == "f":
        limits = np.finfo(value.dtype)
        return np.asarray(np.sign(value) * (limits.max if end else limits.smallest_subnormal), value.dtype)
    return value
