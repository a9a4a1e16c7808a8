"""The hooks in ORT's Python API change nothing that a wrapper can see, and record what it asked for."""

import json
import subprocess
import sys

import pytest

import ortstress
from ortstress.search.wrappers import sessions
from ortstress.worker.subjects.code.recording import portable_options
from support import PLANTED_WRAPPERS, save_model

CUDA, TENSORRT = "CUDAExecutionProvider", "TensorrtExecutionProvider"


@pytest.fixture(scope="module")
def accounts(tmp_path_factory):
    folder = tmp_path_factory.mktemp("hooks")
    model = save_model(folder / "model.onnx", "g (float[n,2] x) => (float[n,2] y) { y = Neg(x) }")
    command = [sys.executable, PLANTED_WRAPPERS.with_name("ort_api.py"), model]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout.splitlines()[-1])


def test_every_method_answers_raises_and_lets_go_as_it_does_without_hooks(accounts):
    for without, hooked in zip(accounts["without"], accounts["with"], strict=True):
        assert hooked == without
        assert hooked[-1] == [True] * 4
    assert (accounts["faults"], accounts["misuse"]) == ([], {})
    assert (accounts["not called"], accounts["not hooked"]) == ([], [])


def test_every_feed_that_ort_took_is_recorded_with_the_sessions_options(accounts):
    options = {
        "intra_op_num_threads": "2",
        "session.disable_prepacking": "1",
        "free_dimension.n": "1",
        "free_dimension_denotation.DATA_BATCH": "1",
    }
    assert accounts["recorded"] == [{"options": options, "feeds": 11, "async": True}] * 2


@pytest.mark.parametrize(
    ("provider", "given", "recorded"),
    [
        (CUDA, {"use_ep_level_unified_stream": 1, "do_copy_in_default_stream": False}, None),
        (TENSORRT, {"trt_fp16_enable": True, "trt_auxiliary_streams": 2}, None),
        (CUDA, {"user_compute_stream": "94810", "has_user_compute_stream": 1}, {"use_ep_level_unified_stream": "1"}),
        (CUDA, {"gpu_external_alloc": "4096", "gpu_external_free": "8192"}, {"use_ep_level_unified_stream": "1"}),
        (TENSORRT, {"user_compute_stream": "94810", "device_id": 1}, {"device_id": "1"}),
    ],
)
def test_provider_options_are_recorded_as_they_were_given_but_for_addresses(provider, given, recorded):
    assert portable_options(provider, given) == (recorded or {key: str(value) for key, value in given.items()})


@pytest.mark.gpu_wheel
def test_a_cuda_session_is_tested_alone_with_the_wrappers_options(fake_gpu, project, monkeypatch):
    given = {"use_ep_level_unified_stream": "1", "do_copy_in_default_stream": "True"}
    (project / "gpu.py").write_text(
        "from app import *\n"
        "def make():\n"
        f"    session = ort.InferenceSession(MODEL, providers=[({CUDA!r}, {given!r})])\n"
        "    return lambda x: session.run(None, {'x': x})\n"
    )
    for name, value in fake_gpu.environment(echo=1).items():
        monkeypatch.setenv(name, value)
    asked, plan_jobs = [], sessions.plan_jobs
    monkeypatch.setattr(sessions, "plan_jobs", lambda *words: asked.append(words[-1]) or plan_jobs(*words))
    (case,) = ortstress.run("gpu.py:make", python=fake_gpu.python, time=2, seed=1).cases
    assert (case.ep, [settings.ep_option for settings in asked]) == ("cuda", [given])
    assert case.notes[-1].startswith(("model.onnx alone is clean", "model.onnx alone is inconclusive"))
