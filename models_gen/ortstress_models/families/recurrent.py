"""LSTM, GRU and RNN stacks. On CUDA their cuDNN descriptors depend on batch size and sequence length."""

from __future__ import annotations

from typing import Any

import numpy as np

from ortstress_models.dims import growing, stepping
from ortstress_models.family import Family
from ortstress_models.graph import Graph
from ortstress_models.values import lengths_up_to, normal, uniform

family = Family()

_GATES = {"LSTM": 4, "GRU": 3, "RNN": 1}
_WIDTH = 32


@family.add("lstm-stack", "Three forward LSTM layers", core=True, stands_for="LSTM", op_type="LSTM")
@family.add(
    "lstm-bidirectional", "Three bidirectional LSTM layers", core=True, stands_for="LSTM", op_type="LSTM", directions=2
)
@family.add(
    "lstm-ragged",
    "Three LSTM layers over sequences of unequal length",
    core=True,
    stands_for="LSTM",
    op_type="LSTM",
    ragged=True,
)
# linear_before_reset=1 is the form that PyTorch exports and cuDNN implements.
@family.add("gru-stack", "Three forward GRU layers", core=True, op_type="GRU", linear_before_reset=1)
@family.add("rnn-stack", "Three plain RNN layers", core=True, op_type="RNN")
@family.add("gru-bidirectional-ragged", "GRU both ways over unequal lengths", op_type="GRU", directions=2, ragged=True)
@family.add("rnn-bidirectional-ragged", "RNN both ways over unequal lengths", op_type="RNN", directions=2, ragged=True)
@family.add("lstm-weight-inputs", "LSTM whose weights are inputs, so not prepacked", op_type="LSTM", fed_weights=True)
@family.add("gru-weight-inputs", "GRU whose weights are inputs, so not prepacked", op_type="GRU", fed_weights=True)
def stack(
    g: Graph, op_type: str, directions: int = 1, ragged: bool = False, fed_weights: bool = False, **attributes: Any
) -> None:
    steps, batch = stepping("steps", 4, 2), growing("batch", 8, 48)
    hidden = _WIDTH // directions
    rows = _GATES[op_type] * hidden
    shapes = {"w": [directions, rows, _WIDTH], "r": [directions, rows, hidden], "b": [directions, 2 * rows]}
    values = normal(_WIDTH**-0.5)

    x = g.input("x", [steps, batch, _WIDTH])
    lengths = g.input("lengths", [batch], lengths_up_to(steps), np.int32) if ragged else ""
    direction = "bidirectional" if directions == 2 else "forward"
    for layer in range(3):
        weights = [
            g.input(f"{name}{layer}", shape, values) if fed_weights else g.weight(shape, values)
            for name, shape in shapes.items()
        ]
        y, state = g.multi(op_type, 2, x, *weights, lengths, hidden_size=hidden, direction=direction, **attributes)
        x = g.op("Reshape", g.op("Transpose", y, perm=[0, 2, 1, 3]), g.ints([0, 0, _WIDTH]))
    g.output(x, 3, name="y")
    g.output(state, 3, name="last_state")


# At opset 12 Squeeze takes its axes as an attribute, which saves the session a thousand initializers.
@family.add("lstm-1000", "1000 LSTM layers and a linear head on the last step", core=True, stands_for="LSTM", opset=12)
def thousand_layers(g: Graph) -> None:
    hidden, g.subject = 20, ["LSTM"]
    # With PyTorch's initial weights the output forgets the input after 25 layers. Eight times those, with no bias,
    # carries a difference in any layer through to the head.
    bound = 8 * hidden**-0.5
    x = g.op("Transpose", g.input("x", [stepping("batch", 1), 5, hidden]), perm=[1, 0, 2])
    for _ in range(1000):
        w, r = (g.weight([1, 4 * hidden, hidden], uniform(-bound, bound)) for _ in range(2))
        x = g.op("Squeeze", g.op("LSTM", x, w, r, hidden_size=hidden), axes=[1])
    last_step = g.op("Gather", x, g.ints(4), axis=0)
    g.output(g.op("Gemm", last_step, g.matrix(hidden, 10), g.weight([10])), 2, name="y")
