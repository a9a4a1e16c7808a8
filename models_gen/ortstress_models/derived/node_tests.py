"""The node tests of the installed onnx package. They take seconds to generate, so they are cached on disk."""

from __future__ import annotations

import contextlib
import functools
import io
import tempfile
import warnings
import zipfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import platformdirs
from onnx import numpy_helper

from ortstress_models.values import Array


@dataclass(frozen=True)
class NodeTest:
    """One node with example values, keyed by the node's own input and output names."""

    node: onnx.NodeProto
    opset: int
    values: dict[str, Array]


class NodeTests:
    """A zip with one model per test, in which the example inputs and outputs are stored as initializers."""

    def __init__(self, cache_folder: Path) -> None:
        path = cache_folder / f"node-tests-onnx-{onnx.__version__}.zip"
        try:
            self._archive = zipfile.ZipFile(io.BytesIO(path.read_bytes()))
        except (OSError, zipfile.BadZipFile):
            content = _generate_archive()
            self._archive = zipfile.ZipFile(io.BytesIO(content))
            with contextlib.suppress(OSError):  # A read-only home costs time, nothing else.
                _write_atomically(path, content)
        self.names = frozenset(self._archive.namelist())

    def node(self, name: str) -> onnx.NodeProto:
        return onnx.load_from_string(self._archive.read(name)).graph.node[0]

    def load(self, name: str) -> NodeTest:
        model = onnx.load_from_string(self._archive.read(name))
        values = {tensor.name: numpy_helper.to_array(tensor) for tensor in model.graph.initializer}
        return NodeTest(model.graph.node[0], model.opset_import[0].version, values)


@functools.cache
def installed() -> NodeTests:
    return NodeTests(platformdirs.user_cache_path("ortstress"))


def _generate_archive() -> bytes:
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for case in _collect_cases():
            graph = case.model.graph
            inputs, outputs = case.data_sets[0]
            examples = [*inputs, *outputs]
            if len(graph.node) != 1 or not all(isinstance(value, np.ndarray | np.generic) for value in examples):
                continue
            model = onnx.ModelProto()
            model.CopyFrom(case.model)
            for info, value in zip([*graph.input, *graph.output], examples, strict=True):
                model.graph.initializer.append(numpy_helper.from_array(np.asarray(value), info.name))
            archive.writestr(case.name.removeprefix("test_"), model.SerializeToString())
    return buffer.getvalue()


def _collect_cases() -> list[Any]:
    from onnx.backend.test.case import node

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # The tests overflow and divide by zero on purpose.
        collect: Any = node.collect_testcases  # Its annotation varies between onnx releases; None means all.
        return list(collect(None))


def _write_atomically(path: Path, content: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=path.parent) as folder:
        draft = Path(folder, path.name)
        draft.write_bytes(content)
        draft.replace(path)
