"""Finding and reading stored results, wherever their folders have been moved."""

from __future__ import annotations

import os
import re
import shlex
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path, PureWindowsPath

from ortstress.errors import SetupError
from ortstress.results.records import CaseResult, RunResult
from ortstress.results.store import RESULT_FILE, load_result

#: As "app.py:make" or "shop.app:make (2)". An operator's case has two colons.
_CODE_TARGET = re.compile(r"[^:]+:[\w.]+( \(\d+\))?")
_NATIVE_LIBRARY = re.compile(r"\.(so(\.[\d.]+)?|dll|dylib)$", re.IGNORECASE)


@dataclass(frozen=True, eq=False)
class StoredRun:
    file: Path
    result: RunResult

    def bundle_of(self, case: CaseResult) -> Path | None:
        """The run recorded a path on its own machine. The zip is beside the result or, under pytest, next door."""
        recorded = PureWindowsPath(case.bundle or "")  # It splits at both kinds of slash.
        folder = self.file.absolute().parent
        homes = (folder, folder / recorded.parent.name, folder.parent / recorded.parent.name)
        paths = [home / recorded.name for home in homes] if recorded.suffix == ".zip" else []
        return next(filter(os.path.isfile, paths), None)

    @property
    def replay(self) -> str:
        """The run's command, pinned to the wheels that it had: "latest" is another release tomorrow."""
        command, packages = self.result.command, self.result.environment.packages
        flag = "--ortstress-ort" if command.startswith("pytest ") else "--ort"
        wheels = " ".join(f"{name}=={version}" for name, version in packages.items())
        # A wheel or an interpreter that was given by path may hold a build that no index has.
        own_build = any(word in command for word in (".whl", "--python", "--ortstress-python"))
        pinned = wheels in command or f"{flag} {self.result.environment.onnxruntime} " in f"{command} "
        if not command or not wheels or own_build or pinned:
            return command
        words = [part for word in _words(command) for part in (word.split("=", 1) if word[:2] == "--" else [word])]
        specs, libraries = ([then for one, then in pairwise(words) if one == name] for name in (flag, "--custom-ops"))
        runs_code = any(_CODE_TARGET.fullmatch(case.name) for case in self.result.cases)
        runs_code |= not all(_NATIVE_LIBRARY.search(one) for one in libraries)
        if runs_code and not specs:  # The flag would make an environment that lacks the user's packages.
            return command
        asked = re.split(r"\s+(?=[A-Za-z])", specs[-1].strip()) if specs else []
        others = [one for one in asked if not re.match(r"\d|latest$|onnxruntime(?![-_](extensions|genai))", one)]
        return f"{command} {flag} {shlex.quote(' '.join([wheels, *others]))}"  # The last of two wins.


def _words(command: str) -> list[str]:
    try:
        return shlex.split(command)
    except ValueError:  # A stored result may hold any text.
        return command.split()


@dataclass
class Gathered:
    runs: list[StoredRun] = field(default_factory=list)
    #: Why each file that was left out could not be read.
    damaged: list[str] = field(default_factory=list)


def gather(paths: Sequence[Path], leaving_out: Sequence[StoredRun] = ()) -> Gathered:
    """Every result in these folders, at any depth, and in these files."""
    files: dict[str, Path] = {}
    for path in paths:
        if not os.path.exists(path):  # noqa: PTH110 - Path.exists raises on a name that is too long.
            raise SetupError(f"There is no {path}. Give a folder that `ortstress run --out` wrote to.")
        for file in sorted(path.rglob(RESULT_FILE)) if path.is_dir() else [path]:
            files.setdefault(os.path.realpath(file), file)
    for run in leaving_out:
        files.pop(os.path.realpath(run.file), None)
    gathered = Gathered()
    for file in files.values():
        try:
            gathered.runs.append(StoredRun(file, load_result(file)))
        except SetupError as error:
            gathered.damaged.append(str(error))
    return gathered
