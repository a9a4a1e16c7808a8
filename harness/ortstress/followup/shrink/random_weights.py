"""Replacing the values in a model. A new value follows from the old one's type and shape, never from its content."""

from __future__ import annotations

import contextlib
import math
import re
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
import onnx.inliner
from onnx import AttributeProto, TensorProto

from ortstress.cases.inputs.values import Style
from ortstress.followup.shrink.structure import Purposes, Scope, structure_of

#: Attributes with texts or lists that say which operator a node is, or how a tree branches. Any other may hold data.
_SETTING = re.compile(
    r"(.*_)?(modes?|type|format|layout|activations?|axes|pads|padding|shape|sizes?|strides)|auto_pad|approximate"
    r"|direction|directions|equation|reduction|post_transform|aggregate_function|norm|rounding|cast_to|map_form|locale"
    r"|case_change_action|update_rule|dilations|perm|split|starts|ends|blocks|border|scales|dims|inputdimensions"
    r"|ngram_(counts|indexes)|vectors_per_class|tree_roots|(nodes|class|target|leaf)_\w*(ids|leafs|true)"
)
#: A single whole number is an axis, a size or a switch, unless it has such a name or is too large for any of those.
_DATA = re.compile(r"default_\w+|\w*value\w*|seed|\w+_id")
_LARGEST_SETTING = 1 << 31
#: Where most random numbers would leave every output constant, or not a number.
_STOCK_OPERANDS = {("Pow", 1): 2, ("Clip", 1): 0, ("Clip", 2): 6, ("QuantizeLinear", 2): 0, ("DequantizeLinear", 2): 0}
_LOWER_BOUNDS = ("min", "low")
_MOST_SHOWN = 8


def with_inlined_functions(model: onnx.ModelProto) -> onnx.ModelProto:
    """So that a constant which only a function takes for a shape is seen to be one."""
    with contextlib.suppress(RuntimeError, onnx.checker.ValidationError):
        return onnx.inliner.inline_local_functions(model) if model.functions else model
    return model


def shown(values: Sequence[Any]) -> str:
    texts = list(dict.fromkeys(map(_text, values)))
    return ", ".join(texts[:_MOST_SHOWN]) + (f" and {len(texts) - _MOST_SHOWN:,} more" if texts[_MOST_SHOWN:] else "")


def _text(value: Any) -> str:
    if isinstance(value, TensorProto):
        value = "<stored outside the model>" if value.external_data else onnx.numpy_helper.to_array(value)
    if isinstance(value, np.ndarray):
        value = value.ravel().tolist()
    if isinstance(value, list):
        more = f", ... ({len(value):,} in all)" if value[_MOST_SHOWN:] else ""
        return f"[{', '.join(map(_text, value[:_MOST_SHOWN]))}{more}]"
    return value.decode(errors="replace") if isinstance(value, bytes) else str(value)


class RandomWeights:
    def __init__(self, style: Style, rng: np.random.Generator) -> None:
        self._style, self._rng = style, rng
        self._kept: dict[str, list[Any]] = defaultdict(list)

    def replace_in(self, model: onnx.ModelProto) -> list[str]:
        """Returns what is left of the model's own values."""
        model.ClearField("training_info")
        tops: list[Scope] = [model.graph, *model.functions]
        for top in tops:
            for scope, purposes in structure_of(top):
                self._replace_in_scope(scope, purposes)
        return [f"{what}: {shown(values)}" for what, values in self._kept.items()]

    def _replace_in_scope(self, scope: Scope, purposes: Purposes) -> None:
        slots = {name: (node.op_type, position) for node in scope.node for position, name in enumerate(node.input)}
        if isinstance(scope, onnx.FunctionProto):
            for attribute in scope.attribute_proto:
                self._attribute(attribute, scope.name, None)
        else:
            for tensor in scope.initializer:
                if tensor.name in purposes:
                    self._kept[f"constants that give {purposes[tensor.name].text}"].append(tensor)
                else:
                    self._tensor(tensor, slots.get(tensor.name))
            for sparse in scope.sparse_initializer:
                self._sparse(sparse)
        for node in scope.node:
            constant = node.output[0] if node.op_type in ("Constant", "ConstantOfShape") and node.output else ""
            for attribute in (one for one in node.attribute if not one.ref_attr_name):
                if constant in purposes and not node.domain:
                    value = onnx.helper.get_attribute_value(attribute)
                    self._kept[f"constants that give {purposes[constant].text}"].append(value)
                else:
                    self._attribute(attribute, node.op_type, slots.get(constant) if constant else None)

    def _attribute(self, attribute: AttributeProto, operator: str, slot: tuple[str, int] | None) -> None:
        name, kind, rng = attribute.name, attribute.type, self._rng
        if kind in (AttributeProto.GRAPH, AttributeProto.GRAPHS, AttributeProto.TYPE_PROTO, AttributeProto.TYPE_PROTOS):
            return
        if _is_a_setting(attribute):
            self._kept[f"the attribute {name} of {operator}"].append(onnx.helper.get_attribute_value(attribute))
        elif kind == AttributeProto.INT:
            attribute.i = int(self._drawn(TensorProto.INT64, (), slot))
        elif kind == AttributeProto.FLOAT:
            attribute.f = rng.uniform(0.05, 0.95) * (-1 if name in _LOWER_BOUNDS else 1)
        elif kind == AttributeProto.STRING:
            attribute.s = b"word"
        elif kind == AttributeProto.INTS:  # Keys and labels must differ from one another.
            attribute.ints[:] = rng.permutation(len(attribute.ints)).tolist()
        elif kind == AttributeProto.STRINGS:
            attribute.strings[:] = [b"word%d" % number for number in rng.permutation(len(attribute.strings))]
        elif kind == AttributeProto.FLOATS:
            attribute.floats[:] = self._floats((len(attribute.floats), 1)).ravel().tolist()
        for tensor in [attribute.t] if kind == AttributeProto.TENSOR else attribute.tensors:
            if not _is_a_setting(attribute):
                self._tensor(tensor, slot)
        for sparse in [attribute.sparse_tensor] if kind == AttributeProto.SPARSE_TENSOR else attribute.sparse_tensors:
            self._sparse(sparse)

    def _tensor(self, tensor: TensorProto, slot: tuple[str, int] | None) -> None:
        drawn = np.asarray(self._drawn(tensor.data_type, tuple(tensor.dims), slot))
        array = drawn.astype(onnx.helper.tensor_dtype_to_np_dtype(tensor.data_type))
        tensor.CopyFrom(onnx.numpy_helper.from_array(array, tensor.name))

    def _sparse(self, sparse: onnx.SparseTensorProto) -> None:
        self._tensor(sparse.values, None)
        places = self._rng.choice(math.prod(sparse.dims), math.prod(sparse.values.dims), replace=False)
        sparse.indices.CopyFrom(onnx.numpy_helper.from_array(np.sort(places), sparse.indices.name))

    def _drawn(self, data_type: int, shape: tuple[int, ...], slot: tuple[str, int] | None) -> Any:
        rng, size, kind = self._rng, math.prod(shape), TensorProto.DataType.Name(data_type)
        if slot in _STOCK_OPERANDS:
            return np.full(shape, _STOCK_OPERANDS[slot])
        if kind == "STRING":
            return np.array([f"word{number}" for number in rng.permutation(size)], object).reshape(shape)
        if kind == "BOOL":
            return rng.random(shape) < 0.5 if size > 1 else np.full(shape, self._style.flags)
        if "INT" not in kind:
            return self._floats(shape)
        if slot and slot[0].startswith("Scatter") and slot[1] == 1:  # Twice to one place has no defined result.
            return rng.permutation(size).reshape(shape)
        if slot and slot[0].startswith("Gather") and slot[1] == 1:  # The table's length is not known here.
            return rng.integers(0, min(2, max(1, size)), shape)
        if (bits := int(kind.rpartition("INT")[2])) <= 8:  # Quantised weights.
            return rng.integers(0, 1 << bits, shape, np.int16) - (0 if kind.startswith("U") else 1 << bits - 1)
        least, most = {"ones": (1, 1), "binary": (0, 1)}.get(self._style.integers, (1, 9))
        return rng.integers(least, most, shape, endpoint=True)

    def _floats(self, shape: tuple[int, ...]) -> Any:
        """Of a size that keeps a deep model's values neither vanishing nor overflowing."""
        if len(shape) < 2:  # Variances and scales must be positive, and a bias may be.
            return self._rng.uniform(0.5, 1.5, shape)
        summed = max(1, math.prod(shape[1:]))
        if self._style.floats == "positive":
            return (self._rng.random(shape, np.float32) + 0.5) / summed
        return self._rng.standard_normal(shape, np.float32) / math.sqrt(summed)


def _is_a_setting(attribute: AttributeProto) -> bool:
    if attribute.type == AttributeProto.INT:
        return abs(attribute.i) < _LARGEST_SETTING and not _DATA.fullmatch(attribute.name)
    if attribute.type == AttributeProto.FLOATS:
        return attribute.name == "scales"
    if attribute.type == AttributeProto.TENSOR:
        return attribute.name == "nodes_modes"
    whole_or_text = attribute.type in (AttributeProto.INTS, AttributeProto.STRING, AttributeProto.STRINGS)
    return whole_or_text and bool(_SETTING.fullmatch(attribute.name))
