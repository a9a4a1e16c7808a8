"""Examples whose weights are packed into bytes. A width changes their shapes, so it cannot be varied alone."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from ortstress_models.kernels import growth
from ortstress_models.kernels.example import Example, Operand, constant

#: The widths that fill a byte evenly. ORT has a routine for each, with and without zero points.
_LAYOUTS = tuple(itertools.product((2, 4, 8), (False, True)))
#: ORT's vectorised routines take only matrices of whole tiles, and leave others to a plain loop.
_WIDTH, _BLOCK = 128, 32
_BLOCKS = _WIDTH // _BLOCK
_TOKENS, _EXPERTS = 2, 4
#: A token costs a product with the weights, and so as much as this many elements of a plain operator.
_COST = _WIDTH * _BLOCK
#: The accuracy level at which a kernel quantises its input too.
_INT8 = 4


def _label(bits: int, has_zeros: bool, *more: str) -> str:
    return "-".join([f"{bits}-bit", *["zero-points"] * has_zeros, *more])


def _packed(bits: int, *shape: int) -> Operand:
    in_bytes = (*shape[:-1], shape[-1] * bits // 8)
    return constant("", np.random.default_rng(0).integers(0, 256, in_bytes, np.uint8))


def _scales(bits: int, *shape: int) -> Operand:
    return constant("", (np.random.default_rng(1).uniform(0.1, 0.2, shape) / 2**bits).astype(np.float32))


def _rows(width: int) -> Operand:
    return growth.data("", np.random.default_rng(2).standard_normal((_TOKENS, width), np.float32), 0, _COST)


def _products() -> Iterator[Example]:
    for (bits, has_zeros), level in itertools.product(_LAYOUTS, (0, _INT8)):
        weights = _packed(bits, _WIDTH, _BLOCKS, _BLOCK), _scales(bits, _WIDTH, _BLOCKS)
        zeros = [_packed(bits, _WIDTH, _BLOCKS)] * has_zeros
        attributes = {"K": _WIDTH, "N": _WIDTH, "bits": bits, "block_size": _BLOCK, "accuracy_level": level}
        label = _label(bits, has_zeros, *["int8-compute"] * bool(level))
        yield Example(label, (_rows(_WIDTH), *weights, *zeros), attributes)


def _experts() -> Iterator[Example]:
    yield from itertools.starmap(_mixture, _LAYOUTS)
    yield _mixture(4, False, "int8-compute", accuracy_level=_INT8)
    yield from (_mixture(bits, False, "raw", weights_prepacked=0) for bits in (3, 4))


def _mixture(bits: int, has_zeros: bool, *more: str, **attributes: Any) -> Example:
    operands: list[Operand | None] = [_rows(_WIDTH), _rows(_EXPERTS)]
    for rows in (2 * _WIDTH, _WIDTH):
        operands += [_packed(bits, _EXPERTS, rows, _WIDTH), _scales(bits, _EXPERTS, rows, _BLOCKS), None]
    if has_zeros:  # They come after the third layer, which a fused activation does without.
        operands += [None, None, None, *(_packed(bits, _EXPERTS, rows, _BLOCKS) for rows in (2 * _WIDTH, _WIDTH))]
    attributes |= {"k": 2, "activation_type": "swiglu", "swiglu_fusion": 1, "normalize_routing_weights": 1}
    attributes |= {"expert_weight_bits": bits, "block_size": _BLOCK}
    return Example(_label(bits, has_zeros, *more), tuple(operands), attributes)


def _lookups() -> Iterator[Example]:
    for bits, has_zeros in _LAYOUTS:
        words = growth.data("", np.arange(_BLOCK), 0, _COST)
        table, scales = _packed(bits, _BLOCK, _WIDTH), _scales(bits, _BLOCK, _BLOCKS)
        zeros = [_packed(bits, _BLOCK, _BLOCKS)] * has_zeros
        yield Example(_label(bits, has_zeros), (table, words, scales, *zeros), {"bits": bits, "block_size": _BLOCK})


_BY_OPERATOR: dict[str, Callable[[], Iterator[Example]]] = {
    "MatMulNBits": _products,
    "QMoE": _experts,
    "GatherBlockQuantized": _lookups,
}
#: Routines that only a session option reaches, each with that option and the attributes that it needs. No schema tells
#: of them.
_ROUTINES = {
    "MatMulNBits": [
        ("lookup-table", "mlas.use_lut_gemm", {"bits": 2, "accuracy_level": 0}),
        ("force-fp32", "mlas.qnbit.force_fp32", {"bits": 4, "accuracy_level": _INT8}),
    ],
    "QMoE": [("deferred-scale", "ep.cpu.qmoe_deferred_scale", {"expert_weight_bits": 3})],
}


def packed_examples(operator: str) -> list[Example]:
    plain = list(_BY_OPERATOR[operator]()) if operator in _BY_OPERATOR else []
    return plain + [
        replace(one, label=f"{one.label}-{name}", options={key: "1"})
        for name, key, selects in _ROUTINES.get(operator, ())
        for one in plain
        if selects.items() <= one.attributes.items()
    ]
