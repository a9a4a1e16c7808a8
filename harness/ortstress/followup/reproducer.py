"""A failure, with all that it takes to show it again."""

from __future__ import annotations

from dataclasses import dataclass

from ortstress.protocol.plan import Plan
from ortstress.results.records import Environment, ScenarioResult, Workaround
from ortstress.search.model_experiments import ModelExperiments


@dataclass(frozen=True)
class Reproducer:
    experiments: ModelExperiments
    plan: Plan
    result: ScenarioResult
    environment: Environment
    operator: str | None = None
    workarounds: tuple[Workaround, ...] = ()
    #: What is left of the user's, where weights and inputs were replaced.
    remaining: tuple[str, ...] = ()
