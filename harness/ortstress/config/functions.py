"""Words that name the user's own code: ``app.py:make``, ``package.module:make``, or a module."""

from __future__ import annotations

import os
import re
import sys
from pathlib import Path

from ortstress.errors import SetupError
from ortstress.protocol.wrappers import Function

_FUNCTION = re.compile(r"(?P<file>.+\.py):(?P<name>[\w.]+)|(?P<module>[\w.]{2,}):(?P<in_module>[\w.]+)", re.IGNORECASE)


def named_function(word: str) -> Function | None:
    found = _FUNCTION.fullmatch(word)
    if found is None or os.path.exists(word):  # noqa: PTH110 - Path.exists raises on a name that is too long.
        return None
    if found["file"]:
        return Function(str(Path(found["file"]).absolute()), found["name"])
    return Function(found["module"], found["in_module"])


def word_for(function: object) -> str:
    """A worker is another process, and finds the function by its name."""
    name, module = (
        getattr(function, "__qualname__", "<an object>"),
        sys.modules.get(getattr(function, "__module__", "")),
    )
    file = getattr(module, "__file__", None)
    if "<" in name or module is None or not file:
        raise SetupError(
            f"A worker cannot import {name}. Give a function or class at the top level of a file, or a name such as "
            '"main.py:app".'
        )
    return f"{module.__name__ if 'site-packages' in file else file}:{name}"


def names_a_module(word: str, folder: Path) -> bool:
    """Or a function in one. Such a word means the same from any folder."""
    *_, last = parts = word.partition(":")[0].split(".")
    is_a_file = last.lower() in ("so", "dll", "dylib", "py") or os.path.exists(folder / word)  # noqa: PTH110
    return all(map(str.isidentifier, parts)) and not is_a_file
