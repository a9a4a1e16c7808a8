"""What it means that evidence comes from the simulated device."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace

from ortstress.protocol.evidence import Evidence
from ortstress.results.records import FINDINGS, CaseResult, ScenarioResult, Suspect
from ortstress.wording import count

_A_GUESS = "two streams use one piece of memory with no order, but whether either writes there is a guess"
_MOST_NAMED = 3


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


def with_confirmation(case: CaseResult, on_hardware: ScenarioResult) -> CaseResult:
    """``on_hardware`` is what the GPU did, lagging, under the calls that failed on the simulated device."""
    confirmed = on_hardware.verdict == "race"
    seen = f"{on_hardware.symptom} in {count(on_hardware.calls, 'call')}" if confirmed else on_hardware.reason
    outcome = "confirmed" if confirmed else "not confirmed"
    return replace(case, confirmed=confirmed, reason=f"{case.reason}; {outcome} on the GPU, made to lag: {seen}")
