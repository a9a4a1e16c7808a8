"""Feeds for a model of the catalogue."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from ortstress.cases.inputs.pool import Allowance, Pool, fill, spread_evenly
from ortstress.cases.inputs.ports import elements_of
from ortstress.cases.inputs.trial import FeedTester, Tried
from ortstress.errors import UnsupportedError
from ortstress.runtime.supervisor import Death
from ortstress_models import SIZES, TYPICAL_SIZE, BuiltModel

_KERNEL_VALUES = 4
_KERNEL_SIZES = (0, TYPICAL_SIZE - 1, TYPICAL_SIZE + 2, SIZES - 1)
_LARGEST_ANSWER = 256 << 20


def catalogue_pool(built: BuiltModel, trial: FeedTester, allowance: Allowance, rng: np.random.Generator) -> Pool:
    first = _first_trial(built, trial, rng)
    if not first.accepted:
        return Pool([first], [])
    typical = TYPICAL_SIZE
    while typical and allowance.is_slow(first) and (smaller := trial(built.make_feed(rng, typical - 1))).accepted:
        typical, first = typical - 1, smaller
    wanted = allowance.group_size(first)
    values = fill([first], wanted, lambda: built.make_feed(rng, typical), trial)
    sizes = spread_evenly(range(SIZES), wanted) if wanted < SIZES else [n % SIZES for n in range(wanted)]
    return _with_shapes(values, [trial(built.make_feed(rng, size)) for size in sizes], trial)


def kernel_pool(built: BuiltModel, trial: FeedTester, rng: np.random.Generator) -> Pool:
    """As few as the workloads of the interleaving detector need, and one that is large enough for ORT's own threads."""
    first = _first_trial(built, trial, rng)
    if not first.accepted:
        return Pool([first], [])
    values = fill([first], _KERNEL_VALUES, lambda: built.make_feed(rng, TYPICAL_SIZE), trial)
    shapes: list[Tried] = []
    for feed in (built.make_feed(rng, size) for size in _KERNEL_SIZES):
        if _likely_answer_bytes([one for one in shapes if one.answer_bytes], elements_of(feed)) <= _LARGEST_ANSWER:
            shapes.append(trial(feed))
    return _with_shapes(values, shapes, trial)


def _likely_answer_bytes(smaller: Sequence[Tried], elements: int) -> float:
    """An answer can grow with the square of its feed, as an outer product does, and fill the machine in one call."""
    if len(smaller) < 2 or not 0 < smaller[-2].elements < smaller[-1].elements:
        return 0
    before, last = smaller[-2:]
    power = math.log(last.answer_bytes / before.answer_bytes, last.elements / before.elements)
    return last.answer_bytes * math.pow(elements / last.elements, min(2, power))


def _first_trial(built: BuiltModel, trial: FeedTester, rng: np.random.Generator) -> Tried:
    """The feed is valid, so one that kills the worker is a fault, and the golden runs will report it."""
    first = trial(built.make_feed(rng, TYPICAL_SIZE))
    if not first.accepted and not isinstance(first.outcome, Death):
        raise UnsupportedError(first.complaint)
    return first


def _with_shapes(values: list[Tried], shapes: list[Tried], trial: FeedTester) -> Pool:
    refused = [tried for tried in trial.rejected if not isinstance(tried.outcome, Death)]
    notes = [f"{len(refused)} of the inputs were refused and left out: {refused[0].complaint}"] if refused else []
    fatal = [tried for tried in trial.rejected if isinstance(tried.outcome, Death)]
    return Pool(values, [tried for tried in shapes if tried.accepted] + fatal, notes=tuple(notes))
