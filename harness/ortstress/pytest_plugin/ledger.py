"""Storing the results of a pytest run, on its controller."""

from __future__ import annotations

import contextlib
import json
import os
import shlex
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path, PureWindowsPath
from typing import Any

import pytest

from ortstress.config.project_file import combine, settings_line
from ortstress.results.audience import close_to_others
from ortstress.results.explain import tally
from ortstress.results.records import CaseResult, RunResult, untested
from ortstress.results.store import parse_result, replacing, run_folder_name, save_result
from ortstress.wording import printable

#: What a check sends to the controller: only types that xdist can carry.
Parcel = dict[str, Any]


def session_folder(config: pytest.Config, shared: Mapping[str, Any], out: str | None) -> Path:
    """``out`` is the test's own choice. Relative paths are taken from where pytest started, as tests may move."""
    chosen = combine([], {"out": config.getoption("ortstress_out") or out}, config.rootpath)[1].out
    return config.invocation_params.dir / chosen / run_folder_name(shared["started"], shared["tag"])


class Ledger:
    """One stored result for the whole pytest run; another for each further runtime or folder that tests choose."""

    def __init__(self, config: pytest.Config, shared: Mapping[str, Any]) -> None:
        self._config, self._shared = config, shared
        self._results: dict[Path, RunResult] = {}
        self._unwritten: dict[Path, str] = {}

    def add(self, parcel: Parcel) -> None:
        result, home = (
            parse_result(json.loads(parcel["result"])),
            session_folder(self._config, self._shared, parcel["out"]),
        )
        folder = self._folder_for(result, home)
        for one in {home, folder} if parcel["private"] else ():
            with self._writing(one):
                one.mkdir(parents=True, exist_ok=True)
                close_to_others(one)
        cases = tuple(self._with_bundle(case, home, parcel["bundles"]) for case in result.cases)
        earlier = self._results.get(folder, replace(result, cases=(), time=0.0, problems=(), command=self._command()))
        self._results[folder] = replace(
            earlier, cases=earlier.cases + cases, time=earlier.time + result.time, complete=False
        )
        self._save(folder)

    def close(self, lost_tests: Sequence[str], *, complete: bool) -> None:
        for folder, result in self._results.items():
            self._results[folder] = replace(result, complete=complete, problems=tuple(lost_tests))
            self._save(folder)

    def gaps(self) -> list[str]:
        """What was skipped in every check that was about it. That must not pass for a green run."""
        cases = [case for result in self._results.values() for case in result.cases]
        idle = {case.ep for case in cases} - {case.ep for case in cases if case.verdict != "unsupported"}
        return [f"nothing could run on {ep}" for ep in sorted(idle)] + [f"no case ran {gap}" for gap in untested(cases)]

    def summary(self) -> list[str]:
        lines = [
            f"onnxruntime {result.environment.onnxruntime}, seed {result.seed}: {tally(result.cases)}; result: {folder}"
            for folder, result in self._results.items()
        ]
        lines += filter(None, [settings_line(self._config.rootpath)])
        lines += [f"{gap}, so this run fails; -rs shows why" for gap in self.gaps()]
        lines += [f"warning: could not write {path}: {reason}" for path, reason in self._unwritten.items()]
        return [printable(line) for line in lines]

    def _folder_for(self, result: RunResult, home: Path) -> Path:
        for folder, known in self._results.items():
            # Workers are given different numbers of cores, and that makes no other environment.
            alike = replace(known.environment, cores=result.environment.cores) == result.environment
            if alike and folder.parent == home.parent:
                return folder
        return Path(f"{home}-{len(self._results)}") if home in self._results else home

    def _with_bundle(self, case: CaseResult, home: Path, bundles: Mapping[str, bytes]) -> CaseResult:
        if not case.bundle:
            return case
        path = home / PureWindowsPath(case.bundle).name  # The sender may be another kind of machine.
        with self._writing(path):
            home.mkdir(parents=True, exist_ok=True)
            with replacing(path) as partial:
                partial.write_bytes(bundles[path.name])
        if path in self._unwritten:
            return replace(case, bundle=None, notes=(*case.notes, f"could not write {path}: {self._unwritten[path]}"))
        return replace(case, bundle=str(path))

    def _save(self, folder: Path) -> None:
        with self._writing(folder):
            folder.mkdir(parents=True, exist_ok=True)
            save_result(folder, self._results[folder])

    def _command(self) -> str:
        """A cell of the matrix is repeated through ``ortstress nightly``, which says how."""
        words = ["pytest", *map(str, self._config.invocation_params.args)]
        if self._config.getoption("ortstress_seed") is None:
            words.append(f"--ortstress-seed={self._shared['seed']}")
        return os.environ.get("ORTSTRESS_COMMAND") or shlex.join(words)

    @contextlib.contextmanager
    def _writing(self, path: Path) -> Iterator[None]:
        self._unwritten.pop(path, None)
        try:
            yield
        except OSError as error:
            self._unwritten[path] = error.strerror or str(error)
