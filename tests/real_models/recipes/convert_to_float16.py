# /// script
# dependencies = ["huggingface-hub", "onnx", "onnxruntime", "sympy"]
# ///
"""Usage: convert_to_float16.py REPOSITORY FILE OUTPUT_FOLDER"""

import sys
from pathlib import Path

import onnx
from huggingface_hub import hf_hub_download
from onnxruntime.transformers.onnx_model import OnnxModel

if __name__ == "__main__":
    repository, file, output = sys.argv[1:]
    model = OnnxModel(onnx.load(hf_hub_download(repository, file)))
    model.convert_float_to_float16(keep_io_types=False)  # So that the harness has half-precision outputs to compare.
    model.save_model_to_file(str(Path(output) / "model.onnx"))
