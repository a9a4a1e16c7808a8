"""A concurrency-correctness harness for ONNX Runtime.

Names are loaded on first use: pytest imports this package into every test run of an environment that has it.
"""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ortstress.api import run
    from ortstress.errors import SetupError
    from ortstress.results.records import CaseResult, RunResult
    from ortstress.results.store import load_result

__all__ = ["CaseResult", "RunResult", "SetupError", "load_result", "run"]

_HOMES = {
    "run": "api",
    "SetupError": "errors",
    "CaseResult": "results.records",
    "RunResult": "results.records",
    "load_result": "results.store",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'ortstress' has no attribute {name!r}")
    return getattr(importlib.import_module(f"ortstress.{_HOMES[name]}"), name)
