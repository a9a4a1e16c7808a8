"""What several sessions of one process can have in common."""

from __future__ import annotations

import functools
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime as ort

from ortstress.protocol.plan import SessionSpec

#: Arrays that sessions go on reading, by file. Dropping one while a session lives is a segfault.
SHARED: dict[str, Any] = {}
_MAKING = threading.RLock()


def share_through(options: Any, spec: SessionSpec) -> None:
    if "initializers" in spec.shares:
        for name, value in _weight_values(spec.derived_stem).items():
            options.add_initializer(name, value)
    if "thread-pool" in spec.shares:
        _create_global_thread_pool(options.intra_op_num_threads)
        options.use_per_session_threads, options.intra_op_num_threads = False, 0
    if "allocator" in spec.shares:
        _register_allocator(spec.allocator_cap)
    if "cuda-allocator" in spec.shares:
        _register_cuda_allocator(spec.device_id)


def converted_model(spec: SessionSpec, open_session: Callable[[SessionSpec, str, dict[str, str]], Any]) -> str:
    """The model in ORT's own format."""
    level = spec.ort_options.get("graph_optimization_level", "ORT_ENABLE_ALL")
    converted = f"{spec.derived_stem}.{level}.ort"
    with _MAKING:
        if not Path(converted).exists():
            saving = {"optimized_model_filepath": f"{converted}.part", "session.save_model_format": "ORT"}
            open_session(spec, spec.model, {**saving, "graph_optimization_level": level, "log_severity_level": "3"})
            Path(f"{converted}.part").replace(converted)
    return converted


def _once(make: Callable[..., Any]) -> Callable[..., Any]:
    """Like ``functools.cache``, but threads that ask at the same moment get the same thing."""
    cached = functools.cache(make)

    def locked(*arguments: Any) -> Any:
        with _MAKING:
            return cached(*arguments)

    return locked


@_once
def read_once(file: str, as_array: bool) -> Any:
    return SHARED.setdefault(file, np.fromfile(file, np.uint8)) if as_array else Path(file).read_bytes()


@_once
def weights_of(stem: str) -> Any:
    with np.load(f"{stem}.npz") as archive:
        return SHARED.setdefault(stem, dict(archive))


@_once
def _weight_values(stem: str) -> dict[str, Any]:
    return {name: ort.OrtValue.ortvalue_from_numpy(array) for name, array in weights_of(stem).items()}


@_once
def _create_global_thread_pool(threads: int) -> None:
    ort.set_global_thread_pool_sizes(threads, 1)


@_once
def _register_allocator(cap: int) -> None:
    memory = ort.OrtMemoryInfo("Cpu", ort.OrtAllocatorType.ORT_ARENA_ALLOCATOR, 0, ort.OrtMemType.DEFAULT)
    ort.create_and_register_allocator(memory, ort.OrtArenaCfg(cap, -1, -1, -1))


@_once
def _register_cuda_allocator(device_id: int) -> None:
    memory = ort.OrtMemoryInfo("Cuda", ort.OrtAllocatorType.ORT_ARENA_ALLOCATOR, device_id, ort.OrtMemType.DEFAULT)
    ort.create_and_register_allocator_v2("CUDAExecutionProvider", memory, {}, ort.OrtArenaCfg(0, -1, -1, -1))
