"""Published wrappers with their real models. A plain pool of threads must agree with each verdict."""

import functools
import os
import subprocess
import sys

import pytest

from ortstress.runtime.interpreters import cache_folder
from support import ROOT, cli_json

pytestmark = pytest.mark.slow

FOLDER = ROOT / "tests" / "real_wrappers"
WITH_TORCH = ("torch==2.13.0", "onnxruntime", "silero-vad==6.3", "optimum-onnx==0.1.0")
WITH_YOLO = ("onnxruntime", "onnx", "ultralytics==8.4.190")
WITHOUT_TORCH = ("onnxruntime", "rapidocr==3.10.0", "fastembed==0.10.0", "piper-tts==1.8.0")


@functools.cache
def interpreter(requirements):
    name = {WITH_TORCH: "wrappers-torch", WITH_YOLO: "wrappers-yolo", WITHOUT_TORCH: "wrappers"}[requirements]
    folder = cache_folder() / "test-environments" / name
    python = folder / "bin" / "python"
    if not python.exists():
        subprocess.run([sys.executable, "-m", "venv", folder], check=True)
    subprocess.run([python, "-m", "pip", "install", "--quiet", *requirements], check=True)
    return python


def second_opinion(python, *words):
    """Whether plain threads get a wrong answer, an error or a crash."""
    environment = {**os.environ, "PYTHONDONTWRITEBYTECODE": "1"}
    done = subprocess.run(
        [python, "plain_threads.py", *words], cwd=FOLDER, capture_output=True, text=True, env=environment
    )
    print(done.stdout, done.stderr[-1500:])
    assert (
        done.returncode == 0 or "is wrong" in done.stdout or "run_with_iobinding" in done.stderr or done.returncode < 0
    )
    return done.returncode != 0


@pytest.mark.parametrize(
    ("requirements", "module", "make", "samples", "shared"),
    [
        (WITH_TORCH, "silero", "make", "samples", "self._state"),
        (WITH_TORCH, "bound_encoder", "make", "samples", "self._io_binding"),
        (WITH_TORCH, "bound_encoder", "make_unbound", "samples", None),
        (WITHOUT_TORCH, "embedding", "make", "samples", None),
        (WITHOUT_TORCH, "ocr", "make", "samples", None),
        (WITHOUT_TORCH, "ocr", "make", "samples_with_options", "engine.text_score"),
    ],
    ids=["silero-vad", "optimum-iobinding", "optimum", "fastembed", "rapidocr", "rapidocr-options"],
)
def test_the_verdict_is_that_of_plain_threads(requirements, module, make, samples, shared, tmp_path):
    python = interpreter(requirements)
    # A finding ends the run early, but each crash on the way costs another import of torch.
    time = "400s" if shared or module == "ocr" else "60s"
    words = [f"{module}.py:{make}", "--inputs", f"{module}.py:{samples}", "--python", python, "--time", time]
    (case,) = cli_json("run", *words, "--seed", 1, "--out", tmp_path, cwd=FOLDER)[1]["cases"]
    print(case["reason"], case["location"], case["first_failure_seconds"], case["notes"], case["workarounds"])
    assert (case["verdict"], case["blame"]) == (("race", "code") if shared else ("clean", None))
    assert case["stateful"] == (module == "silero")
    if shared:
        assert next(one for one in case["scenarios"] if one["failure"])["failure"]["shared_state"][0] == shared
    assert second_opinion(python, module, make, samples, "shared") == bool(shared)
    if case["stateful"]:
        assert "one object per stream" in case["notes"][0]
        assert not second_opinion(python, module, make, samples, "streams")


def test_a_voice_with_random_operators_is_compared_whole_as_one_shared_object(tmp_path):
    python = interpreter(WITHOUT_TORCH)
    words = ["speech.py:make", "--python", python, "--time", "400s", "--seed", 1, "--out", tmp_path]
    (case,) = cli_json("run", *words, cwd=FOLDER)[1]["cases"]
    assert (case["verdict"], case["stateful"], case["left_out"]) == ("clean", False, [])
    assert not second_opinion(python, "speech", "make_without_noise", "samples", "shared")


@pytest.mark.parametrize("samples", ["samples", "samples_with_options"])
def test_one_yolo_model_cannot_be_shared(samples, tmp_path, monkeypatch):
    python = interpreter(WITH_YOLO)
    monkeypatch.setenv("YOLO_CONFIG_DIR", str(tmp_path))
    subprocess.run([python, FOLDER / "detection.py"], cwd=tmp_path, check=True)
    words = ["detection.py:make", "--inputs", f"detection.py:{samples}", "--python", python, "--seed", 1]
    (case,) = cli_json("run", *words, "--out", tmp_path, cwd=FOLDER)[1]["cases"]
    assert (case["verdict"], case["blame"]) == ("race", "code")
    if samples == "samples":
        paused = subprocess.run([python, "-B", "paused_detection.py"], cwd=FOLDER, capture_output=True, text=True)
        assert "AttributeError" in paused.stdout
    else:
        assert second_opinion(python, "detection", "make", samples, "shared")
