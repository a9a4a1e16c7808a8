"""Words that name the user's own code: ``app.py:make``, ``package.module:make``, or a module."""

from __future__ import annotations

import os
import re
from pathlib import Path

from ortstress.protocol.wrappers import Function

_FUNCTION = re.compile(r"(?P<file>.+\.py):(?P<name>[\w.]+)|(?P<module>[\w.]{2,}):(?P<in_module>[\w.]+)", re.IGNORECASE)


def named_function(word: str) -> Function | None:
    found = _FUNCTION.fullmatch(word)
    if found is None or os.path.exists(word):  # noqa: PTH110 - Path.exists raises on a name that is too long.
        return None
    if found["file"]:
        return Function(str(Path(found["file"]).absolute()), found["name"])
    return Function(found["module"], found["in_module"])


def names_a_module(word: str, folder: Path) -> bool:
    """Or a function in one. Such a word means the same from any folder."""
    *_, last = parts = word.partition(":")[0].split(".")
    is_a_file = last.lower() in ("so", "dll", "dylib", "py") or os.path.exists(folder / word)  # noqa: PTH110
    return all(map(str.isidentifier, parts)) and not is_a_file
