"""Standard operators in the patterns that ORT's optimiser replaces with one kernel."""

from __future__ import annotations

import math

import numpy as np

from ortstress_models.dims import growing, stepping
from ortstress_models.families.convolution import conv
from ortstress_models.families.ms_quantised_matmul import SEVEN_BITS
from ortstress_models.family import Family
from ortstress_models.graph import Graph
from ortstress_models.values import SMALL_INTEGERS, integers, normal, uniform

family = Family()

_WIDTH = 64
_TOKENS = growing("tokens", 256)


def _tokens(g: Graph, name: str = "x") -> str:
    return g.input(name, [2, _TOKENS, _WIDTH])


def _image(g: Graph) -> str:
    return g.input("x", [1, 16, growing("height", 32, 160), stepping("width", 12, 2)], SMALL_INTEGERS)


def _linear(g: Graph, x: str) -> str:
    return g.op("Add", g.op("MatMul", x, g.matrix(_WIDTH, _WIDTH)), g.weight([_WIDTH]))


def _divided_by_rms(g: Graph, x: str) -> str:
    mean_square = g.op("ReduceMean", g.op("Pow", x, g.constant(2)), axes=[-1])
    return g.op("Div", x, g.op("Sqrt", g.op("Add", mean_square, g.constant(1e-5))))


def _layer_norm(g: Graph, x: str) -> str:
    centred = g.op("Sub", x, g.op("ReduceMean", x, axes=[-1]))
    return g.op("Add", g.op("Mul", _divided_by_rms(g, centred), g.weight([_WIDTH])), g.weight([_WIDTH]))


def _quantised(g: Graph, x: str, scale: float) -> str:
    parameters = g.constant(scale), g.constant(128, np.uint8)
    return g.op("DequantizeLinear", g.op("QuantizeLinear", x, *parameters), *parameters)


def _quantised_weight(g: Graph, shape: list[int]) -> str:
    return g.op("DequantizeLinear", g.weight(shape, SEVEN_BITS, np.int8), g.constant(1 / 256), g.constant(0, np.int8))


@family.add("fused-layer-norm", "Layer normalisation spelled out")
def layer_norm(g: Graph) -> None:
    x = _tokens(g)
    for _ in range(3):
        x = _layer_norm(g, x)
    g.output(x, 3, name="y")


@family.add("fused-rms-norm", "RMS normalisation spelled out")
def rms_norm(g: Graph) -> None:
    x = _tokens(g)
    for _ in range(3):
        x = g.op("Mul", _divided_by_rms(g, x), g.weight([_WIDTH], normal(0.2, mean=1)))
    g.output(x, 3, name="y")


@family.add("fused-skip-layer-norm", "A residual Add before LayerNormalization", opset=17)
def skip_layer_norm(g: Graph) -> None:
    x, skip = _tokens(g), _tokens(g, "skip")
    for _ in range(3):
        x = g.op("LayerNormalization", g.op("Add", x, skip), g.weight([_WIDTH]), g.weight([_WIDTH]))
    g.output(g.op("Neg", x), 3, name="y")


@family.add("fused-bias-gelu", "A bias, then Gelu spelled out with Erf")
def bias_gelu(g: Graph) -> None:
    x = _tokens(g)
    for _ in range(3):
        x = g.op("Add", x, g.weight([_WIDTH]))
        gate = g.op("Add", g.op("Erf", g.op("Div", x, g.constant(math.sqrt(2)))), g.constant(1))
        x = g.op("Mul", g.op("Mul", x, gate), g.constant(0.5))
    g.output(_linear(g, x), 3, name="y")


@family.add("fused-swiglu", "A gated feed-forward layer, whose x * sigmoid(x) is fused")
def swiglu(g: Graph) -> None:
    x = _tokens(g)
    gate = _linear(g, x)
    g.output(_linear(g, g.op("Mul", g.op("Mul", gate, g.op("Sigmoid", gate)), _linear(g, x))), 3, name="y")


@family.add("fused-gemm-activation", "MatMul, Add and Tanh")
def gemm_activation(g: Graph) -> None:
    x = g.input("x", [_TOKENS, _WIDTH])
    for _ in range(4):
        x = g.op("Tanh", _linear(g, x))
    g.output(x, 2, name="y")


@family.add("fused-scaled-matmul", "Transpose, MatMul and a scale")
def scaled_matmul(g: Graph) -> None:
    keys = g.op("Transpose", g.input("keys", [2, 96, _WIDTH]), perm=[0, 2, 1])
    g.output(g.op("Mul", g.op("MatMul", _tokens(g), keys), g.constant(0.125)), 3, name="y")


@family.add(
    "fused-residual-conv", "Conv, BatchNormalization, Add, Relu and pools, which move to a blocked layout", opset=15
)
def residual_conv(g: Graph) -> None:
    x = g.op("Relu", conv(g, _image(g), (16, 32), [3, 3], pads=[1] * 4))
    statistics = [*(g.weight([32]) for _ in range(3)), g.weight([32], uniform(0.5, 2))]
    y = g.op("BatchNormalization", conv(g, x, (32, 32), [3, 3], pads=[1] * 4), *statistics)
    y = g.op("MaxPool", g.op("Relu", g.op("Add", x, y)), kernel_shape=[2, 2])
    y = g.op(
        "Resize",
        g.op("AveragePool", y, kernel_shape=[2, 2], strides=[2, 2]),
        "",
        g.constant([1, 1, 2, 2]),
        coordinate_transformation_mode="asymmetric",
        nearest_mode="floor",
    )
    pooled = g.op("Add", g.op("GlobalAveragePool", y), g.op("GlobalMaxPool", y))
    g.output(y, 4, name="y")
    g.output(pooled, 4, name="pooled")


@family.add("fused-dynamic-quantize", "DynamicQuantizeLinear, MatMulInteger and the rescaling")
def dynamic_quantize(g: Graph) -> None:
    x = _tokens(g)
    for _ in range(3):
        quantised, scale, zero = g.multi("DynamicQuantizeLinear", 3, x)
        w = g.weight([_WIDTH, _WIDTH], SEVEN_BITS, np.int8)
        product = g.op("MatMulInteger", quantised, w, zero, g.constant(0, np.int8))
        x = g.op("Mul", g.cast(product, np.float32), g.op("Mul", scale, g.constant(1 / 256)))
    g.output(x, 3, name="y")


@family.add("fused-qdq-conv", "Conv, Add and MaxPool between quantise and dequantise pairs")
def qdq_conv(g: Graph) -> None:
    x = _quantised(g, _image(g), 1 / 16)
    for _ in range(3):
        y = _quantised(g, g.op("Conv", x, _quantised_weight(g, [16, 16, 3, 3]), pads=[1] * 4), 1 / 4)
        x = _quantised(g, g.op("Add", x, y), 1 / 2)
    g.output(_quantised(g, g.op("MaxPool", x, kernel_shape=[2, 2]), 1 / 2), 4, name="y")


@family.add("fused-qdq-matmul", "MatMul between quantise and dequantise pairs")
def qdq_matmul(g: Graph) -> None:
    x = _quantised(g, _tokens(g), 1 / 32)
    for _ in range(4):
        x = _quantised(g, g.op("MatMul", x, _quantised_weight(g, [_WIDTH, _WIDTH])), 1 / 16)
    g.output(x, 3, name="y")


@family.add("fused-attention", "BERT's attention layer spelled out, with its mask", opset=12)
def attention(g: Graph) -> None:
    heads, tokens = 4, growing("tokens", 48, 192)
    x = _layer_norm(g, g.input("x", [2, tokens, _WIDTH]))
    mask = g.input("mask", [2, tokens], integers(1, 2), np.int64)
    mask = g.cast(g.op("Unsqueeze", g.op("Unsqueeze", mask, axes=[1]), axes=[2]), np.float32)
    mask = g.op("Mul", g.op("Sub", g.constant(1), mask), g.constant(-10000))

    def by_head(*order: int) -> str:
        return g.op("Transpose", g.op("Reshape", _linear(g, x), g.ints([0, 0, heads, _WIDTH // heads])), perm=order)

    scores = g.op("Div", g.op("MatMul", by_head(0, 2, 1, 3), by_head(0, 2, 3, 1)), g.constant((_WIDTH // heads) ** 0.5))
    mixed = g.op("MatMul", g.op("Softmax", g.op("Add", scores, mask), axis=3), by_head(0, 2, 1, 3))
    y = _linear(g, g.op("Reshape", g.op("Transpose", mixed, perm=[0, 2, 1, 3]), g.ints([0, 0, _WIDTH])))
    g.output(_layer_norm(g, g.op("Add", y, x)), 3, name="y")


@family.add("fused-fast-gelu", "Gelu's approximation spelled out with Tanh")
def fast_gelu(g: Graph) -> None:
    x = _linear(g, _tokens(g))
    cubic = g.op("Add", x, g.op("Mul", g.op("Pow", x, g.constant(3)), g.constant(0.044715)))
    gate = g.op("Add", g.op("Tanh", g.op("Mul", cubic, g.constant(math.sqrt(2 / math.pi)))), g.constant(1))
    g.output(_linear(g, g.op("Mul", g.op("Mul", x, g.constant(0.5)), gate)), 3, name="y")


@family.add("fused-conv-activation", "Conv in one dimension with Relu, which no blocked layout takes")
def conv_activation(g: Graph) -> None:
    x = g.input("x", [2, 16, growing("length", 512)], SMALL_INTEGERS)
    for _ in range(2):
        x = g.op("Relu", conv(g, x, (16, 16), [3], pads=[1, 1]))
    g.output(x, 3, name="y")


@family.add("fused-qdq-activations", "Activations, a pool and Concat between quantise and dequantise pairs")
def qdq_activations(g: Graph) -> None:
    x = _quantised(g, _image(g), 1 / 16)
    gate, leaky = (_quantised(g, g.op(name, x), 1 / 64) for name in ("Sigmoid", "LeakyRelu"))
    both = _quantised(g, g.op("Concat", _quantised(g, g.op("Mul", gate, leaky), 1 / 64), x, axis=1), 1 / 32)
    pooled = _quantised(g, g.op("AveragePool", both, kernel_shape=[2, 2]), 1 / 32)
    g.output(_quantised(g, g.op("Softmax", pooled, axis=-1), 1 / 256), 4, name="y")
    g.output(_quantised(g, g.op("GlobalAveragePool", pooled), 1 / 128), 4, name="pooled")
