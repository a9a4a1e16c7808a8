import os
import shutil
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


@pytest.fixture
def project(tmp_path, monkeypatch):
    """The planted wrappers and their model, in the current folder."""
    from support import PLANTED_WRAPPERS, save_model

    shutil.copy(PLANTED_WRAPPERS, tmp_path)
    save_model(tmp_path / "model.onnx", "g (float[n,64] x) => (float[n,64] y) { y = Tanh(x) }")
    monkeypatch.chdir(tmp_path)
    return tmp_path
