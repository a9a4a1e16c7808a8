"""A Hypothesis strategy for programs: plain descriptions of graphs, every one of which is valid."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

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


@st.composite
def blocks(draw: st.DrawFn, shortest: int = 8, longest: int = 16, depth: int = 2) -> Block:
    groups = [UNARY, LAYERS, LAYERS, BINARY, *([tuple(NESTING)] if depth else [])]
    steps = []
    for position in range(draw(st.integers(shortest, longest))):
        kind = draw(st.sampled_from(draw(st.sampled_from(groups))))
        # The first operand is a recent value, which makes the graph deep; the second is any, which makes it branch.
        operands = draw(st.integers(max(0, position - 2), position)), draw(st.integers(0, position))
        nested = tuple(draw(blocks(1, 3, depth - 1)) for _ in range(NESTING.get(kind, 0)))
        steps.append(Step(kind, operands, draw(st.sampled_from(WIDTHS)), nested))
    return tuple(steps)


def draw_program(rng: np.random.Generator) -> Block:
    """One program, decided by ``rng`` alone.

    A seeded Hypothesis run also mixes in constants from whichever modules are loaded, so it would not replay in
    another process. Its entry point for fuzzers takes every choice from the given bytes.
    """
    drawn: list[Block] = []

    @settings(database=None, deadline=None)
    @given(blocks())
    def keep(program: Block) -> None:
        drawn.append(program)

    while not drawn:  # Hypothesis discards a draw that runs out of bytes.
        keep.hypothesis.fuzz_one_input(rng.bytes(4096))  # type: ignore[attr-defined]
    return drawn[0]
