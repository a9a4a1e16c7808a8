"""Facts about the ONNX Runtime that this interpreter has."""

from __future__ import annotations

import ctypes
import importlib
import importlib.metadata
import importlib.util
import mmap
import platform
import re
import sys
import sysconfig
from dataclasses import replace
from pathlib import Path

from ortstress.protocol.replies import Installation
from ortstress.protocol.requests import FindKeys, Inspect


def inspect(request: Inspect) -> Installation:
    free_threaded = "t" if sysconfig.get_config_var("Py_GIL_DISABLED") else ""
    found = Installation(
        python=platform.python_version() + free_threaded,
        platform=f"{platform.system()} {platform.release()}",
        machine=platform.machine(),
        packages=_ort_packages(),
    )
    try:
        import numpy
        import onnxruntime as ort

        from ortstress.worker.ort.c_api import find_library
        from ortstress.worker.ort.sessions import register_plugin

        providers, is_bare = tuple(ort.get_available_providers()), hasattr(ort, "IS_BARE")
    except Exception as error:
        return replace(found, problem=f"{type(error).__name__}: {error}")
    try:
        libraries = {library: library for library in request.plugin_libraries}
        for module in request.plugin_modules:
            if importlib.util.find_spec(module):
                libraries[module] = str(importlib.import_module(module).get_library_path())
        plugins = {asked: (register_plugin(library), library) for asked, library in libraries.items()}
    except Exception as error:
        plugins, found = {}, replace(found, plugin_problem=str(error))

    built = [*_libraries(), *(Path(library) for _, library in plugins.values())]
    return replace(
        found,
        onnxruntime=ort.__version__,
        numpy=numpy.__version__,
        providers=providers,
        plugins=plugins,
        is_bare=is_bare,
        packages={} if is_bare else found.packages,
        sanitizer=_sanitizer(),
        cuda_library=next((str(one) for one in built if one.name == "libonnxruntime_providers_cuda.so"), ""),
        build=repr([(one.stat().st_size, one.stat().st_mtime_ns) for one in built if one.exists()]),
        has_c_library=find_library() is not None,
        has_global_thread_pool=hasattr(ort, "set_global_thread_pool_sizes"),
        session_attributes=tuple(
            name for name in dir(ort.SessionOptions) if isinstance(getattr(ort.SessionOptions, name), property)
        ),
    )


def _sanitizer() -> str | None:
    runtimes = {"__tsan_init": "ThreadSanitizer", "__asan_init": "AddressSanitizer"}
    process = ctypes.CDLL(None) if sys.platform != "win32" else None
    return next((name for symbol, name in runtimes.items() if process and _exports(process, symbol)), None)


def _exports(library: ctypes.CDLL, symbol: str) -> bool:
    try:
        library[symbol]
    except AttributeError:
        return False
    return True


def _libraries() -> list[Path]:
    import onnxruntime as ort

    from ortstress.worker.ort.c_api import find_library

    files = [Path(str(find_library()))] if hasattr(ort, "IS_BARE") else (Path(ort.__file__).parent / "capi").iterdir()
    return sorted(path for path in files if {".so", ".dll", ".pyd", ".dylib"} & set(path.suffixes))


def _ort_packages() -> dict[str, str]:
    named = ((package.metadata["Name"] or "", package) for package in importlib.metadata.distributions(name=None))
    return {
        name.lower().replace("_", "-"): package.version
        for name, package in named
        if name.lower().startswith("onnxruntime")
    }


def unknown_keys(request: FindKeys) -> tuple[str, ...]:
    """ORT accepts any config key and lists none, but a key that it reads is a string in one of its libraries."""
    missing = list(request.keys)
    for library in (*_libraries(), *map(Path, request.libraries)):
        with library.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
            missing = [key for key in missing if not _holds(content, key.encode())]
    return tuple(missing)


def _holds(content: mmap.mmap, key: bytes) -> bool:
    """As a whole word: a key that the compiler builds from pieces may still stand in a log message."""
    at = content.find(key)
    while at >= 0 and re.match(rb"\w|\.\w", content[at + len(key) : at + len(key) + 2]):
        at = content.find(key, at + 1)
    return at >= 0
