"""Who may read a file. What is made from a file that not everyone may read is for its maker alone."""

from __future__ import annotations

import contextlib
import os
import stat
from pathlib import Path

_ALL_READ, _ALL_ENTER = stat.S_IRGRP | stat.S_IROTH, stat.S_IXGRP | stat.S_IXOTH


def is_private(path: Path) -> bool:
    """Whether anyone is kept from the file, or from anything in the folder. In doubt it is."""
    if os.name != "posix":  # The mode says nothing there.
        return True
    try:
        real = path.resolve(strict=True)
        if any(_keeps_out(folder, _ALL_ENTER) for folder in real.parents):
            return True
        if not real.is_dir():
            return _keeps_out(real, _ALL_READ)
        return _keeps_out(real, _ALL_READ | _ALL_ENTER) or any(map(is_private, real.iterdir()))
    except (OSError, RuntimeError):  # Links that lead in a circle raise the second.
        return True


def is_closed(folder: Path) -> bool:
    """To all but its owner."""
    return not folder.stat().st_mode & _ALL_ENTER


def close_to_others(path: Path) -> None:
    with contextlib.suppress(PermissionError):  # A file system without modes, such as FAT, has no such files either.
        path.chmod(stat.S_IMODE(path.stat().st_mode) & ~(stat.S_IRWXG | stat.S_IRWXO))


def _keeps_out(path: Path, needed: int) -> bool:
    return path.stat().st_mode & needed != needed or _has_an_access_list(path)


def _has_an_access_list(path: Path) -> bool:
    with contextlib.suppress(OSError, AttributeError):
        return "system.posix_acl_access" in os.listxattr(path)
    return False
