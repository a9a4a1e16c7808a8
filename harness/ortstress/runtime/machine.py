"""The machine that a run takes place on."""

from __future__ import annotations

import importlib.metadata
import os

from ortstress.config.settings import usable_cores
from ortstress.protocol.replies import Installation
from ortstress.results.records import Environment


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
