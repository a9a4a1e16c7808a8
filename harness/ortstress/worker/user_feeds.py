"""Runs the user's function for feeds, in their interpreter: ``user_feeds.py ANSWER FILE MOST FUNCTION...``

The answer is the feeds, or None when there is no such function, or the text of what went wrong.
"""

from __future__ import annotations

import itertools
import os
import pickle
import runpy
import sys
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any


def _plain(value: Any) -> Any:
    """Copied, as a generator may refill the same arrays, and in types that the harness's interpreter has too."""
    if isinstance(value, Mapping):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, (list, tuple)):
        return [_plain(item) for item in value]
    if hasattr(value, "__array__"):
        return value.__array__().copy()
    return value if isinstance(value, (str, bytes, int, float, type(None))) else repr(value)


def _feeds(file: Path, most: int, functions: list[str]) -> Any:
    sys.path[0] = str(file.parent.absolute())  # As if the user had run it, so that it finds its neighbours.
    sys.argv = [str(file)]
    try:
        names = runpy.run_path(str(file))
        make = next((names[name] for name in functions if callable(names.get(name))), None)
        if make is None:
            return None
        made = make()
        several = isinstance(made, Iterable) and not isinstance(made, Mapping)
        return [_plain(feed) for feed in itertools.islice(made, most)] if several else [_plain(made)]
    except (Exception, SystemExit) as error:
        return f"raised {type(error).__name__}: {error}"


if __name__ == "__main__":
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    answer, file, most, *functions = sys.argv[1:]
    Path(answer).absolute().write_bytes(pickle.dumps(_feeds(Path(file), int(most), functions), 4))
