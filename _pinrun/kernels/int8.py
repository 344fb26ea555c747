"""Products of bytes that keep their accuracy, in torch form. c/quantize.c is the native one.

Each row of inputs and each row of weights has one step, which makes the product plain integer
arithmetic. A few huge channels would ruin so coarse a grid, so both sides are first multiplied by
the same orthonormal Hadamard matrix: the product stays as it is, and the outliers are spread out.

Without VNNI, x86 sums byte products in 16 bits, so the steps keep two more things in range. Every
processor takes the same steps, so that they all run the same model.

- The products of two neighbours saturate, with inputs raised to at most 255. So the sum of each
  pair of weights is at most 127, and 128 once rounded.
- Eight products are summed: of 16 numbers, every other pair. Such a group of inputs has a length of
  at most 230, and one of weights 140. Rounding adds under 1.5 to each, and 231.5 * 141.5 < 2**15.
"""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

LARGEST_BLOCK = 256
MOST_INPUTS = 2**31 // 127**2  # beyond it, a sum could overflow


def rotate(x: Tensor) -> Tensor:
    """Each row times the Hadamard matrix, in the largest blocks that tile it. Its own inverse."""
    block = math.gcd(x.shape[1], LARGEST_BLOCK)
    y = x.float() * block**-0.5
    for stage in range(block.bit_length() - 1):
        a, b = y.reshape(-1, 2, 1 << stage).unbind(1)
        y = torch.stack([a + b, a - b], 1)
    return y.reshape(x.shape)


def quantize_inputs(x: Tensor) -> tuple[Tensor, Tensor]:
    """The levels, and each row's step."""
    rotated = rotate(x)
    return _on_grid(rotated, _longest_group(rotated) / 230)


def quantize_weights(weight: Tensor) -> tuple[Tensor, Tensor]:
    """The levels, and each row's step."""
    rotated = rotate(weight)
    largest_pair = _groups(rotated).sum(4).abs().amax((1, 2, 3))
    return _on_grid(rotated, torch.maximum(largest_pair / 127, _longest_group(rotated) / 140))


def _groups(rows: Tensor) -> Tensor:
    """[rows, sixteens, 4 pairs, 2 groups, 2 neighbours]"""
    return F.pad(rows, (0, -rows.shape[1] % 16)).unflatten(1, (-1, 4, 2, 2))


def _longest_group(rows: Tensor) -> Tensor:
    return _groups(rows).double().square().sum((2, 4)).amax((1, 2)).sqrt().float()


def _on_grid(rows: Tensor, least_steps: Tensor) -> tuple[Tensor, Tensor]:
    largest = rows.abs().amax(1)
    steps = torch.maximum(largest / 127, least_steps) + 0 * largest  # NaN unless it is finite
    levels = (rows / steps[:, None]).nan_to_num_(0, 0, 0).round_().clamp_(-127, 127)
    return levels.to(torch.int8), steps
