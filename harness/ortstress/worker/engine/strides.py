"""Which feeds each thread sends, and in what order. Needs no ORT."""

from __future__ import annotations

import functools
import random
from collections.abc import Iterator, Sequence

import numpy as np

from ortstress.protocol.plan import Plan

#: Bounds on a stride: few enough calls and bytes that its outputs are still in the cache when they are checked,
#: and short enough that a thread notices the end of a round.
_STRIDE_CALLS, _NATIVE_STRIDE_CALLS = 32, 512
_STRIDE_BYTES = 256 * 1024
_STRIDE_SECONDS = 0.004
#: When threads take turns, short ones interleave their calls, yet some feeds still follow themselves.
_TURN_CALLS, _NATIVE_TURN_CALLS = 6, 96
_STRIDES_PREPARED = 61
#: They are made on any budget.
MOST_FIRST_CALLS = 8
_CONVOY, _CONVOY_SECONDS = 8, 0.01


def convoy_length(plan: Plan, load_seconds: float) -> int:
    """How many fresh sessions one round's threads go through, all in the same order.

    The leader is held up by each session's first call, so the others catch up, and meet it more closely than a
    barrier can release them. One caller has nobody to meet, and the waiting sessions' threads would spin beside it.
    """
    if plan.scenario.one_caller:
        return 1
    return int(min(_CONVOY, 1 + _CONVOY_SECONDS / max(load_seconds, 1e-4)))


def share_out(group: Sequence[int], threads: int) -> list[list[int]]:
    """Give each thread feeds of its own, to expose one that gets another's data; and two, to expose a stale answer."""
    shares = []
    for thread in range(threads):
        own = list(group[thread::threads]) or [group[thread % len(group)]]
        if len(own) == 1 and len(group) > 1:
            own.append(group[(group.index(own[0]) + len(group) // 2) % len(group)])
        shares.append(own)
    return shares


def longest_stride(plan: Plan, *, native: bool) -> int:
    if plan.scenario.locked:
        return 1  # As users lock: around each call.
    if plan.take_turns:
        return _NATIVE_TURN_CALLS if native else _TURN_CALLS
    return _NATIVE_STRIDE_CALLS if native else _STRIDE_CALLS


def first_calls(own: Sequence[int], seconds: Sequence[float], rng: random.Random, count: int) -> list[int]:
    """Every feed once, then in the same mix as the strides, so that their overlap speaks for the rest."""
    return [*own[::-1], *rng.choices(own, _weights(own, seconds), k=count)][:count]


def _weights(own: Sequence[int], seconds: Sequence[float]) -> list[float]:
    """Favour quick feeds, or the largest would take all the time and few calls would be made."""
    return [max(seconds[number], 1e-6) ** -0.5 for number in own]


def strides(
    own: Sequence[int], seconds: Sequence[float], sizes: Sequence[int], rng: random.Random, longest: int
) -> Iterator[list[int]]:
    """Strides for one thread to cycle through. Their lengths vary, so that the threads do not fall into step."""
    weights = _weights(own, seconds)
    typical = functools.partial(np.average, weights=weights)
    affordable = _STRIDE_SECONDS / max(1e-9, typical([seconds[number] for number in own]))
    if longest <= _STRIDE_CALLS:  # The native loop checks each output at once, and holds none.
        affordable = min(affordable, _STRIDE_BYTES / max(1, typical([sizes[number] for number in own])))
    most = max(1, int(min(longest, affordable)))
    least = 1 if longest in (_TURN_CALLS, _NATIVE_TURN_CALLS) else (most + 1) // 2
    for _ in range(_STRIDES_PREPARED):
        yield rng.choices(own, weights, k=rng.randint(least, most))
