"""Builds the graph of a program. Every value is [batch, tokens, width], so any step can follow any other."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
import onnx

from ortstress_models.dims import growing, stepping
from ortstress_models.entry import BuiltModel
from ortstress_models.generated.programs import UNARY, Block, Step, draw_program
from ortstress_models.graph import Graph
from ortstress_models.values import normal

_INPUT_WIDTH = 16


@dataclass(frozen=True)
class Value:
    name: str
    width: int


def generate(number: int, seed: int) -> BuiltModel:
    return lower(draw_program(np.random.default_rng([number, seed])), f"random-{number}", seed)


def lower(program: Block, name: str, seed: int) -> BuiltModel:
    g = Graph(name, seed, opset=17)
    batch = stepping("size", 0).map("batch", lambda size: 1 + (size + 1) // 3)
    x = Value(g.input("x", [batch, growing("tokens", 48, 128), _INPUT_WIDTH]), _INPUT_WIDTH)
    g.output(_block(g, program, x), 3, name="y")
    return replace(g.build(), subject=())  # It is about no operator in particular.


def _block(g: Graph, block: Block, argument: Value) -> str:
    """The sum of all of a block's values: no step is dead, and the result depends on the argument."""
    values = [argument]
    for step in block:
        values.append(_step(g, step, *(values[position] for position in step.operands)))
    total = g.total([_with_width(g, value, argument.width) for value in values])
    return g.op("Mul", total, g.constant(1 / len(values)))


def _with_width(g: Graph, value: Value, width: int) -> str:
    return value.name if value.width == width else g.op("MatMul", value.name, g.matrix(value.width, width))


def _step(g: Graph, step: Step, x: Value, other: Value) -> Value:
    match step.kind:
        case kind if kind in UNARY:
            return Value(g.op(kind, x.name), x.width)
        case "Add" | "Sub" | "Max" | "Min":
            return Value(g.op(step.kind, x.name, _with_width(g, other, x.width)), x.width)
        case "gate":
            return Value(g.op("Mul", x.name, g.op("Sigmoid", _with_width(g, other, x.width))), x.width)
        case "concat":
            joined = Value(g.op("Concat", x.name, other.name, axis=2), x.width + other.width)
            return Value(_with_width(g, joined, step.width), step.width)
        case "dense" | "conv" | "conv-transpose" | "gru":
            return Value(_resizing_layer(g, step.kind, x, step.width), step.width)
        case "if":
            return Value(_if(g, step.blocks, x), x.width)
        case "loop":
            return Value(_loop(g, step.blocks[0], x), x.width)
        case _:
            return Value(_layer(g, step.kind, x), x.width)


def _swap(g: Graph, value: str) -> str:
    return g.op("Transpose", value, perm=[0, 2, 1])


def _resizing_layer(g: Graph, kind: str, x: Value, width: int) -> str:
    scaled = normal((3 * x.width) ** -0.5)
    match kind:
        case "dense":
            return g.op("Add", g.op("MatMul", x.name, g.matrix(x.width, width)), g.weight([width]))
        case "gru":
            w, r = g.weight([1, 3 * width, x.width], scaled), g.weight([1, 3 * width, width], scaled)
            y = g.op("GRU", g.op("Transpose", x.name, perm=[1, 0, 2]), w, r, hidden_size=width, linear_before_reset=1)
            return g.op("Transpose", g.op("Squeeze", y, g.ints([1])), perm=[1, 0, 2])
        case "conv":
            return _swap(g, g.op("Conv", _swap(g, x.name), g.weight([width, x.width, 3], scaled), pads=[1, 1]))
        case "conv-transpose":
            return _swap(g, g.op("ConvTranspose", _swap(g, x.name), g.weight([x.width, width, 3], scaled), pads=[1, 1]))
    raise ValueError(f"unknown step: {kind}")


def _layer(g: Graph, kind: str, x: Value) -> str:
    match kind:
        case "softmax":
            return g.op("Softmax", x.name, axis=1)
        case "layer-norm":
            return g.op("LayerNormalization", x.name, g.weight([x.width]), g.weight([x.width]), epsilon=0.01)
        case "pool":
            return _swap(g, g.op("AveragePool", _swap(g, x.name), kernel_shape=[3], pads=[1, 1], count_include_pad=1))
        case "centre":
            return g.op("Sub", x.name, g.op("ReduceMean", x.name, axes=[1]))
        case "reverse":
            return g.op("Slice", x.name, g.ints([-1]), g.ints([np.iinfo(np.int32).min]), g.ints([1]), g.ints([-1]))
        case "attention":
            scores = g.op("Mul", g.op("MatMul", x.name, _swap(g, x.name)), g.constant(1 / x.width))
            return g.op("MatMul", g.op("Softmax", scores, axis=-1), x.name)
    raise ValueError(f"unknown step: {kind}")


def _if(g: Graph, blocks: tuple[Block, ...], x: Value) -> str:
    def branch(block: Block) -> onnx.GraphProto:
        body = g.subgraph()
        body.output(_block(body, block, x), 3)
        return body.proto()

    # The condition reads the model's input, not a computed value, so that rounding cannot flip it.
    element = g.op("Gather", g.op("Reshape", "x", g.ints([-1])), g.ints(g.rng.integers(_INPUT_WIDTH)))
    positive = g.op("Greater", element, g.constant(0))
    return g.op("If", positive, then_branch=branch(blocks[0]), else_branch=branch(blocks[1]))


def _loop(g: Graph, block: Block, x: Value) -> str:
    body = g.subgraph()
    body.parameter(0, np.int64)
    body.output(body.op("Identity", body.parameter(0, np.bool_)), 0, np.bool_)
    body.output(_block(body, block, Value(body.parameter(3), x.width)), 3)
    return g.op("Loop", g.ints(2), g.constant(True, np.bool_), x.name, body=body.proto())
