"""From the patterns of ``--op`` to the cases that they stand for on one provider."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from fnmatch import fnmatchcase

from ortstress.cases.kernels.registry import operators_named
from ortstress.cases.kernels.surveyor import Surveyor
from ortstress.cases.kernels.whole_graphs import whole_graphs
from ortstress.cases.targets import KernelSource, Target
from ortstress.config.providers import Provider
from ortstress.config.settings import Settings
from ortstress.errors import SetupError
from ortstress.protocol.plan import CPU
from ortstress.runtime.pool import WorkerPool
from ortstress_models.kernels.cases import cases_of
from ortstress_models.kernels.registry import Registry


def surveyor_for(workers: WorkerPool, provider: Provider, settings: Settings) -> Surveyor:
    session = provider.session("", {}, settings.ep_option if provider.ort_name != CPU else {})
    return Surveyor(workers, session, workers.new_folder())


def operator_targets(registry: Registry, workers: WorkerPool, provider: Provider, settings: Settings) -> list[Target]:
    """A pattern names operators, and after a slash some of their cases."""
    named = [(pattern, operators_named(registry, pattern.partition("/")[0], provider)) for pattern in settings.op]
    graphs = whole_graphs(registry, surveyor_for(workers, provider, settings)).entries
    targets: dict[str, Target] = {}
    for pattern, operators in named:
        found = []
        for operator in operators:
            for case in cases_of(registry, operator):
                is_named = case.name.partition("/")[2] == pattern.partition("/")[2]
                found.append(
                    Target(case.name, KernelSource(registry, replace(case, is_vouched_for=is_named)), settings)
                )
            found += [Target(entry.name, entry, settings) for entry in graphs.get(operator, ())]
        targets |= {target.name: target for target in _narrowed(found, pattern)}
    return list(targets.values())


def _narrowed(targets: Sequence[Target], pattern: str) -> Sequence[Target]:
    operator, slash, wanted = pattern.partition("/")
    chosen = [one for one in targets if not slash or fnmatchcase(one.name.rpartition("/")[2], wanted)]
    if not chosen:
        raise SetupError(f"--op {pattern}: no case has that name. `ortstress list {operator}` shows the names.")
    return chosen
