"""A small builder in which declaring an input also says how to feed it."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import onnx
from numpy.typing import ArrayLike, DTypeLike
from onnx import helper, numpy_helper

from ortstress_models.coverage import all_nodes
from ortstress_models.dims import Shape, concrete, symbolic
from ortstress_models.entry import TYPICAL_SIZE, BuiltModel, Feed
from ortstress_models.values import NORMAL, Array, Draw, Values, normal

MICROSOFT = "com.microsoft"
ML = "ai.onnx.ml"
#: Old enough for every ORT release that the harness drives, and for every provider's kernels.
DEFAULT_OPSET = 13
#: Operators that join the parts of any graph. They are a model's subject only when it has no other.
_JOINING = {
    *("Add", "Sub", "Mul", "Div", "Neg", "Cast", "Identity", "Reshape", "Squeeze", "Unsqueeze", "Transpose", "Shape"),
    *("Concat", "Split", "Slice", "Gather", "Tile", "Expand", "Clip", "Relu", "Tanh", "Constant"),
}
_DOMAIN_VERSIONS = {MICROSOFT: 1, ML: 2}


class Graph:
    """Values are their names; "" leaves out an optional input. ``dtype`` is the default for inputs and weights."""

    def __init__(self, name: str, seed: int, *, opset: int = DEFAULT_OPSET, dtype: DTypeLike = np.float32) -> None:
        self.name = name
        self.opset = opset
        self.dtype = np.dtype(dtype)
        self.rng = np.random.default_rng(seed)
        self._numbers = itertools.count()
        self._nodes: list[onnx.NodeProto] = []
        self._initializers: list[onnx.TensorProto] = []
        self._inputs: list[onnx.ValueInfoProto] = []
        self._outputs: list[onnx.ValueInfoProto] = []
        self._feeds: dict[str, Callable[[np.random.Generator, int], Any]] = {}
        self._in_place: dict[str, str] = {}
        #: The operators that the model is about, where they are not simply all but the joining ones.
        self.subject: Sequence[str] = ()
        #: Operators that only set the stage.
        self.scaffolding: set[str] = set()

    def input(self, name: str, shape: Shape, values: Values = NORMAL, dtype: DTypeLike | None = None) -> str:
        self._inputs.append(self._info(name, symbolic(shape), dtype))
        self._feeds[name] = _drawer(shape, values, self._or_default(dtype))
        return name

    def sequence_input(self, name: str, count: int, shape: Shape) -> str:
        element = helper.np_dtype_to_tensor_dtype(self.dtype)
        self._inputs.append(helper.make_tensor_sequence_value_info(name, element, symbolic(shape)))
        draw = _drawer(shape, NORMAL, self.dtype)
        self._feeds[name] = lambda rng, size: [draw(rng, size) for _ in range(count)]
        return name

    def parameter(self, rank: int, dtype: DTypeLike | None = None) -> str:
        """An input of a subgraph: its operator feeds it."""
        name = self._fresh("parameter")
        self._inputs.append(self._info(name, [None] * rank, dtype))
        return name

    def constant(self, value: ArrayLike, dtype: DTypeLike | None = None) -> str:
        name = self._fresh("constant")
        self._initializers.append(numpy_helper.from_array(np.asarray(value, self._or_default(dtype)), name))
        return name

    def ints(self, value: ArrayLike) -> str:
        return self.constant(value, np.int64)

    def weight(self, shape: Sequence[int], values: Values = NORMAL, dtype: DTypeLike | None = None) -> str:
        return self.constant(values(Draw(self.rng, tuple(shape), TYPICAL_SIZE)), dtype)

    def matrix(self, rows: int, columns: int) -> str:
        """A weight that keeps the variance of what is multiplied by it."""
        return self.weight([rows, columns], normal(rows**-0.5))

    def op(self, op_type: str, *inputs: str, **attributes: Any) -> str:
        """Add a node with one output. ``op_type`` may start with a domain, as in ``com.microsoft.Gelu``."""
        return self.multi(op_type, 1, *inputs, **attributes)[0]

    def ms(self, op_type: str, *inputs: str, **attributes: Any) -> str:
        return self.op(f"{MICROSOFT}.{op_type}", *inputs, **attributes)

    def multi(self, op_type: str, count: int, *inputs: str, **attributes: Any) -> list[str]:
        """Add a node with ``count`` outputs."""
        domain, _, op_type = op_type.rpartition(".")
        name = self._fresh(op_type)
        outputs = [f"{name}_out{index}" for index in range(count)]
        self._nodes.append(helper.make_node(op_type, inputs, outputs, name, domain=domain, **attributes))
        return outputs

    def cast(self, value: str, dtype: DTypeLike) -> str:
        return self.op("Cast", value, to=helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))

    def total(self, values: Sequence[str]) -> str:
        return functools.reduce(lambda left, right: self.op("Add", left, right), values)

    def output(
        self, value: str, rank: int, dtype: DTypeLike | None = None, *, name: str = "", onto: str | None = None
    ) -> None:
        """Make a node's output an output of the graph. ``onto`` names the input whose buffer it must share."""
        name = name or value
        self._rename(value, name)
        self._outputs.append(self._info(name, [None] * rank, dtype))
        if onto is not None:
            self._in_place[name] = onto

    def container_output(self, value: str, kind: onnx.TypeProto, *, name: str) -> None:
        """An output that is not a tensor: a sequence, or a sequence of maps."""
        self._rename(value, name)
        self._outputs.append(helper.make_value_info(name, kind))

    def subgraph(self) -> Graph:
        """A body for If, Loop or Scan. It may use this graph's values."""
        body = Graph(self._fresh("body"), 0, opset=self.opset, dtype=self.dtype)
        body.rng, body._numbers = self.rng, self._numbers
        return body

    def proto(self) -> onnx.GraphProto:
        return helper.make_graph(self._nodes, self.name, self._inputs, self._outputs, self._initializers)

    def build(self) -> BuiltModel:
        domains = sorted({node.domain for node in all_nodes(self._nodes)} - {""})
        versions = {"": self.opset} | {domain: _DOMAIN_VERSIONS[domain] for domain in domains}
        opsets = [helper.make_opsetid(domain, version) for domain, version in versions.items()]
        model = helper.make_model(
            self.proto(),
            opset_imports=opsets,
            ir_version=helper.find_min_ir_version_for(opsets, ignore_unknown=True),
            producer_name="ortstress",
        )
        feeds = self._feeds

        def make_feed(rng: np.random.Generator, size: int) -> Feed:
            return {name: draw(rng, size) for name, draw in feeds.items()}

        operators = {node.op_type for node in all_nodes(self._nodes)} - self.scaffolding
        subject = tuple(self.subject or sorted(operators - _JOINING or operators))
        return BuiltModel(model, make_feed, self._in_place, subject, drawers=feeds)

    def _fresh(self, stem: str) -> str:
        return f"{stem}_{next(self._numbers)}"

    def _or_default(self, dtype: DTypeLike | None) -> np.dtype[Any]:
        return self.dtype if dtype is None else np.dtype(dtype)

    def _info(self, name: str, shape: Sequence[int | str | None], dtype: DTypeLike | None) -> onnx.ValueInfoProto:
        return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(self._or_default(dtype)), shape)

    def _rename(self, old: str, new: str) -> None:
        for node in all_nodes(self._nodes):
            for names in (node.input, node.output):
                if old in names:
                    names[:] = [new if name == old else name for name in names]


def _drawer(shape: Shape, values: Values, dtype: np.dtype[Any]) -> Callable[[np.random.Generator, int], Array]:
    return lambda rng, size: np.asarray(values(Draw(rng, concrete(shape, size), size)), dtype, order="C")
