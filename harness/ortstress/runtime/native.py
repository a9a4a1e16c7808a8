"""The worker's compiled parts: those in the wheel, or else built on first use with the machine's compiler."""

from __future__ import annotations

import functools
import os
import shlex
import shutil
import subprocess
from dataclasses import dataclass

from ortstress.results.store import replacing
from ortstress.runtime.interpreters import cache_folder
from ortstress.worker.native import building


@dataclass(frozen=True)
class _Missing:
    why: str


def native_library(name: str) -> str | None:
    """Its path, or None when it cannot be had here."""
    found = find_or_build(name)
    return None if isinstance(found, _Missing) else found


def why_missing(name: str) -> str | None:
    found = find_or_build(name)
    if isinstance(found, _Missing):
        return f"this install of ortstress lacks its native library, and {found.why}"
    return None


@functools.cache
def find_or_build(name: str) -> str | _Missing:
    shipped = building.SHIPPED / building.file_name(name)
    if shipped.exists():
        return str(shipped)
    library, compiler = cache_folder() / "native" / shipped.name, shlex.split(os.environ.get("CC", "")) or ["cc"]
    if not os.path.exists(library):  # noqa: PTH110 - Path.exists raises on a folder that may not be entered.
        if shutil.which(compiler[0]) is None:
            return _Missing(f"there is no C compiler ({compiler[0]}; $CC names another) to build it")
        try:
            library.parent.mkdir(parents=True, exist_ok=True)
            with replacing(library) as partial:
                building.build(name, compiler, partial)
        except subprocess.CalledProcessError as error:
            return _Missing(f"{compiler[0]} failed to build it: {_first_complaint(error)}")
        except OSError as error:
            return _Missing(f"it cannot be built in {library.parent} ($ORTSTRESS_CACHE names another place): {error}")
    return str(library.absolute())


def _first_complaint(error: subprocess.CalledProcessError) -> str:
    lines: list[str] = error.stderr.decode(errors="replace").strip().splitlines()
    return next((line for line in lines if "error" in line), lines[-1] if lines else f"status {error.returncode}")
