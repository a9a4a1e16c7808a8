"""Random programs: plain descriptions of graphs, every one of which is valid."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

#: Steps on one value, on two, and with nested blocks. ``lowering`` says what each becomes.
UNARY = ("Tanh", "Sigmoid", "Erf", "Sin", "Softsign", "LeakyRelu", "Elu", "Neg")
LAYERS = ("dense", "conv", "conv-transpose", "softmax", "layer-norm", "pool", "centre", "reverse", "attention", "gru")
BINARY = ("Add", "Sub", "Max", "Min", "gate", "concat")
NESTING = {"if": 2, "loop": 1}
WIDTHS = (8, 16, 24, 32)


@dataclass(frozen=True)
class Step:
    """Reads values by position: 0 is the block's argument, and k the result of the block's k-th step."""

    kind: str
    operands: tuple[int, int]
    width: int
    blocks: tuple[Block, ...] = ()


Block = tuple[Step, ...]


def draw_program(rng: np.random.Generator, shortest: int = 8, longest: int = 16, depth: int = 2) -> Block:
    """Decided by ``rng`` alone, so that a number and a seed name the same graph on every machine."""
    groups = [UNARY, LAYERS, LAYERS, BINARY, *([tuple(NESTING)] if depth else [])]
    steps = []
    for position in range(rng.integers(shortest, longest, endpoint=True)):
        kind = str(rng.choice(groups[rng.integers(len(groups))]))
        # The first operand is a recent value, which makes the graph deep; the second is any, which makes it branch.
        recent, anywhere = (int(rng.integers(low, position, endpoint=True)) for low in (max(0, position - 2), 0))
        nested = tuple(draw_program(rng, 1, 3, depth - 1) for _ in range(NESTING.get(kind, 0)))
        steps.append(Step(kind, (recent, anywhere), int(rng.choice(WIDTHS)), nested))
    return tuple(steps)
