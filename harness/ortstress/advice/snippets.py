"""An arrangement as code to paste."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import jinja2

from ortstress.protocol.plan import API, ARRANGEMENT_OPTIONS, INTRA_OP, SHARE, SOURCE
from ortstress.runtime.options import python_statement
from ortstress.search.experiments import Setup
from ortstress.worker.c_api import FREE_DIMENSION_FUNCTIONS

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


def python_snippet(setup: Setup, models: Sequence[str]) -> str | None:
    """None for an arrangement that only the C API has."""
    if API in setup.session.options:
        return None
    imports = ["threading"] if setup.scenario.locked else _PYTHON_IMPORTS.get(setup.scenario.sharing, [])
    return _TEMPLATES.get_template("snippet.py.j2").render(_facts(setup, models), imports=imports)


def cpp_snippet(setup: Setup, models: Sequence[str]) -> str:
    facts, sharing = _facts(setup, models), setup.scenario.sharing
    needed = {
        "condition_variable": sharing == "pool",
        "filesystem": True,
        "fstream": facts["source"].endswith("bytes"),
        "map": sharing == "per-thread" or "initializers" in facts["shares"],
        "memory": True,
        "mutex": setup.scenario.locked or sharing in ("pool", "per-thread"),
        "thread": sharing == "per-thread",
        "vector": True,
    }
    return _TEMPLATES.get_template("snippet.cpp.j2").render(facts, headers=[name for name in needed if needed[name]])


def _facts(setup: Setup, models: Sequence[str]) -> dict[str, Any]:
    session, scenario = setup.session, setup.scenario
    shares, source = session.options.get(SHARE, "").split(","), session.options.get(SOURCE, "path")
    left_out = (*ARRANGEMENT_OPTIONS, *([INTRA_OP] if "thread-pool" in shares else []))
    return {
        "models": list(models),
        "sharing": scenario.sharing,
        "locked": scenario.locked,
        "sessions": scenario.sessions(setup.threads, setup.devices if session.device != "cpu" else 1),
        "devices": setup.devices,
        "per_device": scenario.sharing == "pool" and session.device != "cpu",
        "shares": shares,
        "source": source,
        "converts": source.startswith("ort") and not models[0].endswith(".ort"),
        "intra_op": session.options[INTRA_OP],
        "options": {key: value for key, value in session.options.items() if key not in left_out},
        "custom_ops": session.custom_ops,
        "provider": session.provider,
        # The cache of our own run is gone by the time that this is read.
        "provider_options": {key: value for key, value in session.provider_options.items() if "cache_path" not in key},
    }
