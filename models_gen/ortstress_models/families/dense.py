"""Matrix products, Softmax, and attention made of them."""

from __future__ import annotations

import numpy as np

from ortstress_models.dims import growing, stepping
from ortstress_models.family import Family
from ortstress_models.graph import Graph
from ortstress_models.values import SMALL_INTEGERS, sparse_signs

family = Family()


@family.add("matmul", "MatMul with a prepacked weight, then a batched one between inputs", core=True)
@family.add("matmul-fp16", "The two MatMuls in half precision", dtype=np.float16)
@family.add("matmul-double", "The two MatMuls in double precision", dtype=np.float64)
@family.add("matmul-int32", "The two MatMuls on integers", dtype=np.int32)
def matmul(g: Graph) -> None:
    x = g.input("x", [4, growing("rows", 64), 128], SMALL_INTEGERS)
    other = g.input("other", [4, 128, 32], SMALL_INTEGERS)
    projected = g.op("MatMul", x, g.weight([128, 128], sparse_signs(128)))
    g.output(g.op("MatMul", projected, other), 3, name="y")


@family.add("gemm", "Three Gemm layers with bias, scaling and a transposed weight", core=True)
def gemm(g: Graph) -> None:
    x = g.input("x", [growing("rows", 128), 128], SMALL_INTEGERS)
    for attributes in ({}, {"transB": 1}, {"alpha": 0.5, "beta": 2.0}):
        x = g.op("Gemm", x, g.weight([128, 128], sparse_signs(128)), g.weight([128], SMALL_INTEGERS), **attributes)
    g.output(x, 2, name="y")


@family.add("softmax-inner-axis", "Softmax on non-last axes, which needs transposed temporaries", core=True)
def softmax_inner_axis(g: Graph) -> None:
    x = g.input("x", [2, 16, growing("height", 24), 32])
    across_channels = g.op("Softmax", x, axis=1)
    g.output(g.op("Softmax", g.op("Add", x, across_channels), axis=2), 4, name="y")


@family.add("attention-block", "Four-head self-attention with a residual, from standard operators", core=True)
@family.add("attention-block-fp16", "The attention block in half precision", dtype=np.float16)
def attention_block(g: Graph) -> None:
    heads, head_size = 4, 16
    width = heads * head_size
    x = g.input("x", [2, growing("tokens", 48, 256), width])

    def project(perm: list[int]) -> str:
        split = g.op("Reshape", g.op("MatMul", x, g.matrix(width, width)), g.ints([0, 0, heads, head_size]))
        return g.op("Transpose", split, perm=perm)

    scores = g.op("MatMul", project([0, 2, 1, 3]), project([0, 2, 3, 1]))
    weights = g.op("Softmax", g.op("Mul", scores, g.constant(head_size**-0.5)), axis=-1)
    context = g.op("Transpose", g.op("MatMul", weights, project([0, 2, 1, 3])), perm=[0, 2, 1, 3])
    merged = g.op("Reshape", context, g.ints([0, 0, width]))
    g.output(g.op("Add", x, g.op("MatMul", merged, g.matrix(width, width))), 3, name="y")


@family.add("matmul-broadcast", "MatMul whose batch dimensions broadcast and whose inner dimension is free")
def matmul_broadcast(g: Graph) -> None:
    inner = stepping("inner", 40, 9)
    left = g.input("left", [3, 1, growing("rows", 64), inner], SMALL_INTEGERS)
    g.output(g.op("MatMul", left, g.input("right", [4, inner, 48], SMALL_INTEGERS)), 4, name="y")
