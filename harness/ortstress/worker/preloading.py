"""Starting the worker again when the interleaving detector's library is not in front, or glibc does not allocate.

Only the worker itself can tell: a launcher script may have replaced LD_PRELOAD, and /etc/ld.so.preload or the
interpreter may bring an allocator too.
"""

from __future__ import annotations

import contextlib
import ctypes
import os
import re
from pathlib import Path

#: Holds the library's path. The worker that is started again lacks it, and so starts no third.
LIBRARY_VARIABLE = "ORTSTRESS_PRELOAD"
#: With these in front of it, an allocator stays loaded for whoever links to it, and is not asked for malloc or new.
_STOCK_ALLOCATORS = ("libc.so.6", "libstdc++.so.6")


def preloading(library: Path, before: list[str], search_path: str | None) -> dict[str, str]:
    """The variables that put ``library`` in front of those that were preloaded ``before``."""
    if not re.search(r"[ :]", str(library)):
        return {"LD_PRELOAD": ":".join([str(library), *before])}
    # LD_PRELOAD splits a path at its spaces, and a bare name needs the search path.
    folders = ":".join(filter(None, (str(library.parent), search_path)))
    return {"LD_PRELOAD": ":".join([library.name, *before]), "LD_LIBRARY_PATH": folders}


def preloaded() -> list[str]:
    return re.findall(r"[^ :]+", os.environ.get("LD_PRELOAD", ""))


def restart_if_needed() -> None:
    library = Path(os.environ.pop(LIBRARY_VARIABLE, ""))
    if not library.is_file():
        return
    others = [one for one in preloaded() if Path(one).name != library.name]
    allocators = [one for one in others if _defines(one, "malloc")]
    replaced = allocators or _address(None, "malloc_usable_size") != _address("libc.so.6", "malloc_usable_size")
    if (
        not replaced
        and [Path(one).name for one in preloaded()[:1]] == [library.name]
        and _address(None, "interleave_start")
    ):
        return
    order = [*(one for one in others if one not in allocators), *(_STOCK_ALLOCATORS if replaced else ()), *allocators]
    environment = {**os.environ, **preloading(library, order, os.environ.get("LD_LIBRARY_PATH"))}
    with contextlib.suppress(OSError):  # The detector then says that it cannot run.
        words = Path("/proc/self/cmdline").read_bytes().split(b"\0")[:-1]
        os.execve(Path("/proc/self/exe").resolve(), words, environment)


def _defines(library: str, symbol: str) -> bool:
    """A library that does not define it finds glibc's among those that it depends on."""
    return _address(library, symbol) not in (None, _address("libc.so.6", symbol))


def _address(library: str | None, symbol: str) -> int | None:
    try:
        return ctypes.cast(ctypes.CDLL(library, os.RTLD_NOLOAD)[symbol], ctypes.c_void_p).value
    except (OSError, AttributeError):
        return None
