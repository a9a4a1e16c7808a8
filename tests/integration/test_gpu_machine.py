"""How `--ep cuda` handles a machine with a GPU, and that machine's faults, on ``fake_gpu``."""

import json
import platform
import shutil
import subprocess
import sys
import zipfile
from collections import Counter

import pytest

from fake_gpu import LIBRARIES
from ortstress.config.scenarios import select_scenarios
from ortstress.runtime.cuda_libraries import with_cuda_libraries
from ortstress.runtime.machine import nvidia_gpus
from support import ROOT, cli, cli_json

CUDA = "CUDAExecutionProvider"
ON_GPU = [one.name for one in select_scenarios(()) if one.on_gpu and one.name != "multi-gpu"]
slow = pytest.mark.slow
pytestmark = [
    pytest.mark.gpu_wheel,
    pytest.mark.skipif((sys.platform, platform.machine()) != ("linux", "x86_64"), reason="it is for Linux x86-64"),
]


@pytest.fixture
def run(fake_gpu, tmp_path):
    def run(*models, scenarios=("values",), time="2s", flags=(), **switches):
        words = [
            *models,
            "--ep",
            "cuda",
            "--python",
            fake_gpu.python,
            *(["--time", time] if time else []),
            "--seed",
            1,
            "--no-workarounds",
            *flags,
        ]
        words += [word for name in scenarios for word in ("--scenario", name)]
        return cli_json("run", *words, cwd=tmp_path, env=fake_gpu.environment(**switches))

    return run


def stress_suite(fake_gpu, tmp_path, *words, **switches):
    command = [sys.executable, "-m", "pytest", "-m", "stress", "--ep", "cuda", "-q", "-p", "no:cacheprovider", *words]
    command += [f"--ortstress-python={fake_gpu.python}", f"--ortstress-out={tmp_path}", "--ortstress-seed=1"]
    done = subprocess.run(command, cwd=ROOT, env=fake_gpu.environment(**switches), capture_output=True, text=True)
    return done, [case for file in tmp_path.glob("*/result.json") for case in json.loads(file.read_text())["cases"]]


@pytest.mark.skipif(bool(nvidia_gpus()[0]), reason="needs a machine without a GPU")
@pytest.mark.needs_overlap
def test_the_gpu_wheel_without_a_driver_runs_the_cpu_and_names_what_cuda_lacks(fake_gpu, tmp_path):
    common = ("matmul", "--python", fake_gpu.python, "--scenario", "values")
    assert cli_json("run", *common, cwd=tmp_path)[0] == 0
    refused = cli("run", *common, "--ep", "cuda", cwd=tmp_path)
    assert refused.returncode == 2
    assert "cannot load libcu" in refused.stderr
    assert ("No NVIDIA driver" in refused.stderr, "--ep cuda-sim" in refused.stderr) == (True, True)
    status, diagnosis = cli_json("doctor", "--python", fake_gpu.python, cwd=tmp_path)
    assert (status, diagnosis["problems"]) == (2, ["cuda is broken."])
    status, listing = cli_json("list", "--python", fake_gpu.python, cwd=tmp_path)
    assert (status, len(listing["models"]) > 300) == (0, True)


@pytest.mark.parametrize("library", [pytest.param(one, marks=[] if "dnn" in one else slow) for one in LIBRARIES])
def test_a_missing_library_is_named(fake_gpu, library, tmp_path):
    environment, common = fake_gpu.environment(without=library), ("--ep", "cuda", "--python", fake_gpu.python)
    name = library.rpartition(".")[0]  # ORT may ask for it without its version.
    refused = cli("run", "matmul", *common, cwd=tmp_path, env=environment)
    assert (refused.returncode, name in refused.stderr.splitlines()[0]) == (2, True), refused.stderr
    status, diagnosis = cli_json("doctor", *common, cwd=tmp_path, env=environment)
    (cuda,) = (one for one in diagnosis["providers"] if one["name"] == "cuda")
    assert (status, cuda["state"], name in cuda["remedy"]) == (2, "broken", True)


def test_without_cudnn_pytest_stops_with_status_2(fake_gpu, tmp_path):
    done, _ = stress_suite(fake_gpu, tmp_path, without="libcudnn.so.9")
    assert (done.returncode, "1 failed" in done.stdout, "libcudnn.so" in done.stdout) == (2, True, True)


def test_a_model_counts_only_where_its_subject_ran_and_a_sticky_error_costs_one_model(run):
    models = ("lstm-stack", "lag-dft", "gqa-rotary", "conv-transpose-2d")
    _, result = run(*models, error_700_at="cudnnRNNForward", time="4s")
    lstm, dft, attention, conv = result["cases"]
    assert (lstm["verdict"], lstm["symptom"] in ("error", "crash")) == ("serial-fault", True)
    assert (dft["verdict"], "left DFT" in dft["reason"], dft["placement"][CUDA] > 0) == ("unsupported", True, True)
    assert (attention["verdict"], "took none" in attention["reason"]) == ("unsupported", True)
    # Kernels that compute nothing prove nothing.
    assert (conv["verdict"], "depends on the inputs" in conv["reason"]) == ("inconclusive", True)
    assert conv["placement"].keys() == {CUDA}


def test_an_error_that_needs_two_callers_is_a_race_and_its_bundle_shows_it(fake_gpu, run, tmp_path):
    switches = {"error_700_on_overlap": "cudnnRNNForward"}
    status, result = run("lstm-stack", **switches)
    (case,) = result["cases"]
    assert (status, case["verdict"]) == (1, "race")
    with zipfile.ZipFile(tmp_path / case["bundle"]) as bundle:
        tried = json.loads(bundle.read("manifest.json"))["reproduction"]
        assert (tried["shown"], tried["shown_serially"]) == (tried["runs"], False)
        assert b"enable_fallback=0" in bundle.read("repro.py")
        assert bundle.read("requirements.txt").split()[0] == b"onnxruntime-gpu[cuda,cudnn]==1.32.0"


def test_running_out_of_device_memory_is_no_race(run):
    _, result = run("lstm-stack", scenarios=["per-thread"], device_mib=600, workspace_mib=200, echo=1)
    (case,) = result["cases"]
    assert (case["verdict"], case["bundle"]) == ("inconclusive", None)
    assert "memory ran out with 4 callers: a call needs at least 200 MiB" in case["reason"]


@pytest.mark.parametrize(
    "noise", [pytest.param({"rounding_calls": 2000}, marks=slow), {"rounding_sessions": 3}], ids=str
)
def test_rounding_that_the_golden_runs_missed_is_no_race(run, noise):
    scenarios = ["values", "shapes", "per-thread"]
    (case,) = run("matmul", scenarios=scenarios, time=None, echo=1, **noise)[1]["cases"]
    assert (case["verdict"], list(case["noise"])) == ("clean", ["y"])


@slow
@pytest.mark.parametrize("switch", [{"start_seconds": 33}, {"first_call_seconds": 7}], ids=str)
def test_a_slow_start_is_neither_a_hang_nor_the_time_of_a_call(run, switch):
    _, result = run("conv-2d", scenarios=["values", "shapes", "cold-process"], time="3s", echo=1, **switch)
    (case,) = result["cases"]
    assert case["verdict"] == "clean"
    assert all(one["calls"] and not one["failure"] for one in case["scenarios"])


def test_each_way_of_calling_on_a_gpu_runs(run):
    _, result = run("conv-2d", scenarios=ON_GPU, time="1s")
    assert {one["name"] for one in result["cases"][0]["scenarios"] if one["calls"] and not one["failure"]} == {*ON_GPU}


@pytest.mark.parametrize(
    ("scenario", "for_each_call"),
    [
        ("iobinding", "cudaStreamSynchronize"),
        pytest.param("no-sync", "cuStreamSynchronize", marks=slow),
        pytest.param("cuda-graph", "cudaGraphLaunch", marks=slow),
    ],
)
def test_a_call_waits_for_its_stream_and_never_for_the_device(run, scenario, for_each_call, tmp_path):
    _, result = run("matmul", scenarios=[scenario], time="1s", trace=tmp_path / "trace")
    called, calls = Counter((tmp_path / "trace").read_text().split()), result["cases"][0]["calls"]
    # To wait for the uploads of an IOBinding, ORT waits for the device. That is before the call.
    assert called[for_each_call] >= calls > 10 * (called["cudaDeviceSynchronize"] - calls * (scenario == "iobinding"))


@slow
def test_with_cuda_graphs_on_a_graph_per_thread_decides(run):
    _, result = run("matmul", scenarios=(), flags=["--ep-option", "enable_cuda_graph=1"], echo=1, time="3s")
    (case,) = result["cases"]
    assert (case["verdict"], [one["name"] for one in case["scenarios"] if one["calls"]]) == ("clean", ["cuda-graph"])


@slow
def test_the_device_id_reaches_the_bundle(run, tmp_path):
    flags = ["--ep-option", "device_id=1"]
    _, result = run(
        "lstm-stack", scenarios=["device-buffers"], flags=flags, devices=2, error_700_on_overlap="cudnnRNNForward"
    )
    shutil.unpack_archive(tmp_path / result["cases"][0]["bundle"], tmp_path / "bundle")
    script = (tmp_path / "bundle" / "repro.py").read_text()
    assert ("'device_id': 1" in script, "{'device_id': '1'}" in script) == (True, True)


@pytest.mark.parametrize("shows", [True, False])
def test_schedules_are_chosen_on_the_simulated_device_and_a_find_is_then_tried_on_the_gpu(run, shows, tmp_path):
    faults = {"error_700_on_overlap": "cudaMemcpyAsync", "only_when_lagging": 1} if shows else {}
    status, result = run("lag-softmax", scenarios=["interleave", "values"], time="60s", echo=1, **faults)
    (case,) = result["cases"]
    assert (status, case["ep"], case["verdict"], case["symptom"]) == (1, "cuda", "race", "unordered")
    assert (case["simulated"], case["confirmed"], "not confirmed" in case["reason"]) == (True, shows, not shows)
    assert [one["simulated"] for one in case["scenarios"]] == [True, False]
    assert bool(case["scenarios"][0]["confirmation"]) == shows
    report = zipfile.Path(tmp_path / case["bundle"], "ISSUE.md").read_text()
    assert ("confirmed on a real GPU" in report, "on the GPU  error in" in report) == (shows, shows)


def test_rounding_on_the_gpu_does_not_end_the_attempt_to_confirm(run):
    _, result = run("lag-softmax", scenarios=["interleave"], time="60s", echo=1, rounding_calls=1000)
    assert "overlapping call" in result["cases"][0]["reason"].partition("not confirmed on the GPU")[2]


def test_what_one_caller_meets_on_a_lagging_gpu_is_no_race(run):
    faults = {"echo": 1, "error_700_beside_lag": "cudaMemcpyAsync"}
    (case,) = run("lag-softmax", scenarios=["interleave"], time="60s", **faults)[1]["cases"]
    assert (case["verdict"], case["symptom"], case["simulated"]) == ("serial-fault", "error", False)
    assert "on the simulated device, nothing orders two uses" in case["reason"]


def test_every_switch_point_on_the_simulated_device_does_not_make_a_gpu_clean(run):
    (case,) = run("matmul", scenarios=["interleave", "values"], time="10s")[1]["cases"]
    assert (case["scenarios"][0]["verdict"], case["verdict"], case["simulated"]) == ("clean", "inconclusive", False)


@slow
@pytest.mark.parametrize("release", ["1.18.0", "1.19.2", "1.20.2", "1.21.0", "1.26.0", "1.27.0", "1.28.0", "1.32.0"])
def test_each_release_resolves_with_its_cuda_libraries(release):
    command = [sys.executable, "-m", "uv", "pip", "compile", "--quiet", "--python-version", "3.11", "-"]
    wanted = "\n".join(with_cuda_libraries(f"onnxruntime-gpu=={release}"))
    resolved = subprocess.run(command, input=wanted, capture_output=True, text=True, check=True).stdout
    assert all(f"nvidia-{name}" in resolved for name in ("cuda-runtime", "cublas", "cudnn", "cufft", "curand"))
