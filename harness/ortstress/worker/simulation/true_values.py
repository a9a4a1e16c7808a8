"""The values that the host reads back in mid-call, such as shapes and conditions, as the CPU provider computes them."""

from __future__ import annotations

import contextlib
import ctypes
import tempfile
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from ortstress.protocol.plan import SessionSpec
from ortstress.worker.devices import simulator
from ortstress.worker.ort.sessions import create_session, open_in_python
from ortstress.worker.simulation.onnx_wire import Node, nodes_in, with_outputs
from ortstress.worker.values.feed_files import Feed

#: ORT puts this node wherever a tensor goes from the device to a node on the CPU.
_COPY = "MemcpyToHost"
#: These read back how many elements they have selected, which is the size of their output along one axis.
_COUNTS: dict[str, Callable[[Any], int]] = {"NonZero": lambda output: output.shape[-1]}
_COUNT_BYTES = (4, 8)
_latest: dict[str, Witness | None] = {}
_SOURCE = ctypes.CFUNCTYPE(None, ctypes.c_uint64, ctypes.c_void_p, ctypes.c_size_t)


@dataclass(frozen=True)
class ReadBack:
    node: str
    operator: str
    tensor: str


@dataclass(frozen=True)
class Download:
    read_back: ReadBack
    value: Any

    def as_bytes(self, size: int) -> bytes | None:
        """None if a download of this size is another one."""
        if self.read_back.operator == _COPY:
            return bytes(self.value.tobytes()) if self.value.nbytes == size else None
        return _COUNTS[self.read_back.operator](self.value).to_bytes(size, "little") if size in _COUNT_BYTES else None


class Witness:
    """The model on the CPU provider, with the tensors that are read back on the device as its outputs."""

    def __init__(self, spec: SessionSpec) -> None:
        model = Path(spec.model)
        content = model.read_bytes()
        known = {name for node in nodes_in(content) for name in node.outputs}
        with tempfile.TemporaryDirectory(dir=".") as folder:
            placed = Path(folder, "placed.onnx")
            create_session(spec.with_options(optimized_model_filepath=str(placed), log_severity_level="3"))
            self._read_back = list(_read_backs(list(nodes_in(placed.read_bytes())), known))
        options = {
            "session.model_external_initializers_file_folder_path": str(model.parent),
            "graph_optimization_level": "ORT_DISABLE_ALL",
            "log_severity_level": "4",
        }
        on_cpu = SessionSpec(spec.model, options=options, custom_ops=spec.custom_ops).without_ort_threads()
        exposed = with_outputs(content, [one.tensor for one in self._read_back])
        self._session = open_in_python(on_cpu, exposed, on_cpu.ort_options)

    def downloads(self, feed: Feed) -> list[Download]:
        """In the order of the nodes. An empty tensor is not copied."""
        names = list(dict.fromkeys(one.tensor for one in self._read_back))
        values = dict(zip(names, self._session.run(names, feed))) if names else {}
        found = [Download(one, values[one.tensor]) for one in self._read_back]
        return [one for one in found if one.read_back.operator != _COPY or np.size(one.value)]


def witness_for(spec: SessionSpec) -> Witness | None:
    """None when the CPU provider cannot load the model."""
    key = repr((spec, Path(spec.model).stat().st_mtime_ns))
    if key not in _latest:
        _latest.clear()
        _latest[key] = None
        with contextlib.suppress(Exception):
            _latest[key] = Witness(spec)
    return _latest[key]


@contextlib.contextmanager
def supplying(
    downloads: list[Download], *, is_rehearsed: bool = True
) -> Iterator[list[tuple[ReadBack | None, int, bytes]]]:
    """Give the device each value as its turn comes. For every download, it lists whose value it got, and its digest.

    With no rehearsal the device knows of no kernel's writes, so a count would be some earlier upload: a size of
    gigabytes. One that has no true value is then 0.
    """
    waiting, given = deque(downloads), []

    def supply(digest: int, to: int, size: int) -> None:
        value = waiting[0].as_bytes(size) if waiting else None
        if value is not None:
            ctypes.memmove(to, value, size)
        elif size in _COUNT_BYTES and not is_rehearsed:
            ctypes.memset(to, 0, size)
        given.append((None if value is None else waiting.popleft().read_back, digest, value or b""))

    source = _SOURCE(supply)
    simulator.library().device_ask_for_values(source)
    try:
        yield given
    finally:
        simulator.library().device_ask_for_values(None)


def _read_backs(placed: list[Node], known: set[str]) -> Iterator[ReadBack]:
    """A copy renames its tensor on one side, and the other name is the model's own."""
    copied_to = {node.inputs[0]: node.outputs[0] for node in placed if node.operator == _COPY}
    for node in (one for one in placed if one.operator == _COPY or one.operator in _COUNTS):
        names = (node.outputs[0], node.inputs[0] if node.operator == _COPY else copied_to.get(node.outputs[0]))
        if tensor := next((name for name in names if name in known), None):
            yield ReadBack(node.name, node.operator, tensor)
