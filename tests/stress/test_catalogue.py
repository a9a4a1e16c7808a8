"""``pytest -m stress --ep cuda``: one test for each model and provider."""

import pytest

import ortstress_models

pytestmark = pytest.mark.stress

#: For each test, unless --ortstress-time says otherwise.
SECONDS = 3


def pytest_generate_tests(metafunc):
    config = metafunc.config
    pattern = config.getoption("models")
    entries = ortstress_models.select(pattern) if pattern else ortstress_models.core()
    if not entries:
        raise pytest.UsageError(f"--models {pattern} matches nothing. `ortstress list` shows the names.")
    metafunc.parametrize("model", [entry.name for entry in entries])
    metafunc.parametrize("ep", config.getoption("ep") or config.getoption("ortstress_ep") or ["cpu"])


def test_threads_can_share_a_session(assert_thread_safe, model, ep):
    assert_thread_safe(model, ep=ep, time=SECONDS)
