"""Naming the function and line at an offset in a library, with LLVM's symboliser or binutils' if one is installed."""

from __future__ import annotations

import contextlib
import functools
import re
import shutil
import subprocess
from collections.abc import Sequence
from pathlib import Path

from ortstress.protocol.schedules import Frame

#: A library's section names are at its end.
_TAIL_BYTES = 1 << 16
_SYSTEM_HEADER = re.compile(r"^/usr/include/|/include/c\+\+/|/libcxx/include/|/lib/(gcc|clang)/.*/include/")

#: A function and a line, where they are known.
_Named = tuple[str | None, str | None]


def symbolised(frames: Sequence[Frame]) -> tuple[Frame, ...]:
    """With only the library's name left of its path. They begin at the innermost line that is not a system header's."""
    named = [(one, _functions_and_lines(one.library, one.offset)) for one in frames]
    while named[1:] and named[0][1] and all(_SYSTEM_HEADER.search(line or "") for _, line in named[0][1]):
        del named[0]
    return tuple(Frame(Path(one.library).name, one.offset, *_own_line(inlined)) for one, inlined in named)


def _own_line(inlined: Sequence[_Named]) -> _Named:
    own = [one for one in inlined if not _SYSTEM_HEADER.search(one[1] or "")]
    function, line = (own or inlined or [(None, None)])[0]
    return function, line and line.rpartition("/")[2]


@functools.cache
def _functions_and_lines(library: str, offset: int) -> list[_Named]:
    """The innermost first, and then the functions that it was inlined into."""
    tool = shutil.which("llvm-addr2line") or shutil.which("addr2line")
    with contextlib.suppress(OSError, ValueError, subprocess.SubprocessError):
        if tool and _has_symbols(library):
            command = [tool, "--functions", "--demangle", "--inlines", "-e", library, hex(offset)]
            printed = subprocess.run(command, capture_output=True, text=True, errors="replace", timeout=60, check=True)
            rows = printed.stdout.splitlines()
            lines = (row.partition(" (discriminator")[0] for row in rows[1::2])
            return [
                (None if "??" in function else function, None if "?" in line or line.endswith(":0") else line)
                for function, line in zip(rows[::2], lines, strict=False)
            ]
    return []


@functools.cache
def _has_symbols(library: str) -> bool:
    """In a stripped library the tools name the nearest exported function, which is nearly always the wrong one."""
    with Path(library).open("rb") as file:
        file.seek(max(0, Path(library).stat().st_size - _TAIL_BYTES))
        return b".symtab" in file.read()
