"""What several sessions of one process can share, chosen by options of ours whose keys begin with ``ortstress.``

This file imports nothing of ortstress but its neighbour, so that a bundle can carry both.
"""

from __future__ import annotations

import functools
import threading
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime as ort

from . import c_api

PREFIX = "ortstress."
#: Arrays that sessions go on reading, by file. Dropping one while a session lives is a segfault.
SHARED: dict[str, Any] = {}
_MAKING = threading.RLock()

#: Makes a Python session from a model's path or bytes, options, and a last word on the ``SessionOptions``.
Opener = Callable[[Any, Mapping[str, str], Callable[[Any], None]], Any]


def open_arranged(
    model: str, options: Mapping[str, str], custom_ops: Sequence[str], sidecar: str, open_in_python: Opener
) -> Any:
    """``sidecar`` is the stem of the files that go with the model: its weights as ``.npz``, and its ``.ort`` form."""
    ours = {key.removeprefix(PREFIX): value for key, value in options.items() if key.startswith(PREFIX)}
    options = {key: value for key, value in options.items() if not key.startswith(PREFIX)}
    shares, source = ours.get("share", "").split(","), ours.get("source", "path")
    initializers = _shared(f"{sidecar}.npz") if "initializers" in shares else {}

    def adjust(settings: Any) -> None:
        for name, value in _as_ort_values(f"{sidecar}.npz").items() if initializers else ():
            settings.add_initializer(name, value)
        if "thread-pool" in shares:
            _create_global_thread_pool(settings.intra_op_num_threads)
            settings.use_per_session_threads, settings.intra_op_num_threads = False, 0
        if "allocator" in shares:
            _register_allocator(int(ours.get("allocator_cap", 0)))

    if source.startswith("ort") and not model.endswith(".ort"):
        level = options.get("graph_optimization_level", "ORT_ENABLE_ALL")
        converted = f"{sidecar}.{level}.ort"
        with _MAKING:
            if not Path(converted).exists():
                saving = {"optimized_model_filepath": f"{converted}.part", "session.save_model_format": "ORT"}
                saving.update(graph_optimization_level=level, log_severity_level="3")
                if ours.get("api") == "c":
                    c_api.Session(model, saving, custom_ops)
                else:
                    open_in_python(model, saving, lambda settings: None)
                Path(f"{converted}.part").replace(converted)
        model = converted
    if ours.get("api") == "c":
        with _MAKING:  # The environment and the container are made on first use.
            c_api.prepacked_container()
        content = _shared(model) if source.endswith("bytes") else model
        return c_api.Session(content, options, custom_ops, initializers, share_prepacked="prepacked" in shares)
    return open_in_python(_bytes(model) if source.endswith("bytes") else model, options, adjust)


def _once(make: Callable[[Any], Any]) -> Callable[[Any], Any]:
    """Like ``functools.cache``, but threads that ask at the same moment get the same thing."""
    cached = functools.cache(make)

    def locked(argument: Any) -> Any:
        with _MAKING:
            return cached(argument)

    return locked


@_once
def _shared(file: str) -> Any:
    if file.endswith(".npz"):
        with np.load(file) as archive:
            SHARED[file] = dict(archive)
    else:
        SHARED[file] = np.fromfile(file, np.uint8)
    return SHARED[file]


@_once
def _bytes(file: str) -> bytes:
    return Path(file).read_bytes()


@_once
def _as_ort_values(file: str) -> dict[str, Any]:
    return {name: ort.OrtValue.ortvalue_from_numpy(array) for name, array in _shared(file).items()}


@_once
def _create_global_thread_pool(threads: int) -> None:
    ort.set_global_thread_pool_sizes(threads, 1)


@_once
def _register_allocator(cap: int) -> None:
    memory = ort.OrtMemoryInfo("Cpu", ort.OrtAllocatorType.ORT_ARENA_ALLOCATOR, 0, ort.OrtMemType.DEFAULT)
    ort.create_and_register_allocator(memory, ort.OrtArenaCfg(cap, -1, -1, -1))
