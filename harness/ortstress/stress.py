"""The stress suite: one test for each model or operator, and provider. It needs only ortstress and pytest.

pytest -m stress --ep cuda                    # in a checkout
pytest --pyargs ortstress.stress --ep cuda    # wherever ortstress is installed
"""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from ortstress.pytest_plugin.checks import Checker

pytestmark = pytest.mark.stress


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    from ortstress.errors import SetupError

    config = metafunc.config
    providers = list(dict.fromkeys(config.getoption("ep", None) or config.getoption("ortstress_ep") or ["cpu"]))
    try:
        cases = [*_models(config, providers), *_operators(config, providers)]
    except SetupError as error:
        pytest.fail(str(error), pytrace=False)
    metafunc.parametrize(("subject", "ep", "kind"), cases)


def _models(config: pytest.Config, providers: list[str]) -> Iterator[object]:
    import ortstress_models
    from ortstress.config.providers import find_provider

    named = {}
    for pattern in config.getoption("models", None) or ():
        matching = ortstress_models.select(pattern)
        if not matching:
            pytest.fail(f"--models {pattern} matches nothing. `ortstress list` shows the names.", pytrace=False)
        named.update({entry.name: entry.name for entry in matching})
    for ep in providers if named or not config.getoption("op", None) else ():
        changes = find_provider(ep).core_changes
        core = {entry.name: changes.get(entry.name, entry.name) for entry in ortstress_models.core()}
        for name, runs in (named or core).items():
            if runs:
                yield pytest.param(name, ep, "model" if named else "core", id=f"{runs}-{ep}")


def _operators(config: pytest.Config, providers: list[str]) -> Iterator[object]:
    """Only the ORT under test knows which it has."""
    from ortstress.cases.kernels.registry import operators_named, require_registry
    from ortstress.config.providers import find_provider
    from ortstress.runtime.installation import require_located
    from ortstress.runtime.interpreters import choose_runtime
    from ortstress.runtime.pool import WorkerPool

    patterns, python = config.getoption("op", None), config.getoption("ortstress_python")
    for ep in providers if patterns else ():
        provider = find_provider(ep)
        with WorkerPool(
            choose_runtime(config.getoption("ortstress_ort"), python and Path(python), [provider])
        ) as workers:
            provider, _ = require_located(workers, provider)
            registry = require_registry(workers, provider)
        named = {}
        for operators, slash, cases in (pattern.partition("/") for pattern in patterns):
            for one in operators_named(registry, operators, provider):
                named[f"{one}{slash}{cases}"] = f"{one.domain or 'ai.onnx'}::{one.name}{slash}{cases}"
        yield from (pytest.param(exact, ep, "operator", id=f"{name}-{ep}") for name, exact in named.items())


def test_threads_can_share_a_session(assert_thread_safe: Checker, subject: str, ep: str, kind: str) -> None:
    if kind == "operator":
        assert_thread_safe.of_operator(subject, ep)
    else:
        assert_thread_safe.of_catalogue(subject, ep, of_core_set=kind == "core")
