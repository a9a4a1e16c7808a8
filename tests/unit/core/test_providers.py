from pathlib import Path

import pytest

from ortstress.config.providers import PROVIDERS, find_provider, locate
from ortstress.config.scenarios import SCENARIOS
from ortstress.errors import SetupError
from ortstress.protocol.plan import Feeds, Plan, SessionSpec
from ortstress.protocol.replies import Installation
from ortstress.protocol.schedules import Schedule
from ortstress.runtime.interpreters import requirements_for
from ortstress.search.plans import hammered


@pytest.mark.parametrize(
    ("asked", "ort_name"),
    [
        ("CUDA", "CUDAExecutionProvider"),
        ("DmlExecutionProvider", "DmlExecutionProvider"),
        ("directml", "DmlExecutionProvider"),
        ("QNNExecutionProvider", "QNNExecutionProvider"),
    ],
)
def test_a_provider_goes_by_short_or_full_name(asked, ort_name):
    assert find_provider(asked).ort_name == ort_name


def test_a_misspelt_provider_gets_a_suggestion():
    with pytest.raises(SetupError, match="Did you mean cuda"):
        locate(find_provider("cudaa"), Installation("3.11", "Linux", "x86_64"))


def test_what_ort_does_not_allow_is_forbidden():
    shared, own = SCENARIOS["values"], SCENARIOS["per-thread"]
    assert "not allowed" in PROVIDERS["dml"].forbids(shared, {})
    assert PROVIDERS["dml"].forbids(own, {}) is None
    assert PROVIDERS["dml"].forbids(SCENARIOS["locked"], {}) is None
    assert "CUDA graphs" in PROVIDERS["cuda"].forbids(shared, {"enable_cuda_graph": "1"})
    assert PROVIDERS["cuda"].forbids(shared, {"enable_cuda_graph": "0"}) is None


def test_tensorrt_gets_a_profile_that_spans_the_inputs():
    options = PROVIDERS["tensorrt"].options_for({"x": [(1, 3, 8), (2, 3, 4), (4, 3, 16)]}, Path("cache"))
    assert [options[f"trt_profile_{end}_shapes"] for end in ("min", "opt", "max")] == ["x:1x3x4", "x:2x3x4", "x:4x3x16"]
    assert options["trt_engine_cache_path"] == "cache"


@pytest.mark.parametrize(
    ("spec", "requirements"),
    [
        ("1.19.2", ["onnxruntime-gpu==1.19.2"]),
        ("1.18.0", ["onnxruntime-gpu==1.18.0", "numpy<2"]),
        ("latest", ["onnxruntime-gpu"]),
        ("onnxruntime-openvino == 1.24.1", ["onnxruntime-openvino==1.24.1"]),
        ("onnxruntime-ep-webgpu==0.4.0", ["onnxruntime-ep-webgpu==0.4.0", "onnxruntime"]),
    ],
)
def test_an_ort_spec_becomes_requirements(spec, requirements):
    assert requirements_for(spec, "onnxruntime-gpu") == requirements


@pytest.mark.parametrize("spec", ["--index-url=x", "1.19 ;;", "missing.whl"])
def test_a_bad_ort_spec_is_refused(spec):
    with pytest.raises(SetupError, match="--ort"):
        requirements_for(spec, "onnxruntime")


@pytest.mark.parametrize(("second", "inputs"), [(1, "values"), (2, "shapes")])
def test_a_schedule_is_hammered_with_one_shape_if_its_calls_had_one(second, inputs):
    plan = Plan(SCENARIOS["interleave"], SessionSpec("model.onnx"), 4, schedule=Schedule.of_two((), 0, second))
    assert hammered(plan, Feeds(("a", "b", "c"), values=(0, 1), shapes=(0, 2))).scenario.inputs == inputs
