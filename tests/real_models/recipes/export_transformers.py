# /// script
# dependencies = ["optimum-onnx[onnxruntime]", "torch==2.13.0"]
# ///
"""Usage: export_transformers.py REPOSITORY TASK OUTPUT_FOLDER"""

import sys

from optimum.exporters.onnx import main_export

if __name__ == "__main__":
    repository, task, output = sys.argv[1:]
    main_export(repository, output, task=task)
