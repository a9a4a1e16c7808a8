"""Suspects on CUDA, built so that the GPU is still busy when the host has moved on.

A buffer that the host frees while kernels are queued on it can be handed to another caller's stream. That only does
harm while the GPU lags. So each graph first stalls its stream, then tiles a small input on the device, chains the
suspect operator, and adds the tiles up again, which keeps the copies small and lets damage to any tile show.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from ortstress_models.dims import Shape, stepping
from ortstress_models.families.convolution import conv, conv_transpose
from ortstress_models.family import Family
from ortstress_models.graph import Graph
from ortstress_models.values import (
    NORMAL,
    SMALL_INTEGERS,
    Values,
    distinct,
    integers,
    lengths_up_to,
    normal,
    sparse_signs,
)

family = Family()

#: As many as keep a call on the CPU under some 30 ms: more for operators that are cheap there.
_TILES, _MANY_TILES = 8, 48
_CHANNELS = 32
_IMAGE: Shape = [1, _CHANNELS, stepping("height", 12, 2), 32]
_STALL_WINDOW = 2**16


def _stalled(g: Graph, x: str) -> str:
    """``x`` less a number that a GPU is slow to find, and a CPU is not: the maximum of one very long window.

    The dilation keeps the node from cuDNN. ORT's own kernel gives each output to one GPU thread.
    """
    g.scaffolding.add("MaxPool")
    seed = g.input("stall", [1, 1, 64], integers(0, 2))
    window = g.op("Tile", seed, g.ints([1, 1, 2 * _STALL_WINDOW // 64]))
    peak = g.op("MaxPool", window, kernel_shape=[_STALL_WINDOW], dilations=[2], strides=[2])
    return g.op("Sub", x, g.op("Reshape", peak, g.ints([1])))


def _tiled(g: Graph, shape: Shape, values: Values = NORMAL, tiles: int = _TILES) -> str:
    return g.op("Tile", _stalled(g, g.input("x", shape, values)), g.ints([tiles] + [1] * (len(shape) - 1)))


def _output_folded(g: Graph, y: str, rank: int, tiles: int = _TILES) -> None:
    g.output(g.total(g.multi("Split", tiles, y, axis=0)), rank, name="y")


def _chain(
    g: Graph, shape: Shape, layer: Callable[[str], str], layers: int, values: Values = NORMAL, tiles: int = _TILES
) -> None:
    x = _tiled(g, shape, values, tiles)
    for _ in range(layers):
        x = layer(x)
    _output_folded(g, x, len(shape), tiles)


def _clipped(g: Graph, x: str) -> str:
    return g.op("Clip", x, g.constant(-4), g.constant(4))


@family.add("lag-softmax", "Softmax across channels: its transposes use temporaries", op_type="Softmax")
@family.add("lag-softmax-fp16", "Softmax across channels in half precision", dtype=np.float16, op_type="Softmax")
@family.add("lag-log-softmax", "LogSoftmax across channels", op_type="LogSoftmax")
@family.add("lag-softmax-last-axis", "Softmax with no temporaries, for comparison", op_type="Softmax", axis=-1)
def softmax(g: Graph, op_type: str, axis: int = 1) -> None:
    _chain(g, _IMAGE, lambda x: g.op("Add", x, g.op(op_type, x, axis=axis)), 6)


@family.add("lag-einsum", "Einsum that transposes its operands into temporaries")
def einsum(g: Graph) -> None:
    def layer(x: str) -> str:
        mixing = g.weight([_CHANNELS, _CHANNELS], sparse_signs(_CHANNELS))
        return _clipped(g, g.op("Einsum", x, mixing, equation="nchw,kc->nkhw"))

    _chain(g, _IMAGE, layer, 5, SMALL_INTEGERS, _MANY_TILES)


@family.add("lag-sequence", "Sequence operators, which copy their tensors")
def sequence(g: Graph) -> None:
    def layer(x: str) -> str:
        items = g.op("SequenceInsert", g.op("SequenceConstruct", x, g.op("Tanh", x)), g.op("Neg", x))
        items = g.op("SequenceErase", items, g.ints(0))
        return g.op("Sub", *(g.op("SequenceAt", items, g.ints(position)) for position in (0, 1)))

    _chain(g, _IMAGE, layer, 6, tiles=_MANY_TILES)


@family.add("lag-dft", "DFT and its inverse: callers with one shape share a cuFFT plan", opset=17)
def dft(g: Graph) -> None:
    _chain(g, [stepping("signals", 2), 1024, 2], lambda x: g.op("DFT", g.op("DFT", x), inverse=1), 2)


@family.add("lag-stft", "STFT under several windows", opset=17)
def stft(g: Graph) -> None:
    x = _tiled(g, [1, stepping("samples", 2048, 512), 1])
    windows = [g.constant(np.hanning(256) ** power) for power in (1, 2, 3)]
    _output_folded(g, g.total([g.op("STFT", x, g.ints(128), window, g.ints(256)) for window in windows]), 4)


@family.add("lag-rfft", "Rfft and Irfft, which have no CPU kernel")
def rfft(g: Graph) -> None:
    _chain(g, [stepping("signals", 2), 8192], lambda x: g.ms("Irfft", g.ms("Rfft", x, signal_ndim=1), signal_ndim=1), 6)


@family.add("lag-conv", "Conv with bias and uneven padding, which needs a temporary", layer=conv, pads=[0, 0, 2, 2])
@family.add("lag-conv-transpose", "ConvTranspose with bias", layer=conv_transpose, pads=[1] * 4)
def convolution(g: Graph, layer: Callable[..., str], **attributes: Any) -> None:
    _chain(g, _IMAGE, lambda x: _clipped(g, layer(g, x, (_CHANNELS,) * 2, [3, 3], **attributes)), 6, SMALL_INTEGERS)


@family.add("lag-fused-conv", "FusedConv, which on CUDA clears a buffer outside the compute stream")
def fused_conv(g: Graph) -> None:
    def layer(x: str) -> str:
        w = g.weight([_CHANNELS, _CHANNELS, 3, 3], sparse_signs(9 * _CHANNELS))
        y = g.ms("FusedConv", x, w, g.weight([_CHANNELS], SMALL_INTEGERS), activation="Relu", pads=[1] * 4)
        return _clipped(g, y)

    _chain(g, _IMAGE, layer, 6, SMALL_INTEGERS)


@family.add("lag-gemm-bias", "Gemm with bias: a shared buffer of ones is regrown as the rows grow")
def gemm(g: Graph) -> None:
    def layer(x: str) -> str:
        return _clipped(g, g.op("Gemm", x, g.weight([64, 64], sparse_signs(64)), g.weight([64], SMALL_INTEGERS)))

    _chain(g, [stepping("rows", 192, 192), 64], layer, 8, SMALL_INTEGERS)


@family.add("lag-attention-fp16", "Attention in half precision, which has fused runners", dtype=np.float16)
def attention(g: Graph) -> None:
    width, tokens = 128, stepping("tokens", 32, 16)
    lengths = g.op("Tile", g.input("lengths", [1], lengths_up_to(tokens), np.int32), g.ints([_TILES]))

    def layer(x: str) -> str:
        weights = g.matrix(width, 3 * width), g.weight([3 * width], normal(0.1))
        return g.op("Add", x, g.ms("Attention", x, *weights, lengths, num_heads=2))

    _chain(g, [1, tokens, width], layer, 4)


@family.add("lag-mha-fp16", "MultiHeadAttention in half precision", dtype=np.float16)
def multi_head_attention(g: Graph) -> None:
    def layer(x: str) -> str:
        projections = [g.op("MatMul", x, g.matrix(128, 128)) for _ in range(3)]
        return g.op("Add", x, g.ms("MultiHeadAttention", *projections, num_heads=2))

    _chain(g, [1, stepping("tokens", 32, 16), 128], layer, 4)


@family.add("lag-lstm", "LSTM layers, whose cuDNN descriptors depend on the shape", op_type="LSTM", gates=4)
@family.add("lag-gru", "GRU layers in the form that cuDNN implements", op_type="GRU", gates=3, linear_before_reset=1)
def recurrent(g: Graph, op_type: str, gates: int, **attributes: Any) -> None:
    hidden = 64
    x = g.op("Transpose", _tiled(g, [stepping("batch", 2), stepping("steps", 8), hidden]), perm=[1, 0, 2])
    for _ in range(4):
        w, r = (g.weight([1, gates * hidden, hidden], normal(hidden**-0.5)) for _ in range(2))
        x = g.op("Add", x, g.op("Squeeze", g.op(op_type, x, w, r, hidden_size=hidden, **attributes), g.ints([1])))
    _output_folded(g, g.op("Transpose", x, perm=[1, 0, 2]), 3)


@family.add("lag-top-k", "TopK with a different K in each call")
def top_k(g: Graph) -> None:
    x, k = _tiled(g, [stepping("rows", 8, 2), 1024], distinct), g.input("k", [1], integers(8, 96), np.int64)
    ends = [g.multi("TopK", 2, x, k, largest=largest) for largest in (0, 1)]
    _output_folded(g, g.total([g.op("Add", values, g.cast(indices, g.dtype)) for values, indices in ends]), 2)


@family.add("lag-loop", "A Loop whose carried state is copied between iterations")
def loop(g: Graph) -> None:
    x = _tiled(g, [stepping("rows", 192, 48), 64], SMALL_INTEGERS)
    body = g.subgraph()
    body.parameter(0, np.int64)
    body.output(body.op("Identity", body.parameter(0, np.bool_)), 0, np.bool_)
    body.output(_clipped(body, body.op("MatMul", body.parameter(2), body.weight([64, 64], sparse_signs(64)))), 2)
    _output_folded(g, g.op("Loop", g.ints(8), g.constant(True, np.bool_), x, body=body.proto()), 2)
