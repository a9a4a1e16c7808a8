"""The catalogue's table of contents. The builders, and with them onnx, are imported on first use."""

from __future__ import annotations

from fnmatch import fnmatchcase
from importlib import import_module

from ortstress_models.specimen import Entry

#: Modules of ``ortstress_models.families``, in catalogue order. Each has a ``family``.
FAMILIES = ("recurrent", "convolution", "dense", "group_query_attention", "control_flow")


def core() -> list[Entry]:
    """The models that run when no target is named."""
    return [entry for entry in _written() if entry.core]


def catalogue() -> list[Entry]:
    """Every entry in a stable order: the core set, the other written models, then the derived ones."""
    return _written()


def select(pattern: str) -> list[Entry]:
    """The entries whose name matches a name or glob, in catalogue order."""
    return [entry for entry in catalogue() if fnmatchcase(entry.name, pattern)]


def _written() -> list[Entry]:
    modules = (import_module(f"ortstress_models.families.{name}") for name in FAMILIES)
    entries: list[Entry] = [entry for module in modules for entry in module.family.entries]
    return sorted(entries, key=lambda entry: not entry.core)
