"""FindingGroup and reading stored results, wherever their folders have been moved."""

from __future__ import annotations

import os
import shlex
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path, PureWindowsPath

from ortstress.errors import SetupError
from ortstress.results.records import CaseResult, RunResult
from ortstress.results.store import RESULT_FILE, load_result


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
        return f"{command} {flag} {shlex.quote(wheels)}"  # The last of two wins.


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
