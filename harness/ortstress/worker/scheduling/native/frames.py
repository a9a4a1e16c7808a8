"""From addresses in this process to places in its libraries."""

from __future__ import annotations

import ctypes
import os
import re
from collections.abc import Iterable

from ortstress.protocol.schedules import Frame

#: Copying and locking happen there, on someone else's behalf.
_PLUMBING = re.compile(r"(libc|libstdc\+\+|libpthread|libinterleave|libdevice)[.-]")
_SHOWN = 6


class _Found(ctypes.Structure):
    _fields_ = (
        ("file", ctypes.c_char_p),
        ("base", ctypes.c_size_t),
        ("name", ctypes.c_char_p),
        ("at", ctypes.c_size_t),
    )


def frames_of(stack: Iterable[int], *, exact: bool) -> tuple[Frame, ...]:
    """A return address lies past its call. The first is ``exact`` when it is the instruction itself."""
    frames: list[Frame] = []
    found, process = _Found(), ctypes.CDLL(None)
    for depth, address in enumerate(filter(None, stack)):
        if process.dladdr(ctypes.c_void_p(address), ctypes.byref(found)):
            library = os.path.abspath(os.fsdecode(found.file))  # noqa: PTH100
            if frames or not _PLUMBING.match(library.rpartition("/")[2]):
                frames.append(Frame(library, address - found.base - (0 if exact and not depth else 1)))
    return tuple(frames[:_SHOWN])


def address_of(place: Frame) -> int:
    """Its library must be loaded."""
    handle = ctypes.CDLL(place.library, os.RTLD_NOLOAD)._handle
    return ctypes.c_size_t.from_address(handle).value + place.offset  # glibc's handle begins with the library's base.
