"""ORT's operators that carry a recurrent state: linear attention, causal convolution and its LSTM variants."""

from __future__ import annotations

import numpy as np

from ortstress_models.dims import growing, stepping
from ortstress_models.family import Family
from ortstress_models.graph import Graph
from ortstress_models.values import SMALL_INTEGERS, integers, lengths_up_to, normal, uniform

family = Family()

_HEADS, _HEAD_SIZE = 4, 16
_HIDDEN = 32
# Keys of about unit length and a decay below one keep the delta rule's state bounded.
_KEYS, _LOG_DECAY, _RATE = normal(_HEAD_SIZE**-0.5), uniform(-1, -0.1), uniform(0, 1)


@family.add("ms-linear-attention", "LinearAttention with the gated delta rule")
def linear_attention(g: Graph) -> None:
    tokens = growing("tokens", 128)
    qkv = [g.input(name, [2, tokens, _HEADS * _HEAD_SIZE], _KEYS) for name in ("query", "key", "value")]
    state = g.input("state", [2, _HEADS, _HEAD_SIZE, _HEAD_SIZE])
    gates = g.input("decay", [2, tokens, _HEADS], _LOG_DECAY), g.input("beta", [2, tokens, _HEADS], _RATE)
    y, state = g.multi("com.microsoft.LinearAttention", 2, *qkv, state, *gates, q_num_heads=_HEADS, kv_num_heads=_HEADS)
    g.output(y, 3, name="y")
    g.output(state, 4, name="next_state")


@family.add("ms-gated-delta-net", "GatedDeltaNet over packed tokens")
def gated_delta_net(g: Graph) -> None:
    tokens = growing("tokens", 192)
    qkv = [g.input(name, [tokens, _HEADS, _HEAD_SIZE], _KEYS) for name in ("query", "key", "value")]
    gates = g.input("decay", [tokens, _HEADS], _LOG_DECAY), g.input("beta", [tokens, _HEADS], _RATE)
    state = g.input("state", [1, _HEADS, _HEAD_SIZE, _HEAD_SIZE])
    y, state = g.multi("com.microsoft.GatedDeltaNet", 2, *qkv, "", *gates, state)
    g.output(y, 3, name="y")
    g.output(state, 4, name="next_state")


@family.add("ms-causal-conv", "Depthwise causal convolution that carries its last inputs")
def causal_conv(g: Graph) -> None:
    channels, kernel = 64, 4
    x = g.input("x", [2, channels, growing("tokens", 256)], SMALL_INTEGERS)
    weights = g.weight([channels, 1, kernel], SMALL_INTEGERS), g.weight([channels], SMALL_INTEGERS)
    state = g.input("state", [2, channels, kernel - 1], SMALL_INTEGERS)
    y, state = g.multi("com.microsoft.CausalConvWithState", 2, x, *weights, state, activation="silu")
    g.output(y, 3, name="y")
    g.output(state, 3, name="next_state")


@family.add("ms-attn-lstm", "An LSTM that attends to a memory")
def attention_lstm(g: Graph) -> None:
    batch, memory_steps = growing("batch", 8, 40), 12
    x = g.input("x", [stepping("steps", 4), batch, _HIDDEN])
    memory = g.input("memory", [batch, memory_steps, _HIDDEN])
    lengths = g.input("memory_lengths", [batch], lengths_up_to(memory_steps), np.int32)

    def weight(*shape: int) -> str:
        return g.weight([1, *shape], normal(_HIDDEN**-0.5))

    cell = weight(4 * _HIDDEN, 2 * _HIDDEN), weight(4 * _HIDDEN, _HIDDEN), weight(8 * _HIDDEN)
    attention = weight(_HIDDEN, _HIDDEN), weight(_HIDDEN, _HIDDEN), weight(_HIDDEN)
    y = g.ms("AttnLSTM", x, *cell, "", "", "", "", *attention, memory, lengths, hidden_size=_HIDDEN)
    g.output(y, 4, name="y")


@family.add("ms-dynamic-quantize-lstm", "A bidirectional LSTM with 8-bit weights")
def quantised_lstm(g: Graph) -> None:
    x = g.input("x", [stepping("steps", 6, 2), growing("batch", 12, 64), _HIDDEN])
    w, r = (g.weight([2, _HIDDEN, 4 * _HIDDEN], integers(-63, 64), np.int8) for _ in range(2))
    quantisation = g.constant([1 / 256] * 2), g.constant([0, 0], np.int8)
    inputs = [x, w, r, g.weight([2, 8 * _HIDDEN]), "", "", "", "", *quantisation, *quantisation]
    g.output(g.ms("DynamicQuantizeLSTM", *inputs, hidden_size=_HIDDEN, direction="bidirectional"), 4, name="y")
