"""Places in Python code: whose they are, and how they read."""

from __future__ import annotations

import functools
import linecache
import os
import re
import sysconfig
from pathlib import Path
from types import FrameType

from ortstress.protocol.schedules import Frame

OUR_FOLDER = str(Path(__file__).parents[3]) + os.sep
STANDARD_FOLDER = sysconfig.get_path("stdlib") + os.sep
_IN_A_PACKAGE = re.compile(r".*[\\/](?:site|dist)-packages[\\/]")


def is_installed(file: str) -> bool:
    return "site-packages" in file or "dist-packages" in file


@functools.cache
def shown(file: str) -> str:
    """From the project's folder, or from where packages are installed."""
    return _IN_A_PACKAGE.sub("", file).removeprefix(os.getcwd() + os.sep)  # noqa: PTH109


@functools.cache
def is_users(file: str) -> bool:
    """The user's code or their libraries'. Python's, numpy's and ORT's own lines are left to the hammer."""
    if file.startswith((OUR_FOLDER, "<")) or (file.startswith(STANDARD_FOLDER) and not is_installed(file)):
        return False
    return not shown(file).startswith((f"numpy{os.sep}", f"onnxruntime{os.sep}"))


def users_frame(frame: FrameType) -> FrameType:
    """The innermost one; or this one, where the callable is ORT's own method."""
    found: FrameType | None = frame
    while found is not None and not is_users(found.f_code.co_filename):
        found = found.f_back
    return found or frame


def where(frame: FrameType) -> Frame:
    file = frame.f_code.co_filename
    if not is_users(file):
        return Frame("", 0, None, "ONNX Runtime's Python API")
    return Frame(
        shown(file).partition(os.sep)[0] if is_installed(file) else "",
        0,
        frame.f_code.co_name,
        f"{shown(file)}:{frame.f_lineno}",
    )


def is_a_librarys(place: Frame) -> bool:
    return bool(place.library)


def is_a_with_statement(frame: FrameType) -> bool:
    return linecache.getline(frame.f_code.co_filename, frame.f_lineno).lstrip().startswith("with ")
