"""Which of a provider's kernels the cases of ``--op`` really run."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from ortstress.cases.kernels.screening import screen
from ortstress.cases.kernels.surveyor import Surveyor
from ortstress.cases.kernels.whole_graphs import whole_graphs
from ortstress_models.kernels.cases import cases_of
from ortstress_models.kernels.registry import Kernel, Operator, Registry


@dataclass(frozen=True)
class KernelStanding:
    operator: str
    versions: str
    types: str
    #: None for one that ran.
    reason: str | None


def measure_kernels(
    registry: Registry, operators: list[Operator], survey: Surveyor, on_operator: Callable[[str], None]
) -> list[KernelStanding]:
    ran, reasons = whole_graphs(registry, survey).ran, dict[Kernel, str]()
    for operator in operators:
        on_operator(str(operator))
        for case in cases_of(registry, operator):
            if case.is_for_coverage:
                screened = screen(case, registry, survey, sizes=[0])
                ran.update(screened.ran)
                reasons |= screened.left_out
    return [
        KernelStanding(str(operator), one.versions, one.type_names, None if one in ran else reasons[one])
        for operator in operators
        for one in registry.kernels(operator)
    ]
