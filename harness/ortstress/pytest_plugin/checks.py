"""What the ``assert_thread_safe`` fixture does, in whichever process or machine runs the test."""

from __future__ import annotations

import contextlib
import functools
import json
import os
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import pytest

from ortstress.api import Run
from ortstress.cases.in_memory import Model, as_words
from ortstress.config.project_file import combine
from ortstress.config.providers import find_provider
from ortstress.config.settings import Settings
from ortstress.errors import SetupError
from ortstress.pytest_plugin.ledger import Parcel, session_folder
from ortstress.results.explain import explain_case, headline
from ortstress.results.records import CaseResult, RunResult
from ortstress.runtime.installation import inspect, located, require_ort, require_provider
from ortstress.runtime.interpreters import choose_runtime
from ortstress.runtime.pool import WorkerPool
from ortstress.runtime.reservation import reserved
from ortstress.search.sources import any_is_private
from ortstress.wording import printable

_OPTIONS = ("ep", "time", "ort", "python", "seed")


@dataclass(frozen=True)
class Checker:
    session: pytest.Session
    #: The seed, start and tag that every process of one pytest run shares.
    shared: Mapping[str, Any]
    scratch: Path
    send: Callable[[Parcel], None]

    def __call__(self, *targets: Model, **keywords: Any) -> RunResult:
        __tracebackhide__ = True
        with as_words(targets) as words:
            return self._check(words, keywords, Run)

    def of_catalogue(self, model: str, ep: str, *, of_core_set: bool) -> RunResult:
        """For the stress suite."""
        __tracebackhide__ = True
        return self._check([model], {"ep": ep}, functools.partial(Run, of_core_set=of_core_set))

    def of_operator(self, operator: str, ep: str) -> RunResult:
        """For the stress suite. Some cases of an operator can prove nothing, such as those with random outputs."""
        __tracebackhide__ = True
        return self._check([], {"op": operator, "ep": ep}, Run, may_be_unproven=True)

    def _check(
        self, targets: list[str], keywords: dict[str, Any], run: Callable[..., Run], *, may_be_unproven: bool = False
    ) -> RunResult:
        __tracebackhide__ = True
        result = self._result_or_problem(targets, keywords, run)
        if isinstance(result, str):
            pytest.fail(result, pytrace=False)
        failed = [case for case in result.cases if case.verdict not in ("clean", "unsupported")]
        if may_be_unproven:
            failed = [case for case in failed if any(scenario.failure for scenario in case.scenarios)]
        if failed:
            texts = [f"{one.verdict}: {one.title}: {headline(one)}\n{explain_case(one)}" for one in failed]
            pytest.fail(printable("\n\n".join(texts) + f"\n  repeat      {result.command}"), pytrace=False)
        if all(case.verdict != "clean" for case in result.cases):
            pytest.skip(f"{result.cases[0].verdict}: {result.cases[0].reason}")
        return result

    def _result_or_problem(
        self, targets: list[str], keywords: dict[str, Any], run: Callable[..., Run]
    ) -> RunResult | str:
        config, settings = self.session.config, None
        options = {name: config.getoption(f"ortstress_{name}") for name in _OPTIONS}
        chosen = {name: value for name, value in options.items() if value is not None}
        # The command line wins, except that a test which names its provider is about that provider.
        given = {"seed": self.shared["seed"], **keywords, **chosen, "ep": keywords.get("ep") or chosen.get("ep")}
        try:
            asked, settings = combine(targets, {**given, "out": self.scratch}, config.rootpath)
            providers = [find_provider(name) for name in settings.ep]
            with reserved(providers) if hasattr(config, "workerinput") else contextlib.nullcontext():
                result = (hunt := run(asked, settings)).execute()
        except SetupError as error:
            problem = printable(re.sub(r"(?<![\w-])--(ort|python)\b", r"--ortstress-\1", str(error)))
            missing = settings is not None and not _providers_start(settings)
            self.send({"problem": problem.partition("\n")[0], "missing": missing})
            if missing:
                self.session.shouldfail = "ortstress: a provider that was asked for is missing"
            return problem
        except Exception as error:
            self.send({"problem": repr(error), "missing": False})
            raise
        return self._sent(result, keywords.get("out"), private=any_is_private(hunt.jobs))

    def _sent(self, result: RunResult, out: str | os.PathLike[str] | None, *, private: bool) -> RunResult:
        """The result, with its bundles where the controller will put them."""
        out = None if out is None else os.fspath(out)
        folder = session_folder(self.session.config, self.shared, out)
        bundles, cases = {}, list[CaseResult]()
        for case in result.cases:
            if case.bundle:
                # Two tests may find the same model at fault.
                destination = folder / f"{Path(case.bundle).stem}-{Path(case.bundle).parent.name[-6:]}.zip"
                bundles[destination.name] = Path(case.bundle).read_bytes()
                case = replace(case, bundle=str(destination))
            cases.append(case)
        result = replace(result, cases=tuple(cases))
        self.send({"result": json.dumps(result.to_json()), "bundles": bundles, "out": out, "private": private})
        return result


def _providers_start(settings: Settings) -> bool:
    """If they do not, every other check would fail the same way. A bad model or option is one test's own affair."""
    try:
        providers = [find_provider(name) for name in settings.ep]
        with WorkerPool(choose_runtime(settings.ort, settings.python, providers)) as workers:
            installation = inspect(workers, providers)
            require_ort(workers, installation)
            for provider in providers:
                require_provider(workers, located(provider, installation), {})
    except SetupError:
        return False
    return True
