"""Softmax attention, on the fastest kernels that this machine has.

torch's fused CPU kernel multiplies with its BLAS, in bfloat16 too. Where that is slow, two products
and a softmax are up to three times as fast.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

from _pinrun.hardware import blas_is_slow
from _pinrun.linear import product

# Multiplications in one head's product. Below this, a call for each head costs more than it saves.
_LARGE_HEAD = 1 << 23
_TINY_HEAD = 1 << 19  # below this, even one call of oneDNN for all heads does
_MOST_SCORES = 1 << 22  # held at once


def attend(queries: Tensor, keys: Tensor, values: Tensor, mask: Tensor | None = None) -> Tensor:
    """All are [heads, tokens, size], and neighbouring query heads may share a key head.

    The queries are already scaled. `mask` is [queries, n], and is added to the scores of the last
    n keys.
    """
    (heads, tokens, size), (key_heads, seen, _) = queries.shape, keys.shape
    if not (queries.is_cpu and blas_is_slow()):
        mask = None if mask is None else F.pad(mask, (seen - mask.shape[1], 0))
        return F.scaled_dot_product_attention(
            queries[None], keys[None], values[None], mask, scale=1, enable_gqa=heads > key_heads
        )[0]

    if keys.dtype == torch.bfloat16 and tokens * seen * size < _TINY_HEAD:
        return attend(queries.float(), keys.float(), values.float(), mask).bfloat16()
    if tokens * seen * size < _LARGE_HEAD:
        if keys.dtype == torch.bfloat16:  # oneDNN would copy them after the transposition, slowly
            keys = keys.contiguous()
        scores = torch.bmm(queries.reshape(key_heads, -1, size), keys.mT)
        shares = _softmax(scores.view(heads, tokens, seen), mask)
        return torch.bmm(shares.view_as(scores), values).view(heads, tokens, size)

    mixed, step = queries.new_empty(queries.shape), max(1, _MOST_SCORES // seen)
    for head in range(heads):
        key_head = head * key_heads // heads
        for start in range(0, tokens, step):
            rows = slice(start, start + step)
            scores = product(queries[head, rows], keys[key_head])
            shares = _softmax(scores, None if mask is None else mask[rows])
            mixed[head, rows] = product(shares, values[key_head].T)
    return mixed


def _softmax(scores: Tensor, mask: Tensor | None) -> Tensor:
    if mask is not None:
        scores[..., -mask.shape[1] :].add_(mask)
    return scores.softmax(-1)
