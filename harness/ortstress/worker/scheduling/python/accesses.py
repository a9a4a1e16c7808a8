"""The places inside a line at which a call can be stopped: between two uses of one attribute, item or global."""

from __future__ import annotations

import dis
import functools
from types import CodeType

_ITEM = "[]"
_LOADS = ("LOAD_ATTR", "LOAD_GLOBAL", "LOAD_DEREF", "BINARY_SUBSCR", "BINARY_SLICE")
_ENTERING = ("SETUP_WITH", "BEFORE_WITH", "LOAD_SPECIAL")
_STORES = ("STORE_ATTR", "STORE_GLOBAL", "STORE_DEREF", "STORE_SUBSCR", "STORE_SLICE")


@functools.lru_cache(maxsize=4096)
def inner_stops(code: CodeType) -> frozenset[int]:
    """Before a store that follows a load of its name or any store, a load after its store, and a second ``with``."""
    starts, offsets = {offset for offset, _ in dis.findlinestarts(code)}, set()
    loaded: set[object] = set()
    stored: set[object] = set()
    prefix = None
    for step in dis.get_instructions(code):
        if step.offset in starts:
            loaded, stored = set(), set()
        # Python reports a long instruction at its prefix.
        offset = step.offset if prefix is None else prefix
        prefix = offset if step.opname == "EXTENDED_ARG" else None
        is_an_item = step.opname.endswith(("_SUBSCR", "_SLICE")) or step.argrepr == _ITEM
        name = _ITEM if is_an_item else step.argval
        if step.opname in _ENTERING and step.argrepr != "__exit__":
            offsets.update([offset] if _ENTERING in loaded else [])
            loaded.add(_ENTERING)
        elif step.opname in _STORES:
            offsets.update([offset] if stored or name in loaded else [])
            stored.add(name)
        elif step.opname in _LOADS or (step.opname == "BINARY_OP" and is_an_item):
            offsets.update([offset] if name in stored else [])
            loaded.add(name)
    return frozenset(offsets)
