"""Conv and ConvTranspose. All values are small integers, so every algorithm that only adds gives the same bits."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ortstress_models.dims import Shape, growing, stepping
from ortstress_models.family import Family
from ortstress_models.graph import Graph
from ortstress_models.values import SMALL_INTEGERS, sparse_signs

family = Family()


def conv(g: Graph, x: str, channels: tuple[int, int], kernel: Sequence[int], group: int = 1, **attributes: Any) -> str:
    """A Conv with bias from ``channels[0]`` to ``channels[1]``."""
    shape = [channels[1], channels[0] // group, *kernel]
    w = g.weight(shape, sparse_signs(math.prod(shape[1:])))
    return g.op("Conv", x, w, g.weight([channels[1]], SMALL_INTEGERS), group=group, **attributes)


def conv_transpose(
    g: Graph, x: str, channels: tuple[int, int], kernel: Sequence[int], group: int = 1, **attributes: Any
) -> str:
    """A ConvTranspose with bias from ``channels[0]`` to ``channels[1]``."""
    w = g.weight([channels[0], channels[1] // group, *kernel], sparse_signs(channels[0] // group))
    return g.op("ConvTranspose", x, w, g.weight([channels[1]], SMALL_INTEGERS), group=group, **attributes)


def _image(g: Graph, channels: int, height: int = 16) -> str:
    shape: Shape = [1, channels, growing("height", height, 5 * height), stepping("width", 10, 2)]
    return g.input("x", shape, SMALL_INTEGERS)


@family.add(
    "conv-transpose-1d",
    "ConvTranspose in one dimension with stride, dilation and bias",
    core=True,
    stands_for="ConvTranspose",
)
def transpose_1d(g: Graph) -> None:
    x = g.input("x", [2, 32, growing("length", 320)], SMALL_INTEGERS)
    x = conv_transpose(g, x, (32, 16), [4], strides=[2], pads=[1, 1])
    g.output(conv_transpose(g, x, (16, 8), [3], strides=[2], dilations=[2], output_padding=[1]), 3, name="y")


@family.add(
    "conv-transpose-2d", "ConvTranspose with strides, bias and output padding", core=True, stands_for="ConvTranspose"
)
@family.add("conv-transpose-grouped", "ConvTranspose in four groups", core=True, stands_for="ConvTranspose", group=4)
def transpose_2d(g: Graph, group: int = 1) -> None:
    y = conv_transpose(
        g, _image(g, 64, 24), (64, 24), [3, 3], group, strides=[2, 2], pads=[1] * 4, output_padding=[1, 1]
    )
    g.output(y, 4, name="y")


@family.add(
    "conv-transpose-3d", "ConvTranspose in three dimensions with unequal strides", core=True, stands_for="ConvTranspose"
)
def transpose_3d(g: Graph) -> None:
    x = g.input("x", [1, 16, growing("depth", 4, 24), stepping("height", 5), 8], SMALL_INTEGERS)
    y = conv_transpose(g, x, (16, 8), [3, 3, 3], strides=[2, 1, 2], pads=[1] * 6, output_padding=[1, 0, 0])
    g.output(y, 5, name="y")


@family.add(
    "conv-transpose-decoder",
    "An image decoder: three doubling ConvTranspose layers and a Conv",
    core=True,
    stands_for="ConvTranspose",
)
@family.add("conv-transpose-decoder-fp16", "The image decoder in half precision", dtype=np.float16)
def decoder(g: Graph) -> None:
    x = g.input("latent", [1, 32, growing("height", 6, 24), stepping("width", 3)], SMALL_INTEGERS)
    for channels in ((32, 16), (16, 8), (8, 4)):
        x = conv_transpose(g, x, channels, [4, 4], strides=[2, 2], pads=[1] * 4)
        x = g.op("Clip", x, g.constant(0), g.constant(6))
    g.output(conv(g, x, (4, 3), [3, 3], pads=[1] * 4), 4, name="image")


@family.add("conv-transpose-weight-inputs", "ConvTranspose whose weights, and so its kernel size, come with each call")
@family.add("conv-weight-inputs", "Conv whose weights, and so its kernel size, come with each call", op_type="Conv")
def weight_inputs(g: Graph, op_type: str = "ConvTranspose") -> None:
    side = stepping("size", 0).map("kernel", lambda size: 2 + size // 3)
    x = _image(g, 32, 24)
    w, b = g.input("w", [32, 32, side, side], SMALL_INTEGERS), g.input("b", [32], SMALL_INTEGERS)
    g.output(g.op(op_type, x, w, b), 4, name="y")


@family.add("conv-2d", "Conv layers: padded, depthwise, strided with uneven padding, and pointwise", core=True)
@family.add("conv-2d-fp16", "The Conv layers in half precision", dtype=np.float16)
def conv_2d(g: Graph) -> None:
    x = g.op("Relu", conv(g, _image(g, 16, 32), (16, 32), [3, 3], pads=[1] * 4))
    x = conv(g, x, (32, 32), [3, 3], group=32, pads=[1] * 4)
    x = conv(g, x, (32, 32), [3, 3], strides=[2, 2], pads=[0, 0, 1, 1])
    g.output(conv(g, x, (32, 16), [1, 1]), 4, name="y")


@family.add("conv-1d", "Dilated Conv in one dimension")
def conv_1d(g: Graph) -> None:
    x = g.input("x", [2, 32, growing("length", 256)], SMALL_INTEGERS)
    g.output(conv(g, x, (32, 32), [5], dilations=[2], pads=[8, 0]), 3, name="y")


@family.add("conv-3d", "Grouped Conv in three dimensions")
def conv_3d(g: Graph) -> None:
    x = g.input("x", [1, 8, growing("depth", 8), 8, 8], SMALL_INTEGERS)
    g.output(conv(g, x, (8, 16), [3, 3, 3], group=2, pads=[1] * 6), 5, name="y")
