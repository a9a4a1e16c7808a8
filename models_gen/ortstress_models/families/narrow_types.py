"""Element types that numpy lacks. They live only inside the graph."""

from __future__ import annotations

from typing import Any

import ml_dtypes
import numpy as np

from ortstress_models.dims import growing
from ortstress_models.family import Family
from ortstress_models.graph import Graph
from ortstress_models.values import integers

family = Family()


@family.add("narrow-bfloat16", "Cast to bfloat16, transpose, and cast back", narrow=ml_dtypes.bfloat16)
@family.add("narrow-float8", "Cast to float8, transpose, and cast back", opset=21, narrow=ml_dtypes.float8_e4m3fn)
def round_trip(g: Graph, narrow: Any) -> None:
    x = g.input("x", [growing("rows", 512), 64])
    g.output(g.cast(g.op("Transpose", g.cast(x, narrow)), np.float32), 2, name="y")


@family.add("narrow-int4", "Quantise to int4 and back", opset=21, narrow=ml_dtypes.int4)
@family.add("narrow-int16", "Quantise to int16 and back", opset=21, narrow=np.int16)
def quantised_round_trip(g: Graph, narrow: Any) -> None:
    x = g.input("x", [growing("rows", 768), 64])
    for scale in (0.125, 0.25, 0.5):
        parameters = g.constant(scale), g.constant(0, narrow)
        x = g.op("Add", x, g.op("DequantizeLinear", g.op("QuantizeLinear", x, *parameters), *parameters))
    g.output(x, 2, name="y")


@family.add("narrow-int4-weights", "MatMul with int4 weights in blocks, which ORT turns into MatMulNBits", opset=21)
def int4_weights(g: Graph) -> None:
    width, block = 256, 32
    packed = g.weight([width, width], integers(-8, 8), ml_dtypes.int4)
    scales = g.constant(np.full([width // block, width], 1 / 64))
    weight = g.op("DequantizeLinear", packed, scales, axis=0, block_size=block)
    g.output(g.op("MatMul", g.input("x", [growing("rows", 160), width]), weight), 2, name="y")
