"""What the pytest plugin does once a test uses it: running a check, and gathering the results."""

from __future__ import annotations

import contextlib
import json
import os
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import pytest

from ortstress.allotment import allotted
from ortstress.api import Run
from ortstress.errors import SetupError
from ortstress.explain import explain_case, headline, tally
from ortstress.project_file import combine
from ortstress.providers import find_provider
from ortstress.results import CaseResult, RunResult
from ortstress.store import parse_result, run_folder_name, save_result

Parcel = dict[str, Any]
_OPTIONS = ("ep", "time", "ort", "python", "seed")


def _out(config: pytest.Config, given: str | os.PathLike[str] | None = None) -> Path:
    asked = {"out": config.getoption("ortstress_out") or given}
    return combine([], asked, config.rootpath)[1].out


@dataclass(frozen=True)
class Checker:
    config: pytest.Config
    session: Mapping[str, Any]
    scratch: Path
    send: Callable[[Parcel], None]

    def __call__(self, *targets: str | os.PathLike[str], **keywords: Any) -> RunResult:
        __tracebackhide__ = True
        options = {name: self.config.getoption(f"ortstress_{name}") for name in _OPTIONS}
        chosen = {name: value for name, value in options.items() if value is not None}
        # The command line wins, except that a test which names its provider is about that provider.
        given = {"seed": self.session["seed"], **keywords, **chosen, "ep": keywords.get("ep") or chosen.get("ep")}
        problem = None
        try:
            result = self._run([os.fspath(target) for target in targets], given)
        except SetupError as error:
            problem = str(error)
        if problem is not None:
            pytest.fail(problem, pytrace=False)
        failed = [case for case in result.cases if case.verdict not in ("clean", "unsupported")]
        if failed:
            texts = [f"{one.verdict}: {one.name} on {one.ep}: {headline(one)}\n{explain_case(one)}" for one in failed]
            pytest.fail("\n\n".join(texts) + f"\n  repeat      {result.command}", pytrace=False)
        if all(case.verdict == "unsupported" for case in result.cases):
            pytest.skip(f"unsupported: {result.cases[0].reason}")
        return result

    def _run(self, targets: list[str], given: dict[str, Any]) -> RunResult:
        folder = _out(self.config, given.get("out")) / run_folder_name(self.session["started"], self.session["tag"])
        asked, settings = combine(targets, {**given, "out": self.scratch}, self.config.rootpath)
        needs_gpu = any(find_provider(name).device == "cuda" for name in settings.ep)
        among_workers = hasattr(self.config, "workerinput")
        with allotted(gpu=needs_gpu) if among_workers else contextlib.nullcontext():
            result = Run(asked, settings).execute()
        bundles, cases = {}, list[CaseResult]()
        for case in result.cases:
            if case.bundle:
                # Two tests may find the same model at fault.
                destination = folder / f"{Path(case.bundle).stem}-{Path(case.bundle).parent.name[-6:]}.zip"
                bundles[destination.name] = Path(case.bundle).read_bytes()
                case = replace(case, bundle=str(destination))
            cases.append(case)
        result = replace(result, cases=tuple(cases))
        self.send({"result": json.dumps(result.to_json()), "bundles": bundles, "folder": str(folder)})
        return result


class Ledger:
    """One stored result for the whole pytest run; another for each further runtime or folder that tests choose."""

    def __init__(self) -> None:
        self._results: dict[Path, RunResult] = {}
        self._problems: list[str] = []

    def add(self, parcel: Parcel) -> None:
        result, wanted = parse_result(json.loads(parcel["result"])), Path(parcel["folder"])
        # Workers are allotted different numbers of cores, and that makes no other environment.
        alike = (
            folder
            for folder, known in self._results.items()
            if str(folder).startswith(str(wanted))
            and replace(known.environment, cores=result.environment.cores) == result.environment
        )
        folder = next(alike, Path(f"{wanted}-{len(self._results)}") if wanted in self._results else wanted)
        earlier = self._results.get(folder)
        if earlier:
            result = replace(earlier, cases=earlier.cases + result.cases, time=earlier.time + result.time, command="")
        self._results[folder] = replace(result, complete=False)
        with self._writing(folder):
            wanted.mkdir(parents=True, exist_ok=True)
            folder.mkdir(exist_ok=True)
            for name, content in parcel["bundles"].items():
                (wanted / name).write_bytes(content)
            save_result(folder, self._results[folder])

    def close(self, *, complete: bool) -> None:
        for folder, result in self._results.items():
            with self._writing(folder):
                save_result(folder, replace(result, complete=complete))

    def idle_providers(self) -> list[str]:
        """Those on which every check was skipped. That must not pass for a green run."""
        cases = [case for result in self._results.values() for case in result.cases]
        return sorted({case.ep for case in cases} - {case.ep for case in cases if case.verdict != "unsupported"})

    def summary(self) -> list[str]:
        lines = [
            f"onnxruntime {result.environment.onnxruntime}, seed {result.seed}: {tally(result.cases)}; result: {folder}"
            for folder, result in self._results.items()
        ]
        lines += [f"nothing could run on {ep}, so this run fails; -rs shows why" for ep in self.idle_providers()]
        return lines + list(dict.fromkeys(self._problems))

    @contextlib.contextmanager
    def _writing(self, folder: Path) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            self._problems.append(f"warning: could not write to {folder}: {error.strerror}")
