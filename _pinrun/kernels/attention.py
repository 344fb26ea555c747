"""Softmax attention, on the fastest kernels that this machine has.

torch's fused CPU kernel multiplies with its BLAS, in bfloat16 too. Where that is slow, two products
and a softmax are up to three times as fast.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

from _pinrun.kernels.hardware import blas_is_slow
from _pinrun.kernels.linear import product

# Multiplications in one head's product. Below the first, a call of oneDNN for each head costs more
# than it saves; below the second, so does one call for all heads.
_LARGE_HEAD = 1 << 23
_TINY_HEAD = 1 << 19
_MOST_SCORES = 1 << 22  # held at once
_SIZE_STEP = 32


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
    if (work := tokens * seen * size) >= _LARGE_HEAD:
        return _head_by_head(queries, keys, values, mask)
    if queries.dtype == torch.float32:
        return _all_heads(queries, keys, values, mask)
    if work < _TINY_HEAD:
        return _all_heads(queries.float(), keys.float(), values.float(), mask).to(queries.dtype)

    # In bfloat16 this is oneDNN too, which keeps a kernel for each shape. So there are few shapes.
    mask = queries.new_zeros(tokens, 0) if mask is None else mask
    mask = F.pad(mask, (0, -seen % _SIZE_STEP), value=-torch.inf)
    return _all_heads(*map(_rounded_up, (queries, keys, values, mask)))[:, :tokens]


def _rounded_up(x: Tensor) -> Tensor:
    spare = -x.shape[-2] % _SIZE_STEP
    return (F.pad(x, (0, 0, 0, spare)) if spare else x).contiguous()


def _all_heads(queries: Tensor, keys: Tensor, values: Tensor, mask: Tensor | None) -> Tensor:
    heads, tokens, size = queries.shape
    scores = torch.bmm(queries.reshape(len(keys), -1, size), keys.mT)
    shares = _softmax(scores.view(heads, tokens, -1), mask)
    return torch.bmm(shares.view_as(scores), values).view(heads, tokens, size)


def _head_by_head(queries: Tensor, keys: Tensor, values: Tensor, mask: Tensor | None) -> Tensor:
    heads, tokens, _ = queries.shape
    mixed, step = queries.new_empty(queries.shape), max(1, _MOST_SCORES // keys.shape[1])
    for head in range(heads):
        key_head = head * len(keys) // heads
        for start in range(0, tokens, step):
            rows = slice(start, start + step)
            scores = product(queries[head, rows], keys[key_head])
            shares = _softmax(scores, None if mask is None else mask[rows])
            mixed[head, rows] = product(shares, values[key_head].T)
    return mixed


def _softmax(scores: Tensor, mask: Tensor | None) -> Tensor:
    if mask is not None:
        scores[..., scores.shape[-1] - mask.shape[1] :].add_(mask)
    return scores.softmax(-1)
