"""Hooks in ORT's Python classes, through which a wrapper's use of them is recorded, checked and interrupted."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import math
import threading
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
import onnxruntime as ort

_RUNS = ("run", "run_with_iobinding", "run_with_ort_values")
_BINDING_WRITES = (
    *("bind_cpu_input", "bind_input", "bind_ortvalue_input", "bind_output", "bind_ortvalue_output"),
    *("clear_binding_inputs", "clear_binding_outputs"),
)
_BINDING_READS = ("get_outputs", "copy_outputs_to_cpu")
#: ONNX's numbers, which ``bind_input`` takes as well as numpy's types.
_ELEMENT_TYPES = {1: "f4", 2: "u1", 3: "i1", 4: "u2", 5: "i2", 6: "i4", 7: "i8", 9: "?", 10: "f2", 11: "f8"}


class Listener:
    """Told of what any thread does."""

    def opened(self, session: Any, model: Any, entries: Mapping[str, str], libraries: list[str]) -> None:
        pass

    @contextlib.contextmanager
    def running(self, session: Any, feed: Callable[[], dict[str, Any]], binding: Any) -> Iterator[None]:
        yield

    def using(self, binding: Any, *, writes: bool) -> None:
        pass

    def setting_providers(self, session: Any) -> None:
        pass


listeners: list[Listener] = []
#: ``SessionOptions`` lists neither its entries nor its libraries, and takes no attribute of ours.
_added: dict[int, tuple[Any, dict[str, str], list[str]]] = {}
_inside = threading.local()


@contextlib.contextmanager
def listening(listener: Listener) -> Iterator[None]:
    listeners.append(listener)
    try:
        yield
    finally:
        listeners.remove(listener)


def _around(owner: Any, name: str, hook: Callable[..., Any]) -> None:
    """``hook`` gets the call to make, and then its arguments. ORT's own calls of its methods are not reported."""
    if (original := getattr(owner, name, None)) is None:
        return

    @functools.wraps(original)
    def hooked(self: Any, *positional: Any, **keywords: Any) -> Any:
        def call() -> Any:
            outer, _inside.ort = getattr(_inside, "ort", False), True
            try:
                return original(self, *positional, **keywords)
            finally:
                _inside.ort = outer

        return call() if getattr(_inside, "ort", False) else hook(call, name, self, *positional, **keywords)

    setattr(owner, name, hooked)


def install() -> None:
    _around(ort.InferenceSession, "__init__", _open)
    _around(ort.InferenceSession, "set_providers", _set_providers)
    for name in _RUNS:
        _around(ort.InferenceSession, name, _run)
    for name in (*_BINDING_WRITES, *_BINDING_READS):
        _around(ort.IOBinding, name, _use_binding)
    for name in ("add_session_config_entry", "register_custom_ops_library"):
        _around(ort.SessionOptions, name, _add_to_options)


def _add_to_options(call: Callable[[], Any], name: str, options: Any, *arguments: Any, **keywords: Any) -> Any:
    result, given = call(), [*arguments, *keywords.values()]
    _, entries, libraries = _added.setdefault(id(options), (options, {}, []))
    if name == "register_custom_ops_library":
        libraries.append(str(given[0]))
    else:
        entries[given[0]] = given[1]
    return result


def _open(
    call: Callable[[], Any], _: str, session: Any, path_or_bytes: Any, sess_options: Any = None, *_more: Any, **_k: Any
) -> None:
    call()
    for listener in list(listeners):
        listener.opened(session, path_or_bytes, *_added.get(id(sess_options), (None, {}, []))[1:])


def _set_providers(call: Callable[[], Any], _: str, session: Any, *_more: Any, **_keywords: Any) -> Any:
    for listener in list(listeners):
        listener.setting_providers(session)
    return call()


def _run(call: Callable[[], Any], name: str, session: Any, *arguments: Any, **keywords: Any) -> Any:
    binding = [*arguments[:1], keywords.get("iobinding")][0] if name == "run_with_iobinding" else None
    given = [*arguments[1:2], keywords.get("input_feed", keywords.get("input_dict_ort_values"))][0]

    def feed() -> dict[str, Any]:
        values = vars(binding).get("_ortstress_inputs", {}) if binding is not None else given or {}
        return {key: _readable(value) for key, value in list(values.items())}

    with contextlib.ExitStack() as stack:
        for listener in list(listeners):
            stack.enter_context(listener.running(session, feed, binding))
        return call()


def _readable(value: Any) -> Any:
    if callable(value):
        return value()
    return value.numpy() if isinstance(value, ort.OrtValue) else value


def _use_binding(call: Callable[[], Any], name: str, binding: Any, *arguments: Any, **keywords: Any) -> Any:
    for listener in list(listeners):
        listener.using(binding, writes=name in _BINDING_WRITES)
    result, inputs = call(), vars(binding).setdefault("_ortstress_inputs", {})
    if name == "clear_binding_inputs":
        inputs.clear()
    elif name == "bind_input":
        names = ("name", "device_type", "device_id", "element_type", "shape", "buffer_ptr")
        bound = {**dict(zip(names, arguments)), **keywords}
        inputs[bound["name"]] = functools.partial(_memory_at, bound)
    elif name.endswith("_input"):
        named = {**dict(zip(("name", "value"), arguments)), **keywords}
        key = named.pop("name")
        inputs[key] = next(iter(named.values()))
    return result


def _memory_at(bound: Mapping[str, Any]) -> Any:
    """None for a device's memory."""
    kind = bound["element_type"]
    if bound["device_type"] != "cpu" or (isinstance(kind, int) and kind not in _ELEMENT_TYPES):
        return None
    dtype, shape = np.dtype(_ELEMENT_TYPES[kind] if isinstance(kind, int) else kind), tuple(bound["shape"])
    memory = (ctypes.c_char * (math.prod(shape) * dtype.itemsize)).from_address(bound["buffer_ptr"])
    return np.frombuffer(memoryview(memory), dtype).reshape(shape)
