"""The user's own code on the simulated device: each missing wait is named with its line, and each twin passes."""

import shutil

import pytest

import ortstress
from support import PLANTED_WRAPPERS, cli_json, needs_interleaver, save_model

pytestmark = [pytest.mark.gpu_wheel, needs_interleaver]

ON_CUDA = PLANTED_WRAPPERS.with_name("on_cuda.py")
slow = pytest.mark.slow


@pytest.fixture
def hunt(project, gpu_python, verdict_only):
    shutil.copy(ON_CUDA, project)
    save_model(project / "selecting.onnx", "g (float[n,64] x) => (int64[2,m] y) { r = Relu(x) y = NonZero(r) }")

    def hunt(*names):
        targets = (f"on_cuda.py:{name}" for name in names)
        settings = {"seed": 1, "scenario": "interleave", "workarounds": False}
        return ortstress.run(*targets, ep="cuda-sim", python=gpu_python, **settings).cases

    return hunt


@pytest.mark.parametrize(
    ("name", "verdict", "symptom"),
    [
        pytest.param("EarlyRead", "serial-fault", "unordered", marks=slow),
        pytest.param("EarlyHandOver", "serial-fault", "unordered", marks=slow),
        ("EarlyUnlock", "race", "unordered"),
        pytest.param("SharedBuffer", "race", "wrong-output", marks=slow),
        pytest.param("SharedStaging", "race", "wrong-output", marks=slow),
    ],
)
def test_a_fault_is_found_at_its_line_and_its_twin_is_clean(hunt, name, verdict, symptom):
    faulty, twin = hunt(name, f"{name}Twin")
    lines = ON_CUDA.read_text().splitlines()
    marked = next(number for number, line in enumerate(lines, 1) if line.endswith(f"# fault of {name}"))
    assert (faulty.verdict, faulty.symptom, faulty.blame) == (verdict, symptom, "code"), faulty.reason
    assert faulty.location == f"__call__ (on_cuda.py:{marked})"
    assert (twin.verdict, twin.suspects) == ("clean", ()), twin.reason
    assert all(case.simulated and case.ep == "cuda-sim" for case in (faulty, twin))


@slow
@pytest.mark.parametrize("name", ["plain", "reading_back"])
def test_code_that_acts_on_the_outputs_gets_true_ones(hunt, name):
    """Were they zeros, no answer would depend on its sample, and the case would be inconclusive."""
    (case,) = hunt(name)
    assert case.verdict == "clean", case.reason


@slow
def test_code_that_opens_no_cuda_session_is_not_called_simulated(project, gpu_python, verdict_only):
    (project / "on_cpu.py").write_text(
        "import onnxruntime as ort\n"
        "from on_cuda import samples\n"
        "def make():\n"
        "    session = ort.InferenceSession('model.onnx', providers=['CPUExecutionProvider'])\n"
        "    return lambda x: session.run(None, {'x': x})\n"
    )
    shutil.copy(ON_CUDA, project)
    (case,) = ortstress.run("on_cpu.py:make", ep="cuda-sim", python=gpu_python, seed=1, scenario="interleave").cases
    assert (case.verdict, case.ep, case.simulated) == ("clean", "cpu", False)
    assert any("--ep" in note for note in case.notes)


def test_a_missing_wait_is_found_in_code_that_runs_on_a_gpu(project, fake_gpu):
    shutil.copy(ON_CUDA, project)
    words = ["on_cuda.py:EarlyUnlock", "on_cuda.py:EarlyUnlockTwin", "--python", fake_gpu.python, "--seed", 1]
    _, result = cli_json("run", *words, "--no-workarounds", cwd=project, env=fake_gpu.environment(echo=1))
    faulty, twin = result["cases"]
    assert (faulty["verdict"], faulty["symptom"]) == ("race", "unordered")
    assert (faulty["ep"], faulty["simulated"]) == ("cuda", True)
    assert (twin["symptom"], twin["simulated"]) == (None, False)
    assert any(note.startswith("no wait is missing") for note in twin["notes"])


@slow
def test_code_on_a_gpu_can_share_a_run_with_operators(project, fake_gpu):
    shutil.copy(ON_CUDA, project)
    words = ["on_cuda.py:EarlyUnlockTwin", "--op", "Neg/opset-13", "--python", fake_gpu.python, "--scenario", "values"]
    _, result = cli_json("run", *words, cwd=project, env=fake_gpu.environment(echo=1))
    assert [case["name"] for case in result["cases"]] == ["on_cuda.py:EarlyUnlockTwin", "Neg/opset-13"]
