"""Gated full attention, in which a token sees the past and its own block."""

from collections.abc import Sequence

import torch
from torch import Tensor

from _pinrun.kernels.attention import attend
from _pinrun.kernels.hardware import has_bfloat16
from jevstyle._network.backend import Block, LayerMemory
from jevstyle._network.torch.rows import spans, wanted_rows
from jevstyle._network.torch.weights import Weights
from jevstyle._pure.config import AttentionShape

# Queries to a call. This bounds the causal mask, and the scores on a device with no fused kernel.
QUERY_TILE = 256


class Attention:
    def __init__(self, shape: AttentionShape, weights: Weights, *, causal: bool) -> None:
        self._shape = shape
        self._causal = causal
        paired = weights.stored("q_proj.weight").view(shape.query_heads, 2, shape.head_size, -1)
        self._query, self._gate = (weights.layer_of(m.flatten(0, 1)) for m in paired.unbind(1))
        self._key_value = weights.linear("k_proj", "v_proj")
        self._output = weights.linear("o_proj")
        self._query_norm = weights.norm("q_norm", gain=shape.head_size**-0.5)
        self._key_norm = weights.norm("k_norm")
        exponents = torch.arange(0, shape.rotary_size, 2, dtype=torch.float32) / shape.rotary_size
        self._frequencies = (1 / shape.rotary_base**exponents).to(weights.device)
        emulated = weights.device.type == "cpu" and not has_bfloat16(weights.device)
        self._product_dtype = torch.float32 if emulated else weights.dtype

    def __call__(
        self,
        x: Tensor,
        past: Sequence[LayerMemory[Tensor]],
        branches: Sequence[Block],
        *,
        remember: bool,
    ) -> tuple[Tensor, list[LayerMemory[Tensor]]]:
        shape = self._shape
        start = sum(keys.shape[1] for keys, _ in past)
        lengths = [len(branch.tokens) for branch in branches]
        positions = torch.cat([torch.arange(start, start + n) for n in lengths]).to(x.device)
        keys, values = self._key_value(x).view(len(x), 2, shape.key_heads, -1).unbind(1)
        keys = self._rotate(self._key_norm(keys), positions).to(x.dtype)
        own = [
            (keys[span].transpose(0, 1), values[span].transpose(0, 1)) for span in spans(branches)
        ]
        kept = [(k.clone(), v.clone()) for k, v in own] if remember else []

        if not (rows := wanted_rows(branches)):
            return x[:0], kept
        if len(rows) < len(x):
            x, keys, positions = x[rows], keys[rows], positions[rows]
        queries = self._query(x).view(len(x), shape.query_heads, -1)
        queries = self._rotate(self._query_norm(queries), positions).to(self._product_dtype)

        # The past is laid out once. Each branch in turn overwrites the room after it.
        seen = queries.new_empty(2, shape.key_heads, start + max(lengths), shape.head_size)
        filled = 0
        for memory in past:
            filled = _place(seen, filled, memory)
        mixed = torch.empty_like(queries, dtype=x.dtype)
        row = 0
        for branch, memory in zip(branches, own, strict=True):
            stop = _place(seen, start, memory)
            for first in range(0, len(branch.wanted), QUERY_TILE):
                wanted = branch.wanted[first : first + QUERY_TILE]
                tile = slice(row, row := row + len(wanted))
                if self._causal:
                    visible, lowest = seen[:, :, : start + wanted[-1] + 1], start + wanted[0]
                    mixed[tile] = _attend_causally(queries[tile], visible, positions[tile], lowest)
                else:
                    mixed[tile] = _attend(queries[tile], seen[:, :, :stop])
        # torch's CPU kernel answers a row of NaN scores with zeros, which would hide a fault.
        mixed[:, 0, 0] += 0 * (queries.sum((1, 2)) + keys.sum((1, 2)))
        return self._output(self._gate(x).sigmoid_().mul_(mixed.flatten(1))), kept

    def _rotate(self, x: Tensor, positions: Tensor) -> Tensor:
        """Apply the rotary embedding to [tokens, heads, size], in place."""
        angles = positions[:, None, None] * self._frequencies
        cos, sin = angles.cos(), angles.sin()
        a, b = x[..., : self._shape.rotary_size].chunk(2, -1)
        a[:], b[:] = a * cos - b * sin, b * cos + a * sin
        return x


def _place(seen: Tensor, start: int, memory: LayerMemory[Tensor]) -> int:
    stop = start + memory[0].shape[1]
    seen[0, :, start:stop], seen[1, :, start:stop] = memory
    return stop


def _attend(queries: Tensor, seen: Tensor) -> Tensor:
    """With no mask, the query heads that share a key head are just more rows for it."""
    tokens, heads, size = queries.shape
    rows = queries.transpose(0, 1).reshape(seen.shape[1], -1, size)
    return attend(rows, seen[0], seen[1]).reshape(heads, tokens, size).transpose(0, 1)


def _attend_causally(queries: Tensor, seen: Tensor, positions: Tensor, first: int) -> Tensor:
    """`first` is the position of the first query. All of them see the keys before it."""
    later = torch.arange(first, seen.shape[2], device=seen.device) > positions[:, None]
    mask = queries.new_zeros(later.shape).masked_fill_(later, -torch.inf)
    return attend(queries.transpose(0, 1), seen[0], seen[1], mask).transpose(0, 1)
