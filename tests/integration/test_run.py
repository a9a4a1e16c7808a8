"""The main job, through the real command and the API."""

import os
import signal
import subprocess
import sys

import psutil
import pytest

import ortstress
import planted
from ortstress.config.arrangements import ARRANGEMENTS
from ortstress.config.scenarios import select_scenarios
from ortstress.runtime.native import find_or_build
from ortstress.worker.native import building
from support import (
    cli,
    cli_json,
    defect,
    heed_ctrl_c,
    needs_interleaver,
    ortstress_command,
    save_model,
)

needs_vulkan = pytest.mark.skipif(
    "VK_ICD_FILENAMES" not in os.environ, reason="needs a Vulkan adapter; see docs/providers.md"
)

TWO_OUTPUTS = """two (float[n,64] x, float[n,64] z) => (float[n,n] y, float[n,64] sum) {
    sum = Add(x, z)
    turned = Transpose(sum)
    y = MatMul(x, turned)
}"""


@pytest.mark.needs_overlap
def test_a_clean_run_prints_one_document_and_stores_it(tmp_path):
    status, document = cli_json("run", "matmul", "--seed", 5, "--scenario", "values", cwd=tmp_path)
    (case,) = document["cases"]
    assert (status, document["format"], document["seed"]) == (0, 1, 5)
    assert (case["name"], case["ep"], case["verdict"]) == ("matmul", "cpu", "clean")
    assert case["symptom"] is case["bundle"] is case["first_failure_seconds"] is None
    assert 0 < case["excluded_rate"] < 0.06
    assert case["placement"].keys() == {"CPUExecutionProvider"}
    (folder,) = (tmp_path / "results").iterdir()
    assert ortstress.load_result(folder).cases[0].calls == case["calls"]


def test_a_crash_costs_one_case(planted_library, tmp_path):
    model = planted.write_model("always-aborts", tmp_path)
    arguments = ("--custom-ops", planted_library, "--scenario", "values", "--no-workarounds", "--time", "2s")
    status, document = cli_json("run", model, "matmul", *arguments, cwd=tmp_path)
    assert status == 1
    crashed, other = document["cases"]
    assert (crashed["verdict"], other["symptom"], other["calls"] > 0) == ("serial-fault", None, True)
    assert "SIGABRT" in document["cases"][0]["scenarios"][0]["failure"]["message"]


def test_a_missing_provider_is_a_set_up_error_with_a_remedy(tmp_path):
    done = cli("run", "matmul", "--ep", "dml", "--json", cwd=tmp_path)
    assert (done.returncode, done.stdout) == (2, "")
    assert "onnxruntime-directml" in done.stderr
    assert "Traceback" not in done.stderr


def test_a_run_in_which_nothing_could_run_is_not_a_success(tmp_path):
    status, document = cli_json("run", "lag-rfft", "--time", "1s", cwd=tmp_path)
    assert (status, document["cases"][0]["verdict"]) == (3, "unsupported")


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="needs CPU affinity")
def test_one_core_proves_nothing(tmp_path):
    one_core = {min(os.sched_getaffinity(0))}
    arguments = ("run", "matmul", "--time", "1s", "--scenario", "values")
    status, document = cli_json(*arguments, cwd=tmp_path, preexec_fn=lambda: os.sched_setaffinity(0, one_core))
    assert status == 3
    assert "only one core" in document["cases"][0]["reason"]


@pytest.mark.skipif(sys.platform == "win32", reason="sends POSIX signals")
@pytest.mark.parametrize("stop", [signal.SIGINT, getattr(signal, "SIGKILL", None)])
def test_a_stopped_run_leaves_its_finished_cases_and_no_process(tmp_path, stop):
    command = ortstress_command("run", "lag-rfft", "matmul", "--time", "10m")
    environment = {**os.environ, "PYTHONUNBUFFERED": "1", "TMPDIR": str(tmp_path)}
    with psutil.Popen(
        command, cwd=tmp_path, stdout=subprocess.PIPE, text=True, env=environment, preexec_fn=heed_ctrl_c
    ) as run:
        next(line for line in run.stdout if line.startswith("unsupported"))
        while not (workers := run.children()):
            pass
        run.send_signal(stop)
        run.communicate(timeout=60)
    assert run.returncode == (130 if stop == signal.SIGINT else -stop)
    _, alive = psutil.wait_procs(workers, timeout=60 if stop != signal.SIGINT else 0)
    assert [worker for worker in alive if worker.status() != psutil.STATUS_ZOMBIE] == []
    result = ortstress.load_result(next((tmp_path / "results").iterdir()))
    assert ([case.name for case in result.cases], result.complete) == (["lag-rfft"], False)


@pytest.mark.parametrize("scenarios", [select_scenarios([]), ARRANGEMENTS], ids=["default", "arrangements"])
def test_every_scenario_makes_checked_calls_on_a_correct_model(tmp_path, scenarios):
    model = save_model(tmp_path / "two.onnx", TWO_OUTPUTS)
    names = [scenario.name for scenario in scenarios]
    (case,) = ortstress.run(model, scenario=names, shape=["x=8..200,64"], time=2, seed=3, out=tmp_path).cases
    assert [one.name for one in case.scenarios if one.failure] == []
    idle = {one.name for one in case.scenarios if not one.calls}
    assert idle == {one.name for one in scenarios if one.on_gpu or one.name == "per-process"}


@pytest.mark.parametrize("shipped", [pytest.param(True, marks=needs_interleaver), False])
def test_without_a_compiler_only_what_the_wheel_lacks_is_left_out(tmp_path, monkeypatch, request, shipped):
    monkeypatch.setenv("CC", "no-such-compiler")
    monkeypatch.setenv("ORTSTRESS_CACHE", str(tmp_path / "cache"))
    if not shipped:
        monkeypatch.setattr(building, "SHIPPED", tmp_path)
    elif not (building.SHIPPED / building.file_name("interleave")).exists():
        pytest.skip("the C sources have changed since this checkout was installed")
    find_or_build.cache_clear()
    request.addfinalizer(find_or_build.cache_clear)
    (case,) = ortstress.run("matmul", scenario=["interleave", "values", "native"], time=0.5, out=tmp_path).cases
    assert [one.calls > 0 for one in case.scenarios] == [shipped, True, shipped]
    assert ["compiler" in one.reason for one in case.scenarios] == [not shipped, False, not shipped]


def test_an_interpreter_without_ort_is_named(tmp_path):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "bare"], check=True)
    python = tmp_path / "bare" / ("Scripts/python.exe" if sys.platform == "win32" else "bin/python")
    with pytest.raises(ortstress.SetupError, match="pip install onnxruntime"):
        ortstress.run("matmul", python=python, out=tmp_path)
    status, diagnosis = cli_json("doctor", "--python", python, cwd=tmp_path)
    assert status == 2
    assert "cannot load ONNX Runtime" in diagnosis["problems"][0]


def test_doctor_tries_the_providers_and_sees_clashing_wheels(tmp_path):
    status, diagnosis = cli_json("doctor", cwd=tmp_path)
    states = {provider["name"]: provider["state"] for provider in diagnosis["providers"]}
    assert (status, states["cpu"], states["dml"]) == (0, "works", "absent")

    record = tmp_path / "onnxruntime_directml-1.0.dist-info"
    record.mkdir()
    (record / "METADATA").write_text("Name: onnxruntime-directml\nVersion: 1.0\n")
    status, diagnosis = cli_json("doctor", cwd=tmp_path, env={**os.environ, "PYTHONPATH": str(tmp_path)})
    assert status == 2
    assert "overwrite each other" in diagnosis["problems"][0]


def test_list_shows_models_and_what_they_cover(tmp_path):
    _, listing = cli_json("list", cwd=tmp_path)
    covered = {domain["name"]: domain["covered"] for domain in listing["coverage"]["domains"]}
    assert len(covered["ai.onnx"]) >= 170
    assert len(covered["com.microsoft"]) >= 35
    assert "lstm-1000" in [model["name"] for model in listing["models"] if model["core"]]


@pytest.mark.slow
def test_the_race_in_scatternd_is_inside_the_operator(tmp_path):
    arguments = {"scenario": "intra-op", "time": 20, "workarounds": False, "seed": 1, "out": tmp_path}
    (case,) = ortstress.run("scatter-nd-add", ort="1.32.0", **arguments).cases
    assert (case.verdict, case.symptom, case.operator) == ("race", "wrong-output", "ScatterND")
    assert case.finding.inside_operator


@pytest.mark.slow
@pytest.mark.parametrize(("release", "verdict"), [("1.19.2", "race"), ("1.20.0", "clean")])
@pytest.mark.parametrize("own", [True, False], ids=["catalogue", "file"])
def test_the_race_in_group_query_attention_is_found_where_it_is(tmp_path, release, verdict, own):
    model, inputs = ("gqa-rotary", None) if own else defect("gqa-rotary")
    (case,) = ortstress.run(model, inputs=inputs, ort=release, time=10, out=tmp_path).cases
    assert case.verdict == verdict


@pytest.mark.slow
@pytest.mark.parametrize("seed", [2, 4, 5])
def test_an_if_returns_a_left_over_output_on_openvino(tmp_path, seed):
    settings = {"ep": "openvino", "ort": "1.24.1", "time": 5, "workarounds": False}
    (case,) = ortstress.run("control-if", seed=seed, out=tmp_path, **settings).cases
    assert (case.verdict, case.symptom) == ("serial-fault", "wrong-output")


@pytest.mark.slow
@pytest.mark.parametrize("release", ["1.22.0", "1.24.1"])
def test_a_failed_call_breaks_an_openvino_session(tmp_path, release):
    model, inputs = defect("openvino-failed-call")
    (case,) = ortstress.run(model, inputs=inputs, ep="openvino", ort=release, time=10, out=tmp_path).cases
    assert (case.verdict, case.finding.name) == ("serial-fault", "invalid-input")
    assert case.finding.failure.operator in (None, "OpenVINO-EP-subgraph")


@pytest.mark.slow
@needs_vulkan
@pytest.mark.parametrize("wheels", ["onnxruntime-webgpu==1.27.0", "onnxruntime==1.32.0 onnxruntime-ep-webgpu==0.4.0"])
def test_two_webgpu_sessions_crash(tmp_path, wheels):
    model, inputs = defect("webgpu-two-sessions")
    (case,) = ortstress.run(model, inputs=inputs, ep="webgpu", ort=wheels, time=20, out=tmp_path).cases
    assert (case.verdict, case.symptom) == ("race", "crash")


@pytest.mark.slow
@needs_vulkan
def test_a_shared_webgpu_session_says_why_its_calls_do_not_overlap(tmp_path):
    wheels = "onnxruntime==1.32.0 onnxruntime-ep-webgpu==0.4.0"
    (case,) = ortstress.run("matmul", ep="webgpu", ort=wheels, scenario="values", time=3, out=tmp_path).cases
    assert (case.verdict, "in turns" in case.reason) == ("inconclusive", True)


@pytest.mark.slow
@needs_vulkan
def test_a_binding_with_device_memory_does_not_outlive_its_session(tmp_path):
    settings = {"ep": "webgpu", "ort": "1.27.0", "scenario": "values", "time": 3}
    (case,) = ortstress.run("gqa-shared-cache", out=tmp_path, **settings).cases
    assert case.calls > 0
    assert case.verdict != "serial-fault"


@pytest.mark.slow
@pytest.mark.parametrize(("release", "verdict"), [("1.24.1", "race"), ("1.32.0", "clean")])
def test_the_race_in_the_packing_of_2_bit_weights_is_found_where_it_is(tmp_path, release, verdict):
    arguments = {"scenario": "interleave", "seed": 1, "workarounds": False, "out": tmp_path}
    (case,) = ortstress.run(op="MatMulNBits/2-bit-lookup-table", ort=release, **arguments).cases
    assert case.verdict == verdict, case.reason
    assert verdict == "clean" or case.finding.schedule.calls[0].opens
