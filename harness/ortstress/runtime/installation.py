"""What ORT an interpreter has, and whether a provider really works there."""

from __future__ import annotations

import re
import time
from collections.abc import Mapping, Sequence

from ortstress.config.providers import WITHOUT_A_GPU, Provider, locate
from ortstress.errors import SetupError
from ortstress.protocol.replies import Accepted, Installation
from ortstress.protocol.requests import Inspect, Try
from ortstress.runtime.machine import nvidia_gpus
from ortstress.runtime.pool import WorkerPool
from ortstress.runtime.probes import write_probe
from ortstress.runtime.simulation.folder import with_device
from ortstress.runtime.supervisor import Death

#: A first start may wake a driver, and compile kernels for a GPU that is newer than the wheel.
_FIRST_START_SECONDS = 600.0
#: Later starts get this many times what the first took, and at least this long.
_START_FACTOR, _LEAST_START_SECONDS = 5, 30.0
_UNLOADED_LIBRARY = re.compile(
    r"""([\w.+-]+\.so[\d.]*): (?:cannot open shared object|file too short|invalid ELF)|depends on "([\w.+-]+\.dll)"""
)


def inspect(workers: WorkerPool, providers: Sequence[Provider] = ()) -> Installation:
    reply = workers.ask(
        Inspect(
            tuple(provider.plugin_library for provider in providers if provider.plugin_library),
            tuple(provider.plugin_module for provider in providers if provider.plugin_module),
        )
    )
    if isinstance(reply, Death):
        raise SetupError(
            f"{workers.runtime.python} could not load ONNX Runtime: {reply.failure.message}. It must be Python 3.9 "
            f"or later, with numpy and onnxruntime.\n{reply.failure.log[-1500:]}".strip()
        )
    return reply


def require_ort(workers: WorkerPool, installation: Installation) -> None:
    if installation.problem and workers.runtime.library:
        raise SetupError(
            f"--ort {workers.runtime.library} does not load as ORT's C library ({installation.problem}). "
            "Give libonnxruntime itself, built for this machine."
        )
    if installation.problem:
        raise SetupError(
            f"{workers.runtime.python} cannot load ONNX Runtime ({installation.problem}). "
            "Install it there with `pip install onnxruntime`, or add --ort latest."
        )


def located(provider: Provider, installation: Installation) -> Provider:
    """The provider as this installation has it, with its simulated device if it is that one."""
    return with_device(locate(provider, installation), installation)


def require_located(workers: WorkerPool, provider: Provider) -> tuple[Provider, Installation]:
    """The provider as this interpreter's ORT has it."""
    installation = inspect(workers, [provider])
    require_ort(workers, installation)
    return located(provider, installation), installation


def require_provider(workers: WorkerPool, provider: Provider, provider_options: Mapping[str, str]) -> None:
    """ORT lists every provider that it was built with, and opens sessions on one that lacks half its libraries."""
    start = time.monotonic()
    workers.start_seconds = _FIRST_START_SECONDS
    try:
        for probe in provider.probes_for(provider_options):
            model, feed = write_probe(workers.scratch, probe)
            request = Try(provider.session(model, {}, provider_options).unarranged(), feed)
            reply = workers.ask(request)
            if isinstance(reply, Death) and reply.failure.symptom == "error":  # A busy GPU can fault once in a while.
                reply = workers.ask(request)
            if not isinstance(reply, Accepted):
                said = reply.failure.message if isinstance(reply, Death) else reply.message
                log = reply.failure.log if isinstance(reply, Death) else workers.last_log()
                workers.discard_workers()
                raise SetupError(_why_broken(provider, probe, said, log))
    finally:
        workers.provider_start = max(workers.provider_start, time.monotonic() - start)
        workers.start_seconds = max(_LEAST_START_SECONDS, _START_FACTOR * workers.provider_start)


def _why_broken(provider: Provider, probe: str, said: str, log: str) -> str:
    missing = list(dict.fromkeys(unix or windows for unix, windows in _UNLOADED_LIBRARY.findall(f"{said}\n{log}")))
    cause = f"it cannot load {', '.join(missing)}" if missing else f"{probe} fails" if probe != "dense" else ""
    driver = ""
    if provider.needs_gpu and not nvidia_gpus()[0]:
        driver = " No NVIDIA driver with a GPU was found." + f" {WITHOUT_A_GPU}" * (provider.name == "cuda")
    headline = f"{provider.ort_name} does not start{f': {cause}' if cause else ''}.{driver} {provider.needs}"
    return f"{headline}\nORT said: {said[-1000:]}\n{log[-1500:]}".strip()
