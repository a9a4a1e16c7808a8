"""Operators that make a tensor from a shape or a length. Their results are mixed into data, so that they vary."""

from __future__ import annotations

from ortstress_models.dims import growing
from ortstress_models.family import Family
from ortstress_models.graph import Graph
from ortstress_models.values import SMALL_INTEGERS, normal

family = Family()


def _length(g: Graph, x: str, axis: int) -> str:
    return g.op("Gather", g.op("Shape", x), g.ints(axis))


@family.add("generate-windows", "Hann, Hamming and Blackman windows as long as the signal", opset=17)
def windows(g: Graph) -> None:
    x = g.input("x", [growing("samples", 4096)])
    length = g.op("Size", x)
    windowed = [g.op("Mul", x, g.op(f"{name}Window", length)) for name in ("Hann", "Hamming", "Blackman")]
    g.output(g.total(windowed), 1, name="y")


@family.add("generate-mel-weights", "A mel filter bank sized from the spectrum it is applied to", opset=17)
def mel_weights(g: Graph) -> None:
    spectrum = g.input("spectrum", [growing("frames", 256), 257], SMALL_INTEGERS)
    dft_length = g.op("Mul", g.op("Sub", _length(g, spectrum, 1), g.ints(1)), g.ints(2))
    lowest = g.input("lowest_hertz", [], normal(5, mean=100))
    bank = g.op("MelWeightMatrix", g.ints(64), dft_length, g.ints(16_000), lowest, g.constant(7000))
    g.output(g.op("MatMul", spectrum, bank), 2, name="y")


@family.add("generate-from-shape", "Range, EyeLike and ConstantOfShape from the input's shape", opset=15)
def from_shape(g: Graph) -> None:
    x = g.input("x", [growing("rows", 768), 64], SMALL_INTEGERS)
    shape = g.op("Shape", x)
    counting = g.op("Reshape", g.op("Range", g.ints(0), g.op("Size", x), g.ints(1)), shape)
    zeros = g.op("ConstantOfShape", shape)
    g.output(g.total([x, g.op("CastLike", counting, x), g.op("EyeLike", x, k=1), zeros]), 2, name="y")


@family.add("generate-affine-grid", "AffineGrid feeding GridSample, as in a spatial transformer", opset=20)
def affine_grid(g: Graph) -> None:
    batch = growing("batch", 8)
    x, theta = g.input("x", [batch, 3, 24, 24]), g.input("theta", [batch, 2, 3], normal(0.5))
    g.output(g.op("GridSample", x, g.op("AffineGrid", theta, g.op("Shape", x))), 4, name="y")
