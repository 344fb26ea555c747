"""Products of bytes that keep their accuracy, in torch form. c/quantize.c is the native one.

A row of inputs or of weights is cut into blocks of 256 numbers, and each block is rounded to its
own even grid, which makes a block's product plain integer arithmetic. A few huge channels would
ruin so coarse a grid, so both sides are first multiplied by the same orthonormal Hadamard matrix:
the product stays as it is, and the outliers are spread out.

Without VNNI, x86 sums byte products in 16 bits, so the grids keep two more things in range. Every
processor takes the same grids, so that they all run the same model.

- The products of two neighbours saturate, with inputs raised to at most 255. So the sum of each
  pair of weights is at most 127, and 128 once rounded.
- Eight products are summed: of 16 numbers, every other pair. Such a group of inputs has a length of
  at most 230, and one of weights 140. Rounding adds under 1.5 to each, and 231.5 * 141.5 < 2**15.
"""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

BLOCK = 256


def rotate(x: Tensor) -> Tensor:
    """Each block times the largest Hadamard matrix that tiles it. This is its own inverse."""
    whole = x.shape[1] // BLOCK * BLOCK
    return torch.cat([_hadamard(part) for part in (x[:, :whole], x[:, whole:])], 1)


def _hadamard(x: Tensor) -> Tensor:
    size = math.gcd(x.shape[1], BLOCK)
    y = x.float() * (1 / math.sqrt(size))
    for stage in range(size.bit_length() - 1):
        a, b = y.reshape(-1, 2, 1 << stage).unbind(1)
        y = torch.stack([a + b, a - b], 1)
    return y.reshape(x.shape)


def quantize(x: Tensor, *, is_weight: bool) -> tuple[Tensor, Tensor]:
    """The levels, [rows, blocks, BLOCK] with zeros at the end, and the size of a block's level."""
    blocks = torch.unflatten(F.pad(rotate(x), (0, -x.shape[1] % BLOCK)), 1, (-1, BLOCK))
    # Of every 16 numbers: four pairs for each of two groups.
    pairs = torch.unflatten(blocks, 2, (-1, 4, 2, 2))
    largest = blocks.abs().amax(2)
    longest = pairs.double().square().sum((3, 5)).amax((2, 3)).sqrt().float()
    grids = torch.maximum(largest / 127, longest / (140 if is_weight else 230))
    if is_weight:
        grids = torch.maximum(grids, pairs.sum(5).abs().amax((2, 3, 4)) / 127)
    grids += 0 * largest  # NaN unless it is finite
    levels = (blocks / grids[..., None]).nan_to_num_(0, 0, 0).round_().clamp_(-127, 127)
    return levels.to(torch.int8), grids


def numbers(levels: Tensor, grids: Tensor) -> Tensor:
    """What `quantize` has left of the rotated rows."""
    return (levels * grids[..., None]).flatten(1)
