import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest

import planted
from ortstress.advice.snippets import cpp_snippet, python_snippet
from ortstress.config.arrangements import ARRANGEMENTS, SEVERAL_MODELS
from ortstress.protocol.plan import API, INTRA_OP, Plan, SessionSpec
from support import cli, cli_json, save_model

ON_CPU = [one for one in ARRANGEMENTS if not one.name.startswith("gpu-")]
WIDTH = 1024
FEED = np.full((2, WIDTH), 0.5, np.float32)


def weighty_model(path, layers=2):
    """4 MiB of weights a layer."""
    steps = " ".join(f"t{n + 1} = MatMul(t{n}, w{n})" for n in range(layers))
    save_model(path, f"weighty (float[n,{WIDTH}] t0) => (float[n,{WIDTH}] y) {{ {steps} y = Tanh(t{layers}) }}")
    model, rng = onnx.load(path), np.random.default_rng(0)
    for layer in range(layers):
        weight = rng.standard_normal((WIDTH, WIDTH), np.float32) / 32
        model.graph.initializer.append(onnx.numpy_helper.from_array(weight, f"w{layer}"))
    onnx.save(model, path)
    return path


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return weighty_model(tmp_path_factory.mktemp("advise") / "it's \"<b>é.onnx")


@pytest.fixture(scope="module")
def expected(model):
    return float(onnxruntime.InferenceSession(model).run(None, {"t0": FEED})[0].sum())


def advise(*words, only, cwd):
    status, advice = cli_json("advise", *words, *(word for name in only for word in ("--scenario", name)), cwd=cwd)
    return status, advice, {row["name"]: row for row in advice["models"][0]["arrangements"]}


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux has PSS")
@pytest.mark.needs_overlap
def test_memory_is_measured_settings_are_proven_and_the_limit_holds(model, tmp_path):
    only = ("shared", "per-thread", "shared-allocator", "ort-initializers-unpacked")
    arguments = ("--time", "4s", "--threads", 4, "--memory-limit", "20MiB", "--shape", f"t0=2,{WIDTH}")
    status, advice, rows = advise(model, *arguments, only=only, cwd=tmp_path)
    assert [rows[name]["costs"]["load_mib"] for name in only] == pytest.approx([8, 32, 32, 8], abs=3)
    assert rows["per-thread"]["costs"]["extra_session_mib"] == pytest.approx(8, abs=1)
    assert rows["shared-allocator"]["effect"].startswith("in effect")
    assert rows["ort-initializers-unpacked"]["effect"].startswith("in effect")
    assert all(len(row["costs"]["throughputs"]) >= 2 for row in rows.values())
    assert (status, advice["models"][0]["recommendation"]["arrangement"]) == (0, "shared")
    assert any("shares activations" in text for text in advice["models"][0]["explanations"])
    page = (tmp_path / advice["page"]).read_text(encoding="utf-8")
    assert "<svg" in page
    assert "<b>é" not in page


@pytest.mark.parametrize(
    ("subject", "safe"),
    [
        ("shared-descriptor", {"locked", "per-thread"}),
        pytest.param("shared-static", {"locked", "per-process"}, marks=pytest.mark.slow),
    ],
)
@pytest.mark.needs_overlap
def test_an_arrangement_that_races_is_never_recommended(planted_library, tmp_path, subject, safe):
    """The first shows only with mixed shapes, which the timed runs do not have."""
    arguments = (planted.write_model(subject, tmp_path), "--custom-ops", planted_library, "--time", "6s")
    status, advice, _ = advise(*arguments, only={"shared", "per-thread", *safe}, cwd=tmp_path)
    assert advice["models"][0]["recommendation"]["arrangement"] in safe
    assert status == 1


@pytest.mark.slow
def test_several_models_are_also_measured_in_one_process(tmp_path):
    _, advice, _ = advise("matmul", "gemm", "--time", "8s", only=["shared"], cwd=tmp_path)
    together = {row["name"]: row["costs"]["os_threads"] for row in advice["models"][2]["arrangements"]}
    assert together["own-thread-pools"] == 2 * together["one-thread-pool"] > 0 == together["no-thread-pools"]


def test_a_goal_without_a_number_is_refused(tmp_path):
    done = cli("advise", "matmul", "--memory-limit", "plenty", cwd=tmp_path)
    assert (done.returncode, done.stderr) == (
        2,
        "ortstress: --memory-limit plenty: give an amount above zero, such as 500MiB or 2GB.\n",
    )


def plan_for(scenario, model):
    return Plan(scenario, SessionSpec(str(model), options={INTRA_OP: str(scenario.intra_op), **scenario.options}), 2)


@pytest.mark.parametrize(
    "scenario", [one for one in (*ON_CPU, *SEVERAL_MODELS) if API not in one.options], ids=lambda one: one.name
)
def test_the_python_snippet_runs(model, expected, scenario, tmp_path):
    several = scenario in SEVERAL_MODELS
    snippet = python_snippet(plan_for(scenario, model), [str(model)] * (1 + several))
    (tmp_path / "pasted.py").write_text(
        f"""{snippet}
if __name__ == "__main__":
    import concurrent.futures, numpy
    feed = {{"t0": numpy.full((2, {WIDTH}), 0.5, "f")}}
    with concurrent.futures.ThreadPoolExecutor(2) as threads:
        print(*threads.map(lambda _: run({"MODELS[0], " * several}feed)[0].sum(), range(4)))
"""
    )
    printed = subprocess.run(
        [sys.executable, tmp_path / "pasted.py"], capture_output=True, text=True, check=True
    ).stdout
    assert [float(word) for word in printed.split()] == pytest.approx([expected] * 4, abs=1e-2)


CPP_MAIN = """
#include <iostream>
#include <map>
#include <numeric>
#include <thread>
int main(int, char** arguments) {
  std::map<std::string, Ort::Value> weights;
  Model model(arguments[1] %s);
  std::vector<float> data(2 * 1024, 0.5f);
  int64_t shape[] = {2, 1024};
  float sums[2];
  auto call = [&](int n) {
    std::vector<Ort::Value> inputs;
    auto memory = Ort::MemoryInfo::CreateCpu(OrtDeviceAllocator, OrtMemTypeDefault);
    inputs.push_back(Ort::Value::CreateTensor(memory, data.data(), data.size(), shape, 2));
    auto outputs = model.Run({"t0"}, inputs, {"y"});
    sums[n] = std::accumulate(outputs[0].GetTensorData<float>(), outputs[0].GetTensorData<float>() + data.size(), 0.0);
  };
  std::thread first(call, 0), second(call, 1);
  first.join(), second.join();
  std::cout << sums[0] << " " << sums[1];
}
"""


@pytest.fixture(scope="module")
def ort_cpp(tmp_path_factory):
    """A prefix with conda-forge's onnxruntime-cpp: ORT_CPP_PREFIX, or a new one."""
    if "ORT_CPP_PREFIX" in os.environ:
        return Path(os.environ["ORT_CPP_PREFIX"])
    if not shutil.which("micromamba"):
        pytest.skip("needs micromamba, or ORT_CPP_PREFIX")
    prefix = tmp_path_factory.mktemp("conda") / "ort"
    subprocess.run(["micromamba", "create", "-qy", "-p", prefix, "-c", "conda-forge", "onnxruntime-cpp"], check=True)
    return prefix


@pytest.mark.slow
@pytest.mark.parametrize("scenario", ON_CPU, ids=lambda one: one.name)
def test_the_cpp_snippet_compiles_and_runs(model, expected, scenario, ort_cpp, tmp_path):
    snippet = cpp_snippet(plan_for(scenario, model), [str(model)])
    (tmp_path / "pasted.cpp").write_text(snippet + CPP_MAIN % (", weights" if "weights_" in snippet else ""))
    headers, libraries = next(ort_cpp.rglob("onnxruntime_cxx_api.h")).parent, ort_cpp / "lib"
    flags = ["-std=c++17", "-pthread", f"-I{headers}", f"-L{libraries}", f"-Wl,-rpath,{libraries}", "-lonnxruntime"]
    subprocess.run(["c++", "pasted.cpp", *flags, "-o", "pasted"], cwd=tmp_path, check=True)
    printed = subprocess.run([tmp_path / "pasted", model], capture_output=True, text=True, check=True).stdout
    assert [float(word) for word in printed.split()] == pytest.approx([expected] * 2, abs=1e-2)
