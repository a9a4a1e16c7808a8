"""What a graph reveals about the values and sizes that its inputs must have."""

from __future__ import annotations

import contextlib
import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

import numpy as np
import onnx
import onnx.inliner

from ortstress.cases.graphs.agreement import agreeing_axes
from ortstress.cases.graphs.flow import Axis, Flow, Use
from ortstress.cases.graphs.vocabulary import words_of
from ortstress.cases.graphs.walk import all_nodes, attribute

RoleKind = Literal["index", "scatter-index", "mask", "length", "last-position", "total-length", "setting"]
Dims = tuple[int | str | None, ...]

#: (operator, position of the indices) to the position of the table that they index.
_TABLES = {
    **{(name, 1): 0 for name in ("Gather", "GatherElements", "GatherND", "GatherBlockQuantized")},
    **{(name, 1): 0 for name in ("ScatterElements", "ScatterND", "ArrayFeatureExtractor")},
    **{(name, 0): 2 for name in ("EmbedLayerNormalization", "QEmbedLayerNormalization")},
    **{(name, 1): 4 for name in ("EmbedLayerNormalization", "QEmbedLayerNormalization")},
    ("EmbedLayerNormalization", 8): 3,
    ("RotaryEmbedding", 1): 2,
    ("RotaryEmbedding", 3): 1,
}
_RECURRENT = ("LSTM", "GRU", "RNN", "DynamicQuantizeLSTM", "ReverseSequence")
_BY_POSITION: dict[tuple[str, int], RoleKind] = {
    **{(name, 4): "length" for name in ("LSTM", "GRU", "RNN", "DynamicQuantizeLSTM")},
    ("ReverseSequence", 1): "length",
    ("Range", 1): "length",
    ("Less", 1): "length",
    ("GroupQueryAttention", 5): "last-position",
    ("GroupQueryAttention", 6): "total-length",
    ("EmbedLayerNormalization", 7): "mask",
    ("Attention", 3): "mask",
    ("MultiHeadAttention", 4): "mask",
}
_CACHES = {
    *(("GroupQueryAttention", at) for at in (3, 4)),
    *(("MultiHeadAttention", at) for at in (6, 7)),
    *(("Attention", at) for at in (4, 5)),
}
_ROTARY_TABLE = 7
#: Inlining copies the model.
_LARGEST_TO_INLINE = 256 << 20
_FLOATS = (onnx.TensorProto.FLOAT, onnx.TensorProto.DOUBLE, onnx.TensorProto.FLOAT16)
_SCATTERS = ("ScatterND", "ScatterElements", "Scatter")
#: Where a value decides how large a tensor is, or how long a loop runs.
_SIZES = {
    *(("Range", at) for at in range(3)),
    *(
        (name, 1)
        for name in ("Expand", "Tile", "Pad", "Reshape", "OneHot", "Loop", "DFT", "Upsample", "RoiAlign", "MaxRoiPool")
    ),
    *(("ConstantOfShape", 0), ("Loop", 0), ("Loop", 2), ("Resize", 2), ("Resize", 3)),
}
#: Guesses reach the numbers up to this anyway, and graphs compare sizes with them for other reasons.
_LARGEST_GUESS = 9
_CHANNEL_WEIGHTS = {"Conv": 1, "FusedConv": 1, "ConvInteger": 1, "QLinearConv": 3}


@dataclass(frozen=True)
class Role:
    kind: RoleKind
    #: For indices and lengths: the size of their axis, or the input and axis that give it, or None when unknown.
    #: For a setting: its value.
    limit: int | Axis | None = None
    #: Indices start here, and stay this far below an input's size, as the model shifts them before it uses them.
    least: int = 0
    margin: int = 0


@dataclass
class Hints:
    roles: dict[str, Role] = field(default_factory=dict)
    #: (input, axis) to the size that a weight demands there; the axis may count from the end.
    sizes: dict[tuple[str, int], int] = field(default_factory=dict)
    #: The number that an axis's size should be a multiple of. Axis -1 stands for all of an input that has no rank.
    strides: dict[Axis, int] = field(default_factory=dict)
    #: An axis without a name, to the one whose size it must have.
    follows: dict[Axis, Axis] = field(default_factory=dict)
    #: The tensors that must hold no index twice, and the axis along which; None where whole rows are indices.
    scatter_indices: dict[str, int | None] = field(default_factory=dict)
    #: The inputs that those are computed from, by whatever way.
    scattering: set[str] = field(default_factory=set)
    #: Inputs whose values decide how much work a call is.
    sizing: set[str] = field(default_factory=set)
    #: By input: the centre and spread of each feature, where trees or a scaler show them.
    features: dict[str, dict[int, tuple[float, float]]] = field(default_factory=dict)
    vocabulary: list[str] = field(default_factory=list)
    integer_keys: list[int] = field(default_factory=list)
    #: The model splits its strings into words.
    tokenises: bool = False
    #: Sizes that occur in the weights, for a free dimension that in truth allows only one.
    weight_sizes: list[int] = field(default_factory=list)
    #: Dimensions that ORT does not report: of the tensors in a sequence, and of inputs that declare no rank.
    dims: dict[str, Dims] = field(default_factory=dict)
    #: A kernel takes a mask's sum for a position in its cache, unchecked, so padding could send it out of bounds.
    counts_mask: bool = False
    #: Inputs that an attention operator takes for its cache.
    caches: set[str] = field(default_factory=set)
    #: The positions that rotary tables have rows for. Older releases read past their end.
    positions: int | None = None


def read_hints(model: onnx.ModelProto) -> Hints:
    nodes = model.graph.node  # Only these can be given more outputs.
    if model.functions and model.ByteSize() < _LARGEST_TO_INLINE:
        with contextlib.suppress(RuntimeError, onnx.checker.ValidationError):
            model = onnx.inliner.inline_local_functions(model)
    flow = Flow(model.graph)
    hints = Hints(strides=flow.strides, follows=agreeing_axes(model, flow), **words_of(model))
    reader = _Reader(flow)
    for name in flow.inputs:
        uses = flow.uses[name]
        hints.dims[name] = reader.dims(name)
        if any(use.slot in _CACHES and use.link.in_place for use in uses):
            hints.caches.add(name)
        if any(use.slot in _SIZES for use in uses):
            hints.sizing.add(name)
        if any(use.position == 1 and _overwrites(use.node) for use in uses):
            hints.scattering.add(name)
        if role := reader.role(name):
            hints.roles[name] = role
        hints.sizes.update(reader.demanded_sizes(name))
        hints.features[name] = _features([use for use in uses if use.link.in_place and use.link.unchanged])
    for node in all_nodes(model.graph.node):
        hints.counts_mask |= node.op_type in ("GroupQueryAttention", "SparseAttention")
        if node.op_type == "GroupQueryAttention" and len(node.input) > _ROTARY_TABLE:
            hints.positions = next(iter(reader.shape_of(node.input[_ROTARY_TABLE])), hints.positions)
    hints.scatter_indices = {
        node.input[1]: None if node.op_type == "ScatterND" else attribute(node, "axis", 0)
        for node in nodes
        if _overwrites(node) and flow.reaches(node.input[1])
    }
    hints.weight_sizes = sorted({size for tensor in flow.constants.values() for size in tensor.dims}, reverse=True)
    return hints


class _Reader:
    def __init__(self, flow: Flow) -> None:
        self._flow = flow

    def shape_of(self, constant: str) -> tuple[int, ...]:
        tensor = self._flow.constants.get(self._flow.origin(constant))
        return () if tensor is None else tuple(tensor.dims)

    def role(self, name: str) -> Role | None:
        flow = self._flow
        is_float = flow.inputs[name].type.tensor_type.elem_type in _FLOATS
        # A float that is scaled before it becomes an index is data, such as a coordinate.
        uses = [use for use in flow.uses[name] if use.link.plain and (use.link.scale == 1 or not is_float)]
        distinct = any(use.position == 1 and _overwrites(use.node) for use in uses)
        ranges = [found for use in uses if use.link.scale and (found := self._index_range(use))]
        if ranges or distinct:
            kind: RoleKind = "scatter-index" if distinct else "index"
            fixed = [one.limit for one in ranges if isinstance(one.limit, int)]
            if fixed:
                return Role(kind, min(fixed), max(one.least for one in ranges))
            return replace(ranges[0], kind=kind) if ranges else Role(kind)
        uses = [use for use in uses if use.link.unchanged]
        kinds = [_BY_POSITION[use.slot] for use in uses if use.slot in _BY_POSITION]
        if kinds and (kinds[0] == "mask") == (len(flow.inputs[name].type.tensor_type.shape.dim) > 1):
            return Role(kinds[0], next(filter(None, (self._time_axis(use.node) for use in uses)), None))
        return self._setting(uses) if all(dim == 1 for dim in self.dims(name)) else None

    def _index_range(self, use: Use) -> Role | None:
        """The values of the input that stay within the table which this use indexes."""
        node, (scale, offset) = use.node, (use.link.scale or 1, use.link.offset)
        if use.slot in _TABLES and _TABLES[use.slot] < len(node.input):
            limit = self._limit(node, node.input[_TABLES[use.slot]])
        elif (limit := self._classes(use)) is None:
            return None
        least = math.ceil(-offset / scale)
        if isinstance(limit, int):
            return Role("index", math.ceil((limit - offset) / scale), max(0, least))
        return Role("index", limit if scale == 1 else None, max(0, least), max(0, math.ceil(offset)))

    def _classes(self, use: Use) -> int | None:
        """Of a one-hot encoding, which exporters also write as a comparison with 0, 1, 2 and so on."""
        if use.slot not in (("OneHot", 0), ("Equal", 0), ("Equal", 1)):
            return None
        other = self._flow.values_of(use.node.input[1 - use.position])
        if other is None or use.node.op_type == "OneHot":
            return None if other is None else int(other.max())
        return int(other.size) if other.size > 2 and np.array_equal(other.ravel(), np.arange(other.size)) else None

    def _time_axis(self, node: onnx.NodeProto) -> Axis | None:
        """The input and axis that a recurrent node steps along."""
        if node.op_type not in _RECURRENT:
            return None
        flow = self._flow
        name, axis = flow.origin(node.input[0]), attribute(node, "time_axis", attribute(node, "layout", 0))
        if name in flow.producers and (order := attribute(flow.producers[name], "perm")):
            name, axis = flow.origin(flow.producers[name].input[0]), order[axis]
        return (name, axis) if name in flow.inputs else None

    def _setting(self, uses: Sequence[Use]) -> Role | None:
        """A single number that is compared with a constant, such as a sample rate, selects a branch."""
        for use in uses:
            other = self._flow.values_of(use.node.input[1 - use.position]) if use.node.op_type == "Equal" else None
            if other is not None and other.size == 1 and other.dtype.kind == "i" and other.item() > _LARGEST_GUESS:
                return Role("setting", int(other.item()))
        return None

    def dims(self, name: str) -> Dims:
        declared = self._flow.inputs[name].type
        while (kind := declared.WhichOneof("value")) in ("sequence_type", "optional_type"):
            declared = getattr(declared, kind).elem_type
        if kind != "tensor_type" or declared.tensor_type.HasField("shape"):
            dims = declared.tensor_type.shape.dim
            return tuple(dim.dim_value if dim.HasField("dim_value") else dim.dim_param or None for dim in dims)
        convolutions = (node for node in self._first_consumers(name) if node.op_type in _CHANNEL_WEIGHTS)
        return (None,) * max((2, *(len(self._weight(node)) for node in convolutions)))

    def _limit(self, node: onnx.NodeProto, table: str) -> int | Axis | None:
        axis = attribute(node, "axis", attribute(node, "gather_axis", 0))
        axis = -1 if node.op_type == "ArrayFeatureExtractor" else axis
        source = self._flow.origin(table)
        shape = self.shape_of(table) or (self.dims(source) if source in self._flow.inputs else ())
        sizes = shape[: self._index_depth(node)] if node.op_type.endswith("ND") else shape[axis:][:1]
        if sizes and all(isinstance(size, int) and size > 0 for size in sizes):
            return min(size for size in sizes if isinstance(size, int))
        return (source, axis) if source in self._flow.inputs else None

    def _index_depth(self, node: onnx.NodeProto) -> int:
        indices = self._flow.inputs.get(self._flow.origin(node.input[1]))
        dims = indices.type.tensor_type.shape.dim if indices else ()
        return max(1, dims[-1].dim_value) if dims else 1

    def _first_consumers(self, name: str) -> list[onnx.NodeProto]:
        """Those that take the input, with its shape unchanged, as their data."""
        return [use.node for use in self._flow.uses[name] if use.link.in_place and use.position == 0]

    def _weight(self, node: onnx.NodeProto) -> tuple[int, ...]:
        position = _CHANNEL_WEIGHTS.get(node.op_type, 1)
        return self.shape_of(node.input[position]) if position < len(node.input) else ()

    def demanded_sizes(self, name: str) -> dict[Axis, int]:
        sizes = {}
        for node in self._first_consumers(name):
            if len(weight := self._weight(node)) < 2:
                continue
            if node.op_type in _CHANNEL_WEIGHTS:
                sizes[name, 1] = weight[1] * attribute(node, "group", 1)
            elif node.op_type == "ConvTranspose":
                sizes[name, 1] = weight[0]
            elif node.op_type in ("MatMul", "MatMulInteger"):
                sizes[name, -1] = weight[-2]
            elif node.op_type in ("LSTM", "GRU", "RNN"):
                sizes[name, -1] = weight[-1]
            elif node.op_type == "Gemm" and not attribute(node, "transA", 0):
                sizes[name, -1] = weight[attribute(node, "transB", 0)]
        return sizes


def _features(uses: Sequence[Use]) -> dict[int, tuple[float, float]]:
    for node in (use.node for use in uses):
        if node.op_type == "Scaler":
            pairs = zip(attribute(node, "offset", ()), attribute(node, "scale", ()), strict=False)
            return {feature: (offset, 1 / scale if scale else 1) for feature, (offset, scale) in enumerate(pairs)}
        if node.op_type.startswith("TreeEnsemble") and attribute(node, "nodes_values"):
            splits = defaultdict(list)
            columns = (attribute(node, f"nodes_{key}") for key in ("featureids", "values", "modes"))
            for feature, threshold, mode in zip(*columns, strict=True):
                if mode != b"LEAF":
                    splits[feature].append(threshold)
            return {feature: (float(np.mean(at)), float(np.std(at)) * 1.5 or 1.0) for feature, at in splits.items()}
    return {}


def _overwrites(node: onnx.NodeProto) -> bool:
    """ONNX leaves the result open when such a scatter writes twice to one place."""
    return node.op_type in _SCATTERS and attribute(node, "reduction", b"none") == b"none"
