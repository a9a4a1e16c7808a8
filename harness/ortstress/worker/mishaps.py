"""Turning a failed call into a failure that explains itself."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from ortstress.worker.answers import Answers
from ortstress.worker.evidence import Failure, Span
from ortstress.worker.lanes import Lane, Mishap
from ortstress.worker.sessions import blamed_node

#: Calls shown in each thread's lane of the timeline.
_SPANS_PER_LANE = 9


def explain(mishap: Mishap, answers: Answers, shares: Sequence[Sequence[int]]) -> Failure:
    if isinstance(mishap.outcome, Exception):
        return replace(raised(mishap.outcome), thread=mishap.thread, call=mishap.call, input=mishap.number)
    difference, other = answers.explain(mishap.number, mishap.outcome)
    return Failure(
        "wrong-output",
        "",
        mishap.thread,
        mishap.call,
        mishap.number,
        difference=replace(difference, kind="changed-later") if mishap.changed_later else difference,
        answers_input=other,
        answers_threads=tuple(thread for thread, own in enumerate(shares) if other in own),
    )


def raised(error: Exception) -> Failure:
    node, operator = blamed_node(str(error))
    return Failure("error", str(error), node=node, operator=operator)


def timeline(mishap: Mishap, lanes: Sequence[Lane]) -> tuple[Span, ...]:
    spans: list[Span] = []
    for lane in lanes:
        own = [
            Span(
                lane.thread,
                step.number,
                round(float(start) - mishap.start, 7),
                round(float(end) - mishap.start, 7),
                failed=lane.thread == mishap.thread and bool(start == mishap.start),
            )
            for steps, stamps in lane.history
            for step, start, end in zip(steps, stamps, stamps[1:])
        ]
        nearest = sorted(own, key=lambda span: max(span.start, -span.end, 0))[:_SPANS_PER_LANE]
        spans += sorted(nearest, key=lambda span: span.start)
    return tuple(spans)
