"""Why a scenario cannot, or need not, run on a case."""

from __future__ import annotations

import psutil

from ortstress.case import Case
from ortstress.wording import size
from ortstress.worker.plan import INTRA_OP, Scenario

#: Leave the rest of the free memory to activations, and to everyone else.
_MEMORY_SHARE = 0.6
_DEFAULT_OPTIONS = {"enable_cpu_mem_arena": "True", "graph_optimization_level": "ORT_ENABLE_ALL"}


def obstacle(scenario: Scenario, case: Case, gpus: int) -> str | None:
    forbidden = case.provider.forbids(scenario, case.session.provider_options)
    if forbidden:
        return forbidden
    options = {**_DEFAULT_OPTIONS, **case.session.options}
    ports = (*case.signature.inputs, *case.signature.outputs)
    only_numbers = all(port.type.startswith("tensor(") and "string" not in port.type for port in ports)
    chosen_threads = int(options.get(INTRA_OP, 0))
    checks = (
        (scenario.name == "shapes" and not case.feeds.shapes, "the inputs have only one shape"),
        (case.feeds.in_place and scenario.call not in ("run", "iobinding"), "--in-place needs an IOBinding"),
        (
            case.feeds.in_place and scenario.meanwhile in ("invalid-input", "terminate"),
            "--in-place needs an IOBinding",
        ),
        (
            scenario.call in ("iobinding", "device-outputs", "ortvalues", "async") and not only_numbers,
            "the Python binding makes this call with numeric tensors only",
        ),
        (scenario.call == "device-outputs" and case.session.device == "cpu", "the provider has no device memory"),
        (scenario.call == "subsets" and len(case.signature.outputs) < 2, "the model has only one output"),
        (scenario.call == "shrink" and options["enable_cpu_mem_arena"] == "False", "the arena is off"),
        (
            scenario.sharing == "per-device" and (case.session.device != "cuda" or gpus < 2),
            "it needs a GPU provider and two GPUs",
        ),
        (0 < chosen_threads < scenario.intra_op, f"it needs {INTRA_OP} of {scenario.intra_op} or more"),
        (
            any(case.provider.session_options.get(key, value) != value for key, value in scenario.options.items()),
            "the provider does not allow this session option",
        ),
        (
            scenario.options and all(options.get(key) == value for key, value in scenario.options.items()),
            "every scenario already runs with this session option",
        ),
        (
            sessions_needed(scenario, 2) > sessions_that_fit(case),
            f"a second session of about {size(case.session_bytes)} would not fit in memory",
        ),
    )
    return next((reason for applies, reason in checks if applies), None)


def sessions_needed(scenario: Scenario, threads: int) -> int:
    if scenario.sharing != "shared":
        return threads
    return 2 if scenario.meanwhile == "session-churn" else 1


def sessions_that_fit(case: Case) -> int:
    return max(1, int(_MEMORY_SHARE * psutil.virtual_memory().available / max(1, case.session_bytes)))
