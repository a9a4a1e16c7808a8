"""What the authors of kernels and operators bring: a C library, a module, a provider, a model in memory."""

import subprocess

import onnx
import pytest

import ortstress
import planted
from ortstress.config.providers import find_provider, locate
from ortstress.protocol.replies import Installation
from ortstress.worker.ort.c_api import find_library
from real_models.miniatures import GRAPHS, build
from support import manifest_of, needs_interleaver, save_model

QUICK = {"scenario": "values", "time": 0.2, "seed": 1, "workarounds": False}


@needs_interleaver
def test_a_race_is_found_in_a_bare_c_library_and_its_bundle_shows_it(planted_library, tmp_path):
    (tmp_path / "build" / "Release").mkdir(parents=True)
    (tmp_path / "build" / "Release" / "libonnxruntime.so").symlink_to(find_library())
    settings = {**QUICK, "scenario": ["interleave", "iobinding"], "time": 60, "ort": str(tmp_path / "build")}
    result = ortstress.run(
        planted.write_model("two-word-cache", tmp_path), custom_ops=planted_library, out=tmp_path, **settings
    )
    (case,) = result.cases
    assert (case.verdict, case.location.startswith("two_word_cache"), result.environment.packages) == ("race", True, {})
    assert "bare C library" in case.scenarios[1].reason
    assert manifest_of(case.bundle)["reproduction"]["shown"] > 0


def test_a_module_can_ship_the_library(planted_library, tmp_path, monkeypatch):
    (tmp_path / "my_ops.py").write_text(f"def get_library_path(): return {str(planted_library)!r}")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    model = planted.write_model("shared-scratch-twin", tmp_path)
    assert ortstress.run(model, custom_ops="my_ops", out=tmp_path, **QUICK).cases[0].calls > 0
    with pytest.raises(ortstress.SetupError, match="No module named 'my_opz'"):
        ortstress.run(model, custom_ops="my_opz", out=tmp_path, **QUICK)


@pytest.mark.slow
def test_python_operators_are_registered_in_the_worker(tmp_path):
    (tmp_path / "ops.py").write_text(
        "from onnxruntime_extensions import onnx_op\n@onnx_op(op_type='Twice')\ndef twice(x): return 2 * x\n"
    )
    model = build("g (float[n, 8] x) => (float[n, 8] y) { y = ai.onnx.contrib.Twice(x) }", {})
    model.opset_import.append(onnx.helper.make_opsetid("ai.onnx.contrib", 1))
    settings = {**QUICK, "ort": "onnxruntime onnxruntime-extensions onnx", "custom_ops": tmp_path / "ops.py"}
    (case,) = ortstress.run(model, out=tmp_path, **settings).cases
    assert (case.calls > 0, case.finding) == (True, None)


def test_a_library_of_the_wrong_kind_is_named_as_that(tmp_path):
    (tmp_path / "empty.c").write_text("int nothing;")
    subprocess.run(["cc", "-shared", "-fPIC", "empty.c", "-o", "empty.so"], cwd=tmp_path, check=True)
    model = save_model(tmp_path / "m.onnx", "g (float[4] x) => (float[4] y) { y = Neg(x) }")
    complaints = {"ep": "no plugin provider", "custom_ops": "no function RegisterCustomOps", "ort": "ORT's C library"}
    for flag, words in complaints.items():
        with pytest.raises(ortstress.SetupError, match=words):
            ortstress.run(model, out=tmp_path, **{flag: str(tmp_path / "empty.so")}, **QUICK)


def test_any_provider_that_the_build_lists_can_be_named():
    installation = Installation("3.13", "Linux", "x86_64", "1.21", providers=("XnnpackExecutionProvider",))
    assert locate(find_provider("XNNPACK"), installation).ort_name == "XnnpackExecutionProvider"
    with pytest.raises(ortstress.SetupError, match=r"unknown provider\. Did you mean xnnpack"):
        locate(find_provider("xnpack"), installation)


def test_a_model_can_be_a_proto_or_bytes_and_nothing_else(tmp_path):
    model = build(*GRAPHS["dense"])
    cases = ortstress.run(model, model.SerializeToString(), out=tmp_path, **{**QUICK, "time": 2}).cases
    assert [(case.name, case.calls > 0) for case in cases] == [("in-memory-1.onnx", True), ("in-memory-2.onnx", True)]
    for wrong in (None, 3, [model], model.graph):
        with pytest.raises(ortstress.SetupError, match="A target cannot be a"):
            ortstress.run(wrong, out=tmp_path)
