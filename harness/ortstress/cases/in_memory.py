"""Targets that are given to the API as objects: a model's bytes, a ``ModelProto``, or what makes a wrapper."""

from __future__ import annotations

import contextlib
import os
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import onnx

from ortstress.cases.graphs.walk import all_tensors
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
        return _function_word(target)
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


def _function_word(make: object) -> str:
    """A worker is another process, and finds the function by its name."""
    name, module = getattr(make, "__qualname__", "<an object>"), sys.modules.get(getattr(make, "__module__", ""))
    file = getattr(module, "__file__", None)
    if "<" in name or module is None or not file:
        raise SetupError(
            f"A worker cannot import {name}. Give a function or class at the top level of a file, which takes no "
            "arguments and returns what your threads call."
        )
    return f"{module.__name__ if 'site-packages' in file else file}:{name}"
