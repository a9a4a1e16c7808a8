import os
import shutil
from pathlib import Path

import pytest

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

pytest_plugins = ["cores", "pytester", "ortstress.pytest_plugin.stress_options"]


def pytest_addoption(parser):
    parser.addoption("--rewrite-expected", action="store_true", help="rewrite the stored files that tests compare with")


def pytest_ignore_collect(collection_path, config):
    """The stress suite needs only the product and pytest, and the other tests import more."""
    if config.getoption("markexpr").strip() == "stress" and collection_path.parent == Path(__file__).parent:
        return collection_path.name != "stress" or None
    return None


@pytest.fixture(scope="session")
def planted_library(tmp_path_factory):
    import planted

    return planted.build_library(tmp_path_factory.mktemp("planted"))


@pytest.fixture
def verdict_only(monkeypatch):
    """A run with no time limit then ends at its verdict, which takes the same calls and schedules at any load."""
    from ortstress.search import budget

    monkeypatch.setattr(budget, "_OPEN_ENDED_SECONDS", 0.0)


@pytest.fixture(scope="session")
def gpu_python():
    """An interpreter with the GPU wheel, and nothing of NVIDIA's."""
    from ortstress.runtime.interpreters import choose_runtime

    return choose_runtime("onnxruntime-gpu==1.32.0", None).python


@pytest.fixture(scope="session")
def fake_gpu(gpu_python, tmp_path_factory):
    from fake_gpu import FakeGpu
    from ortstress.config.providers import find_provider
    from ortstress.runtime.installation import require_located
    from ortstress.runtime.interpreters import Runtime
    from ortstress.runtime.pool import WorkerPool

    with WorkerPool(Runtime(gpu_python)) as workers:
        device = Path(require_located(workers, find_provider("cuda-sim"))[0].simulator)
    return FakeGpu.build(gpu_python, device, tmp_path_factory.mktemp("fake-gpu"))


@pytest.fixture
def project(tmp_path, monkeypatch):
    """The planted wrappers and their model, in the current folder."""
    from support import PLANTED_WRAPPERS, save_model

    shutil.copy(PLANTED_WRAPPERS, tmp_path)
    save_model(tmp_path / "model.onnx", "g (float[n,64] x) => (float[n,64] y) { y = Tanh(x) }")
    monkeypatch.chdir(tmp_path)
    return tmp_path
