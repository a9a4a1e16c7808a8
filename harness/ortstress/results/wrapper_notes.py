"""Advice to the author of a wrapper, in words."""

from __future__ import annotations

from pathlib import PurePath

from ortstress.protocol.wrappers import Notebook, WrapperGolden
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


def on_batches(notebook: Notebook) -> list[str]:
    shifts = sorted(notebook.batch_shifts.items(), key=lambda pair: -pair[1])[:_MOST_NAMED]
    moves = ", ".join(f"{name} by up to {shift:.1e} of its size" for name, shift in shifts)
    if not notebook.largest_batch:
        return [f"load moves {moves}, which was allowed as the rounding of a batch"] if moves else []
    effect = (
        f"with no race, the batch moves {moves}, which was allowed for"
        if moves
        else "the model's answers did not vary with that"
    )
    is_known = moves or not (notebook.has_unread_batch or notebook.near_miss)
    return [f"calls were joined in batches of up to {notebook.largest_batch} rows" + f"; {effect}" * bool(is_known)]


def on_files(notebook: Notebook) -> list[str]:
    names = ", ".join(PurePath(one).name for one in notebook.created_files[:_MOST_NAMED])
    if names and notebook.why_files_stay:
        return [f"first calls created {names}, and a start without them was not tested: {notebook.why_files_stay}"]
    return [f"first calls create {names}, so each fresh object started without them"] if names else []


def on_refusals(golden: WrapperGolden) -> list[str]:
    if not 0 < len(golden.refused) < golden.samples:
        return []
    some = ", ".join(f"sample {number} ({status})" for number, status in golden.refused[:_MOST_NAMED])
    return [f"the service did not accept {some}; such a request tests only that it is refused in the same way"]


def doubts_about(wrapper: CaseResult, *, is_a_service: bool = False) -> list[str]:
    """Findings that the user may have meant."""
    failure = wrapper.finding.failure if wrapper.finding else None
    if failure and failure.in_golden_runs and failure.symptom == "error" and not is_a_service:
        return ["if this sample is meant to be refused, catch the error in your callable and return its message"]
    if failure and failure.difference and failure.difference.may_be_gauge:
        if is_a_service and failure.difference.name == "result.status":
            return []
        return [f"if {failure.difference.name} is a gauge, such as the length of a queue, return the result without it"]
    return []
