"""Which of the operators that a provider has kernels for the catalogue's models use."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import ortstress_models
from ortstress_models.kernels.registry import STANDARD, Registry


@dataclass(frozen=True)
class Domain:
    name: str
    covered: list[str]
    missing: list[str]


@dataclass(frozen=True)
class Coverage:
    #: A heading that says whose kernels these are.
    against: str
    domains: list[Domain]


def measure_coverage(entries: Sequence[ortstress_models.Entry], registry: Registry | None, whose: str) -> Coverage:
    if registry is None or registry.is_assumed:
        return Coverage(f"Coverage is unknown, as {whose} does not list its kernels", [])
    used = {
        (domain or STANDARD, name)
        for entry in entries
        for domain, name in ortstress_models.operators(entry.build(0).model)
    }
    registered = defaultdict(list)
    for domain, name in registry.operators():
        registered[domain or STANDARD].append(name)
    domains = [
        Domain(
            domain,
            [name for name in names if (domain, name) in used],
            [name for name in names if (domain, name) not in used],
        )
        for domain, names in sorted(registered.items())
    ]
    return Coverage(f"Coverage of the kernels of {whose}", domains)
