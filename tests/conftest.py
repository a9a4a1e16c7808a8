import os

import pytest

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

pytest_plugins = ["pytester"]


def pytest_addoption(parser):
    # The plugin leaves this name free, as users' suites often have an --ep of their own.
    parser.addoption("--ep", action="append", metavar="NAME", help="provider for the stress suite; repeatable")
    parser.addoption("--models", action="append", metavar="GLOB", help="models for the stress suite; repeatable")


@pytest.fixture(scope="session")
def planted_library(tmp_path_factory):
    import planted

    return planted.build_library(tmp_path_factory.mktemp("planted"))
