"""Rotary position embedding: pairs of a head's numbers turn by angles that grow with position."""

from functools import cached_property

import torch
from torch import Tensor

from _pinrun.kernels.device.engine import Engine
from _pinrun.kernels.native.library import checked


class Rotary:
    """`angles` is [rows, n]. Number `i` of each head pairs with number `i + n`; the rest stay.

    The numbers that turn are also multiplied by `scale`.
    """

    def __init__(self, engine: Engine, angles: Tensor, scale: float = 1) -> None:
        self._library = engine.library
        self._cos, self._sin = (
            (angles.cos() * scale).contiguous(),
            (angles.sin() * scale).contiguous(),
        )

    def __call__(self, x: Tensor) -> Tensor:
        """Turn float32 [rows, heads, size], in place."""
        (rows, pairs), (_, heads, size) = self._cos.shape, x.shape
        if size < 2 * pairs:
            raise ValueError(f"a head of {size} numbers has no {pairs} pairs to turn")
        if self._library is None:
            (cos, sin), turning = self._for_both_halves, x[..., : 2 * pairs]
            partners = turning.roll(pairs, 2).mul_(sin)
            turning.mul_(cos).add_(partners)
        else:
            self._library.run(
                "rotary",
                checked(x, rows, heads, size, spaced_rows=True),
                *(checked(table, rows, pairs) for table in (self._cos, self._sin)),
                *(rows, heads, size, pairs, x.stride(0)),
            )
        return x

    @cached_property
    def _for_both_halves(self) -> tuple[Tensor, Tensor]:
        cos, sin = self._cos[:, None], self._sin[:, None]
        return torch.cat([cos, cos], 2), torch.cat([-sin, sin], 2)
