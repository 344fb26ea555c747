"""A table with a row for each token."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from _pinrun.kernels.device.engine import Engine
from _pinrun.kernels.native.memory import lasting

_GROUP = 64
_ROWS_AT_ONCE = 1024


class Embedding:
    """Kept as it comes; but in int8 as bytes, on a grid for each group of a row's numbers."""

    def __init__(self, engine: Engine, table: Tensor) -> None:
        self._grids: Tensor | None = None
        if engine.precision != "int8":
            self._table = table.to(engine.device)
            return
        groups = torch.unflatten(table, 1, (-1, math.gcd(table.shape[1], _GROUP)))
        self._table = lasting(*groups.shape, dtype=torch.int8)
        self._grids = lasting(*groups.shape[:2], 1, dtype=torch.float32)
        for first in range(0, len(table), _ROWS_AT_ONCE):
            rows = slice(first, first + _ROWS_AT_ONCE)
            self._grids[rows] = groups[rows].abs().amax(2, keepdim=True).float() / 127
            self._table[rows] = (groups[rows] / self._grids[rows]).nan_to_num_(0).round_()

    def __call__(self, ids: Tensor) -> Tensor:
        """The rows, in float32."""
        if self._grids is None:
            return F.embedding(ids, self._table).float()
        return (self._table[ids] * self._grids[ids]).flatten(1)
