"""Scatter operators, with every reduction. Indices repeat only where a reduction defines the result."""

from __future__ import annotations

import numpy as np

from ortstress_models.dims import growing
from ortstress_models.family import Family
from ortstress_models.graph import Graph
from ortstress_models.values import SMALL_INTEGERS, Array, Draw, Values, integers, one_of

family = Family()

_WIDTH = 32
_TARGET_ROWS = 16
_WIDE = integers(0, 2**24)
# Updates whose result is exact in any order. For max and min they are far apart, so that a lost one can show.
_UPDATES: dict[str, Values] = {"add": SMALL_INTEGERS, "mul": one_of([-1, 1]), "max": _WIDE, "min": _WIDE}


def _shuffled_columns(draw: Draw) -> Array:
    return np.argsort(draw.rng.random(draw.shape), axis=0)


@family.add("scatter-nd-add", "ScatterND adding many rows into few", opset=16, reduction="add")
@family.add("scatter-nd-mul", "ScatterND multiplying many rows into few", opset=16, reduction="mul")
@family.add("scatter-nd-max", "ScatterND keeping the largest of many rows", opset=18, reduction="max")
@family.add("scatter-nd-min", "ScatterND keeping the smallest of many rows", opset=18, reduction="min")
def nd_with_reduction(g: Graph, reduction: str) -> None:
    rows = growing("rows", 8192, 32_768)
    data = g.input("data", [_TARGET_ROWS, _WIDTH], _UPDATES[reduction])
    indices = g.input("indices", [rows, 1], integers(0, _TARGET_ROWS), np.int64)
    updates = g.input("updates", [rows, _WIDTH], _UPDATES[reduction])
    g.output(g.op("ScatterND", data, indices, updates, reduction=reduction), 2, name="y")


@family.add("scatter-elements-add", "ScatterElements adding many rows into few", opset=16, reduction="add")
@family.add("scatter-elements-max", "ScatterElements keeping the largest of many rows", opset=18, reduction="max")
def elements_with_reduction(g: Graph, reduction: str) -> None:
    rows = growing("rows", 1024)
    data = g.input("data", [_TARGET_ROWS, _WIDTH], _UPDATES[reduction])
    indices = g.input("indices", [rows, _WIDTH], integers(0, _TARGET_ROWS), np.int64)
    updates = g.input("updates", [rows, _WIDTH], _UPDATES[reduction])
    g.output(g.op("ScatterElements", data, indices, updates, reduction=reduction), 2, name="y")


@family.add("scatter-nd", "ScatterND shuffling rows, over and over", op_type="ScatterND")
@family.add("scatter-elements", "ScatterElements shuffling each column", op_type="ScatterElements")
@family.add("scatter-opset-10", "The retired Scatter shuffling each column", opset=10, op_type="Scatter")
def permutation(g: Graph, op_type: str) -> None:
    rows = growing("rows", 1024)
    whole_rows = op_type == "ScatterND"
    data = y = g.input("data", [rows, _WIDTH])
    indices = g.input("indices", [rows, 1 if whole_rows else _WIDTH], _shuffled_columns, np.int64)
    for _ in range(10 if whole_rows else 2):
        y = g.op(op_type, data, indices, y)
    g.output(y, 2, name="y")
