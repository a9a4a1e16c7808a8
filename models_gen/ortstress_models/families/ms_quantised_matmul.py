"""Matrix products with quantised weights. Most prepack them, and take scratch space in each call."""

from __future__ import annotations

from typing import Any

import numpy as np

from ortstress_models.dims import growing
from ortstress_models.family import Family
from ortstress_models.graph import Graph
from ortstress_models.values import BYTES, integers, uniform

family = Family()

_WIDTH, _BLOCK = 256, 32
_ROWS = growing("rows", 160)
_SCALES = uniform(0.01, 0.02)
# Seven bits: without VNNI, x86 adds pairs of products in 16 bits, and full-range weights would saturate them.
SEVEN_BITS = integers(-63, 64)


@family.add("ms-matmulnbits", "MatMulNBits with 4-bit weights and zero points")
@family.add("ms-matmulnbits-int8-compute", "MatMulNBits that quantises its input too", accuracy_level=4)
@family.add("ms-matmulnbits-8bit", "MatMulNBits with 8-bit weights", bits=8, accuracy_level=4)
@family.add("ms-matmulnbits-fp16", "MatMulNBits in half precision", dtype=np.float16)
@family.add("ms-matmulnbits-decode", "MatMulNBits on a few rows, as in decoding", rows=4, layers=8, accuracy_level=4)
def n_bits(g: Graph, bits: int = 4, rows: int = 128, layers: int = 1, **attributes: Any) -> None:
    blocks = _WIDTH // _BLOCK
    x = g.input("x", [growing("rows", rows), _WIDTH])
    for _ in range(layers):
        packed = g.weight([_WIDTH, blocks, _BLOCK * bits // 8], BYTES, np.uint8)
        scales = g.weight([_WIDTH * blocks], uniform(0.1 / 2**bits, 0.2 / 2**bits))
        zeros = g.weight([_WIDTH * blocks * bits // 8], BYTES, np.uint8)
        x = g.ms(
            "MatMulNBits", x, packed, scales, zeros, K=_WIDTH, N=_WIDTH, bits=bits, block_size=_BLOCK, **attributes
        )
    g.output(x, 2, name="y")


@family.add("ms-matmulbnb4", "MatMul with NF4 weights, as bitsandbytes stores them")
def bitsandbytes(g: Graph) -> None:
    x = g.input("x", [_ROWS, _WIDTH])
    weights = g.weight([_WIDTH**2 // 2], BYTES, np.uint8), g.weight([_WIDTH**2 // _BLOCK], _SCALES)
    g.output(g.ms("MatMulBnb4", x, *weights, K=_WIDTH, N=_WIDTH, block_size=_BLOCK, quant_type=1), 2, name="y")


@family.add("ms-dynamic-quantize-matmul", "Quantises its input in each call, then multiplies")
def dynamic(g: Graph) -> None:
    x = g.input("x", [_ROWS, _WIDTH])
    for _ in range(2):
        w = g.weight([_WIDTH, _WIDTH], SEVEN_BITS, np.int8)
        x = g.ms("DynamicQuantizeMatMul", x, w, g.weight([_WIDTH], _SCALES), "", g.weight([_WIDTH]))
    g.output(x, 2, name="y")


@family.add("ms-matmul-integer-to-float", "An 8-bit product with a float result")
@family.add("ms-matmul-integer-to-float-inputs", "An 8-bit product whose weight is an input", fed_weights=True)
def integer_to_float(g: Graph, fed_weights: bool = False) -> None:
    x, shape = g.input("x", [_ROWS, 4 * _WIDTH], BYTES, np.uint8), [4 * _WIDTH, _WIDTH]
    w = g.input("w", shape, SEVEN_BITS, np.int8) if fed_weights else g.weight(shape, SEVEN_BITS, np.int8)
    y = g.ms("MatMulIntegerToFloat", x, w, g.constant(1 / 64), g.weight([_WIDTH], _SCALES), g.constant(128, np.uint8))
    g.output(y, 2, name="y")


@family.add("ms-matmul-integer16", "A 16-bit integer product")
def integer16(g: Graph) -> None:
    x = g.input("x", [growing("rows", 128), 64], integers(-999, 1000), np.int16)
    g.output(g.ms("MatMulInteger16", x, g.weight([64, 64], integers(-999, 1000), np.int16)), 2, np.int32, name="y")


@family.add("ms-qgemm", "Gemm in 8 bits from end to end", dtype=np.uint8)
def quantised_gemm(g: Graph) -> None:
    x = g.input("x", [_ROWS, _WIDTH], BYTES)
    activations = g.constant(1 / 32, np.float32), g.constant(128)
    for _ in range(4):
        w = g.weight([_WIDTH, _WIDTH], SEVEN_BITS, np.int8), g.constant(1 / 512, np.float32), g.constant(0, np.int8)
        x = g.ms("QGemm", x, *activations, *w, g.weight([_WIDTH], SEVEN_BITS, np.int32), *activations)
    g.output(x, 2, name="y")


@family.add("ms-gather-block-quantized", "Looks up rows of a 4-bit embedding table")
def gather(g: Graph) -> None:
    words = 512
    ids = g.input("ids", [_ROWS], integers(0, words), np.int64)
    table, scales = g.weight([words, _WIDTH // 2], BYTES, np.uint8), g.weight([words, _WIDTH // _BLOCK], _SCALES)
    g.output(g.ms("GatherBlockQuantized", table, ids, scales, block_size=_BLOCK), 2, name="y")
