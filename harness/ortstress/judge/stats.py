"""The little statistics that verdicts rest on."""

from __future__ import annotations

import math

_Z_95 = 1.96


def excluded_rate(clean_calls: float) -> float:
    """The failure rate that this many clean calls rule out at 95% confidence."""
    return 1.0 if clean_calls < 1 else float(1 - 0.05 ** (1 / clean_calls))


def calls_behind(rate: float) -> float:
    """The inverse of ``excluded_rate``."""
    return math.log(0.05) / math.log1p(-rate) if rate < 1 else 0.0


def rate_interval(failures: int, calls: int) -> tuple[float, float]:
    """Wilson's 95% interval."""
    calls = max(calls, failures, 1)
    rate, spread = failures / calls, _Z_95**2 / calls
    half = math.sqrt(spread * rate * (1 - rate) + spread**2 / 4)
    return max(0.0, (rate + spread / 2 - half) / (1 + spread)), min(1.0, (rate + spread / 2 + half) / (1 + spread))


def chance_of_missing(failures: int, calls: float, control_calls: float) -> float:
    """If concurrency made no difference, the chance that all these failures would fall outside the control."""
    return float((calls / (calls + control_calls)) ** failures)


def control_calls_needed(failures: int, calls: float, chance: float) -> int:
    """How long a clean control must be for ``chance_of_missing`` to come down to ``chance``."""
    return math.ceil(calls * (math.pow(chance, -1 / failures) - 1))
