"""Explaining, from a survey's own figures, what users do not expect. Pure."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

from ortstress.advice.choice import speed_against, ties_with
from ortstress.advice.data import Costs, Row

#: A saving below this share is "nothing".
_LITTLE = 0.15
#: Below this, a session's memory is mostly ORT's own, and says nothing about weights.
_TINY_MIB = 1.0


def explain_surprises(rows: Sequence[Row]) -> tuple[str, ...]:
    measured = {row.name: row for row in rows if row.costs}
    costs = {name: row.costs for name, row in measured.items() if row.costs}
    return (*_memory(costs), *_speed(measured, costs), *_threads(costs))


def _change(after: float, before: float) -> str:
    saved = 1 - after / before
    return f"saved {saved:.0%}" if saved > 0.005 else "saved nothing" if saved > -0.02 else f"cost {-saved:.0%} more"


def _memory(costs: Mapping[str, Costs]) -> Iterator[str]:
    plain = costs.get("per-thread")
    if plain is None or (plain.extra_session_mib or 0) < _TINY_MIB:
        return
    if one := costs.get("shared-allocator"):
        loaded = plain.load_mib / plain.peak_mib
        if one.peak_mib < (1 - _LITTLE) * plain.peak_mib:
            why = "one arena holds the activations of all sessions"
        elif loaded > 0.5:
            why = f"it shares activations, and {loaded:.0%} of this model's memory is there before the first call"
        else:
            why = "it shares activations, and callers that run at the same time each need their own"
        yield f"The shared allocator {_change(one.peak_mib, plain.peak_mib)}: {why}."
    if (one := costs.get("onnx-bytes")) and one.load_mib > (1 - _LITTLE) * plain.load_mib:
        yield (
            f"One buffer of .onnx bytes {_change(one.load_mib, plain.load_mib)}: every session parses it into weights "
            f"of its own, {one.extra_session_mib} MiB each, and the buffer stays too."
        )
    for name, what in (
        ("shared-initializers", "Shared initializers"),
        ("ort-initializers", "Initializers in .ort bytes"),
    ):
        packed, unpacked = costs.get(name), costs.get(f"{name}-unpacked")
        if not packed or not unpacked:
            continue
        if unpacked.load_mib < (1 - _LITTLE) * packed.load_mib:
            yield (
                f"{what} {_change(packed.load_mib, plain.load_mib)}, as every session prepacks its own copy; with "
                f"prepacking off they {_change(unpacked.load_mib, plain.load_mib)}, with "
                f"{speed_against(unpacked, packed)}."
            )
        elif unpacked.load_mib > plain.load_mib / 2:
            yield (
                f"{what} {_change(unpacked.load_mib, plain.load_mib)} even with prepacking off: of "
                f"{plain.extra_session_mib} MiB a session, {unpacked.extra_session_mib} are its graph, its kernels "
                "and what the optimiser rewrote, which nothing shares."
            )


def _speed(rows: Mapping[str, Row], costs: Mapping[str, Costs]) -> Iterator[str]:
    if "shared" not in rows or "per-thread" not in rows or ties_with(rows["shared"], rows["per-thread"]):
        return
    if max(costs["shared"].throughputs) >= min(costs["per-thread"].throughputs):
        return
    ratio = costs["per-thread"].throughput / costs["shared"].throughput
    slower = f"A session per thread is {ratio:.1f} times as fast as one shared"
    if "shared-no-arena" in rows and not ties_with(rows["shared"], rows["shared-no-arena"]):
        gain = costs["shared-no-arena"].throughput / costs["shared"].throughput
        yield f"{slower}, whose callers queue for the arena's lock: with the arena off it is {gain:.1f} times as fast."
    else:
        yield f"{slower}, and turning the arena off did not clearly close the gap."


def _threads(costs: Mapping[str, Costs]) -> Iterator[str]:
    for own_pools, one_pool in (("per-thread-intra-op", "global-thread-pool"), ("own-thread-pools", "one-thread-pool")):
        many, few = costs.get(own_pools), costs.get(one_pool)
        if many and few:
            yield (
                f"Every session brings its own intra-op threads, {many.os_threads} in all; the global pool needs "
                f"{few.os_threads}, with {speed_against(few, many)}."
            )
