"""What loading a model and its golden runs settle before any threads start."""

from __future__ import annotations

from collections.abc import Sequence

from ortstress.judge.memory import memory_reason, ran_out_of_memory
from ortstress.judge.simulation import not_modelled
from ortstress.judge.stats import rate_interval
from ortstress.judge.steps import Conditions
from ortstress.judge.unfailed import not_applicable
from ortstress.protocol.evidence import Failure, GoldenReport
from ortstress.protocol.plan import Plan
from ortstress.results.records import LOAD, ScenarioResult


def allowed_to_differ(failure: Failure, conditions: Conditions) -> str | None:
    if failure.symptom != "wrong-output" or failure.input not in conditions.undefined_inputs:
        return None
    return f"the answers to input {failure.input} differ, as ONNX allows: a scatter writes twice to one place"


def on_failed_load(failure: Failure) -> ScenarioResult:
    if ran_out_of_memory(failure):
        return ScenarioResult(LOAD, "inconclusive", memory_reason(failure, 1, 0), out_of_memory=True)
    reason = "loading the model fails on one thread"
    return ScenarioResult(LOAD, "serial-fault", reason, failure.symptom, 1, failure=failure)


def on_failed_golden_runs(plan: Plan, golden: GoldenReport, conditions: Conditions) -> ScenarioResult:
    scenario, failure = plan.scenario, golden.failure
    assert failure is not None
    if ran_out_of_memory(failure):
        return ScenarioResult(scenario.name, "inconclusive", memory_reason(failure, 1, 0), out_of_memory=True)
    if reason := allowed_to_differ(failure, conditions):
        return ScenarioResult(scenario.name, "inconclusive", reason)
    if failure.symptom != "unordered" and (reason := not_modelled(golden.unmodelled)):
        return ScenarioResult(scenario.name, "inconclusive", f"{reason}; that may be why its golden runs fail")
    if scenario.options and failure.symptom == "error" and golden.calls == 0:
        return not_applicable(scenario.name, f"the model does not load this way: {failure.message}")
    by_thread = failure.difference is not None and failure.difference.depends_on_thread
    return ScenarioResult(
        scenario.name,
        "serial-fault",
        "the answer depends on which thread calls" if by_thread else "it fails in the golden runs, on one thread",
        failure.symptom,
        threads=1,
        calls=golden.calls,
        failures=1,
        rate_interval=rate_interval(1, golden.calls),
        episodes=1,
        calls_to_failure=golden.calls,
        seconds_to_failure=0.0,
        failure=failure,
        our_options=scenario.ort_options,
    )


def misplacement(golden: GoldenReport, provider: str, helpers: Sequence[str], subject: Sequence[str]) -> str | None:
    """Why a verdict would not be about this provider.

    A provider that compiles sub-graphs gives them names of its own, so the subject is looked for among the nodes that
    it left. There it may have been fused, as Conv is into FusedConv.
    """
    if not golden.placement.get(provider):
        return f"{provider} took none of the model's nodes; they ran on {', '.join(golden.placement) or 'no provider'}"
    for other, operators in golden.operators.items():
        left = [name for name in subject if any(_stands_for(operator, name) for operator in operators)]
        if other != provider and left:
            kind = "its helper " if other in helpers else ""
            return f"{provider} left {', '.join(left)}, which this model is about, to {kind}{other}"
    return None


def _stands_for(ran: str, operator: str) -> bool:
    return ran in (operator, f"Fused{operator}", f"Nhwc{operator}", f"NhwcFused{operator}", f"QLinear{operator}")
