"""The stress suite: one test for each model and provider. It needs only ortstress and pytest.

pytest -m stress --ep cuda                    # in a checkout
pytest --pyargs ortstress.stress --ep cuda    # wherever ortstress is installed
"""

from __future__ import annotations

from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from ortstress.pytest_plugin.checks import Checker

pytestmark = pytest.mark.stress

#: For each test, unless --ortstress-time says otherwise. A slow model gets up to this much more to reach a verdict.
SECONDS, MORE_FOR_A_VERDICT = 3, 120


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    import ortstress_models
    from ortstress.config.providers import find_provider
    from ortstress.errors import SetupError

    config, named = metafunc.config, {}
    for pattern in config.getoption("models", None) or ():
        matching = ortstress_models.select(pattern)
        if not matching:
            pytest.fail(f"--models {pattern} matches nothing. `ortstress list` shows the names.", pytrace=False)
        named.update({entry.name: entry.name for entry in matching})
    cases = []
    for ep in dict.fromkeys(config.getoption("ep", None) or config.getoption("ortstress_ep") or ["cpu"]):
        try:
            changes = find_provider(ep).core_changes
        except SetupError as error:
            pytest.fail(str(error), pytrace=False)
        core = {entry.name: changes.get(entry.name, entry.name) for entry in ortstress_models.core()}
        cases += [
            pytest.param(name, ep, not named, id=f"{runs}-{ep}") for name, runs in (named or core).items() if runs
        ]
    metafunc.parametrize(("model", "ep", "of_core_set"), cases)


def test_threads_can_share_a_session(assert_thread_safe: Checker, model: str, ep: str, of_core_set: bool) -> None:
    assert_thread_safe.of_catalogue(model, ep, SECONDS, slack=MORE_FOR_A_VERDICT, of_core_set=of_core_set)
