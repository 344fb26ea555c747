"""Rotary position embedding: pairs of a head's numbers turn by angles that grow with position."""

import torch
from torch import Tensor


class Rotary:
    """`angles` is [rows, n]. Number `i` of each head pairs with number `i + n`; the rest stay."""

    def __init__(self, angles: Tensor) -> None:
        cos, sin = angles.cos()[:, None], angles.sin()[:, None]
        self._cos, self._sin = torch.cat([cos, cos], 2), torch.cat([-sin, sin], 2)

    def __call__(self, x: Tensor) -> Tensor:
        """Turn [rows, heads, size], in place."""
        turning = x[..., : self._cos.shape[2]]
        partners = turning.roll(self._cos.shape[2] // 2, 2).mul_(self._sin)
        turning.mul_(self._cos).add_(partners)
        return x
