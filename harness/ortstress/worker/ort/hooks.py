"""Hooks in ORT's Python classes, through which a wrapper's use of them is recorded, checked and interrupted.

A hook must not show: it passes on the arguments as they came, adds no attribute, keeps nothing alive, and raises
only what ORT does.
"""

from __future__ import annotations

import contextlib
import copy
import functools
import inspect
import os
import threading
import weakref
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Generic, TypeVar

import onnxruntime as ort

from ortstress.protocol.plan import CUDA
from ortstress.worker.ort.ort_values import is_addressable, memory_at, readable, reader_of
from ortstress.worker.ort.own_faults import contained, report

_RUNS = ("run", "run_async", "run_with_iobinding", "run_with_ort_values", "run_with_ortvaluevector")
_BINDING_WRITES = (
    *("bind_cpu_input", "bind_input", "bind_ortvalue_input", "bind_output", "bind_ortvalue_output"),
    *("clear_binding_inputs", "clear_binding_outputs"),
)
_BINDING_READS = ("get_outputs", "get_outputs_as_ortvaluevector", "copy_outputs_to_cpu")
#: The methods that add a key and a value to ``SessionOptions``, each with the prefix that our options give the key.
_ENTRIES = {
    "add_session_config_entry": "",
    "add_free_dimension_override_by_name": "free_dimension.",
    "add_free_dimension_override_by_denotation": "free_dimension_denotation.",
}
_WATCHING = "watching a call of ORT"

Arguments = dict[str, Any]
Kept = TypeVar("Kept")


@dataclass(frozen=True)
class Opening:
    """What a session was given and does not tell."""

    #: An absolute path, or the model itself.
    model: str | bytes = ""
    entries: dict[str, str] = field(default_factory=dict)
    libraries: tuple[str, ...] = ()
    #: By provider.
    provider_options: dict[str, Mapping[Any, Any]] = field(default_factory=dict)


@dataclass
class _Bound:
    inputs: dict[str, Callable[[], Any]] = field(default_factory=dict)
    outputs: dict[str, None] = field(default_factory=dict)
    uploads_inputs: bool = False


class _Beside(Generic[Kept]):
    """What we know of some of ORT's objects, for as long as each lives. A subclass of theirs may not be hashable."""

    def __init__(self, blank: Callable[[], Kept]) -> None:
        self._blank = blank
        self._kept: dict[int, Kept] = {}

    def __getitem__(self, owner: object) -> Kept:
        if id(owner) not in self._kept:
            weakref.finalize(owner, self._kept.pop, id(owner), None)
        return self._kept.setdefault(id(owner), self._blank())

    def __setitem__(self, owner: object, kept: Kept) -> None:
        self[owner]
        self._kept[id(owner)] = kept


#: Of sessions, and of their options.
openings = _Beside(Opening)
_bindings = _Beside(_Bound)


@dataclass
class Run:
    """A call that is about to enter ORT. It holds the caller's objects, so nothing may hold it past that call."""

    session: Any
    arguments: Arguments
    #: Called with the outputs, which they may replace, or with None after an error.
    when_done: list[Callable[[list[Any] | None], None]] = field(default_factory=list)
    #: Called once the callback of ``run_async`` has returned, or is not going to be called.
    after_callback: list[Callable[[], None]] = field(default_factory=list)

    @property
    def is_async(self) -> bool:
        return "callback" in self.arguments

    @property
    def binding(self) -> Any:
        binding = self.arguments.get("iobinding")
        return binding if isinstance(binding, ort.IOBinding) else None

    def output_names(self) -> list[str]:
        if self.binding is not None:
            return list(_bindings[self.binding].outputs)
        asked = self.arguments.get("output_names") or self.arguments.get("fetch_names")
        return list(asked or (one.name for one in self.session.get_outputs()))

    def given(self) -> dict[str, Any]:
        """The inputs among the arguments, as they are. ORT is about to refuse those that have no such form."""
        arguments = self.arguments
        if "feeds" in arguments:
            return dict(zip(arguments["feed_names"], arguments["feeds"]))
        values = arguments.get("input_feed", arguments.get("input_dict_ort_values"))
        return dict(values) if isinstance(values, Mapping) else {}

    def feed(self) -> dict[str, Any]:
        """An input that cannot be read is None."""
        if self.binding is not None:
            return {name: read() for name, read in list(_bindings[self.binding].inputs.items())}
        return {name: readable(value) for name, value in self.given().items() if value is not None}


class Listener:
    """Told of what any thread does."""

    def opening(self, options: Any) -> None:
        pass

    def opened(self, session: Any) -> None:
        pass

    def running(self, run: Run) -> None:
        pass

    def entering(self, run: Run) -> None:
        """After every listener's ``running``, in which the call may have been stopped."""

    def returned(self) -> None:
        """On the thread that made a call, once ORT has returned from it without an error."""

    def using(self, binding: Any, *, writes: bool) -> None:
        pass

    def setting_providers(self, session: Any) -> None:
        pass


listeners: list[Listener] = []
_inside = threading.local()


@contextlib.contextmanager
def listening(listener: Listener) -> Iterator[None]:
    listeners.append(listener)
    try:
        yield
    finally:
        listeners.remove(listener)


def _tell(message: Callable[..., Any], to: Any) -> None:
    for one in list(to):
        try:  # Not ``contained``, which would cost a small model's call more than ORT does.
            message(one)
        except Exception:
            report(_WATCHING)


def _around(owner: Any, name: str, hook: Callable[[Callable[..., Any], str, Arguments], Any]) -> None:
    """``hook`` gets the call to make, and its arguments by name. Calls from inside ORT or a hook are not reported."""
    if (original := getattr(owner, name, None)) is None:
        return
    # A native method has no signature, and takes its arguments in order.
    signature = inspect.signature(original if inspect.isfunction(original) else lambda self, first, second=None: None)

    @functools.wraps(original)
    def hooked(*positional: Any, **keywords: Any) -> Any:
        bound = None
        if not getattr(_inside, "hook", False):
            with contextlib.suppress(TypeError):  # ORT has its own words for that.
                bound = signature.bind(*positional, **keywords)
        if bound is None:
            return original(*positional, **keywords)
        _inside.hook = True
        try:
            return hook(lambda: original(*bound.args, **bound.kwargs), name, bound.arguments)
        finally:
            _inside.hook = False

    setattr(owner, name, hooked)


def install() -> None:
    _around(ort.InferenceSession, "__init__", _open)
    _around(ort.InferenceSession, "set_providers", _set_providers)
    for name in _RUNS:
        _around(ort.InferenceSession, name, _run)
    _around(ort.IOBinding, "__init__", _make_binding)
    for name in (*_BINDING_WRITES, *_BINDING_READS):
        _around(ort.IOBinding, name, _use_binding)
    for name in (*_ENTRIES, "register_custom_ops_library", "add_provider", "add_provider_for_devices"):
        _around(ort.SessionOptions, name, _add_to_options)


def _absolute(path: Any) -> str:
    return os.path.abspath(os.fsdecode(path))  # noqa: PTH100 - it also takes out "..".


def _add_to_options(call: Callable[[], Any], name: str, arguments: Arguments) -> Any:
    result = call()
    with contained(_WATCHING):
        options, first, second = arguments["self"], arguments["first"], arguments.get("second")
        known = openings[options]
        if name in _ENTRIES:
            known.entries[f"{_ENTRIES[name]}{first}"] = str(second)
        elif name == "register_custom_ops_library":
            openings[options] = replace(known, libraries=(*known.libraries, _absolute(first)))
        else:
            known.provider_options[first if name == "add_provider" else first[0].ep_name] = dict(second or {})
    return result


def _open(call: Callable[[], Any], _: str, arguments: Arguments) -> None:
    _tell(lambda listener: listener.opening(arguments.get("sess_options")), listeners)
    call()
    with contained(_WATCHING):
        model, options = arguments["path_or_bytes"], arguments.get("sess_options")
        known = Opening() if options is None else openings[options]
        openings[arguments["self"]] = Opening(
            model if isinstance(model, bytes) else _absolute(model),
            dict(known.entries),
            known.libraries,
            {**known.provider_options, **_options_by_provider(arguments)},
        )
    _tell(lambda listener: listener.opened(arguments["self"]), listeners)


def _set_providers(call: Callable[[], Any], _: str, arguments: Arguments) -> Any:
    session = arguments["self"]
    _tell(lambda listener: listener.setting_providers(session), listeners)
    result = call()
    with contained(_WATCHING):
        openings[session] = replace(openings[session], provider_options=_options_by_provider(arguments))
    return result


def _options_by_provider(arguments: Arguments) -> dict[str, Mapping[Any, Any]]:
    providers, apart = arguments.get("providers"), arguments.get("provider_options")
    if not isinstance(providers, (list, tuple)):
        return {}
    # ORT answers a mistake in them by falling back on the CPU provider, so they may be anything.
    pairs = zip(providers, apart) if isinstance(apart, (list, tuple)) and apart else providers
    return {one[0]: dict(one[1]) for one in pairs if isinstance(one, tuple) and isinstance(one[-1], dict) and one[1:]}


def _run(call: Callable[[], Any], _: str, arguments: Arguments) -> Any:
    run = Run(arguments["self"], arguments)
    if run.is_async and not callable(arguments["callback"]):
        return call()
    _tell(lambda listener: listener.running(run), listeners)
    _tell(lambda listener: listener.entering(run), listeners)
    if run.is_async:
        arguments["callback"] = functools.partial(_answer, arguments["callback"], run.when_done, run.after_callback)
    try:
        result = call()
    except BaseException:
        _finish(run.when_done, None)
        _tell(lambda notify: notify(), run.after_callback)
        raise
    if not run.is_async:
        _finish(run.when_done, result if isinstance(result, list) else [])
    _tell(lambda listener: listener.returned(), listeners)
    return result


def _finish(when_done: list[Any], outputs: list[Any] | None) -> None:
    _tell(lambda notify: notify(outputs), when_done)
    when_done.clear()  # They may hold the run, and a cycle would keep its inputs alive.


def _answer(callback: Any, when_done: list[Any], afterwards: list[Any], outputs: Any, data: Any, error: str) -> Any:
    _finish(when_done, None if error else outputs)
    try:
        return callback(outputs, data, error)
    finally:
        _tell(lambda notify: notify(), afterwards)


def _use_binding(call: Callable[[], Any], name: str, arguments: Arguments) -> Any:
    _tell(lambda listener: listener.using(arguments["self"], writes=name in _BINDING_WRITES), listeners)
    result = call()
    with contained(_WATCHING):
        bound = _bindings[arguments["self"]]
        if name.startswith("clear_"):
            (bound.inputs if name.endswith("inputs") else bound.outputs).clear()
        elif name.endswith("_output"):
            bound.outputs[arguments["name"]] = None
        elif name.endswith("_input"):
            bound.inputs[arguments["name"]] = _reader_of_input(arguments, is_uploaded=bound.uploads_inputs)
    return result


def _make_binding(call: Callable[[], Any], _: str, arguments: Arguments) -> None:
    call()
    with contained(_WATCHING):
        _bindings[arguments["self"]].uploads_inputs = arguments["session"].get_providers()[0] == CUDA


def _reader_of_input(arguments: Arguments, *, is_uploaded: bool) -> Callable[[], Any]:
    """What is uploaded as it is bound may be changed afterwards, and the run does not see that."""
    if "ortvalue" in arguments:
        read, device = reader_of(arguments["ortvalue"]), arguments["ortvalue"].device_name().lower()
    elif "arr_on_cpu" in arguments:
        array = arguments["arr_on_cpu"]  # The binding holds it too.
        read, device = (lambda: array), "cpu"
    else:
        address, shape, device = arguments["buffer_ptr"], tuple(arguments["shape"]), arguments["device_type"]
        read = functools.partial(memory_at, address, arguments["element_type"], shape)
        if not is_addressable(device):
            return lambda: None
    if is_uploaded and device == "cpu":
        content = copy.copy(read())
        return lambda: content
    return read
