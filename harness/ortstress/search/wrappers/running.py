"""Running plans on a service in another process, which can be neither stopped at a line nor made anew."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from ortstress.config.scenarios import SCENARIOS
from ortstress.errors import SetupError
from ortstress.judge.unfailed import unprovable
from ortstress.judge.wrappers import on_running_service
from ortstress.protocol.evidence import Evidence
from ortstress.protocol.plan import Plan, Scenario
from ortstress.results.records import CaseResult, ScenarioResult
from ortstress.search.experiments import FollowUp, Setting
from ortstress.search.wrappers.experiments import WrapperExperiments

_HAMMER = "values"
_OUTSIDE = (
    "it was tested from outside, so its first calls were not tried, and no line or provider is known; "
    "`ortstress run MODEL` tests its model alone"
)


class RunningServiceExperiments(WrapperExperiments):
    def scenarios(self, names: Sequence[str]) -> list[Scenario]:
        for name in set(names) - {_HAMMER}:
            raise SetupError(f"--scenario {name} cannot be applied to a running service, which takes only {_HAMMER}.")
        return [SCENARIOS[_HAMMER]]

    def begin(self, plan: Plan) -> Setting:
        """No load is sent where its answers could not be judged."""
        setting = super().begin(plan)
        return replace(setting, settled=setting.settled or unprovable(plan, self.goldens.report))

    def has_changed_its_mind(self, result: ScenarioResult) -> bool:
        return False

    def weighed(self, plan: Plan, result: ScenarioResult, runs: Sequence[Evidence]) -> ScenarioResult:
        return on_running_service(super().weighed(plan, result, runs))

    def _was_only_timing(self) -> bool:
        """It cannot be slowed down to see."""
        return False

    def concluded(self, case: CaseResult, follow_up: FollowUp) -> CaseResult:
        return replace(case, notes=(*case.notes, _OUTSIDE))
