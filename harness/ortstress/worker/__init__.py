"""The only code that loads ONNX Runtime. It needs Python 3.9, numpy and onnxruntime, and nothing else."""
