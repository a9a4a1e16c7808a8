"""Which of the kernels that ORT registers the catalogue's models use."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import ortstress_models
from ortstress.config.providers import find_provider, locate
from ortstress.protocol.requests import ListKernels
from ortstress.runtime.installation import inspect
from ortstress.runtime.interpreters import choose_runtime
from ortstress.runtime.pool import WorkerPool
from ortstress.runtime.supervisor import Death

_STANDARD = "ai.onnx"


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


def measure_coverage(
    entries: Sequence[ortstress_models.Entry], ep: str, ort: str | None, python: Path | None
) -> Coverage:
    provider = find_provider(ep)
    with WorkerPool(choose_runtime(ort, python, [provider])) as workers:
        installation = inspect(workers, [provider])
        kernels = () if installation.problem else workers.ask(ListKernels())
    if installation.problem:
        return Coverage("Coverage is unknown, as onnxruntime is not installed; add --ort latest", [])
    provider = locate(provider, installation)
    whose = f"{provider.ort_name} in onnxruntime {installation.onnxruntime}"
    if isinstance(kernels, Death):
        return Coverage(f"Coverage is unknown, as onnxruntime {installation.onnxruntime} crashes when it is asked", [])
    own = sorted({(kernel.domain, kernel.operator) for kernel in kernels if kernel.provider == provider.ort_name})
    if not own:
        return Coverage(f"Coverage is unknown, as {whose} does not list its kernels", [])
    used = {
        (domain or _STANDARD, name)
        for entry in entries
        for domain, name in ortstress_models.operators(entry.build(0).model)
    }
    registered = defaultdict(list)
    for domain, name in own:
        registered[domain or _STANDARD].append(name)
    domains = [
        Domain(
            domain,
            [name for name in names if (domain, name) in used],
            [name for name in names if (domain, name) not in used],
        )
        for domain, names in sorted(registered.items())
    ]
    return Coverage(f"Coverage of the kernels of {whose}", domains)
