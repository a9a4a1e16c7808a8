"""Advice to the author of a wrapper, in words."""

from __future__ import annotations

from ortstress.protocol.wrappers import WrapperGolden
from ortstress.results.records import CaseResult

_MOST_NAMED = 6


def advice_on_state(golden: WrapperGolden) -> str:
    state = f" Each call changes {', '.join(golden.state[:_MOST_NAMED])}." if golden.state else ""
    streams = (
        "A second object shares that state, so the streams of two callers get mixed even with one each"
        if golden.disturbance
        else "Even a lock mixes the streams of two callers. If that matters, use one object per stream, which "
        "--scenario per-thread tests alone"
    )
    return (
        f"the callable is stateful: {', '.join(golden.history_parts[:_MOST_NAMED])} depends on earlier calls, so a "
        f"shared one must answer as in some serial order of its calls.{state} {streams}"
    )


def doubts_about(wrapper: CaseResult) -> list[str]:
    """Findings that the user may have meant."""
    failure = wrapper.finding.failure if wrapper.finding else None
    if failure and failure.in_golden_runs and failure.symptom == "error":
        return ["if this sample is meant to be refused, catch the error in your callable and return its message"]
    if failure and failure.difference and failure.difference.may_be_gauge:
        return [f"if {failure.difference.name} is a gauge, such as the length of a queue, return the result without it"]
    return []
