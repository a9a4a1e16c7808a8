import os
from pathlib import Path

import pytest

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

pytest_plugins = ["pytester", "ortstress.pytest_plugin.stress_options"]


def pytest_ignore_collect(collection_path, config):
    """The stress suite needs only the product and pytest, and the other tests import more."""
    if config.getoption("markexpr").strip() == "stress" and collection_path.parent == Path(__file__).parent:
        return collection_path.name != "stress" or None
    return None


@pytest.fixture(scope="session")
def planted_library(tmp_path_factory):
    import planted

    return planted.build_library(tmp_path_factory.mktemp("planted"))


@pytest.fixture(scope="session")
def rig(tmp_path_factory):
    from cuda_rig import Rig

    return Rig.build(tmp_path_factory.mktemp("cuda-rig"))
