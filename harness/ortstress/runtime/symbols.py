"""Naming the function and line at an offset in a library, with LLVM's symboliser or binutils' if one is installed."""

from __future__ import annotations

import contextlib
import functools
import shutil
import subprocess
from collections.abc import Sequence
from pathlib import Path

from ortstress.protocol.schedules import Frame

#: A library's section names are at its end.
_TAIL_BYTES = 1 << 16


def symbolised(frames: Sequence[Frame]) -> tuple[Frame, ...]:
    """With only the library's name left of its path."""
    return tuple(
        Frame(Path(one.library).name, one.offset, *_function_and_line(one.library, one.offset)) for one in frames
    )


@functools.cache
def _function_and_line(library: str, offset: int) -> tuple[str | None, str | None]:
    tool = shutil.which("llvm-addr2line") or shutil.which("addr2line")
    with contextlib.suppress(OSError, ValueError, subprocess.SubprocessError):
        if tool and _has_symbols(library):
            command = [tool, "--functions", "--demangle", "--basenames", "-e", library, hex(offset)]
            printed = subprocess.run(command, capture_output=True, text=True, errors="replace", timeout=60, check=True)
            function, line = printed.stdout.splitlines()[:2]
            line = line.partition(" (")[0]
            return None if "??" in function else function, None if "?" in line or line.endswith(":0") else line
    return None, None


@functools.cache
def _has_symbols(library: str) -> bool:
    """In a stripped library the tools name the nearest exported function, which is nearly always the wrong one."""
    with Path(library).open("rb") as file:
        file.seek(max(0, Path(library).stat().st_size - _TAIL_BYTES))
        return b".symtab" in file.read()
