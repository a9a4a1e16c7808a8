"""The machine and the installation that a run took place on, and whether a provider starts there."""

from __future__ import annotations

import importlib.metadata
import os
from collections.abc import Mapping

from ortstress.cases.prepare import session_for
from ortstress.config.providers import Provider
from ortstress.config.settings import usable_cores
from ortstress.errors import SetupError
from ortstress.protocol.evidence import Installation, Refused
from ortstress.protocol.plan import Describe
from ortstress.results.records import Environment
from ortstress.runtime.pool import WorkerPool
from ortstress.runtime.probes import write_probe
from ortstress.runtime.supervisor import Death


def require_ort(workers: WorkerPool, installation: Installation) -> None:
    if installation.problem:
        raise SetupError(
            f"{workers.runtime.python} cannot load ONNX Runtime ({installation.problem}). "
            "Install it there with `pip install onnxruntime`, or add --ort latest."
        )


def require_provider(workers: WorkerPool, provider: Provider, provider_options: Mapping[str, str]) -> None:
    """ORT lists every provider that it was built with, whether or not it can start."""
    reply = workers.ask(Describe(session_for(provider, write_probe(workers.scratch)[0], {}, provider_options)))
    if isinstance(reply, Death | Refused):
        said = f"{reply.failure.message}\n{reply.failure.log}" if isinstance(reply, Death) else reply.message
        log = workers.last_log()
        workers.discard_worker()
        raise SetupError(
            f"{provider.ort_name} does not start. {provider.needs}\nORT said: {said}\n{log[-1500:]}".strip()
        )


def describe_environment(installation: Installation) -> Environment:
    gpus, driver = nvidia_gpus()
    return Environment(
        importlib.metadata.version("ortstress"),
        installation.onnxruntime or "",
        installation.packages,
        installation.python,
        installation.numpy or "",
        installation.platform,
        installation.machine,
        usable_cores(),
        gpus,
        driver,
    )


def nvidia_gpus() -> tuple[tuple[str, ...], str | None]:
    """Their names and the driver's version."""
    import pynvml

    try:
        pynvml.nvmlInit()
        handles = map(pynvml.nvmlDeviceGetHandleByIndex, range(pynvml.nvmlDeviceGetCount()))
        names = tuple(map(pynvml.nvmlDeviceGetName, handles))
        if (visible := os.environ.get("CUDA_VISIBLE_DEVICES")) is not None:  # NVML ignores it, and ORT does not.
            chosen = visible.replace(",", " ").split()
            names = tuple(name for n, name in enumerate(names) if str(n) in chosen) or names[: len(chosen)]
        return names, pynvml.nvmlSystemGetDriverVersion()
    except pynvml.NVMLError:
        return (), None
