"""A result in words. The terminal, pytest and the bug report all use these."""

from __future__ import annotations

import textwrap
from collections import Counter, defaultdict
from collections.abc import Sequence

from ortstress.protocol.evidence import Difference, Element, Failure
from ortstress.results.device_steps import device_rows
from ortstress.results.places import location_of, schedule_text
from ortstress.results.records import VERDICTS, CaseResult, ScenarioResult, Workaround
from ortstress.wording import count, one_in, printable

_WORKAROUND_LABELS = {"helps": "workaround", "fails": "no help"}
_LOG_LINES = 6
_SHARED_NAMES = 4
_STACK_LINES = 14
_LONGEST_LINE = 1000


def headline(case: CaseResult) -> str:
    """What follows the verdict on a case's line."""
    if case.verdict == "clean":
        return f"{count(case.calls, 'call')}; {case.reason}"
    return printable(f"{case.symptom} in {case.reason}" if case.symptom else case.reason)


def tally(cases: Sequence[CaseResult]) -> str:
    verdicts = Counter(case.verdict for case in cases)
    return ", ".join(f"{verdicts[verdict]} {verdict}" for verdict in VERDICTS if verdicts[verdict]) or "no case"


def explain_case(case: CaseResult, *, verbose: bool = False) -> str:
    """Everything that someone needs to know about one case, beyond its headline."""
    lines = [("input", text) for text in _collapsed(case.inputs)]
    failed = case.finding or next((scenario for scenario in case.scenarios if scenario.failure), None)
    lines += blame_rows(case)
    if failed:
        lines += failure_rows(failed)
    elif case.calls:
        lines += _coverage_rows(case) if verbose else _coverage_in_short(case)
    if case.operator:
        lines.append(("operator", case.operator))
    if case.left_out:
        lines.append(("left out", f"{', '.join(case.left_out)}: differs between serial runs"))
    lines += suspect_rows(case)
    lines += [("note", note) for note in case.notes]
    lines += workaround_rows(case.workarounds)
    if case.bundle:
        lines.append(("bundle", case.bundle))
    return layout(lines)


def blame_rows(case: CaseResult) -> list[tuple[str, str]]:
    if case.blame == "code":
        return [("fault", f"your code, in {case.location}" if case.location else "your code")]
    return [("fault", "ONNX Runtime")] if case.blame else []


def suspect_rows(case: CaseResult) -> list[tuple[str, str]]:
    return [("suspect", f"{one.location}: {one.reason}") for one in case.suspects]


def workaround_rows(workarounds: Sequence[Workaround]) -> list[tuple[str, str]]:
    rows = []
    for one in sorted(workarounds, key=lambda one: one.outcome != "helps"):
        cost = f"; {one.throughput:.2f} times the throughput" if one.throughput else ""
        rows.append((_WORKAROUND_LABELS.get(one.outcome, one.outcome), f"{one.name}: {evidence_sentence(one)}{cost}"))
    return rows


def evidence_sentence(workaround: Workaround) -> str:
    return workaround.evidence + " (before shrinking)" * workaround.before_shrinking


def layout(rows: Sequence[tuple[str, str]]) -> str:
    previous, lines = None, []
    for label, text in rows:
        first, _, rest = printable(text).partition("\n")
        lines.append(f"  {label if label != previous else '':<12}{first}")
        lines += [textwrap.indent(rest, " " * 14)] if rest else []
        previous = label
    return "\n".join(lines)


def _collapsed(inputs: Sequence[str]) -> list[str]:
    """A decoder has dozens of cache inputs that differ only in name."""
    names = defaultdict(list)
    for line in inputs:
        name, _, rest = line.rpartition(": ")
        names[rest].append(name)
    return [
        f"{', '.join(same) if len(same) < 4 else f'{same[0]} and {len(same) - 1} more'}: {rest}".removeprefix(": ")
        for rest, same in names.items()
    ]


def _coverage_in_short(case: CaseResult) -> list[tuple[str, str]]:
    """What ``clean`` rests on, and what it does not."""
    ran = [one for one in case.scenarios if one.calls]
    untried = [one for one in case.scenarios if one.verdict == "inconclusive" and not one.calls]
    shown = f"nothing failed in {count(len(ran), 'way')} of calling"
    shown += "" if case.excluded_rate else ", with too few overlapping calls to state a rate"
    rest = f"; not tried: {count(len(untried), 'rarer one')}, which a longer --time would reach" if untried else ""
    is_worth_saying = case.verdict == "clean" and len(case.scenarios) > 1
    return _noise_rows(case) + [("shown", f"{shown}{rest} (--verbose lists them)")] * is_worth_saying


def _noise_rows(case: CaseResult) -> list[tuple[str, str]]:
    return [("noise", f"{name} may differ by {bound:.1e}, relatively") for name, bound in case.noise.items()]


def _coverage_rows(case: CaseResult) -> list[tuple[str, str]]:
    placement = ", ".join(f"{count(nodes, 'node')} on {name}" for name, nodes in case.placement.items())
    rows = [("placement", placement)] if placement else []
    rows += _noise_rows(case)
    clean = [scenario for scenario in case.scenarios if scenario.verdict == "clean"]
    if clean:
        rows.append(("clean", ", ".join(f"{scenario.name} ({scenario.calls:,})" for scenario in clean)))
    for verdict, label in (("inconclusive", "unproven"), ("unsupported", "left out")):
        by_reason = defaultdict(list)
        for scenario in case.scenarios:
            if scenario.verdict == verdict:
                by_reason[scenario.reason].append(scenario.name)
        rows += [(label, f"{', '.join(names)}: {reason}") for reason, names in by_reason.items()]
    if case.seconds_for_all:
        rows.append(("to prove", f"every scenario would take about --time {case.seconds_for_all}s"))
    return rows


def failure_rows(
    scenario: ScenarioResult, *, with_logs: bool = True, with_schedule: bool = True
) -> list[tuple[str, str]]:
    failure = scenario.failure
    assert failure is not None
    rows = [("scenario", f"{scenario.name}, {count(scenario.threads, 'calling thread')}")]
    if scenario.simulated:
        rows.append(("device", "simulated: ORT's CUDA code is real, and nothing was computed"))
    if place := _place(failure):
        rows.append(("where", place))
    if failure.difference:
        rows += _difference_rows(failure.difference)
    if failure.operator:
        rows.append(("node", f"{failure.operator} {failure.node!r}" if failure.node else failure.operator))
    rows += device_rows(failure)
    if not failure.difference and not failure.device_steps:
        rows.append((failure.symptom, "\n".join(map(_cut, failure.message.strip().splitlines()))))
    if failure.shared_state:
        named, more = failure.shared_state[:_SHARED_NAMES], len(failure.shared_state[_SHARED_NAMES:])
        rows.append(("shared", ", ".join(named) + f" and {more} more" * bool(more)))
    if failure.schedule and with_schedule:
        rows.append(("schedule", schedule_text(failure)))
    elif not failure.device_steps and (location := location_of(failure)):
        rows.append(("location", location))
    if failure.answers_input is not None:
        senders = " and ".join(f"thread {n}'s" for n in failure.answers_threads if n != failure.thread)
        whose = f"{senders} input {failure.answers_input}" if senders else f"its earlier input {failure.answers_input}"
        whose = whose if failure.answers_threads else f"input {failure.answers_input}"
        rows.append(("mix-up", f"this is the right answer to {whose}"))
    if scenario.rate_interval and scenario.control:
        rows.append(("rate", rate_sentence(scenario)))
    if scenario.control:
        rows.append(("control", control_sentence(scenario)))
    if seen := scenario.confirmation:
        control = f"and in none of {seen.control_calls:,} with one call at a time"
        rows.append(("on the GPU", f"{seen.symptom} in {seen.failures:,} of {count(seen.calls, 'call')}, {control}"))
    if with_logs and failure.stacks:
        rows.append(("stacks", _shortened(failure.stacks, _STACK_LINES)))
    if with_logs and failure.log and failure.symptom != "error":
        rows.append(("log", _shortened(failure.log, _LOG_LINES)))
    return rows


def rate_sentence(scenario: ScenarioResult) -> str:
    if scenario.schedule and scenario.calls <= 2 * len(scenario.schedule.calls) * scenario.failures:
        trials, workers = (
            count(scenario.calls // len(scenario.schedule.calls), "trial"),
            count(scenario.episodes, "separate worker"),
        )
        return f"{scenario.failures:,} of {trials} of this schedule, in {workers}"
    low, high = scenario.rate_interval or (0.0, 1.0)
    rate = one_in(scenario.failures / max(1, scenario.calls))
    return (
        f"{scenario.failures:,} of {count(scenario.calls, 'call')}: {rate} (95%: {one_in(low)} to {one_in(high)}), "
        f"in {count(scenario.episodes, 'separate worker')}"
    )


def control_sentence(scenario: ScenarioResult) -> str:
    control = scenario.control
    if control is None:
        return "it fails on one thread"
    chance = f"; the chance of that for a serial fault is {control.chance:.0e}" if control.chance else ""
    return f"{control.failures:,} of {count(control.calls, 'call')} failed with one call at a time{chance}"


def _place(failure: Failure) -> str:
    parts = ["the golden runs"] if failure.in_golden_runs else []
    known = (("thread", failure.thread), ("call", failure.call), ("input", failure.input))
    return ", ".join(parts + [f"{word} {number:,}" for word, number in known if number is not None])


def _difference_rows(difference: Difference) -> list[tuple[str, str]]:
    subject = {
        "input-changed": "ORT wrote into the input {!r}: it",
        "older-thread": "on a thread that is older than the session, {!r}",
        "younger-thread": "on a thread that is younger than the session, {!r}",
        "sent": "{}",
        "changed-later": "{!r} was right when returned, then changed: it",
    }.get(difference.kind, "{!r}")
    rows = [("output", f"{subject.format(difference.name)} {difference.summary}")]
    for label, element in (("first", difference.first), ("worst", difference.worst)):
        if element:
            rows.append((label, _element(element)))
    return rows


def _element(element: Element) -> str:
    return f"{list(element.index)} is {element.seen}, expected {element.expected}"


def _cut(line: str) -> str:
    """An error may quote a whole input. Both ends are kept, since ORT puts the cause last."""
    half = _LONGEST_LINE // 2
    return line if len(line) <= _LONGEST_LINE else f"{line[:half]} ... {line[-half:]}"


def _shortened(text: str, most: int) -> str:
    lines = [_cut(line) for line in text.splitlines() if line.strip()]
    return "\n".join(lines[:most] + ([f"... and {len(lines) - most} more lines in the result"] if lines[most:] else []))
