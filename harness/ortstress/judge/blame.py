"""A wrapper and its sessions were tested apart. Whose fault is what was found?"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from ortstress.judge.stats import control_calls_needed
from ortstress.judge.unfailed import MIN_CALLS
from ortstress.protocol.evidence import Evidence
from ortstress.results.records import FINDINGS, CaseResult, ScenarioResult, Workaround
from ortstress.wording import count

#: A remedy helps when the failure, at the rate seen, would have missed its calls with at most this chance.
_REMEDY_CHANCE = 0.05


def with_blame(wrapper: CaseResult, sessions: Sequence[CaseResult], *, shares_a_session: bool) -> CaseResult:
    """``shares_a_session``: the wrapper lets two calls into one session at once."""
    finding = wrapper.finding
    # Under a chosen schedule only one call is ever inside ORT.
    is_scheduled = bool(finding and finding.schedule and finding.verdict == "race")
    failing = [one for one in sessions if one.finding and _reaches_the_wrapper(one.finding, wrapper, shares_a_session)]
    notes = tuple(_alone(one, explains=one in failing) for one in sessions)
    if not sessions:
        notes = ("no call of an ORT session was seen, so only your own code was tested",)
    wrapper = replace(wrapper, notes=(*wrapper.notes, *notes))
    if failing and not is_scheduled:
        session = min(failing, key=lambda one: FINDINGS.index(one.verdict))
        seen = "your code fails too" if finding else "your code lets it happen, although it did not show there"
        return replace(
            session,
            name=wrapper.name,
            blame="onnxruntime",
            calls=session.calls + wrapper.calls,
            notes=(f"{session.name} fails without your code, on the feeds that it sent; {seen}", *session.notes),
            first_failure_seconds=wrapper.first_failure_seconds
            or wrapper.seconds + (session.first_failure_seconds or 0),
            seconds=wrapper.seconds + session.seconds,
        )
    unproven = [one for one in sessions if one.verdict != "clean" and not one.finding]
    if finding:
        is_pythons = (
            finding.symptom == "error" and finding.failure and "ONNXRuntimeError" not in finding.failure.message
        )
        return replace(wrapper, blame="code" if is_scheduled or is_pythons or not unproven else None)
    if wrapper.verdict == "clean" and wrapper.excluded_rate is None and unproven and shares_a_session:
        reason = f"your code passed at every line, but {unproven[0].name} alone is not proved: {unproven[0].reason}"
        return replace(wrapper, verdict="inconclusive", reason=reason)
    return wrapper


def _reaches_the_wrapper(failed: ScenarioResult, wrapper: CaseResult, shares_a_session: bool) -> bool:
    if failed.verdict == "serial-fault":  # It may have come from a feed of ours.
        return wrapper.verdict == "serial-fault" or wrapper.stateful
    own_sessions = failed.name == "per-thread" or bool(failed.schedule and failed.schedule.own_session)
    return failed.inside_operator or shares_a_session or (own_sessions and bool(wrapper.finding))


def _alone(session: CaseResult, *, explains: bool) -> str:
    if session.finding and not explains:
        evidence = session.bundle or session.reason
        return f"{session.name} alone has a {session.verdict}, which your code does not reach: {evidence}"
    return f"{session.name} alone is {session.verdict}" + ("" if session.verdict == "clean" else f": {session.reason}")


def calls_to_prove_a_remedy(finding: ScenarioResult) -> int:
    return max(MIN_CALLS, control_calls_needed(finding.episodes or 1, finding.calls, _REMEDY_CHANCE))


def on_remedy(name: str, finding: ScenarioResult, explored: Evidence, hammered: Evidence) -> Workaround:
    """A remedy is first held against the schedule that failed, so passing any means passing that."""
    calls = explored.calls + hammered.calls
    if failure := explored.failure or hammered.failure:
        return Workaround(
            name,
            "fails",
            f"{failure.symptom} still" + (f" ({failure.message[:100]})" if failure.message else ""),
            calls,
        )
    tried = len(explored.exploration.tried) if explored.exploration else 0
    is_proved = bool(tried) if finding.schedule else hammered.calls >= calls_to_prove_a_remedy(finding)
    planned = len(explored.exploration.planned) if explored.exploration else 0
    share = f"{tried:,} of " if tried < planned else ""
    evidence = f"no failure in {share}{count(planned, 'schedule')} and {count(hammered.calls, 'hammered call')}"
    return Workaround(name, "helps" if is_proved else "unproven", evidence, calls)
