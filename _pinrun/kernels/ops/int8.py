"""W8A8 quantisation that keeps its accuracy, in torch form. c/quantize.c is the native one.

A row of inputs or of weights is cut into blocks of 256 values, and each block is quantised
symmetrically with a scale of its own, so a block's dot product is plain integer arithmetic. A few
outlier channels would ruin so coarse a scale, so both sides are first multiplied by the same
orthonormal Hadamard matrix: the dot product stays as it is, and the outliers are spread out. That
matrix would gather a row's mean into one new outlier, so the signs are first flipped by the
Rudin-Shapiro sequence, whose spectrum is flat.

Without VNNI, x86 sums byte products in 16 bits, so the scales keep two more things in range. Every
processor takes the same scales, so that they all run the same model.

- Two neighbouring products are added with saturation, and inputs are offset to at most 255. So
  each pair of weights sums to at most 127, and 128 once rounded.
- Sixteen products share an accumulator: alternate pairs of 32 values. Such a group of inputs has a
  norm of at most 184, and one of weights 174. Rounding adds at most 2 to each, and
  186 * 176 < 2**15.
"""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

BLOCK = 256
GROUP_SPAN = 32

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
    """The quantised values, [rows, blocks, BLOCK] padded with zeros, and each block's scale."""
    blocks = torch.unflatten(F.pad(rotate(x), (0, -x.shape[1] % BLOCK)), 1, (-1, BLOCK))
    pairs = torch.unflatten(blocks, 2, (-1, GROUP_SPAN // 4, 2, 2))  # alternate pairs form a group
    largest = blocks.abs().amax(2)
    largest_norm = pairs.double().square().sum((3, 5)).amax((2, 3)).sqrt().float()
    scales = torch.maximum(largest / 127, largest_norm / (174 if is_weight else 184))
    if is_weight:
        scales = torch.maximum(scales, pairs.sum(5).abs().amax((2, 3, 4)) / 127)
    scales += 0 * largest  # NaN unless it is finite
    quants = (blocks / scales[..., None]).nan_to_num_(0, 0, 0).round_().clamp_(-127, 127)
    return quants.to(torch.int8), scales


def dequantize(quants: Tensor, scales: Tensor) -> Tensor:
    """The rotated rows, as nearly as `quantize` has kept them."""
    return (quants * scales[..., None]).flatten(1)
