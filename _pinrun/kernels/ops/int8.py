"""Products of bytes that keep their accuracy, in torch form. c/quantize.c is the native one.

A row of inputs or of weights is cut into blocks of 256 numbers, and each block is rounded to its
own even grid, which makes a block's product plain integer arithmetic. A few huge channels would
ruin so coarse a grid, so both sides are first multiplied by the same orthonormal Hadamard matrix:
the product stays as it is, and the outliers are spread out. That matrix would gather a row's mean
into one new outlier, so before it the signs are changed by Rudin and Shapiro's even pattern.

Without VNNI, x86 sums byte products in 16 bits, so the grids keep two more things in range. Every
processor takes the same grids, so that they all run the same model.

- The products of two neighbours saturate, with inputs raised to at most 255. So the sum of each
  pair of weights is at most 127, and 128 once rounded.
- Sixteen products are summed: of a stretch of 32 numbers, every other pair. Such a group of inputs
  has a length of at most 184, and one of weights 174. Rounding adds at most 2 to each, and
  186 * 176 < 2**15.
"""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

BLOCK = 256
STRETCH = 32

_SIGNS = [(-1) ** (i & i >> 1).bit_count() for i in range(BLOCK)]


def rotate(x: Tensor) -> Tensor:
    """Each block, with its signs changed, times the largest Hadamard matrix that tiles it."""
    x = x.float() * x.new_tensor(_SIGNS).tile(-(-x.shape[1] // BLOCK))[: x.shape[1]]
    whole = x.shape[1] // BLOCK * BLOCK
    return torch.cat([_hadamard(part) for part in (x[:, :whole], x[:, whole:])], 1)


def _hadamard(x: Tensor) -> Tensor:
    size = math.gcd(x.shape[1], BLOCK)
    y = x * (1 / math.sqrt(size))
    for stage in range(size.bit_length() - 1):
        a, b = y.reshape(-1, 2, 1 << stage).unbind(1)
        y = torch.stack([a + b, a - b], 1)
    return y.reshape(x.shape)


def quantize(x: Tensor, *, is_weight: bool) -> tuple[Tensor, Tensor]:
    """The levels, [rows, blocks, BLOCK] with zeros at the end, and the size of a block's level."""
    blocks = torch.unflatten(F.pad(rotate(x), (0, -x.shape[1] % BLOCK)), 1, (-1, BLOCK))
    pairs = torch.unflatten(blocks, 2, (-1, STRETCH // 4, 2, 2))  # two groups take turns
    largest = blocks.abs().amax(2)
    longest = pairs.double().square().sum((3, 5)).amax((2, 3)).sqrt().float()
    grids = torch.maximum(largest / 127, longest / (174 if is_weight else 184))
    if is_weight:
        grids = torch.maximum(grids, pairs.sum(5).abs().amax((2, 3, 4)) / 127)
    grids += 0 * largest  # NaN unless it is finite
    levels = (blocks / grids[..., None]).nan_to_num_(0, 0, 0).round_().clamp_(-127, 127)
    return levels.to(torch.int8), grids


def numbers(levels: Tensor, grids: Tensor) -> Tensor:
    """What `quantize` has left of the rotated rows."""
    return (levels * grids[..., None]).flatten(1)
