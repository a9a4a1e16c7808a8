"""The worker's compiled parts: those in the wheel, or else built on first use with the machine's compiler."""

from __future__ import annotations

import functools
import os
import shlex
import subprocess

from ortstress.results.store import replacing
from ortstress.runtime.interpreters import cache_folder
from ortstress.worker.native import building


@functools.cache
def native_library(name: str) -> str | None:
    """Its path, or None when it cannot be had here."""
    shipped = building.SHIPPED / building.file_name(name)
    if shipped.exists():
        return str(shipped)
    library = cache_folder() / "native" / shipped.name
    if not library.exists():
        try:
            library.parent.mkdir(parents=True, exist_ok=True)
            with replacing(library) as partial:
                building.build(name, shlex.split(os.environ.get("CC") or "cc"), partial)
        except (OSError, subprocess.CalledProcessError):
            return None
    return str(library.absolute())
