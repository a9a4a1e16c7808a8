"""ORT's attention operators other than GroupQueryAttention, and rotary embedding on its own."""

from __future__ import annotations

from typing import Any

import numpy as np

from ortstress_models.dims import growing, stepping
from ortstress_models.families.group_query_attention import rotary_tables
from ortstress_models.family import Family
from ortstress_models.graph import Graph
from ortstress_models.values import BYTES, integers, length_of, lengths_up_to, normal

family = Family()

_BATCH, _HEADS, _HEAD_SIZE = 2, 4, 16
_WIDTH = _HEADS * _HEAD_SIZE
_TOKENS = growing("tokens", 64, 256)


@family.add("ms-attention", "Attention with packed weights and padded sequences")
@family.add("ms-attention-fp16", "Attention in half precision", dtype=np.float16)
@family.add("ms-attention-weight-inputs", "Attention whose weights are inputs, so not prepacked", fed_weights=True)
def attention(g: Graph, fed_weights: bool = False) -> None:
    x = g.input("x", [_BATCH, _TOKENS, _WIDTH])
    w = g.input("w", [_WIDTH, 3 * _WIDTH], normal(_WIDTH**-0.5)) if fed_weights else g.matrix(_WIDTH, 3 * _WIDTH)
    lengths = g.input("lengths", [_BATCH], lengths_up_to(_TOKENS), np.int32)
    g.output(g.ms("Attention", x, w, g.weight([3 * _WIDTH]), lengths, num_heads=_HEADS), 3, name="y")


@family.add("ms-attention-past", "Causal Attention that extends a cache")
def attention_with_past(g: Graph) -> None:
    x = g.input("x", [_BATCH, stepping("tokens", 12, 4), _WIDTH])
    past = g.input("past", [2, _BATCH, _HEADS, growing("cached", 96), _HEAD_SIZE])
    weights = g.matrix(_WIDTH, 3 * _WIDTH), g.weight([3 * _WIDTH])
    y, present = g.multi("com.microsoft.Attention", 2, x, *weights, "", past, num_heads=_HEADS, unidirectional=1)
    g.output(y, 3, name="y")
    g.output(present, 5, name="present")


@family.add("ms-qattention", "Attention with 8-bit input and weights")
def quantised_attention(g: Graph) -> None:
    x = g.input("x", [_BATCH, _TOKENS, _WIDTH], BYTES, np.uint8)
    weights = g.weight([_WIDTH, 3 * _WIDTH], integers(-63, 64), np.int8), g.weight([3 * _WIDTH])
    scales, zeros = [g.constant(1 / 64), g.constant(1 / 256)], [g.constant(128, np.uint8), g.constant(0, np.int8)]
    g.output(g.ms("QAttention", x, *weights, *scales, "", *zeros, num_heads=_HEADS), 3, name="y")


@family.add("ms-mha-self", "MultiHeadAttention with bias")
@family.add("ms-mha-cross", "MultiHeadAttention over a memory of another length, with padding", cross=True)
def multi_head(g: Graph, cross: bool = False) -> None:
    memory = stepping("memory", 40, 8) if cross else _TOKENS
    query = g.input("query", [_BATCH, _TOKENS, _WIDTH])
    key, value = (g.input(name, [_BATCH, memory, _WIDTH]) for name in ("key", "value"))
    lengths = g.input("lengths", [_BATCH], lengths_up_to(memory), np.int32) if cross else ""
    y = g.ms("MultiHeadAttention", query, key, value, g.weight([3 * _WIDTH]), lengths, num_heads=_HEADS)
    g.output(y, 3, name="y")


@family.add("ms-mha-past", "MultiHeadAttention that extends a cache")
@family.add("ms-decoder-masked-mha", "One decoding step that writes into the caller's cache", shared=True)
def multi_head_with_cache(g: Graph, shared: bool = False) -> None:
    cache = growing("cache", 224)
    step = [g.input(name, [_BATCH, 1 if shared else 16, _WIDTH]) for name in ("query", "key", "value")]
    past = [g.input(name, [_BATCH, _HEADS, cache, _HEAD_SIZE]) for name in ("past_key", "past_value")]
    if shared:
        used = g.input("past_length", [1], integers(1, cache), np.int32)
        op_type, inputs = "DecoderMaskedMultiHeadAttention", [*step, "", "", *past, used]
    else:
        op_type, inputs = "MultiHeadAttention", [*step, "", "", "", *past]
    attributes: dict[str, Any] = {"past_present_share_buffer": 1} if shared else {}
    y, key, value = g.multi(f"com.microsoft.{op_type}", 3, *inputs, num_heads=_HEADS, **attributes)
    g.output(y, 3, name="y")
    g.output(key, 4, name="present_key", onto="past_key" if shared else None)
    g.output(value, 4, name="present_value", onto="past_value" if shared else None)


@family.add("ms-sparse-attention", "Block-sparse attention over a prompt, filling the caller's cache")
def sparse_attention(g: Graph) -> None:
    block, capacity, kv_heads = 64, 256, 2
    tokens = growing("tokens", 80, capacity)
    query = g.input("query", [1, tokens, _WIDTH])
    key, value = (g.input(name, [1, tokens, kv_heads * _HEAD_SIZE]) for name in ("key", "value"))
    past = [g.input(name, [1, kv_heads, capacity, _HEAD_SIZE]) for name in ("past_key", "past_value")]
    # In compressed rows: each block of tokens sees the first block and itself.
    seen = [sorted({0, row}) for row in range(capacity // block)]
    layout = [np.cumsum([0, *map(len, seen)]), np.concatenate(seen)]
    lengths = [g.input(name, [1], length_of(tokens), np.int32) for name in ("total_length", "key_lengths")]
    inputs = [query, key, value, *past, *(g.constant([part], np.int32) for part in layout), *lengths]
    y, key, value = g.multi(
        "com.microsoft.SparseAttention", 3, *inputs, num_heads=_HEADS, kv_num_heads=kv_heads, sparse_block_size=block
    )
    g.output(y, 3, name="y")
    g.output(key, 4, name="present_key", onto="past_key")
    g.output(value, 4, name="present_value", onto="past_value")


@family.add("ms-rotary-embedding", "RotaryEmbedding at scattered positions")
@family.add("ms-mrotary-embedding", "Multimodal rotary embedding, with three positions a token", multimodal=True)
def rotary(g: Graph, multimodal: bool = False) -> None:
    tokens = growing("tokens", 192)
    longest = max(tokens.lengths)
    x = g.input("x", [_BATCH, tokens, _WIDTH])
    positions = g.input("positions", [*[3] * multimodal, _BATCH, tokens], integers(0, longest), np.int64)
    tables = rotary_tables(g, longest, _HEAD_SIZE)
    for interleaved in (0, 1, 0, 1):
        if multimodal:
            x = g.ms(
                "MRotaryEmbedding",
                x,
                positions,
                *tables,
                interleaved=interleaved,
                num_heads=_HEADS,
                mrope_section=[2, 3, 3],
            )
        else:
            x = g.ms("RotaryEmbedding", x, positions, *tables, interleaved=interleaved)
    g.output(x, 3, name="y")
