"""GroupQueryAttention: prompts, decoding steps, and a cache that is updated in place."""

from __future__ import annotations

from typing import Any

import numpy as np

from ortstress_models.dims import Dim, growing
from ortstress_models.family import Family
from ortstress_models.graph import Graph
from ortstress_models.values import integers, length_of

family = Family()

_HEADS, _KV_HEADS, _HEAD_SIZE = 4, 2, 16
_QUERY_WIDTH, _KV_WIDTH = _HEADS * _HEAD_SIZE, _KV_HEADS * _HEAD_SIZE


def rotary_tables(g: Graph, positions: int, head_size: int) -> list[str]:
    """The cosines and sines of rotary embedding, a row per position."""
    angles = np.outer(np.arange(positions), 10000.0 ** -np.linspace(0, 1, head_size // 2, endpoint=False))
    return [g.constant(np.cos(angles)), g.constant(np.sin(angles))]


def _projections(g: Graph, batch: int, tokens: int | Dim, packed: bool = False) -> list[str]:
    if packed:
        return [g.input("qkv", [batch, tokens, _QUERY_WIDTH + 2 * _KV_WIDTH]), "", ""]
    widths = {"query": _QUERY_WIDTH, "key": _KV_WIDTH, "value": _KV_WIDTH}
    return [g.input(name, [batch, tokens, width]) for name, width in widths.items()]


def _attend(g: Graph, inputs: list[str], total: Dim, shared: bool = False, **attributes: Any) -> None:
    inputs = [*inputs, g.input("total_length", [1], length_of(total), np.int32)]
    if attributes.get("do_rotary"):
        inputs += rotary_tables(g, max(total.lengths), _HEAD_SIZE)
    y, key, value = g.multi(
        "com.microsoft.GroupQueryAttention", 3, *inputs, num_heads=_HEADS, kv_num_heads=_KV_HEADS, **attributes
    )
    g.output(y, 3, name="y")
    g.output(key, 4, name="present_key", onto="past_key" if shared else None)
    g.output(value, 4, name="present_value", onto="past_value" if shared else None)


@family.add("gqa-rotary", "GroupQueryAttention over a prompt, with rotary embedding", core=True, do_rotary=1)
@family.add("gqa-prompt", "GroupQueryAttention over a prompt")
@family.add("gqa-window", "GroupQueryAttention with a sliding window", local_window_size=8)
@family.add("gqa-packed", "Packed QKV with interleaved rotary", packed=True, do_rotary=1, rotary_interleaved=1)
@family.add("gqa-rotary-fp16", "GroupQueryAttention with rotary in half precision", dtype=np.float16, do_rotary=1)
def prompt(g: Graph, packed: bool = False, **attributes: Any) -> None:
    tokens = growing("tokens", 80, 384)
    inputs = _projections(g, 1, tokens, packed)
    last_position = g.input("last_position", [1], length_of(tokens, -1), np.int32)
    _attend(g, [*inputs, "", "", last_position], tokens, **attributes)


@family.add("gqa-decode", "One decoding step that appends to a copy of the cache", do_rotary=1)
@family.add("gqa-shared-cache", "One decoding step that writes into the caller's cache", shared=True, do_rotary=1)
def decode(g: Graph, shared: bool = False, **attributes: Any) -> None:
    batch, cache = 4, growing("cache", 240)
    inputs = _projections(g, batch, 1)
    inputs += [g.input(name, [batch, _KV_HEADS, cache, _HEAD_SIZE]) for name in ("past_key", "past_value")]
    # A shared cache has spare room and each sequence its own place in it. A copied one is full and grows by one.
    positions = integers(1, cache) if shared else length_of(cache)
    total = cache if shared else cache.map("total", lambda length: length + 1)
    _attend(g, [*inputs, g.input("last_position", [batch], positions, np.int32)], total, shared, **attributes)
