"""One pass through a graph that follows each input: where its values go, and what happens to its axes.

An operator that is not known here still passes an input on, only with nothing known of the result.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import onnx

from ortstress.cases.graphs.walk import all_graphs, attribute, subgraphs

#: An input and one of its axes.
Axis = tuple[str, int]
#: For each axis of a tensor, counted from the end: how many steps of an input's axis make one of its own.
_Shrinking = tuple[Mapping[Axis, float], ...]

_RELABELS = {"Cast", "CastLike", "Identity", "DequantizeLinear", "QuantizeLinear", "DynamicQuantizeLinear", "Imputer"}
_MOVES = {
    *("Reshape", "Squeeze", "Unsqueeze", "Flatten", "Expand", "Tile", "Transpose", "Slice", "Split", "Pad", "Gather"),
    *("GatherElements", "GatherND", "Abs", "Clip", "ReduceMax", "ReduceMin", "OptionalGetElement", "Floor", "Round"),
}
_ARITHMETIC = {"Add", "Sub", "Mul", "Div", "Mod"}
_ONLY_SEES_SHAPES = {"Shape", "Size"}
_MOST_AXES = 6
_SMALL_CONSTANT = 1 << 16


@dataclass(frozen=True)
class Link:
    """How a tensor's values follow from an input's."""

    #: Each is ``scale * value + offset``. The scale is None when that is not known.
    scale: float | None = 1
    offset: float = 0
    #: Nothing but moving and arithmetic lies between, so distinct values may well stay distinct.
    plain: bool = True
    #: No element has moved.
    in_place: bool = True

    @property
    def unchanged(self) -> bool:
        return (self.scale, self.offset) == (1, 0)

    def joined(self, other: Link) -> Link:
        """For a tensor that one input reaches by two ways."""
        scale = self.scale if (self.scale, self.offset) == (other.scale, other.offset) else None
        return Link(scale, self.offset, self.plain and other.plain, self.in_place and other.in_place)


_UNKNOWN = Link(None, plain=False, in_place=False)


@dataclass(frozen=True)
class Use:
    node: onnx.NodeProto
    position: int
    link: Link

    @property
    def slot(self) -> tuple[str, int]:
        return self.node.op_type, self.position


@dataclass(frozen=True)
class _Trace:
    links: Mapping[str, Link] = field(default_factory=dict)
    axes: _Shrinking = ()
    #: The constant whose values it holds, perhaps moved.
    constant: str | None = None


class Flow:
    def __init__(self, graph: onnx.GraphProto) -> None:
        self.constants = {tensor.name: tensor for one in all_graphs(graph) for tensor in one.initializer}
        #: Older exporters list every weight as an input too.
        self.inputs = {value.name: value for value in graph.input if value.name not in self.constants}
        self.producers: dict[str, onnx.NodeProto] = {}
        #: By input, every node that its values reach.
        self.uses: dict[str, list[Use]] = defaultdict(list)
        #: The most that any path shrinks each axis by.
        self.strides: dict[Axis, int] = {}
        self._traces = {name: _Trace(constant=name) for name in self.constants}
        for name, value in self.inputs.items():
            rank = len(value.type.tensor_type.shape.dim)
            axes = tuple({(name, axis): 1.0} for axis in range(rank)) or ({(name, -1): 1.0},) * _MOST_AXES
            self._traces[name] = _Trace({name: Link()}, axes)
        self._follow(graph)

    def reaches(self, tensor: str) -> bool:
        """Whether the values of any input do."""
        return bool(self._trace(tensor).links)

    def origin(self, tensor: str) -> str:
        """The tensor that this is a copy of, perhaps in another type."""
        while tensor in self.producers and self.producers[tensor].op_type in _RELABELS:
            tensor = self.producers[tensor].input[0]
        return tensor

    def values_of(self, tensor: str) -> Any:
        """Those of the small constant that it is made of, or None."""
        constant = self.constants.get(self._trace(tensor).constant or "")
        if constant is None or constant.external_data or not 0 < math.prod(constant.dims) <= _SMALL_CONSTANT:
            return None
        values = onnx.numpy_helper.to_array(constant)
        return values if values.dtype.kind in "iuf" else None

    def _trace(self, tensor: str) -> _Trace:
        return self._traces.get(tensor) or _Trace()

    def _follow(self, graph: onnx.GraphProto) -> None:
        for node in graph.node:
            self.producers.update(dict.fromkeys(node.output, node))
            for position, name in enumerate(node.input):
                for source, link in self._trace(name).links.items():
                    self.uses[source].append(Use(node, position, link))
            if node.op_type == "Constant":
                self._note_constant(node)
            elif bodies := list(subgraphs(node)):
                self._follow_into(node, bodies)
            elif node.op_type not in _ONLY_SEES_SHAPES and node.input:
                moves = node.op_type in _RELABELS | _MOVES
                trace = _Trace(
                    self._links(node), self._axes(node), self._trace(node.input[0]).constant if moves else None
                )
                self._traces.update(dict.fromkeys(node.output, trace))

    def _note_constant(self, node: onnx.NodeProto) -> None:
        value = attribute(node, "value") or attribute(node, "value_int", attribute(node, "value_ints"))
        if value is not None:
            tensor = value if isinstance(value, onnx.TensorProto) else onnx.numpy_helper.from_array(np.array(value))
            self.constants[node.output[0]] = tensor
            self._traces[node.output[0]] = _Trace(constant=node.output[0])

    def _follow_into(self, node: onnx.NodeProto, bodies: Sequence[onnx.GraphProto]) -> None:
        """A branch hands its outputs on as they are. A loop may do anything to what it carries."""
        taken = {source: _UNKNOWN for name in node.input for source in self._trace(name).links}
        for body in bodies:
            self._traces.update({value.name: _Trace(taken) for value in body.input})
            self._follow(body)
        for position, output in enumerate(node.output):
            if node.op_type == "If":
                results = [self._trace(body.output[position].name) for body in bodies if body.output[position:]]
                links = _joined([one.links for one in results])
                self._traces[output] = _Trace({**taken, **links}, _widest([one.axes for one in results]))
            else:
                inner = (self._trace(value.name).links for body in bodies for value in body.output)
                self._traces[output] = _Trace({**taken, **{source: _UNKNOWN for links in inner for source in links}})

    def _links(self, node: onnx.NodeProto) -> Mapping[str, Link]:
        changed = [
            {source: self._through(node, position, link) for source, link in self._trace(name).links.items()}
            for position, name in enumerate(node.input)
        ]
        return _joined(changed)

    def _through(self, node: onnx.NodeProto, position: int, link: Link) -> Link:
        kind = node.op_type
        if link is _UNKNOWN or (kind in _RELABELS and position == 0):
            return link
        if (kind in _MOVES and position == 0) or kind == "Concat" or (kind == "Where" and position):
            return replace(link, in_place=False)
        if kind not in _ARITHMETIC or len(node.input) != 2:
            return _UNKNOWN
        other = self.values_of(node.input[1 - position])
        if link.scale is not None and other is not None and other.min() == other.max():
            number = float(other.min())
            if kind == "Add" or (kind == "Sub" and position == 0):
                return replace(link, offset=link.offset + (number if kind == "Add" else -number))
            if kind == "Mul" and number > 0:
                return replace(link, scale=link.scale * number, offset=link.offset * number)
        return replace(link, scale=None)

    def _axes(self, node: onnx.NodeProto) -> _Shrinking:
        kind, axes = node.op_type, _widest([self._trace(name).axes for name in node.input])
        if kind in ("Resize", "Upsample"):
            return tuple(dict.fromkeys(axis, 1.0) for axis in axes)
        if kind in ("Transpose", "Squeeze", "Unsqueeze", "Reshape", "Flatten"):
            return self._rearranged(node, axes) or (_union(axes),) * _MOST_AXES
        block = attribute(node, "blocksize")
        steps = [block] * 2 if block else attribute(node, "strides") or ()
        grows = kind in ("ConvTranspose", "DepthToSpace")
        shrunk = list(axes)
        for position, step in zip(reversed(range(len(axes))), reversed(steps), strict=False):
            shrunk[position] = {
                one: by / step if grows else by * step for one, by in axes[position].items() if step > 0
            }
            self.strides.update(
                {one: max(math.ceil(by), self.strides.get(one, 1)) for one, by in shrunk[position].items()}
            )
        return tuple(shrunk)

    def _rearranged(self, node: onnx.NodeProto, axes: _Shrinking) -> _Shrinking | None:
        """None when any axis may have gone anywhere."""
        if node.op_type == "Transpose":
            order = attribute(node, "perm") or range(len(axes))[::-1]
            return tuple(axes[one] for one in order) if sorted(order) == [*range(len(axes))] else None
        named = attribute(node, "axes", self.values_of(node.input[1]) if node.input[1:] else None)
        if named is None or not axes or len(axes) == _MOST_AXES or node.op_type in ("Reshape", "Flatten"):
            return None
        positions = np.ravel(named).astype(int)
        if node.op_type == "Squeeze":
            return tuple(axis for at, axis in enumerate(axes) if at not in positions % len(axes))
        widened = list(axes)
        for at in sorted(positions % (len(axes) + len(positions))):
            widened.insert(at, {})
        return tuple(widened)


def _joined(several: Sequence[Mapping[str, Link]]) -> dict[str, Link]:
    joined: dict[str, Link] = {}
    for source, link in (pair for links in several for pair in links.items()):
        earlier = joined.get(source, link)
        joined[source] = _UNKNOWN if _UNKNOWN in (earlier, link) else earlier.joined(link)
    return joined


def _widest(several: Sequence[_Shrinking]) -> _Shrinking:
    """Lined up from the end, as broadcasting does."""
    traced = [axes for axes in several if axes]
    if len(traced) < 2:
        return traced[0] if traced else ()
    rank = max(map(len, traced))
    return tuple(_union([axes[at] for axes in traced if -at <= len(axes)]) for at in range(-rank, 0))


def _union(axes: Sequence[Mapping[Axis, float]]) -> dict[Axis, float]:
    """A branch that was shrunk more, as attention's keys may be, takes the size of the path that it joins."""
    union: dict[Axis, float] = {}
    for one, by in (pair for axis in axes for pair in axis.items()):
        union[one] = min(by, union.get(one, by))
    return union
