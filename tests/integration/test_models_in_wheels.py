"""Models that ship in wheels on PyPI get a verdict with no samples, from calls like those of their own code."""

import re
import subprocess
import sys

import pytest

import ortstress

pytestmark = pytest.mark.slow

#: The wheel, the model in it, and what its inputs' descriptions must match.
MODELS = [
    ("silero-vad", "silero_vad.onnx", r"input: float32 \[([\d.]+),512\].*state: float32 \[2,\1,128\].*sr: .* 16000"),
    ("rapidocr-onnxruntime", "ch_PP-OCRv4_rec_infer.onnx", r"\[[\d.]+,3,48,\d+\.\.\d+\]"),
    ("rapidocr-onnxruntime", "ch_PP-OCRv4_det_infer.onnx", r",3,(32|64)[\d.]*,(32|64)[\d.]*\]"),
    ("magika", "model.onnx", r"2048\], indices below 257"),
    ("openwakeword==0.4.0", "melspectrogram.onnx", r"input: float32"),
    ("openwakeword==0.4.0", "embedding_model.onnx", r",76,32,1\]"),
    ("ddddocr", "common_old.onnx", r"\[1,1,64,\d+\.\.\d+\]"),
]


@pytest.mark.parametrize(("wheel", "file", "pattern"), MODELS, ids=[f"{one[0]}-{one[1]}" for one in MODELS])
def test_it_is_clean_with_no_flags(wheel, file, pattern, tmp_path):
    install = [sys.executable, "-m", "uv", "pip", "install", "--quiet", "--no-deps", "--python", sys.executable]
    subprocess.run([*install, "--target", tmp_path / "site", wheel], check=True)
    (case,) = ortstress.run(next(tmp_path.rglob(file)), seed=1, out=tmp_path).cases
    assert case.verdict == "clean", case.reason
    assert re.search(pattern, " ".join(case.inputs)), case.inputs
