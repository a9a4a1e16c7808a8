"""As much of the onnxruntime package as plain calls need, over the C library that ``$ORT_LIBRARY`` names.

It is imported as a top-level module, with ``c_api.py`` beside it, so that a bundle can carry both.
"""

from __future__ import annotations

import enum
import importlib
from typing import Any

c_api = importlib.import_module("c_api")

__version__ = c_api.api().version
IS_BARE = True

GraphOptimizationLevel = enum.Enum(
    "GraphOptimizationLevel", "ORT_DISABLE_ALL ORT_ENABLE_BASIC ORT_ENABLE_EXTENDED ORT_ENABLE_LAYOUT ORT_ENABLE_ALL"
)
ExecutionMode = enum.Enum("ExecutionMode", "ORT_SEQUENTIAL ORT_PARALLEL")


def get_available_providers() -> list[str]:
    return ["CPUExecutionProvider"]


def _setting(name: str, default: Any) -> property:
    def store(options: SessionOptions, value: Any) -> None:
        options.given[name] = getattr(value, "name", str(value))

    return property(lambda options: default, store)


class SessionOptions:
    """It only collects what it is told, as the text that ``c_api`` takes."""

    intra_op_num_threads = _setting("intra_op_num_threads", 0)
    inter_op_num_threads = _setting("inter_op_num_threads", 0)
    log_severity_level = _setting("log_severity_level", -1)
    execution_mode = _setting("execution_mode", ExecutionMode.ORT_SEQUENTIAL)
    graph_optimization_level = _setting("graph_optimization_level", GraphOptimizationLevel.ORT_ENABLE_ALL)
    enable_cpu_mem_arena = _setting("enable_cpu_mem_arena", True)
    enable_mem_pattern = _setting("enable_mem_pattern", True)
    optimized_model_filepath = _setting("optimized_model_filepath", "")
    enable_profiling = _setting("enable_profiling", False)
    profile_file_prefix = _setting("profile_file_prefix", "")

    def __init__(self) -> None:
        self.given: dict[str, str] = {}
        self.libraries: list[str] = []

    def add_session_config_entry(self, key: str, text: str) -> None:
        self.given[key] = text

    def add_free_dimension_override_by_name(self, name: str, size: int) -> None:
        self.given[f"free_dimension.{name}"] = str(size)

    def add_free_dimension_override_by_denotation(self, name: str, size: int) -> None:
        self.given[f"free_dimension_denotation.{name}"] = str(size)

    def register_custom_ops_library(self, library: str) -> None:
        self.libraries.append(library)


def InferenceSession(model: str, options: SessionOptions, **_: Any) -> Any:
    return _Session(model, options.given, options.libraries)


class _Session(c_api.Session):  # type: ignore[misc, name-defined]
    def get_inputs(self) -> list[Any]:
        return list(self.ports("Input"))

    def get_outputs(self) -> list[Any]:
        return list(self.ports("Output"))

    def get_overridable_initializers(self) -> list[Any]:
        return []

    def disable_fallback(self) -> None:
        """The C library has none."""
