"""Creating sessions that run where they were told to, or not at all."""

from __future__ import annotations

import functools
import importlib
import re
import runpy
from pathlib import Path
from typing import Any

import onnxruntime as ort

from ortstress.protocol.plan import CAPABILITY, CPU, DEVICE_COUNT, SessionSpec
from ortstress.worker.devices import simulator
from ortstress.worker.devices.cuda import Stream, preload_cuda_libraries
from ortstress.worker.ort import c_api
from ortstress.worker.ort.arrangements import converted_model, read_once, share_through, weights_of


class ProviderMissingError(RuntimeError):
    """ORT only warned that it could not load the provider, and made a session without it."""


def create_session(spec: SessionSpec) -> Any:
    model: Any = spec.model
    if spec.converts and spec.through_c:
        model = converted_model(spec, _open_in_c)
    elif spec.converts:
        model = converted_model(spec, open_in_python)
    if spec.source.endswith("bytes"):
        model = read_once(model, spec.through_c)
    if spec.through_c:
        return _open_in_c(spec, model, spec.ort_options)
    return open_in_python(spec, model, spec.ort_options)


def _open_in_c(spec: SessionSpec, model: Any, settings: dict[str, str]) -> Any:
    """``c_api`` calls the C library in ORT's wheel, for what the Python binding cannot do."""
    weights = {}
    if "initializers" in spec.shares:
        weights = weights_of(spec.derived_stem)
    return c_api.Session(
        model, settings, [*map(library_of, spec.custom_ops)], weights, share_prepacked="prepacked" in spec.shares
    )


def open_in_python(spec: SessionSpec, model: Any, settings: dict[str, str]) -> Any:
    options = ort.SessionOptions()
    for key, text in settings.items():
        _set_option(options, key, text)
    if spec.simulator:
        simulator.start(spec.simulator, *spec.hardware)
    elif spec.device == "cuda":
        preload_cuda_libraries()
    if spec.custom_ops:
        for library in spec.custom_ops:
            if spec.custom_python:
                library = library_of(library)
            options.register_custom_ops_library(library)
    if spec.shares:
        share_through(options, spec)
    if spec.provider == CPU:
        session = ort.InferenceSession(model, options, providers=[spec.provider], enable_fallback=0)
        session.disable_fallback()  # Or run() could answer a failure by trying again in a new session.
        return session
    return _open_on_provider(spec, model, options)


def _open_on_provider(spec: SessionSpec, model: Any, options: Any) -> Any:
    own = dict(spec.provider_options)
    if spec.simulator:
        own = {key: value for key, value in own.items() if key not in (CAPABILITY, DEVICE_COUNT)}
        # With no option at all, the Python binding reuses the last session's allocator, which may be a rehearsal's.
        own.setdefault("do_copy_in_default_stream", "1")
    if spec.user_stream:
        stream = Stream(int(own.get("device_id", 0)))
        own["user_compute_stream"] = str(stream.handle.value)
    if spec.plugin_library:
        register_plugin(spec.plugin_library)
        options.add_provider_for_devices([one for one in ort.get_ep_devices() if one.ep_name == spec.provider][:1], own)
        providers = None
    else:
        providers = [(spec.provider, own), (CPU, {})]
    if spec.helpers:
        assert providers
        same_device = {key: value for key, value in own.items() if key in ("device_id", "user_compute_stream")}
        providers[1:1] = [(helper, same_device) for helper in spec.helpers]
    session = ort.InferenceSession(model, options, providers=providers, enable_fallback=0)
    session.disable_fallback()  # Or run() would answer a provider's failure by quietly retrying on the CPU.
    if spec.provider not in session.get_providers():
        raise ProviderMissingError(f"{spec.provider} did not start, and ORT fell back to the CPU")
    if spec.user_stream:
        session.stream = stream
    return session


@functools.cache
def library_of(file: str) -> str:
    """A Python file names its library, or else registers its operators with onnxruntime-extensions."""
    if not file.endswith(".py"):
        return file
    try:
        names = runpy.run_path(file)
        find = names.get("get_library_path") or importlib.import_module("onnxruntime_extensions").get_library_path
        return str(find())
    except Exception as error:
        raise RuntimeError(f"{file} raised {type(error).__name__}: {error}") from error


def _set_option(options: Any, key: str, text: str) -> None:
    prefix, dot, rest = key.partition(".")
    if prefix == "free_dimension":
        options.add_free_dimension_override_by_name(rest, int(text))
    elif prefix == "free_dimension_denotation":
        options.add_free_dimension_override_by_denotation(rest, int(text))
    elif dot:
        options.add_session_config_entry(key, text)
    elif hasattr(kind := type(getattr(options, key)), "__members__"):
        setattr(options, key, kind.__members__[text])
    else:
        setattr(options, key, text == "True" if kind is bool else kind(text))


@functools.cache
def register_plugin(library: str) -> str:
    """Register a plugin provider's library, once, and return the provider's name."""
    before = {device.ep_name for device in ort.get_ep_devices()}
    ort.register_execution_provider_library(Path(library).stem, library)
    added = sorted({device.ep_name for device in ort.get_ep_devices()} - before)
    if not added:
        raise ProviderMissingError(f"{library} found no device to run on")
    return str(added[0])


def blamed_node(message: str) -> tuple[str | None, str | None]:
    """The name and operator of the innermost node that an error message of ORT's names."""
    found = re.findall(r"while running (\S+) node\. Name:'(.*?)' Status Message", message, re.DOTALL)
    # A provider numbers the sub-graphs that it compiles, anew in each session, and the number is in their operator.
    return (found[-1][1] or None, re.sub(r"(_\d+)+$", "", found[-1][0])) if found else (None, None)
