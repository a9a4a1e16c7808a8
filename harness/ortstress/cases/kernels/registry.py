"""Asking a worker which operators and kernels its ORT has."""

from __future__ import annotations

from ortstress.config.providers import Provider
from ortstress.errors import SetupError, did_you_mean
from ortstress.protocol.requests import ListKernels, ListSchemas
from ortstress.runtime.pool import WorkerPool
from ortstress.runtime.supervisor import Death
from ortstress_models.kernels.registry import Operator, Registry


def read_registry(workers: WorkerPool, provider: Provider) -> Registry | None:
    """None when this build does not even list its operators."""
    schemas = workers.ask(ListSchemas())
    if isinstance(schemas, Death) or not schemas:
        return None
    kernels = workers.ask(ListKernels(provider.session("", {}, {}) if provider.is_simulated else None))
    own = [] if isinstance(kernels, Death) else [one for one in kernels if one["provider"] == provider.ort_name]
    return Registry(schemas, own)


def require_registry(workers: WorkerPool, provider: Provider) -> Registry:
    if registry := read_registry(workers, provider):
        return registry
    raise SetupError(
        "This build of ORT does not list its operators. Use a wheel for Linux, or build one with --gen_doc or "
        "-Donnxruntime_PYBIND_EXPORT_OPSCHEMA=ON. The catalogue's models (`ortstress run '*'`) run on any build."
    )


def operators_named(registry: Registry, pattern: str, provider: Provider) -> list[Operator]:
    if operators := registry.operators(pattern):
        return operators
    if any(operator.matches(pattern) for operator in registry.schemas):
        raise SetupError(
            f"--op {pattern}: {provider.ort_name} has no kernel for it in this release. Try another --ep or --ort; "
            "an operator that ORT expands into others is tested by the catalogue (`ortstress list`)."
        )
    close = did_you_mean(pattern.rpartition("::")[2], (operator.name for operator in registry.operators()))
    raise SetupError(f"--op {pattern}: there is no such operator.{close} `ortstress list --kernels` shows them all.")
