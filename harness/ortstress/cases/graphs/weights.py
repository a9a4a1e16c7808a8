"""A model's weights as plain arrays, for sessions that share them."""

from __future__ import annotations

from pathlib import Path

import onnx

from ortstress.worker.values.feed_files import save_arrays

#: Smaller ones are shapes and scalars, which the optimiser folds away.
_SMALLEST_SHARED = 256


def export_weights(model: str, destination: Path) -> None:
    arrays = (
        (tensor.name, onnx.numpy_helper.to_array(tensor)) for tensor in onnx.load(model, "protobuf").graph.initializer
    )
    save_arrays(
        destination,
        {
            name: array
            for name, array in arrays
            if array.dtype.isbuiltin == 1 and array.dtype.kind in "fiu" and array.size >= _SMALLEST_SHARED
        },
    )
