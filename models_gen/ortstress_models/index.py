"""The catalogue's table of contents. The builders, and with them onnx, are imported on first use."""

from __future__ import annotations

import re
from fnmatch import fnmatchcase
from functools import partial
from importlib import import_module

from ortstress_models.entry import BuiltModel, Entry

#: Modules of ``ortstress_models.families``, in catalogue order. Each has a ``family``.
FAMILIES = (
    "recurrent",
    "convolution",
    "dense",
    "group_query_attention",
    "control_flow",
    "scatter",
    "containers",
    "generators",
    "vision",
    "narrow_types",
    "classical_ml",
    "ms_attention",
    "ms_state",
    "ms_layers",
    "ms_quantised_matmul",
    "ms_qlinear",
    "ms_tensors",
    "ms_text",
    "fusions",
    "lagging",
)
#: How many generated graphs a glob sees.
LISTED_RANDOM_GRAPHS = 10


def core() -> list[Entry]:
    """The models that run when no target is named."""
    return [entry for entry in written() if entry.core]


def catalogue() -> list[Entry]:
    """Every entry in a stable order: the core set, the other written models, those derived, those generated."""
    return select("*")


def select(pattern: str) -> list[Entry]:
    """The entries whose name matches a name or glob, in catalogue order. ``random-N`` exists for every N."""
    named = [entry for entry in written() if fnmatchcase(entry.name, pattern)]
    return [*named, *_derived(pattern), *_generated(pattern)]


def written() -> list[Entry]:
    modules = (import_module(f"ortstress_models.families.{name}") for name in FAMILIES)
    entries: list[Entry] = [entry for module in modules for entry in module.family.entries]
    return sorted(entries, key=lambda entry: not entry.core)


def _derived(pattern: str) -> list[Entry]:
    from ortstress_models.derived.node_tests import installed
    from ortstress_models.derived.table import DERIVATIONS

    # The name is matched first: only then are the node tests loaded, to see whether this onnx release has the test.
    return [
        derivation.entry()
        for derivation in DERIVATIONS
        if fnmatchcase(derivation.name, pattern) and derivation.test in installed().names
    ]


def _generated(pattern: str) -> list[Entry]:
    named = re.fullmatch(r"random-([0-9]+)", pattern)
    numbers = [int(named[1])] if named else range(LISTED_RANDOM_GRAPHS)
    return [
        Entry(f"random-{number}", "A graph generated from this number and the seed", partial(_generate, number))
        for number in numbers
        if fnmatchcase(f"random-{number}", pattern)
    ]


def _generate(number: int, seed: int) -> BuiltModel:
    from ortstress_models.generated.lowering import generate  # It imports onnx, which listing must not.

    return generate(number, seed)
