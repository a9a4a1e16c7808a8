"""What a graph reveals about the values and sizes that its inputs must have."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Literal

import numpy as np
import onnx

from ortstress.cases.graphs.walk import all_graphs, all_nodes, attribute

RoleKind = Literal["index", "scatter-index", "mask", "length", "last-position", "total-length", "setting"]
Dims = tuple[int | str | None, ...]

#: Operators through which an input's values pass unchanged, as far as their meaning goes.
_KEEPS_VALUES = {
    *("Cast", "CastLike", "Identity", "Reshape", "Squeeze", "Unsqueeze", "Flatten", "Expand", "Tile", "Transpose"),
    *("Slice", "Split", "Concat", "Where", "Abs", "Clip", "Pad", "Gather", "ReduceMax", "OptionalGetElement"),
}
_KEEPS_SHAPE = {"Cast", "Identity", "DequantizeLinear", "QuantizeLinear", "DynamicQuantizeLinear"}
_ELEMENTWISE = {*_KEEPS_SHAPE, "Add", "Sub", "Mul", "Div"}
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
_WHOLE = (onnx.TensorProto.INT32, onnx.TensorProto.INT64)
#: Guesses reach the numbers up to this anyway, and graphs compare sizes with them for other reasons.
_LARGEST_GUESS = 9
_VOCABULARIES = ("pool_strings", "keys_strings", "cats_strings", "string_vocabulary")
_CHANNEL_WEIGHTS = {"Conv": 1, "FusedConv": 1, "ConvInteger": 1, "QLinearConv": 3}


@dataclass(frozen=True)
class Role:
    kind: RoleKind
    #: For indices and lengths: the size of their axis, or the input and axis that give it, or None when unknown.
    #: For a setting: its value.
    limit: int | tuple[str, int] | None = None


@dataclass
class Hints:
    roles: dict[str, Role] = field(default_factory=dict)
    #: (input, axis) to the size that a weight demands there; the axis may count from the end.
    sizes: dict[tuple[str, int], int] = field(default_factory=dict)
    #: The number that an input's spatial sizes should be multiples of.
    strides: dict[str, int] = field(default_factory=dict)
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
    return _Reader(model.graph).read()


class _Reader:
    def __init__(self, graph: onnx.GraphProto) -> None:
        self._graph = graph
        self._nodes = list(all_nodes(graph.node))
        self._inputs = {value.name: value for value in graph.input}
        self._producers = {name: node for node in self._nodes for name in node.output}
        self._consumers: dict[str, list[tuple[onnx.NodeProto, int]]] = defaultdict(list)
        self._constants = {tensor.name: tensor for one in all_graphs(graph) for tensor in one.initializer}
        for node in self._nodes:
            for position, name in enumerate(node.input):
                self._consumers[name].append((node, position))
            if node.op_type == "Constant" and node.attribute and node.attribute[0].HasField("t"):
                self._constants[node.output[0]] = node.attribute[0].t
        self._shapes = {name: tuple(tensor.dims) for name, tensor in self._constants.items()}

    def read(self) -> Hints:
        hints = Hints()
        for name in self._inputs:
            if name in self._constants:  # Older exporters list every weight as an input too.
                continue
            hints.dims[name] = self._dims(name)
            if any((node.op_type, at) in _CACHES for node, at in self._uses(name, _KEEPS_SHAPE)):
                hints.caches.add(name)
            if role := self._role(name):
                hints.roles[name] = role
            hints.sizes.update(self._demanded_sizes(name))
            hints.strides[name] = self._stride(name)
            hints.features[name] = self._features(name)
        for node in self._nodes:
            for key in _VOCABULARIES:
                hints.vocabulary += [word.decode(errors="replace") for word in attribute(node, key, ())]
            hints.integer_keys += attribute(node, "int64_vocabulary", ())
            hints.tokenises |= node.op_type in ("Tokenizer", "StringSplit")
            hints.counts_mask |= node.op_type in ("GroupQueryAttention", "SparseAttention")
            if node.op_type == "GroupQueryAttention" and len(node.input) > _ROTARY_TABLE:
                hints.positions = next(iter(self._shapes.get(node.input[_ROTARY_TABLE], ())), hints.positions)
        hints.weight_sizes = sorted({size for shape in self._shapes.values() for size in shape}, reverse=True)
        return hints

    def _uses(self, name: str, through: set[str]) -> Iterator[tuple[onnx.NodeProto, int]]:
        pending, seen = [name], {name}
        while pending:
            for node, position in self._consumers[pending.pop()]:
                yield node, position
                carries = position == 0 or node.op_type in ("Concat", "Where", "Add", "Sub", "Mul")
                if node.op_type in through and carries:
                    fresh = [output for output in node.output if output not in seen]
                    seen.update(fresh)
                    pending += fresh

    def _role(self, name: str) -> Role | None:
        uses = list(self._uses(name, _KEEPS_VALUES))
        tables = [(node, _TABLES[node.op_type, at]) for node, at in uses if (node.op_type, at) in _TABLES]
        if tables:
            limits = [self._limit(node, node.input[table]) for node, table in tables if table < len(node.input)]
            known = [limit for limit in limits if isinstance(limit, int)]
            unique = any("Scatter" in node.op_type and not _reduces(node) for node, _ in tables)
            return Role("scatter-index" if unique else "index", min(known) if known else next(iter(limits), None))
        kinds = [_BY_POSITION[node.op_type, at] for node, at in uses if (node.op_type, at) in _BY_POSITION]
        rank = len(self._inputs[name].type.tensor_type.shape.dim)
        if kinds and (kinds[0] == "mask") == (rank > 1):
            return Role(kinds[0], next(filter(None, (self._time_axis(node) for node, _ in uses)), None))
        return self._setting(uses) if all(dim == 1 for dim in self._dims(name)) else None

    def _time_axis(self, node: onnx.NodeProto) -> tuple[str, int] | None:
        """The input and axis that a recurrent node steps along."""
        if node.op_type not in _RECURRENT:
            return None
        name, axis = self._origin(node.input[0]), attribute(node, "time_axis", attribute(node, "layout", 0))
        if name in self._producers and (order := attribute(self._producers[name], "perm")):
            name, axis = self._origin(self._producers[name].input[0]), order[axis]
        return (name, axis) if name in self._inputs else None

    def _setting(self, uses: list[tuple[onnx.NodeProto, int]]) -> Role | None:
        """A single number that is compared with a constant, such as a sample rate, selects a branch."""
        for node, at in uses:
            other = self._constants.get(node.input[1 - at]) if node.op_type == "Equal" else None
            if other and math.prod(other.dims) == 1 and other.data_type in _WHOLE and not other.external_data:
                value = int(onnx.numpy_helper.to_array(other).item())
                if value > _LARGEST_GUESS:
                    return Role("setting", value)
        return None

    def _dims(self, name: str) -> Dims:
        declared = self._inputs[name].type
        while (kind := declared.WhichOneof("value")) in ("sequence_type", "optional_type"):
            declared = getattr(declared, kind).elem_type
        if kind != "tensor_type" or declared.tensor_type.HasField("shape"):
            dims = declared.tensor_type.shape.dim
            return tuple(dim.dim_value if dim.HasField("dim_value") else dim.dim_param or None for dim in dims)
        convolutions = (node for node, _ in self._uses(name, _ELEMENTWISE) if node.op_type in _CHANNEL_WEIGHTS)
        weights = (self._shapes.get(node.input[_CHANNEL_WEIGHTS[node.op_type]], ()) for node in convolutions)
        return (None,) * max((2, *map(len, weights)))

    def _limit(self, node: onnx.NodeProto, table: str) -> int | tuple[str, int] | None:
        axis = (
            -1
            if node.op_type == "ArrayFeatureExtractor"
            else attribute(node, "axis", attribute(node, "gather_axis", 0))
        )
        table = self._origin(table)
        if shape := self._shapes.get(table):
            if node.op_type.endswith("ND"):
                return min(shape[: self._index_depth(node)])
            return shape[axis] if -len(shape) <= axis < len(shape) else None
        return (table, axis) if table in self._inputs else None

    def _index_depth(self, node: onnx.NodeProto) -> int:
        indices = self._inputs.get(self._origin(node.input[1]))
        dims = indices.type.tensor_type.shape.dim if indices else ()
        return max(1, dims[-1].dim_value) if dims else 1

    def _origin(self, name: str) -> str:
        while name in self._producers and self._producers[name].op_type in _KEEPS_SHAPE:
            name = self._producers[name].input[0]
        return name

    def _demanded_sizes(self, name: str) -> dict[tuple[str, int], int]:
        sizes = {}
        for node, position in self._uses(name, _ELEMENTWISE):
            weight_at = _CHANNEL_WEIGHTS.get(node.op_type, 1)
            weight = self._shapes.get(self._origin(node.input[weight_at])) if weight_at < len(node.input) else None
            if position != 0 or not weight or len(weight) < 2:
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

    def _stride(self, name: str) -> int:
        """The most that any path shrinks this input by."""
        shrunk = {name: 1.0}
        for node in self._graph.node:
            so_far = [shrunk[read] for read in node.input if read in shrunk]
            if not so_far or node.op_type == "Shape":
                continue
            step = max(attribute(node, "strides", None) or [attribute(node, "blocksize", 1)])
            grows = node.op_type in ("ConvTranspose", "DepthToSpace")
            after = 1.0 if node.op_type in ("Resize", "Upsample") else max(so_far) * (1 / step if grows else step)
            shrunk.update(dict.fromkeys(node.output, after))
        return math.ceil(max(shrunk.values()))

    def _features(self, name: str) -> dict[int, tuple[float, float]]:
        for node, _ in self._uses(name, {"Cast", "Identity", "Imputer"}):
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


def _reduces(node: onnx.NodeProto) -> bool:
    return bool(attribute(node, "reduction", b"none") != b"none")
