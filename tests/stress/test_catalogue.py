"""``pytest -m stress --ep cuda``: one test for each model and provider."""

import pytest

import ortstress_models

pytestmark = pytest.mark.stress

#: For each test, unless --ortstress-time says otherwise.
SECONDS = 3


def pytest_generate_tests(metafunc):
    config = metafunc.config
    entries = []
    for pattern in config.getoption("models") or ():
        matching = ortstress_models.select(pattern)
        if not matching:
            pytest.fail(f"--models {pattern} matches nothing. `ortstress list` shows the names.", pytrace=False)
        entries += matching
    metafunc.parametrize("model", dict.fromkeys(entry.name for entry in entries or ortstress_models.core()).keys())
    providers = config.getoption("ep") or config.getoption("ortstress_ep") or ["cpu"]
    metafunc.parametrize("ep", dict.fromkeys(providers).keys())


def test_threads_can_share_a_session(assert_thread_safe, model, ep):
    assert_thread_safe(model, ep=ep, time=SECONDS)
