"""Rotary position embedding (RoPE), with halves paired as in GPT-NeoX."""

from functools import cached_property

import torch
from torch import Tensor

from _pinrun.kernels.device.engine import Engine
from _pinrun.kernels.native.library import checked


class Rotary:
    """`angles` is [rows, n]. A head's dimension `i` pairs with `i + n`; those past 2n stay."""

    def __init__(self, engine: Engine, angles: Tensor) -> None:
        self._library = engine.library
        self._cos = angles.cos().contiguous()
        self._sin = angles.sin().contiguous()

    def __call__(self, x: Tensor) -> Tensor:
        """Rotate float32 [rows, heads, head_dim], in place."""
        (rows, pairs), (_, heads, head_dim) = self._cos.shape, x.shape
        if head_dim < 2 * pairs:
            raise ValueError(f"a head of {head_dim} dimensions has no {pairs} pairs to rotate")
        if self._library is None:
            (cos, sin), rotated = self._for_both_halves, x[..., : 2 * pairs]
            partners = rotated.roll(pairs, 2).mul_(sin)
            rotated.mul_(cos).add_(partners)
        else:
            self._library.run(
                "rotary",
                checked(x, rows, heads, head_dim, spaced_rows=True),
                *(checked(table, rows, pairs) for table in (self._cos, self._sin)),
                *(rows, heads, head_dim, pairs, x.stride(0)),
            )
        return x

    @cached_property
    def _for_both_halves(self) -> tuple[Tensor, Tensor]:
        cos, sin = self._cos[:, None], self._sin[:, None]
        return torch.cat([cos, cos], 2), torch.cat([-sin, sin], 2)
