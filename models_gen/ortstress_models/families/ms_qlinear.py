"""ORT's operators from 8 bits to 8 bits. Several build a lookup table, once or, with fed scales, in each call."""

from __future__ import annotations

import numpy as np

from ortstress_models.dims import growing
from ortstress_models.families.ms_quantised_matmul import SEVEN_BITS
from ortstress_models.family import Family
from ortstress_models.graph import Graph
from ortstress_models.values import BYTES, one_of, uniform

family = Family()

_CHANNELS = 32
_HEIGHT = growing("height", 96)


def _image(g: Graph, name: str = "x") -> str:
    return g.input(name, [1, _HEIGHT, 32, _CHANNELS], BYTES, np.uint8)


def _quantisation(g: Graph, scale: float = 1 / 32, zero: int = 128) -> tuple[str, str]:
    return g.constant(scale), g.constant(zero, np.uint8)


def _finish(g: Graph, y: str) -> None:
    g.output(y, 4, np.uint8, name="y")


@family.add("ms-qlinear-add-mul", "QLinearAdd and QLinearMul in turns")
def arithmetic(g: Graph) -> None:
    x, other, usual = _image(g), _image(g, "other"), _quantisation(g)
    for op_type in ("QLinearMul", "QLinearAdd") * 2:
        x = g.ms(op_type, x, *usual, other, *usual, *_quantisation(g, 1 / 16))
    _finish(g, x)


@family.add("ms-qlinear-activations", "QLinearLeakyRelu and QLinearSigmoid with fixed tables")
@family.add("ms-qlinear-activations-fed-scale", "The two activations with a table per call", fed_scale=True)
def activations(g: Graph, fed_scale: bool = False) -> None:
    x = _image(g)
    scale, zero = _quantisation(g)
    if fed_scale:
        scale = g.input("scale", [], uniform(0.02, 0.04))
    for _ in range(2):
        x = g.ms("QLinearLeakyRelu", x, scale, zero, scale, zero, alpha=0.75)
        x = g.ms("QLinearSigmoid", x, scale, zero, *_quantisation(g, 1 / 256, 0))
    _finish(g, x)


@family.add("ms-qlinear-softmax", "QLinearSoftmax on a non-last axis")
def softmax(g: Graph) -> None:
    _finish(g, g.ms("QLinearSoftmax", _image(g), *_quantisation(g), *_quantisation(g, 1 / 256, 0), axis=2, opset=13))


@family.add("ms-qlinear-concat-where", "QLinearWhere and QLinearConcat between different scales")
def selection(g: Graph) -> None:
    left, right = [_image(g), *_quantisation(g)], [_image(g, "other"), *_quantisation(g, 1 / 64)]
    condition, result = g.input("condition", [_HEIGHT, 1, 1], one_of([False, True]), np.bool_), _quantisation(g, 1 / 24)
    chosen = g.ms("QLinearWhere", condition, *left, *right, *result)
    _finish(g, g.ms("QLinearConcat", *result, chosen, *result, *right, axis=3))


@family.add("ms-qlinear-pools", "NhwcMaxPool, QLinearAveragePool and QLinearGlobalAveragePool")
def pools(g: Graph) -> None:
    usual = _quantisation(g)
    x = g.ms("NhwcMaxPool", _image(g), kernel_shape=[2, 2])
    x = g.ms("QLinearAveragePool", x, *usual, *usual, kernel_shape=[2, 2], channels_last=1)
    means = g.ms("QLinearGlobalAveragePool", x, *usual, *usual, channels_last=1)
    _finish(g, x)
    g.output(means, 4, np.uint8, name="means")


@family.add("ms-qlinear-conv", "QLinearConv with channels last")
@family.add("ms-qlinear-conv-depthwise", "Depthwise QLinearConv with channels last", group=_CHANNELS)
def conv(g: Graph, group: int = 1) -> None:
    w = (
        g.weight([_CHANNELS, _CHANNELS // group, 3, 3], SEVEN_BITS, np.int8),
        g.constant(1 / 512),
        g.constant(0, np.int8),
    )
    usual, bias = _quantisation(g), g.weight([_CHANNELS], SEVEN_BITS, np.int32)
    _finish(g, g.ms("QLinearConv", _image(g), *usual, *w, *usual, bias, group=group, pads=[1] * 4, channels_last=1))


@family.add("ms-quantize-dequantize", "ORT's own QuantizeLinear and DequantizeLinear")
def round_trip(g: Graph) -> None:
    x = g.input("x", [growing("rows", 768), 64])
    for scale in (1 / 32, 1 / 16, 1 / 8, 1 / 4):
        parameters = _quantisation(g, scale)
        x = g.op("Add", x, g.ms("DequantizeLinear", g.ms("QuantizeLinear", x, *parameters), *parameters))
    g.output(x, 2, name="y")
