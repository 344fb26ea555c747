"""Products of bytes that keep their accuracy, in torch form. c/quantize.c is the native one.

Each row of inputs and each row of weights has one step, which makes the product plain integer
arithmetic. A few huge channels would ruin so coarse a grid, so both sides are first multiplied by
the same orthonormal Hadamard matrix: the product stays as it is, and the outliers are spread out.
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
    return _on_grid(rotated, rotated.abs().amax(1))


def quantize_weights(weight: Tensor) -> tuple[Tensor, Tensor]:
    """As for inputs, but the sum of each pair of neighbours must fit too.

    Without VNNI, x86 adds two byte products in 16 bits, and saturates silently. Every processor
    takes the same grid, so that they all run the same model.
    """
    rotated = rotate(weight)
    pairs = F.pad(rotated, (0, weight.shape[1] % 2)).unflatten(1, (-1, 2)).sum(2)
    return _on_grid(rotated, torch.maximum(rotated.abs().amax(1), pairs.abs().amax(1)))


def _on_grid(rows: Tensor, largest: Tensor) -> tuple[Tensor, Tensor]:
    steps = largest / 127 + 0 * largest  # NaN unless it is finite
    levels = (rows / steps[:, None]).nan_to_num_(0, 0, 0).round_().clamp_(-127, 127)
    return levels.to(torch.int8), steps
