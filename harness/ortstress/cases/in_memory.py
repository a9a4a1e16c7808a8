"""Targets that are given to the API as objects: a model's bytes, a ``ModelProto``, or what makes a wrapper."""

from __future__ import annotations

import contextlib
import os
import tempfile
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import onnx

from ortstress.cases.graphs.walk import all_tensors
from ortstress.config.functions import word_for
from ortstress.errors import SetupError

Model = str | os.PathLike[str] | bytes | onnx.ModelProto | Callable[[], Callable[..., Any]]


@contextlib.contextmanager
def as_words(targets: Sequence[object]) -> Iterator[list[str]]:
    """Names and paths stay as they are, and a model becomes a file for as long as this lasts."""
    with tempfile.TemporaryDirectory(prefix="ortstress-") as folder:
        yield [_word(target, Path(folder, f"in-memory-{number}.onnx")) for number, target in enumerate(targets, 1)]


def _word(target: object, file: Path) -> str:
    if isinstance(target, str | os.PathLike):
        return os.fsdecode(target)
    if callable(target):
        return word_for(target)
    if isinstance(target, onnx.ModelProto):
        if any(tensor.data_location == onnx.TensorProto.EXTERNAL for tensor in all_tensors(target)):
            raise SetupError("This ModelProto keeps its weights in other files. Give the path of the model instead.")
        if target.ByteSize() > onnx.checker.MAXIMUM_PROTOBUF:
            raise SetupError("This ModelProto is larger than 2 GB. Save it with external data, and give its path.")
        target = target.SerializeToString()
    if not isinstance(target, bytes | bytearray | memoryview):
        raise SetupError(
            f"A target cannot be a {type(target).__name__}. Give each as an argument of its own: a path, a name from "
            "the catalogue, a ModelProto, or a model's bytes."
        )
    file.write_bytes(target)
    return str(file)
