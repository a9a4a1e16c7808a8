"""Creating sessions that run where they were told to, or not at all."""

from __future__ import annotations

import functools
import itertools
import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import onnxruntime as ort

from ortstress.protocol.plan import CPU, FREE_DIMENSION_METHODS, SessionSpec
from ortstress.worker.arrangements import open_arranged

_serial_numbers = itertools.count()


class ProviderMissingError(RuntimeError):
    """ORT only warned that it could not load the provider, and made a session without it."""


def create_session(spec: SessionSpec, *, profile: bool = False) -> Any:
    options = dict(spec.options)
    if profile:
        options["profile_file_prefix"] = f"profile-{next(_serial_numbers)}"
    sidecar = spec.sidecar(Path.cwd().parent)
    return open_arranged(spec.model, options, spec.custom_ops, sidecar, functools.partial(_open_in_python, spec))


def _open_in_python(spec: SessionSpec, model: Any, settings: Mapping[str, str], adjust: Callable[[Any], None]) -> Any:
    options = _session_options(settings, spec.custom_ops)
    adjust(options)
    if spec.plugin_library:
        register_plugin(spec.plugin_library)
        devices = [device for device in ort.get_ep_devices() if device.ep_name == spec.provider]
        options.add_provider_for_devices(devices[:1], spec.provider_options)
        providers = None
    else:
        others = dict.fromkeys(name for name in (*spec.helpers, CPU) if name != spec.provider)
        providers = [(spec.provider, spec.provider_options), *others]
    if spec.device == "cuda":
        _preload_cuda_libraries()
    session = ort.InferenceSession(model, options, providers=providers, enable_fallback=0)
    session.disable_fallback()  # Or run() would answer a provider's failure by quietly retrying on the CPU.
    if spec.provider not in session.get_providers():
        raise ProviderMissingError(f"{spec.provider} did not start, and ORT fell back to the CPU")
    return session


def _session_options(settings: Mapping[str, str], custom_ops: Sequence[str]) -> Any:
    options = ort.SessionOptions()
    options.enable_profiling = "profile_file_prefix" in settings
    for key, text in settings.items():
        prefix, _, dimension = key.partition(".")
        if prefix in FREE_DIMENSION_METHODS:
            getattr(options, FREE_DIMENSION_METHODS[prefix])(dimension, int(text))
            continue
        if "." in key:
            options.add_session_config_entry(key, text)
            continue
        kind = type(getattr(options, key))
        if hasattr(kind, "__members__"):
            setattr(options, key, kind.__members__[text])
        else:
            setattr(options, key, text == "True" if kind is bool else kind(text))
    for library in custom_ops:
        options.register_custom_ops_library(library)
    return options


@functools.cache
def register_plugin(library: str) -> str:
    """Register a plugin provider's library, once, and return the provider's name."""
    before = {device.ep_name for device in ort.get_ep_devices()}
    ort.register_execution_provider_library(Path(library).stem, library)
    added = sorted({device.ep_name for device in ort.get_ep_devices()} - before)
    if not added:
        raise ProviderMissingError(f"{library} found no device to run on")
    return str(added[0])


@functools.cache
def _preload_cuda_libraries() -> None:
    """From 1.21, ORT can find the CUDA and cuDNN that pip installed, but only when asked."""
    if hasattr(ort, "preload_dlls"):
        ort.preload_dlls()


def blamed_node(message: str) -> tuple[str | None, str | None]:
    """The name and operator of the innermost node that an error message of ORT's names."""
    found = re.findall(r"while running (\S+) node\. Name:'(.*?)' Status Message", message, re.DOTALL)
    # A provider numbers the sub-graphs that it compiles, anew in each session, and the number is in their operator.
    return (found[-1][1] or None, re.sub(r"(_\d+)+$", "", found[-1][0])) if found else (None, None)
