"""ORT's fused layers: normalisations, activations, matrix products, convolutions and mixtures of experts."""

from __future__ import annotations

from typing import Any

import numpy as np

from ortstress_models.dims import growing, stepping
from ortstress_models.family import Family
from ortstress_models.graph import Graph
from ortstress_models.values import BYTES, SMALL_INTEGERS, distinct, integers, normal, sparse_signs, uniform

family = Family()

_WIDTH = 64
_TOKENS = growing("tokens", 192)


def _tokens(g: Graph, name: str = "x") -> str:
    return g.input(name, [2, _TOKENS, _WIDTH])


@family.add("ms-skip-layer-norm", "SkipLayerNormalization", op_type="SkipLayerNormalization", weights=3)
@family.add(
    "ms-skip-layer-norm-fp16",
    "The same in half precision",
    dtype=np.float16,
    op_type="SkipLayerNormalization",
    weights=3,
)
@family.add("ms-skip-rms-norm", "The simplified (RMS) form", op_type="SkipSimplifiedLayerNormalization", weights=2)
def skip_normalisation(g: Graph, op_type: str, weights: int) -> None:
    x, skip = _tokens(g), _tokens(g, "skip")
    for _ in range(3):
        x = g.ms(op_type, x, skip, *(g.weight([_WIDTH]) for _ in range(weights)), epsilon=1e-5)
    g.output(x, 3, name="y")


@family.add("ms-gated-norms", "GatedRMSNorm, BranchwiseRMSNorm, ScaledSiLU and GatedAdd")
def gated_normalisations(g: Graph) -> None:
    x, gate = _tokens(g), _tokens(g, "gate")
    y = g.ms("BranchwiseRMSNorm", g.ms("GatedRMSNorm", x, g.weight([16]), gate), g.weight([_WIDTH]), num_branches=4)
    row_gate = g.input("row_gate", [2, _TOKENS, 1])
    g.output(g.ms("GatedAdd", x, g.ms("ScaledSiLU", y, alpha=0.5), row_gate), 3, name="y")


@family.add("ms-embed-layer-norm", "Word, position and segment embeddings, summed and normalised")
def embedding(g: Graph) -> None:
    words, tokens = 500, growing("tokens", 128, 1024)
    ids = g.input("ids", [4, tokens], integers(0, words), np.int32)
    segments = g.input("segments", [4, tokens], integers(0, 2), np.int32)
    tables = [g.weight([rows, _WIDTH]) for rows in (words, max(tokens.lengths), 2)]
    y, _ = g.multi(
        "com.microsoft.EmbedLayerNormalization", 2, ids, segments, *tables, g.weight([_WIDTH]), g.weight([_WIDTH])
    )
    g.output(y, 3, name="y")


@family.add("ms-gelu", "Gelu", op_type="Gelu")
@family.add("ms-bias-gelu", "BiasGelu", op_type="BiasGelu", bias=True)
@family.add("ms-fast-gelu", "FastGelu with bias", op_type="FastGelu", bias=True)
@family.add("ms-quick-gelu", "QuickGelu", op_type="QuickGelu")
def activation(g: Graph, op_type: str, bias: bool = False) -> None:
    x = y = _tokens(g)
    for _ in range(6):
        y = g.op("Sub", g.ms(op_type, y, *([g.weight([_WIDTH])] if bias else [])), x)
    g.output(y, 3, name="y")


@family.add("ms-fused-gemm", "Gemm with LeakyRelu", op_type="FusedGemm", activation="LeakyRelu", activation_alpha=0.5)
@family.add("ms-fused-matmul", "MatMul with a transpose and a scale", op_type="FusedMatMul", transB=1, alpha=0.5)
def fused_product(g: Graph, op_type: str, **attributes: Any) -> None:
    x = g.input("x", [growing("rows", 384), _WIDTH], SMALL_INTEGERS)
    for _ in range(4):
        bias = [g.weight([_WIDTH], SMALL_INTEGERS)] if op_type == "FusedGemm" else []
        x = g.ms(op_type, x, g.weight([_WIDTH, _WIDTH], sparse_signs(_WIDTH)), *bias, **attributes)
    g.output(x, 2, name="y")


@family.add("ms-fused-conv", "Conv with bias, a residual and Relu")
def fused_conv(g: Graph) -> None:
    x = y = g.input("x", [1, 16, growing("height", 32, 160), stepping("width", 12, 2)], SMALL_INTEGERS)
    for residual in ("", x):
        weights = g.weight([16, 16, 3, 3], sparse_signs(144)), g.weight([16], SMALL_INTEGERS)
        y = g.ms("FusedConv", y, *weights, *filter(None, [residual]), activation="Relu", pads=[1] * 4)
    g.output(y, 4, name="y")


@family.add("ms-conv-transpose-dynamic-pads", "ConvTranspose whose padding comes with each call")
def dynamic_pads(g: Graph) -> None:
    x = g.input("x", [1, 64, growing("height", 24), 16], SMALL_INTEGERS)
    pads = g.input("pads", [4], integers(0, 2), np.int64)
    y = g.ms("ConvTransposeWithDynamicPads", x, g.weight([64, 24, 3, 3], sparse_signs(64)), pads, strides=[2, 2])
    g.output(y, 4, name="y")


@family.add("ms-moe", "A mixture of eight experts, two for each token")
@family.add("ms-qmoe", "The mixture with 4-bit weights", quantised=True)
def mixture_of_experts(g: Graph, quantised: bool = False) -> None:
    experts, inner, tokens = 8, 64, growing("tokens", 64)
    x = g.input("x", [tokens, _WIDTH])
    # No ties between experts. The scale keeps the second choice's share of the softmax visible.
    router = g.input("router", [tokens, experts], lambda draw: distinct(draw) / draw.shape[0])
    weights = []
    for rows, columns in ((2 * inner, _WIDTH), (_WIDTH, inner)):
        if quantised:
            weights += [g.weight([experts, rows, columns // 2], BYTES, np.uint8)]
            weights += [g.weight([experts, rows], uniform(0.02, 0.04))]
        else:
            weights += [g.weight([experts, rows, columns], normal(columns**-0.5))]
        weights += [g.weight([experts, rows])]
    options = {"k": 2, "activation_type": "swiglu", "swiglu_fusion": 1, "normalize_routing_weights": 1}
    g.output(g.ms("QMoE" if quantised else "MoE", x, router, *weights, **options), 2, name="y")
