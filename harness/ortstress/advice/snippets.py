"""An arrangement as code to paste."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import jinja2

from ortstress.protocol.plan import INTRA_OP, Plan
from ortstress.runtime.options import python_statement
from ortstress.worker.ort.c_api import FREE_DIMENSION_FUNCTIONS

_CPP_SETTERS = {
    INTRA_OP: "SetIntraOpNumThreads",
    "inter_op_num_threads": "SetInterOpNumThreads",
    "log_severity_level": "SetLogSeverityLevel",
    "graph_optimization_level": "SetGraphOptimizationLevel",
    "execution_mode": "SetExecutionMode",
}
_CPP_SWITCHES = {"enable_cpu_mem_arena": "CpuMemArena", "enable_mem_pattern": "MemPattern"}
_PYTHON_IMPORTS = {
    "pool": ["queue"],
    "per-thread": ["threading"],
    "per-process": ["concurrent.futures", "functools", "multiprocessing"],
}


def _cpp_string(text: str) -> str:
    plain = set(range(32, 127)) - set(b'"\\?')
    return (
        '"' + "".join(chr(byte) if byte in plain else f"\\{byte:03o}" for byte in text.encode(errors="replace")) + '"'
    )


def _cpp_option(key: str, value: str) -> str:
    prefix, _, dimension = key.partition(".")
    if prefix in FREE_DIMENSION_FUNCTIONS:
        call = f"{FREE_DIMENSION_FUNCTIONS[prefix]}(options, {_cpp_string(dimension)}, {value})"
        return f"Ort::ThrowOnError(Ort::GetApi().{call});"
    if "." in key:
        return f"options.AddConfigEntry({_cpp_string(key)}, {_cpp_string(value)});"
    if key in _CPP_SWITCHES:
        return f"options.{'Enable' if value == 'True' else 'Disable'}{_CPP_SWITCHES[key]}();"
    if key in _CPP_SETTERS:
        return f"options.{_CPP_SETTERS[key]}({value});"
    return f"// Also set {key} to {_cpp_string(value)}."


_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("ortstress.advice"),
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    keep_trailing_newline=True,
)
_TEMPLATES.filters.update(python=ascii, cpp=_cpp_string)
_TEMPLATES.globals.update(python_option=python_statement, cpp_option=_cpp_option)


def python_snippet(plan: Plan, models: Sequence[str]) -> str | None:
    """None for an arrangement that only the C API has."""
    if plan.session.through_c:
        return None
    imports = ["threading"] if plan.scenario.locked else _PYTHON_IMPORTS.get(plan.scenario.sharing, [])
    return _TEMPLATES.get_template("snippet.py.j2").render(_facts(plan, models), imports=imports)


def cpp_snippet(plan: Plan, models: Sequence[str]) -> str:
    facts, sharing = _facts(plan, models), plan.scenario.sharing
    needed = {
        "condition_variable": sharing == "pool",
        "filesystem": True,
        "fstream": facts["source"].endswith("bytes"),
        "map": sharing == "per-thread" or "initializers" in facts["shares"],
        "memory": True,
        "mutex": plan.scenario.locked or sharing in ("pool", "per-thread"),
        "thread": sharing == "per-thread",
        "vector": True,
    }
    return _TEMPLATES.get_template("snippet.cpp.j2").render(facts, headers=[name for name in needed if needed[name]])


def _facts(plan: Plan, models: Sequence[str]) -> dict[str, Any]:
    session, scenario = plan.session, plan.scenario
    left_out = [INTRA_OP] if "thread-pool" in session.shares else []
    return {
        "models": list(models),
        "sharing": scenario.sharing,
        "locked": scenario.locked,
        "sessions": plan.sessions,
        "devices": plan.devices,
        "per_device": scenario.sharing == "pool" and session.device != "cpu",
        "shares": session.shares,
        "source": session.source,
        "converts": session.converts,
        "intra_op": session.options[INTRA_OP],
        "options": {key: value for key, value in session.ort_options.items() if key not in left_out},
        "custom_ops": session.custom_ops,
        "provider": session.provider,
        # The cache of our own run is gone by the time that this is read.
        "provider_options": {key: value for key, value in session.provider_options.items() if "cache_path" not in key},
    }
