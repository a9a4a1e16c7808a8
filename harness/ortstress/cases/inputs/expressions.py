"""Dimensions that exporters write as arithmetic on others, such as ``2*frames + 1``."""

from __future__ import annotations

import ast
import math
import operator
from collections.abc import Callable
from typing import Any

_OPERATORS: dict[object, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
}
#: As SymPy spells them, which both PyTorch and ORT's shape inference use.
_FUNCTIONS: dict[str, Callable[..., Any]] = {"floor": math.floor, "ceiling": math.ceil, "Min": min, "Max": max}


def evaluate(dimension: str, size_of: Callable[[str], int]) -> int | None:
    """None for a plain name, and for text that is no arithmetic."""

    def value(node: ast.expr) -> Any:
        match node:
            case ast.Constant(int(number)):
                return number
            case ast.Name(name):
                return size_of(name)
            case ast.BinOp(left, sign, right):
                return _OPERATORS[type(sign)](value(left), value(right))
            case ast.Call(ast.Name(name), arguments):
                return _FUNCTIONS[name](*map(value, arguments))
        raise ValueError(dimension)

    try:
        tree = ast.parse(dimension, mode="eval").body
        size = 0 if isinstance(tree, ast.Name) else int(value(tree))
    except (SyntaxError, ValueError, LookupError, TypeError, ArithmeticError, RecursionError):
        return None
    return size if size > 0 else None  # "batch-size" is a name, though it reads as a difference.
