"""The command line that stands for some settings."""

from __future__ import annotations

import os
import shlex
from collections.abc import Collection, Sequence

from ortstress.config.settings import Settings

#: They change no verdict.
_LEFT_OUT = ("out", "workarounds", "resume", "save_inputs")


def command_for(targets: Sequence[str], settings: Settings, *, without: Collection[str] = ()) -> str:
    words = ["ortstress", "run", *targets]
    for name, value in settings:
        flag = f"--{name.replace('_', '-')}"
        if name in without or name in _LEFT_OUT:
            continue
        if name == "time":  # Only one that was given is a deadline.
            words += [flag, f"{value:g}s"] if name in settings.model_fields_set else []
        elif isinstance(value, bool):
            words += [flag] * value
        elif isinstance(value, dict):
            words += [word for key, text in value.items() for word in (flag, f"{key}={text}")] * (name != "inputs")
        elif isinstance(value, tuple) and name != "inputs":
            words += [word for item in value for word in (flag, str(item))]
        elif isinstance(value, str | os.PathLike | int):
            words += [flag, str(value)]
    return shlex.join(words)
