"""Operators that onnx.reference lacks, or has only in part, written in numpy from their specifications."""

import math

import numpy as np
from onnx.reference.op_run import OpRun


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def attend(query, key, value, visible):
    scores = np.where(visible, query @ key.swapaxes(-1, -2) / math.sqrt(query.shape[-1]), -np.inf)
    weights = np.exp(scores - scores.max(-1, keepdims=True))
    return weights / weights.sum(-1, keepdims=True) @ value


def split_heads(x, heads):
    return x.reshape(*x.shape[:2], heads, -1).transpose(0, 2, 1, 3).astype(float)


def merge_heads(x):
    return x.transpose(0, 2, 1, 3).reshape(x.shape[0], x.shape[2], -1)


def rotate(x, cos, sin, interleaved):
    half = x.shape[-1] // 2
    first, second = (slice(0, None, 2), slice(1, None, 2)) if interleaved else (slice(half), slice(half, None))
    y = np.empty_like(x)
    y[..., first] = x[..., first] * cos - x[..., second] * sin
    y[..., second] = x[..., second] * cos + x[..., first] * sin
    return y


class Recurrent(OpRun):
    """onnx.reference ignores sequence lengths."""

    def _run(self, x, w, r, bias=None, lengths=None, **attributes):
        steps, batch, _ = x.shape
        directions, rows, hidden = r.shape
        bias = np.zeros((directions, 2 * rows)) if bias is None else bias
        y, last = np.zeros((steps, directions, batch, hidden)), np.zeros((directions, batch, hidden))
        for direction, item in np.ndindex(directions, batch):
            h = c = np.zeros(hidden)
            times = range(steps if lengths is None else lengths[item])
            for time in reversed(times) if direction else times:
                from_input = w[direction] @ x[time, item] + bias[direction, :rows]
                h, c = self.cell(from_input, h, c, r[direction], bias[direction, rows:], attributes)
                y[time, direction, item] = last[direction, item] = h
        return (y.astype(x.dtype), last.astype(x.dtype))[: len(self.onnx_node.output)]


class RNN(Recurrent):
    def cell(self, from_input, h, c, r, bias, attributes):
        return np.tanh(from_input + r @ h + bias), c


class LSTM(Recurrent):
    def cell(self, from_input, h, c, r, bias, attributes):
        enter, leave, forget, candidate = np.split(from_input + r @ h + bias, 4)
        c = sigmoid(forget) * c + sigmoid(enter) * np.tanh(candidate)
        return sigmoid(leave) * np.tanh(c), c


class GRU(Recurrent):
    def cell(self, from_input, h, c, r, bias, attributes):
        x, state = np.split(from_input, 3), np.split(r @ h + bias, 3)
        keep, reset = sigmoid(x[0] + state[0]), sigmoid(x[1] + state[1])
        if attributes["linear_before_reset"]:
            candidate = np.tanh(x[2] + reset * state[2])
        else:
            candidate = np.tanh(x[2] + np.split(r @ (reset * h) + bias, 3)[2])
        return keep * h + (1 - keep) * candidate, c


class ConvTranspose(OpRun):
    """Adds each tap of the kernel into a strided view of the output."""

    def _run(self, x, w, bias=None, group=1, **attributes):
        spatial = x.ndim - 2
        strides, dilations = (np.array(attributes[name] or [1] * spatial) for name in ("strides", "dilations"))
        pads = attributes["pads"] or [0] * 2 * spatial
        span = (np.array(x.shape[2:]) - 1) * strides + 1
        full = span + (np.array(w.shape[2:]) - 1) * dilations + (attributes["output_padding"] or 0)
        full = np.maximum(full, attributes["output_shape"] or 0)
        y = np.zeros((len(x), group * w.shape[1], *full))
        for part_x, part_w, part_y in zip(
            np.split(x, group, 1), np.split(w, group), np.split(y, group, 1), strict=True
        ):
            for tap in np.ndindex(w.shape[2:]):
                start = tap * dilations
                part_y[..., *map(slice, start, start + span, strides)] += np.einsum(
                    "nc...,ck->nk...", part_x, part_w[..., *tap]
                )
        y = y[..., *map(slice, pads[:spatial], full - pads[spatial:])]
        return ((y if bias is None else y + bias.reshape(-1, *[1] * spatial)).astype(x.dtype),)


class DequantizeLinear(OpRun):
    """onnx.reference has it only from opset 19."""

    def _run(self, x, scale, zero=None, axis=1, block_size=0, **attributes):
        def spread(parameter):
            if block_size:
                return np.repeat(parameter, block_size, axis)
            return parameter.reshape(-1, *[1] * (x.ndim - 1 - axis)) if parameter.ndim else parameter

        offset = 0 if zero is None else spread(zero.astype(np.float32))
        return ((x.astype(np.float32) - offset) * spread(scale),)


class GroupQueryAttention(OpRun):
    op_domain = "com.microsoft"

    def _run(self, query, key, value, past_key, past_value, last, total, cos=None, sin=None, **attributes):
        heads, kv_heads, dtype = attributes["num_heads"], attributes["kv_num_heads"], query.dtype
        if key is None:
            q, k, v = np.split(split_heads(query, heads + 2 * kv_heads), [heads, heads + kv_heads], axis=1)
        else:
            q, k, v = split_heads(query, heads), split_heads(key, kv_heads), split_heads(value, kv_heads)
        batch, _, tokens, head_size = q.shape
        positions = last[:, None] + 1 - tokens + np.arange(tokens)
        if attributes.get("do_rotary"):
            tables = cos[positions][:, None], sin[positions][:, None]
            q, k = (rotate(x, *tables, attributes.get("rotary_interleaved")) for x in (q, k))
        caches = np.zeros((2, batch, kv_heads, total.item(), head_size))
        if past_key is not None:
            caches[..., : past_key.shape[2], :] = past_key, past_value
        for item in range(batch):
            caches[:, item][:, :, positions[item]] = k[item], v[item]
        age = positions[:, None, :, None] - np.arange(total.item())
        visible = (age >= 0) & (age < attributes.get("local_window_size", np.inf))
        y = attend(q, *np.repeat(caches, heads // kv_heads, axis=2), visible)
        return merge_heads(y).astype(dtype), *caches.astype(dtype)


OPERATORS = [RNN, LSTM, GRU, ConvTranspose, DequantizeLinear, GroupQueryAttention]
