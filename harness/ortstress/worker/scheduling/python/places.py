"""Places in Python code: whose they are, and how they read."""

from __future__ import annotations

import functools
import linecache
import os
import re
import sys
import sysconfig
from collections.abc import Iterator
from pathlib import Path
from types import FrameType

from ortstress.protocol.schedules import Frame

OUR_FOLDER = str(Path(__file__).parents[3]) + os.sep
STANDARD_FOLDER = sysconfig.get_path("stdlib") + os.sep
_IN_A_PACKAGE = re.compile(r".*[\\/](?:site|dist)-packages[\\/]")


@functools.cache
def _packages_in(folder: Path) -> frozenset[str]:
    """The top-level modules that ``pip install --target`` put there, and a build of ORT's."""
    records = (record.read_text(errors="replace") for record in folder.glob("*.dist-info/RECORD"))
    installed = {re.split("[/,]", line)[0] for record in records for line in record.splitlines()}
    return frozenset(installed | {"onnxruntime"} if (folder / "onnxruntime" / "capi").is_dir() else installed)


@functools.cache
def _installed_in(file: str) -> str:
    """The folder of packages that holds it, if any."""
    if found := _IN_A_PACKAGE.match(file):
        return found[0]
    holding = (one for one in Path(file).parents if Path(file).relative_to(one).parts[0] in _packages_in(one))
    return next((f"{one}{os.sep}" for one in holding), "") if Path(file).is_absolute() else ""


def is_installed(file: str) -> bool:
    return bool(_installed_in(file))


@functools.cache
def shown(file: str) -> str:
    """From the project's folder, or from where packages are installed."""
    return file.removeprefix(_installed_in(file) or os.getcwd() + os.sep)  # noqa: PTH109


@functools.cache
def is_users(file: str) -> bool:
    """The user's code or their libraries'. Python's, numpy's and ORT's own lines are left to the hammer."""
    if file.startswith((OUR_FOLDER, "<")) or (file.startswith(STANDARD_FOLDER) and not is_installed(file)):
        return False
    return not shown(file).startswith((f"numpy{os.sep}", f"onnxruntime{os.sep}"))


@functools.cache
def is_own(file: str) -> bool:
    """The user's code, and no library's."""
    return is_users(file) and not is_installed(file)


def stack_of(frame: FrameType | None) -> Iterator[FrameType]:
    """The innermost first."""
    while frame is not None:
        yield frame
        frame = frame.f_back


def is_outdated(frame: FrameType) -> bool:
    """It runs a module of the user's that has been imported anew since."""
    if not is_own(frame.f_code.co_filename):
        return False
    module = sys.modules.get(frame.f_globals.get("__name__", ""))
    return module is not None and getattr(module, "__dict__", None) is not frame.f_globals


def own_frame(frame: FrameType) -> FrameType:
    """The innermost one; or a library's, where no code of the user's own led here."""
    return next((one for one in stack_of(frame) if is_own(one.f_code.co_filename)), None) or users_frame(frame)


def line_of(frame: FrameType) -> tuple[str, int]:
    found = users_frame(frame)
    return found.f_code.co_filename, found.f_lineno


def users_frame(frame: FrameType) -> FrameType:
    """The innermost one; or this one, where the callable is ORT's own method."""
    return next((one for one in stack_of(frame) if is_users(one.f_code.co_filename)), frame)


def where(frame: FrameType) -> Frame:
    file = frame.f_code.co_filename
    if not is_users(file):
        return Frame("", 0, None, "ONNX Runtime's Python API")
    return Frame(library_of(file), 0, frame.f_code.co_name, f"{shown(file)}:{frame.f_lineno}")


def library_of(file: str) -> str:
    return shown(file).partition(os.sep)[0] if is_installed(file) else ""


def is_a_librarys(place: Frame) -> bool:
    return bool(place.library)


def is_a_with_statement(frame: FrameType) -> bool:
    return linecache.getline(frame.f_code.co_filename, frame.f_lineno).lstrip().startswith("with ")


def names_in_line(frame: FrameType) -> set[str]:
    """Without its source, any that its function uses."""
    text = linecache.getline(frame.f_code.co_filename, frame.f_lineno)
    return set(re.findall(r"\w+", text) if text else frame.f_code.co_names)
