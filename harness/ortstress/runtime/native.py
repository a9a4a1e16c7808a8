"""Compiling the worker's native loop, where there is a C compiler."""

from __future__ import annotations

import functools
import hashlib
import os
import platform
import shlex
import subprocess
from pathlib import Path

from ortstress.results.store import replacing
from ortstress.runtime.interpreters import cache_folder

_SOURCE = Path(__file__).parents[1] / "worker" / "native_loop.c"


@functools.cache
def native_loop_library() -> str | None:
    """Its path in the cache, or None when it cannot be built."""
    digest = hashlib.sha256(_SOURCE.read_bytes()).hexdigest()[:12]
    library = cache_folder() / "native" / f"loop-{platform.system()}-{platform.machine()}-{digest}.so"
    if not library.exists():
        compiler = shlex.split(os.environ.get("CC") or "cc")
        try:
            library.parent.mkdir(parents=True, exist_ok=True)
            with replacing(library) as partial:
                subprocess.run(
                    [*compiler, "-O2", "-shared", "-fPIC", _SOURCE, "-o", partial], capture_output=True, check=True
                )
        except (OSError, subprocess.CalledProcessError):
            return None
    return str(library.absolute())
