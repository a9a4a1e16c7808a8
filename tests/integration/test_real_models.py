"""Real models, as a user would run them. Set REAL_MODELS to a folder to keep them somewhere else."""

import os
import subprocess
import time
from pathlib import Path

import numpy as np
import onnx
import psutil
import pytest

import ortstress
import planted
import real_models
from real_models.miniatures import build
from support import ortstress_command

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def models(pytestconfig):
    return Path(os.environ.get("REAL_MODELS") or pytestconfig.cache.mkdir("real-models"))


@pytest.mark.parametrize("name", real_models.MODELS)
def test_a_real_model_needs_no_flags(name, models, tmp_path):
    model = real_models.fetch(name, models)
    (case,) = ortstress.run(model, seed=1, out=tmp_path).cases
    assert case.verdict == "clean", case.reason
    assert any("random" in note for note in case.notes) == real_models.MODELS[name].has_random_operators


def test_a_race_in_the_middle_is_found(models, planted_library, tmp_path):
    model = onnx.load(real_models.fetch("minilm", models))
    onnx.save(planted.splice(model, "shared-scratch"), tmp_path / "model.onnx")
    settings = {"time": 30, "seed": 1, "workarounds": False, "out": tmp_path}
    (case,) = ortstress.run(tmp_path / "model.onnx", custom_ops=planted_library, **settings).cases
    assert case.verdict == "race"


@pytest.fixture
def large_model(tmp_path):
    layers, width = 38, 4096
    steps = " ".join(f"m{n} = MatMul(x{n}, w{n}) x{n + 1} = Tanh(m{n})" for n in range(layers))
    model = build(f"g (float[n, {width}] x0) => (float[n, {width}] x{layers}) {{ {steps} }}", {})
    weights = np.random.default_rng(0).standard_normal((width, width), np.float32) / np.float32(width**0.5)
    with (tmp_path / "weights.bin").open("wb") as file:
        for layer in range(layers):
            tensor = model.graph.initializer.add(name=f"w{layer}", dims=weights.shape, data_type=onnx.TensorProto.FLOAT)
            tensor.data_location = onnx.TensorProto.EXTERNAL
            for key, value in {"location": "weights.bin", "offset": file.tell(), "length": weights.nbytes}.items():
                tensor.external_data.add(key=key, value=str(value))
            np.roll(weights, layer, axis=0).tofile(file)
    onnx.save(model, tmp_path / "model.onnx")
    yield tmp_path / "model.onnx"
    (tmp_path / "weights.bin").unlink()  # Pytest keeps its last three temporary folders.


def resident_bytes(process):
    try:
        return sum(one.memory_info().rss for one in (process, *process.children(recursive=True)))
    except psutil.NoSuchProcess:
        return 0


def test_a_large_model_is_not_held_many_times(large_model):
    size = (large_model.parent / "weights.bin").stat().st_size
    scenarios = [f"--scenario={name}" for name in ("values", "shapes", "cold", "no-arena")]
    command = ortstress_command("run", large_model, "--time", "60s", "--seed", "1", *scenarios)
    peak = 0
    with subprocess.Popen(command, cwd=large_model.parent) as run:
        process = psutil.Process(run.pid)
        while run.poll() is None:
            peak = max(peak, resident_bytes(process))
            time.sleep(0.05)
    print(f"peak {peak / 1e9:.2f} GB for {size / 1e9:.2f} GB of weights")
    assert run.returncode in (0, 3)
    assert 2.5e9 < size < peak < 3 * size
