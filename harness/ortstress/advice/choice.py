"""Choosing among measured arrangements. Pure."""

from __future__ import annotations

from collections.abc import Sequence

from ortstress.advice.data import Costs, Goals, Recommendation, Row
from ortstress.wording import count

#: Throughputs this close are a tie, even when a few repeats happen not to overlap; and so is memory.
_THROUGHPUT_TIE, _MEMORY_TIE, _MEMORY_TIE_MIB = 0.05, 0.1, 4.0
#: However wide the spread, a median this far behind is not called a tie.
_WIDEST_TIE = 0.2


def _costs(row: Row) -> Costs:
    assert row.costs is not None
    return row.costs


def meets(row: Row, goals: Goals) -> bool:
    costs = _costs(row)
    return costs.peak_mib <= (goals.memory_limit_mib or costs.peak_mib) and costs.p99_ms <= (
        goals.p99_ms or costs.p99_ms
    )


def ties_with(row: Row, fastest: Row) -> bool:
    own, best = _costs(row), _costs(fastest)
    behind = 1 - own.throughput / best.throughput
    return behind <= _THROUGHPUT_TIE or (behind <= _WIDEST_TIE and max(own.throughputs) >= min(best.throughputs))


def speed_against(own: Costs, other: Costs) -> str:
    """A ratio only where the repeats of the two do not overlap."""
    slower, faster = sorted((own, other), key=lambda costs: costs.throughput)
    if (
        max(slower.throughputs) >= min(faster.throughputs)
        or slower.throughput > (1 - _THROUGHPUT_TIE) * faster.throughput
    ):
        return "no clear difference in throughput"
    return f"{own.throughput / other.throughput:.2f} times the throughput"


def choose(rows: Sequence[Row], goals: Goals) -> tuple[Row, list[Row]] | None:
    """The leanest of the fastest, and of those the simplest; with those that it ties with."""
    eligible = [row for row in rows if row.costs and meets(row, goals)]
    eligible = [row for row in eligible if not row.only_c_api] or eligible
    if not eligible:
        return None
    fastest = max(eligible, key=lambda row: _costs(row).throughput)
    tied = [row for row in eligible if ties_with(row, fastest)]
    least = min(_costs(row).peak_mib for row in tied)
    chosen = next(row for row in tied if _costs(row).peak_mib <= least + max(_MEMORY_TIE_MIB, _MEMORY_TIE * least))
    return chosen, [row for row in tied if row is not chosen]


def recommend(chosen: Row, ties: Sequence[Row], rows: Sequence[Row], goals: Goals) -> Recommendation:
    costs = _costs(chosen)
    first = (
        f"Use {chosen.summary}: {costs.throughput:,.0f} calls a second in {costs.peak_mib:,.0f} MiB, "
        f"with a p99 of {costs.p99_ms:.3g} ms, and no failure in {chosen.calls:,} checked calls."
    )
    if chosen.verdict != "clean":
        first += " That is too few to call it clean, so give `ortstress run` some time on this model."
    safe = [chosen, *(row for row in rows if row.costs and row.verdict == "clean")]
    leanest = min(safe, key=lambda row: _costs(row).peak_mib)
    fastest = max(safe, key=lambda row: _costs(row).throughput)
    raced = [row.name for row in rows if row.verdict in ("race", "serial-fault")]
    if raced:
        second = f"Do not use {', '.join(raced[:3])}, which failed: `ortstress run` on this model writes a bundle."
    elif not ties_with(chosen, fastest):
        why = "needs the C API" if meets(fastest, goals) else "misses your goal"
        second = f"{fastest.name} is {_costs(fastest).throughput / costs.throughput:.1f} times as fast, but {why}."
    elif _costs(leanest).peak_mib < costs.peak_mib / 2 - _MEMORY_TIE_MIB:
        share, memory = _costs(leanest).throughput / costs.throughput, _costs(leanest).peak_mib
        second = f"If memory is short, {leanest.name} gives {share:.0%} of that in {memory:,.0f} MiB."
    elif ties:
        second = f"It ties for speed with {count(len(ties), 'other')}, and is the simplest of the leanest among them."
    else:
        second = "Nothing else that is safe was as fast."
    return Recommendation(chosen.name, f"{first} {second}", tuple(row.name for row in ties))


def nothing_fits(rows: Sequence[Row]) -> Recommendation:
    safe = [row for row in rows if row.costs and row.verdict == "clean"]
    if not safe:
        first = next((row for row in rows if row.verdict != "unsupported"), rows[0])
        return Recommendation(None, f"No arrangement was shown to be safe. For {first.name}: {first.reason}.")
    leanest = min(safe, key=lambda row: _costs(row).peak_mib)
    quickest = min(safe, key=lambda row: _costs(row).p99_ms)
    return Recommendation(
        None,
        f"No safe arrangement meets the goals. The least memory is {_costs(leanest).peak_mib:,.0f} MiB "
        f"({leanest.name}) and the lowest p99 is {_costs(quickest).p99_ms:.3g} ms ({quickest.name}); "
        "fewer --threads lower both.",
    )
