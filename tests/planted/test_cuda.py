"""Planted CUDA operators on the simulated device: each fault is caught, and each correct twin passes."""

import onnx
import pytest

import ortstress
from planted.library import build_cuda_library
from support import cli_json, needs_interleaver

pytestmark = [pytest.mark.gpu_wheel, needs_interleaver]

FAULTS = {
    "SharedDescriptor": ("race", "error"),
    "LockedScratch": ("race", "unordered"),
    "OverlappingSlots": ("race", "unordered"),
    "ReusedStaging": ("race", "unordered"),
    "SharedNumber": ("race", "wrong-output"),
    "SharedPointer": ("race", "wrong-output"),
    "DefaultStream": ("serial-fault", "unordered"),
    "UnjoinedStream": ("serial-fault", "unordered"),
}


def write_model(operator, fixed, folder):
    text = f"""<ir_version: 8, opset_import: ["" : 17, "planted" : 1]>
    g (float[n,64] x) => (float[n,64] y) {{
        a = Neg(x)
        b = planted.{operator}<fixed = {fixed}>(a)
        y = Abs(b)
    }}"""
    path = folder / f"{operator}{'-twin' * fixed}.onnx"
    onnx.save(onnx.parser.parse_model(text), path)
    return path


@pytest.fixture(scope="module")
def cases(gpu_python, tmp_path_factory):
    """One run for all, as each would spend most of its time on starting."""
    folder = tmp_path_factory.mktemp("planted-cuda")
    subjects = [*((name, fixed) for name in FAULTS for fixed in (0, 1)), ("UnknownLibrary", 0)]
    models = [write_model(operator, fixed, folder) for operator, fixed in subjects]
    settings = {"scenario": "interleave", "shape": "x=2..9,64", "time": "10m", "seed": 1, "workarounds": False}
    result = ortstress.run(
        *models, ep="cuda-sim", python=gpu_python, custom_ops=build_cuda_library(folder), out=folder, **settings
    )
    return {case.name.removesuffix(".onnx"): case for case in result.cases}


@pytest.mark.parametrize("operator", FAULTS)
def test_a_fault_is_caught_at_its_operator_and_its_twin_is_clean(cases, operator):
    faulty, twin = cases[operator], cases[f"{operator}-twin"]
    assert (faulty.verdict, faulty.symptom, faulty.operator) == (*FAULTS[operator], operator), faulty.reason
    assert (twin.verdict, twin.suspects) == ("clean", ()), twin.reason
    assert twin.switch_points.tried == twin.switch_points.total
    assert any("3 of 3 runs" in note or "2 of 2 runs" in note or "1 of 1 runs" in note for note in faulty.notes)


def test_descriptors_that_disagree_give_cudnns_own_status(cases):
    assert "CUDNN_STATUS_BAD_PARAM" in cases["SharedDescriptor"].finding.failure.message


def test_the_host_is_named_where_it_overwrites_a_pending_upload(cases):
    upload, host = cases["ReusedStaging"].finding.failure.device_steps
    assert (upload.name, upload.memory, host.stream, host.writes) == ("an upload", "pinned", "the host", True)


def test_a_function_that_is_not_modelled_is_named_and_nothing_is_claimed(cases):
    case = cases["UnknownLibrary"]
    assert (case.verdict, "does not model: cusparseCreate" in case.reason) == ("inconclusive", True)


def test_a_missing_wait_is_a_finding_on_a_gpu_that_is_always_in_time(fake_gpu, tmp_path):
    without_cusparse = "-DcusparseCreate=cublasCreate_v2"
    library = build_cuda_library(tmp_path, without_cusparse, fake_gpu.folder / "libcudart.so.13")
    words = [write_model("UnjoinedStream", 0, tmp_path), "--custom-ops", library, "--shape", "x=2..9,64"]
    words += ["--ep", "cuda", "--python", fake_gpu.python, "--seed", 1, "--time", "0.1s", "--no-workarounds"]
    (case,) = cli_json("run", *words, cwd=tmp_path, env=fake_gpu.environment(echo=1))[1]["cases"]
    assert (case["verdict"], case["symptom"], case["simulated"]) == ("serial-fault", "unordered", True), case["reason"]
