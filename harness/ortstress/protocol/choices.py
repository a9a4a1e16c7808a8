"""The function in the worker that stands behind each choice of a scenario, as ``module:name``.

The worker and a bundle's script both import it, so the two cannot differ.
"""

from __future__ import annotations

from ortstress.protocol.plan import CallStyle, Meanwhile

CALL_MAKERS: dict[CallStyle, str] = {
    "run": "calls:plain_run",
    "native": "calls:plain_run",  # Wherever the compiled loop is not at hand.
    "iobinding": "calls:bound_run",
    "ortvalues": "calls:ortvalue_run",
    "async": "calls:async_run",
    "temporaries": "temporaries:run_on_temporaries",
    "async-temporaries": "temporaries:async_run_on_temporaries",
    "subsets": "calls:subset_run",
    "run-options": "calls:run_with_own_options",
    "shrink": "calls:shrinking_run",
    "device-outputs": "device_calls:run_with_device_outputs",
    "device-buffers": "device_calls:run_on_device_buffers",
    "no-sync": "device_calls:run_without_waiting",
    "chained": "device_calls:chained_run",
    "cuda-graph": "device_calls:graph_run",
}

#: These calls send other work than a golden run does, or send it from a thread of ORT's.
SENDING_OTHER_WORK: tuple[CallStyle, ...] = ("subsets", "async", "async-temporaries")

DISTURBANCE_MAKERS: dict[Meanwhile, str] = {
    "invalid-input": "disturbances:rejected_calls",
    "terminate": "disturbances:terminated_calls",
    "session-churn": "disturbances:passing_sessions",
    "other-model": "disturbances:calls_to_another_model",
    "lag": "disturbances:filling_the_gpu",
}


def call_maker(style: CallStyle, *, in_place: bool) -> str:
    """Only an IOBinding can write an output over an input."""
    return CALL_MAKERS["iobinding" if in_place and style == "run" else style]
