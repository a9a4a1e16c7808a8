"""A wrapper and its sessions were tested apart. Whose fault is what was found?"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from ortstress.judge.case import unproved_after_all
from ortstress.judge.gaps import with_gaps
from ortstress.results.records import FINDINGS, CaseResult, Gap, ScenarioResult

_QUOTED = 200


@dataclass(frozen=True)
class Usage:
    """What a wrapper was seen to do with its sessions."""

    #: It lets two calls into one session at once.
    shares_a_session: bool = False
    #: The scenarios that let an input die as it does, while ORT still uses that.
    dead_inputs: tuple[str, ...] = ()
    #: It crashed or hung while a session that it had let go of still had a callback of ``run_async`` to finish.
    died_with_an_orphan: bool = False


def with_blame(wrapper: CaseResult, sessions: Sequence[CaseResult], usage: Usage) -> CaseResult:
    finding = wrapper.finding
    failing = [one for one in sessions if one.finding and _reaches_the_wrapper(one.finding, wrapper, usage)]
    gravest = min(failing, key=lambda one: FINDINGS.index(one.verdict), default=None)
    is_own = finding is not None and is_its_own(finding, usage)
    notes = [_alone(one, is_reached=one in failing) for one in sessions if is_own or one is not gravest]
    if not sessions:
        notes = ["no call of an ORT session was seen, so only your own code was tested"]
    wrapper = replace(wrapper, notes=(*wrapper.notes, *notes))
    if gravest and not is_own:
        return _as_the_sessions(wrapper, gravest)
    if finding is None:
        return _without_a_finding(wrapper, sessions, usage)
    if gravest:
        reason = f"{wrapper.reason}; {gravest.name} alone has a {gravest.verdict} too, which is ONNX Runtime's"
        is_caused = not finding.schedule and any(_may_cause(one, finding) for one in failing)
        return replace(wrapper, reason=reason, blame=None if is_caused else "code")
    if usage.died_with_an_orphan and finding.symptom in ("hang", "crash"):
        note = "a session was destroyed before the callback of its run_async had returned; keep it alive for longer"
        return replace(wrapper, blame="onnxruntime", notes=(*wrapper.notes, note))
    if usage.dead_inputs and not is_own:
        note = "ORT went on using an input that your code had let go of; keep it alive, or use a newer release"
        return replace(wrapper, blame="onnxruntime", notes=(*wrapper.notes, note))
    return replace(wrapper, blame="code" if is_own or all(map(_is_proved, sessions)) else None)


def is_its_own(finding: ScenarioResult, usage: Usage) -> bool:
    """The finding stands whatever the sessions do alone. Under a schedule only one call is ever inside ORT."""
    failure = finding.failure
    if usage.dead_inputs or failure is None:
        return False
    if len({step.sent_from for step in failure.device_steps}) > 1 and finding.verdict == "serial-fault":
        return True  # A run waits for its own work, unless it is told not to.
    is_pythons = finding.symptom == "error" and "ONNXRuntimeError" not in failure.message
    return is_pythons or bool(finding.schedule and finding.verdict == "race")


def _may_cause(session: CaseResult, error: ScenarioResult) -> bool:
    """Python may raise over a wrong output, but not on one thread over one that takes two callers."""
    assert session.finding is not None
    takes_two = session.verdict == "race" and not session.finding.inside_operator
    return session.symptom == "wrong-output" and (error.verdict == "race" or not takes_two)


def _is_proved(session: CaseResult) -> bool:
    """It is known whether calls can disturb each other. A serial fault can end a hunt before any two have met."""
    if session.verdict == "serial-fault":
        return any(one.name == "values" and one.verdict == "clean" for one in session.scenarios)
    return session.verdict in ("clean", "race")


def _reaches_the_wrapper(failed: ScenarioResult, wrapper: CaseResult, usage: Usage) -> bool:
    if failed.name in usage.dead_inputs:
        return True
    if failed.verdict == "serial-fault":  # It may have come from a feed of ours.
        return wrapper.verdict == "serial-fault" or wrapper.stateful
    own_sessions = failed.name == "per-thread" or bool(failed.schedule and failed.schedule.instances > 1)
    return failed.inside_operator or usage.shares_a_session or (own_sessions and bool(wrapper.finding))


def _as_the_sessions(wrapper: CaseResult, session: CaseResult) -> CaseResult:
    seen = "your code lets it happen, although it did not show there"
    if wrapper.finding and (failure := wrapper.finding.failure):
        what = f"{failure.difference.name} {failure.difference.summary}" if failure.difference else failure.message
        where = f", in {wrapper.location}" if wrapper.location else ""
        seen = f"your code fails too{where}: {wrapper.symptom} in {wrapper.reason} ({what.strip()[:_QUOTED]})"
    heading = f"{session.name} fails without your code, on the feeds that it sent; {seen}"
    return replace(
        session,
        name=wrapper.name,
        blame="onnxruntime",
        stateful=wrapper.stateful,
        calls=session.calls + wrapper.calls,
        notes=(heading, *session.notes, *wrapper.notes),
        first_failure_seconds=wrapper.first_failure_seconds or wrapper.seconds + (session.first_failure_seconds or 0),
        seconds=wrapper.seconds + session.seconds,
    )


def _without_a_finding(wrapper: CaseResult, sessions: Sequence[CaseResult], usage: Usage) -> CaseResult:
    unproven = [one for one in sessions if not _is_proved(one)]
    if wrapper.verdict == "clean" and usage.dead_inputs:
        reason = "ORT went on using an input that your code had let go of, although no answer was wrong; keep it alive"
        return unproved_after_all(wrapper, reason)
    if wrapper.verdict == "clean" and wrapper.excluded_rate is None and unproven and usage.shares_a_session:
        reason = f"your code passed at every line, but {unproven[0].name} alone is not proved: {unproven[0].reason}"
        return unproved_after_all(wrapper, reason)
    return with_gaps(wrapper, [gap for one in sessions if (gap := _gap_in(one))])


def _gap_in(session: CaseResult) -> Gap | None:
    points = session.switch_points
    if not _is_proved(session):
        return Gap(session.name, "session-unproved" if session.calls else "session-untested")
    if session.finding or (points and points.tried == points.total):
        return None
    return Gap(session.name, "session-unfinished" if points else "session-hammered", switch_points=points)


def _alone(session: CaseResult, *, is_reached: bool) -> str:
    if session.finding:
        reach = "can reach" if is_reached else "does not reach"
        return (
            f"{session.name} alone has a {session.verdict}, which your code {reach}: {session.bundle or session.reason}"
        )
    return f"{session.name} alone is {session.verdict}" + ("" if session.verdict == "clean" else f": {session.reason}")
