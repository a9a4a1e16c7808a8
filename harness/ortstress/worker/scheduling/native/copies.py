"""Copies of this process that leave no trace in it. A plain fork shares open files and shared mappings."""

from __future__ import annotations

import contextlib
import ctypes
import fcntl
import mmap
import os
import re
import stat
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ortstress.worker.scheduling.native.children import Child
from ortstress.worker.scheduling.native.interleaving import Trial, count_helpers

_SHARED_MAPPING = re.compile(rb"^(\w+)-(\w+) rw.s .*?( \(deleted\)|\[anon_shmem:.*\])?$", re.MULTILINE)
_TRIAL_BYTES = -(-ctypes.sizeof(Trial) // mmap.PAGESIZE) * mmap.PAGESIZE
#: More than this takes longer to save for every trial than the trial itself.
_MOST_SAVED = 32 << 20


@dataclass(frozen=True)
class _Mapping:
    start: int
    size: int
    is_restored: bool


@dataclass(frozen=True)
class _File:
    number: int
    inode: int
    size: int
    is_read_back: bool
    is_restored: bool


_the_workers_own: set[tuple[int, int]] = set()
_forbidden = False


def begin() -> None:
    """Call it before any session is made. What is open by then is not the subject's."""
    _the_workers_own.clear()
    own = [*((one.start, one.size) for one in _mappings()), *((one.number, one.inode) for one in _files())]
    _the_workers_own.update(own)


def forbid() -> None:
    """For a subject that goes wrong in a copy."""
    global _forbidden
    _forbidden = True


def can_fork() -> bool:
    """A copy of this process would lack any thread but the helpers, and could not use a device that it has opened."""
    if _forbidden or len(os.listdir("/proc/self/task")) > 1 + count_helpers():  # noqa: PTH208
        return False
    paths = []
    for number in _descriptors():
        with contextlib.suppress(OSError):  # One of them was the listing's own.
            paths.append(os.readlink(f"/proc/self/fd/{number}"))  # noqa: PTH115
    harmless = ("/dev/null", "/dev/pts", "/dev/tty", "/dev/shm/")
    return not any(path.startswith("/dev/") and not path.startswith(harmless) for path in paths)


def can_run_side_by_side() -> bool:
    return can_fork() and not _mappings() and not _files()


def can_leave_a_trace() -> bool:
    """In which case each copy meets what those before it wrote, and this process knows nothing of that."""
    files = (one.is_restored or not one.is_read_back for one in _files())
    return can_fork() and not (all(files) and all(one.is_restored for one in _mappings()))


class Copy(Child):
    """Once it has ended, what it shared with this process is as it was before.

    Others may write to a file that has a name, so the content of that is not ours to put back.
    """

    def __init__(self, work: Callable[[Callable[[Any], None]], Any]) -> None:
        files = _files()
        self._positions = {one.number: os.lseek(one.number, 0, os.SEEK_CUR) for one in files}
        self._contents = {one.number: os.pread(one.number, one.size, 0) for one in files if one.is_restored}
        self._memory = {one.start: _read_memory(one.start, one.size) for one in _mappings() if one.is_restored}
        super().__init__(work)

    def abandon(self) -> None:
        super().abandon()
        for number, content in self._contents.items():
            if os.pread(number, len(content) + 1, 0) != content:
                os.ftruncate(number, 0 if fcntl.fcntl(number, fcntl.F_GETFL) & os.O_APPEND else len(content))
                os.pwrite(number, content, 0)
        for number, position in self._positions.items():
            os.lseek(number, position, os.SEEK_SET)
        for start, content in self._memory.items():
            ctypes.memmove(start, content, len(content))


def _read_memory(start: int, size: int) -> bytes:
    """A mapping may reach past the end of its file, where reading it directly would end this process."""
    with contextlib.suppress(OSError), Path("/proc/self/mem").open("rb", buffering=0) as memory:
        return os.pread(memory.fileno(), size, start)
    return b""


def _mappings() -> list[_Mapping]:
    lines = _SHARED_MAPPING.findall(Path("/proc/self/maps").read_bytes())
    spans = ((int(start, 16), int(end, 16) - int(start, 16), bool(nameless)) for start, end, nameless in lines)
    found = (_Mapping(start, size, nameless and size <= _MOST_SAVED) for start, size, nameless in spans)
    return [one for one in found if one.size != _TRIAL_BYTES and (one.start, one.size) not in _the_workers_own]


def _descriptors() -> list[int]:
    return [int(number) for number in os.listdir("/proc/self/fd")]  # noqa: PTH208


def _files() -> list[_File]:
    found = []
    for number in _descriptors():
        with contextlib.suppress(OSError):  # One of them was the listing's own.
            status = os.fstat(number)
            if stat.S_ISREG(status.st_mode) and (number, status.st_ino) not in _the_workers_own:
                os.lseek(number, 0, os.SEEK_CUR)  # Not every one has a position.
                both_ways = fcntl.fcntl(number, fcntl.F_GETFL) & os.O_ACCMODE == os.O_RDWR
                is_restored = both_ways and not status.st_nlink and status.st_size <= _MOST_SAVED
                found.append(_File(number, status.st_ino, status.st_size, both_ways, is_restored))
    return found
