"""Stands in for the onnxruntime package, where there is only ORT's C library."""
