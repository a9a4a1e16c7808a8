"""From an arrangement's samples to its costs. Pure."""

from __future__ import annotations

import statistics
from collections.abc import Sequence

import numpy as np

from ortstress.advice.data import Costs
from ortstress.advice.meter import MIB, Sample


def summarise(samples: Sequence[Sample], sessions: int, idle_process_bytes: float | None = None) -> Costs | None:
    """``idle_process_bytes`` is given for a process per worker, where every process but one is a cost too."""
    whole = [one for one in samples if "peak" in one.readings and one.throughput]
    if not whole:
        return None
    first = whole[0]  # Later repeats run the profiler, whose records take memory.
    readings = first.readings
    baseline = readings["baseline"].memory if idle_process_bytes is None else idle_process_bytes
    loaded, peak = (max(0.0, readings[moment].memory - baseline) / MIB for moment in ("all sessions", "peak"))
    if idle_process_bytes is not None:
        extra = (readings["all sessions"].memory / sessions) / MIB
    else:
        extra = (readings["all sessions"].memory - readings["first session"].memory) / MIB / max(1, sessions - 1)
    evidence = [one for sample in whole for one in sample.evidence if one.latencies]
    latencies = np.concatenate([one.latencies for one in evidence])
    p50, p99 = _quantiles(latencies, np.repeat([one.calls for one in evidence], len(evidence[0].latencies)))
    throughputs = tuple(round(one.throughput, 2) for one in whole)
    return Costs(
        round(loaded, 1),
        round(max(0.0, extra), 1) if sessions > len(first.evidence) or idle_process_bytes is not None else None,
        round(max(loaded, peak), 1),
        round(readings["peak"].gpu_memory / MIB, 1) or None,
        max(0, readings["ready"].threads - readings["start"].threads),
        statistics.median(max(one.load_seconds for one in sample.evidence) for sample in whole),
        statistics.median(throughputs),
        throughputs,
        1000 * p50,
        1000 * p99,
    )


def _quantiles(values: np.ndarray, weights: np.ndarray) -> tuple[float, float]:
    order = np.argsort(values)
    shares = np.cumsum(weights[order]) / weights.sum()
    p50, p99 = values[order][np.searchsorted(shares, (0.5, 0.99))]
    return float(p50), float(p99)
