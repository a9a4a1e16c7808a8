"""What a callable can reach that outlives a call, and which parts of it have changed since the last look."""

from __future__ import annotations

import asyncio
import functools
import queue
import re
import sys
import threading
import zlib
from collections import defaultdict, deque
from collections.abc import Collection, Iterator
from types import BuiltinFunctionType, CellType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from ortstress.worker.ort.ort_values import is_addressable, is_an_ort_value, readable

#: Of objects, of further ones for each of the user's own modules, and of the items of one. What lies beyond cannot be
#: named.
_MOST_HOLDERS, _OWN_HOLDERS, _MOST_ITEMS = 5000, 500, 500
#: Of a larger array, evenly spread elements are enough to see it rewritten.
_MOST_ELEMENTS = 1 << 14
_PLAIN = (str, bytes, int, float, complex, type(None))
_NEVER_SHARED_DATA = (ModuleType, BuiltinFunctionType, threading.local, threading.Thread)
#: What changes inside their objects is made to be shared.
_GUARD_THEMSELVES = ("thread", "threading", "queue", "concurrent", "asyncio", "logging", "pathlib")
#: What is in one is state all the same: a call may take out what another has put in.
_QUEUES = (queue.Queue, queue.SimpleQueue, asyncio.Queue)
_ABSENT = object()
_LAST_NAME = re.compile(r"(\w+)(?:\[[^\]]*\])*$")
#: The flag of a class that was written in Python.
_HEAP_TYPE = 1 << 9


def _contents(holder: Any) -> dict[str, Any]:
    """By what follows the holder's path in theirs. A buffer's content is a checksum."""
    if isinstance(holder, np.ndarray):
        flat = holder.flat[:: 1 + holder.size // _MOST_ELEMENTS] if holder.size else holder
        return {"": zlib.crc32(flat.tobytes())}
    if isinstance(holder, bytearray):
        return {"": zlib.crc32(holder)}
    if _is_a(holder, _QUEUES):  # A thread that is stopped may hold the lock that ``qsize`` takes.
        return {"": holder._qsize() if isinstance(holder, queue.Queue) else holder.qsize()}
    if isinstance(holder, CellType):
        return {"": holder.cell_contents} if holder != CellType() else {}
    if isinstance(holder, (dict, list, tuple, deque, set)):
        if len(holder) > _MOST_ITEMS or isinstance(holder, set):
            return {"": len(holder)}
        items = holder.items() if isinstance(holder, dict) else enumerate(holder)
        return {f"[{key!r:.40}]" if isinstance(key, _PLAIN) else f"[#{hash(key)}]": item for key, item in list(items)}
    if is_an_ort_value(holder):
        content = readable(holder) if holder.is_tensor() and is_addressable(holder.device_name()) else None
        return {} if content is None else _contents(content)
    if _module_of(type(holder)) == "torch":
        return {"": getattr(holder, "_version", None)}
    fields, dot = (holder.names, "") if isinstance(holder, _Globals) else (fields_of(holder), ".")
    return {f"{dot}{name}": item for name, item in list(fields.items()) if not str(name).startswith("__")}


def _plain_store(holder: Any) -> Any:
    """The dict or sequence that has all of its contents, if there is one. It is much quicker to compare."""
    kind = type(holder)
    if kind in (dict, list, tuple):
        return holder if len(holder) <= _MOST_ITEMS else None
    if kind is _Globals:
        return holder.names
    if kind is FunctionType or _is_a(holder, (type,)):
        return vars(holder)
    is_plain = all("__slots__" not in vars(one) and one.__flags__ & _HEAP_TYPE for one in kind.__mro__[:-1])
    is_special = _is_a(holder, _QUEUES) or is_an_ort_value(holder) or _module_of(kind) == "torch"
    return getattr(holder, "__dict__", None) if is_plain and not is_special else None


def _identities(store: Any) -> list[int]:
    is_a_sequence = type(store) in (list, tuple)
    return [*map(id, store)] if is_a_sequence else [*map(id, store), *map(id, store.values())]


def _module_of(kind: type) -> str:
    """A proxy's class has a descriptor there, which answers for the object behind it."""
    module = getattr(kind, "__module__", None)
    return module if type(module) is str else ""


def fields_of(value: Any) -> dict[str, Any]:
    declared = (vars(kind).get("__slots__", ()) for kind in type(value).__mro__)
    slots = [name for names in declared for name in ([names] if isinstance(names, str) else names)]
    own = getattr(value, "__dict__", None)
    return {**{name: getattr(value, name, None) for name in slots if not name.startswith("__")}, **(own or {})}


class _Globals:
    def __init__(self, names: dict[str, Any]) -> None:
        self.names = names


class SharedState:
    def __init__(self, call: Any, written: dict[str, set[str]]) -> None:
        """``written`` is added to. By the path of each holder that has ever changed, it has the names involved."""
        self._written = written
        #: By identity: its path, itself, and its contents at the last look. Holding these keeps identities apart.
        self._holders: dict[int, tuple[str, Any, dict[str, Any]]] = {}
        #: For those that have a plain store: that, a copy which keeps identities apart, and the identities.
        self._glances: dict[int, tuple[Any, Any, list[int]]] = {}
        #: For those that have changed: their contents at the first look.
        self._at_first: dict[int, dict[str, Any]] = {}
        self._modules: set[int] = set()
        self._containers: set[str] = set()
        self._buffers: set[str] = set()
        self._restless: set[int] = set()
        self._restless_by_name: dict[str, set[int]] = defaultdict(set)
        self._room = _MOST_HOLDERS
        #: By the name of a global.
        self._libraries: dict[str, str] = {"self": ""}
        self._add("self", call)

    def add_globals(self, names: dict[str, Any], library: str) -> None:
        """A framework's objects may have taken all the room before the user's own code is come to."""
        if id(names) not in self._modules:
            self._modules.add(id(names))
            self._room = max(self._room, len(self._holders) + _OWN_HOLDERS * (not library))
            self._libraries.update(dict.fromkeys(names.keys() - self._libraries.keys() if library else names, library))
            self._add("", _Globals(names))

    @property
    def is_full(self) -> bool:
        return len(self._holders) >= self._room

    def library_with(self, path: str) -> str:
        """The one from whose globals it was reached, if any."""
        return self._libraries.get(re.split(r"\W", path)[0], "")

    def is_lent_by(self, path: str, libraries: Collection[str]) -> bool:
        """It was reached through a global that one of them exports, such as Flask's ``request``."""
        name = re.split(r"\W", path)[0]
        exported = (vars(sys.modules[one]).get(name) for one in libraries if one in sys.modules)
        return any(self.path_of(one) == name for one in exported if one is not None)

    def path_of(self, value: object) -> str | None:
        """None for what is a call's own."""
        known = self._holders.get(id(value))
        return known[0] if known else None

    def is_a_container(self, path: str) -> bool:
        return path in self._containers

    def is_a_buffer(self, path: str) -> bool:
        return path in self._buffers

    def changes(self, *, everywhere: bool, names: Collection[str] | None = None) -> list[str]:
        """The paths of what was written: anywhere, or where that has happened before, under one of any ``names``."""
        named = {key for name in names or () for key in self._restless_by_name.get(name, ())}
        written = []
        for key in list(self._holders if everywhere else self._restless if names is None else named):
            path, holder, before = self._holders[key]
            try:
                if (glance := self._glances.get(key)) and _identities(glance[0]) == glance[2]:
                    continue
                now = self._look_into(holder)
            except Exception:  # As below; or a thread of the user's is changing it.
                continue
            if changed := _changed(before, now):
                self._at_first.setdefault(key, before)
                self._holders[key] = path, holder, now
                self._written.setdefault(path, set()).update(filter(None, (last_name(path + one) for one in changed)))
                self._note_restless(key, path)
                is_container = _is_a(holder, (dict, list, deque, *_QUEUES))
                self._containers.update([path] if is_container else [])
                self._buffers.update([path] if _is_a(holder, (np.ndarray,)) else [])
                written += [path] if is_container else [path + name for name in changed]
                for name in changed:
                    self._add(path + name, now.get(name))
        return written

    def left_changed(self) -> list[str]:
        """The paths of the holders that are not as they were at first. Of a queue, only an empty one is known to be."""
        holders = ((*self._holders[key], first) for key, first in self._at_first.items())
        return [
            path for path, holder, now, first in holders if _changed(first, now) or (_is_opaque(holder) and now.get(""))
        ]

    def _note_restless(self, key: int, path: str) -> None:
        self._restless.add(key)
        for name in self._written[path]:
            self._restless_by_name[name].add(key)

    def _look_into(self, holder: Any) -> dict[str, Any]:
        self._glances.pop(id(holder), None)
        if (store := _plain_store(holder)) is not None:
            copy = store[:] if type(store) in (list, tuple) else dict(store)
            self._glances[id(holder)] = store, copy, _identities(copy)
        return _contents(holder)

    def _add(self, path: str, value: Any) -> None:
        waiting = deque([(path, value)])
        while waiting and not self.is_full:
            path, value = waiting.popleft()
            module = _module_of(type(value))
            is_guarded = module.lstrip("_").partition(".")[0] in _GUARD_THEMSELVES and not _is_a(value, _QUEUES)
            if id(value) in self._holders or is_guarded or _is_a(value, (*_PLAIN, *_NEVER_SHARED_DATA)):
                continue
            try:
                contents, reached = self._look_into(value), list(_also_reached(path, value))
            except Exception:  # A proxy or a half-made object may raise anything when it is looked at.
                continue
            self._holders[id(value)] = path, value, contents
            if path in self._written:
                self._note_restless(id(value), path)
            # ORT's Python objects are only handles, whose use the hooks report.
            if not module.startswith("onnxruntime."):
                is_module = type(value) is _Globals
                waiting += [
                    (path + name, item) for name, item in contents.items() if not (is_module and _is_code(item))
                ]
                waiting += reached


def _is_a(value: object, kinds: tuple[type, ...]) -> bool:
    """``isinstance`` asks the object for its ``__class__``, at which a lazy proxy loads its target, or raises."""
    return issubclass(type(value), kinds)


def _is_code(value: object) -> bool:
    return _is_a(value, (type, FunctionType))


def _also_reached(path: str, value: Any) -> Iterator[tuple[str, Any]]:
    if isinstance(value, MethodType):
        yield path if path == "self" else f"{path}.__self__", value.__self__
    elif isinstance(value, functools.partial):
        yield from ((path, value.func), (f"{path}.args", value.args), (f"{path}.keywords", value.keywords))
    elif isinstance(value, FunctionType):
        yield from zip(value.__code__.co_freevars, value.__closure__ or ())
        yield f"a default argument of {value.__name__}", value.__defaults__
        yield path, getattr(value, "__wrapped__", None)
    elif not isinstance(value, (type, _Globals)):
        own = [one for one in type(value).__mro__ if _module_of(one).partition(".")[0] not in ("builtins", "numpy")]
        yield from ((one.__name__, one) for one in own)


def last_name(path: str) -> str:
    """``cache`` for ``self.cache[1]``."""
    return found[1] if (found := _LAST_NAME.search(path)) else ""


def _is_opaque(holder: Any) -> bool:
    """Only its length is looked at."""
    return _is_a(holder, (set, *_QUEUES)) or (_is_a(holder, (dict, list, deque)) and len(holder) > _MOST_ITEMS)


def _changed(before: dict[str, Any], now: dict[str, Any]) -> list[str]:
    return [name for name in {**before, **now} if _differ(before.get(name, _ABSENT), now.get(name, _ABSENT))]


def _differ(before: object, now: object) -> bool:
    return before is not now and not (_is_a(before, _PLAIN) and type(before) is type(now) and before == now)
