"""What it means that evidence comes from the simulated device."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace

from ortstress.protocol.evidence import Evidence
from ortstress.results.reasons import case_reason
from ortstress.results.records import FINDINGS, CaseResult, Confirmation, Gap, ScenarioResult, Suspect
from ortstress.wording import count

_A_GUESS = "two streams use one piece of memory with no order, but whether either writes there is a guess"
_MOST_NAMED = 3
_SEARCH = "the search for missing waits"


def not_modelled(used: Iterable[str]) -> str | None:
    names = sorted(used)
    more = f" and {len(names) - _MOST_NAMED} more" if names[_MOST_NAMED:] else ""
    listed = f"{', '.join(names[:_MOST_NAMED])}{more}"
    return f"it uses {count(len(names), 'thing')} that the simulated device does not model: {listed}" if names else None


def simulated_scenario(result: ScenarioResult, runs: Sequence[Evidence]) -> ScenarioResult:
    return _with_doubts(result, {doubt for run in runs for doubt in run.doubts})


def simulated_code(result: ScenarioResult, unmodelled: Iterable[str], doubts: Iterable[str]) -> ScenarioResult:
    """Where the user's code got no true answer, only the order of its work can be believed."""
    if (
        (reason := not_modelled(unmodelled))
        and result.verdict in ("clean", *FINDINGS)
        and result.symptom != "unordered"
    ):
        result = replace(result, verdict="inconclusive", reason=reason, excluded_rate=None)
    return _with_doubts(result, doubts)


def _with_doubts(result: ScenarioResult, doubts: Iterable[str]) -> ScenarioResult:
    known = {one.location for one in result.suspects}
    suspects = (*result.suspects, *(Suspect(doubt, _A_GUESS) for doubt in sorted(doubts) if doubt not in known))
    return replace(result, simulated=True, suspects=suspects)


def revised_by_the_gpu(on_gpu: ScenarioResult, scenarios: Sequence[ScenarioResult]) -> list[ScenarioResult]:
    """``on_gpu`` is what the GPU did, lagging, under the calls that raced on the simulated device."""
    (raced,) = (one for one in scenarios if one.simulated and one.verdict == "race")
    assert raced.failure is not None
    revised, added = raced, []
    if on_gpu.verdict == "race":
        assert on_gpu.symptom is not None
        assert on_gpu.control is not None
        seen = Confirmation(on_gpu.symptom, on_gpu.failures, on_gpu.calls, on_gpu.control.calls)
        revised = replace(raced, confirmation=seen)
    elif on_gpu.verdict == "serial-fault":  # The same calls do not pass one at a time, so it is no race.
        revised = replace(raced, verdict="inconclusive", reason="on the GPU it fails with no concurrency")
        added = [replace(on_gpu, reason=f"{on_gpu.reason}; on the simulated device, {raced.failure.message}")]
    return [*(revised if one is raced else one for one in scenarios), *added]


def with_confirmation(case: CaseResult, on_gpu: ScenarioResult) -> CaseResult:
    if case.verdict != "race":
        return case
    confirmed = on_gpu.verdict == "race"
    outcome = "confirmed on the GPU" if confirmed else f"not confirmed on the GPU, made to lag: {on_gpu.reason}"
    return replace(case, confirmed=confirmed, reason=f"{case.reason}; {outcome}")


def with_missing_waits(on_gpu: CaseResult, simulated: CaseResult) -> CaseResult:
    """The user's code showed no fault on a GPU. Of the simulated device, only what it says of order is taken."""
    if simulated.finding and simulated.symptom == "unordered":
        note = f"on the GPU, which is mostly in time, it is {on_gpu.verdict}: {on_gpu.reason}"
        notes = tuple(dict.fromkeys((note, *simulated.notes, *on_gpu.notes)))
        return replace(simulated, ep=on_gpu.ep, calls=simulated.calls + on_gpu.calls, notes=notes)
    if simulated.verdict == "clean" and simulated.simulated:
        return replace(on_gpu, notes=(*on_gpu.notes, f"no wait is missing: {simulated.reason}"))
    gap = _gap_in_the_search(simulated)
    return replace(on_gpu, reason=case_reason(on_gpu.reason, [gap]), gaps=(*on_gpu.gaps, gap))


def _gap_in_the_search(simulated: CaseResult) -> Gap:
    if not simulated.simulated:
        return Gap(_SEARCH, "could-not-run", "your code opened no CUDA session on the simulated device")
    if simulated.verdict == "inconclusive":
        return Gap(_SEARCH, "unproved", simulated.reason)
    headline = simulated.reason.partition("\n")[0].rstrip(".:")
    return Gap(_SEARCH, "could-not-run", f"{headline}; --ep cuda-sim shows more")
