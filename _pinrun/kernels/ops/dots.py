"""Matmuls with weights that are not packed: a mapped file's, or a table that is also looked up."""

import attrs
import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from _pinrun.kernels.device.engine import Engine
from _pinrun.kernels.native.library import Checked, checked
from _pinrun.kernels.native.memory import empty_activation
from _pinrun.kernels.ops.activations import ACTIVATIONS, Activation
from _pinrun.kernels.ops.linear_torch import TorchLinear


def dots(engine: Engine, table: Tensor, x: Tensor, rows: NDArray[np.intp] | None = None) -> Tensor:
    """`table[rows] @ x` in float32, for a table of float32 or int8 and one vector."""
    if rows is not None and len(rows) and not 0 <= rows.min() <= rows.max() < len(table):
        raise ValueError(f"a table of {len(table)} rows has none at {rows.min()} or {rows.max()}")
    chosen = None if rows is None else torch.from_numpy(rows.astype(np.int64))
    if engine.library is None:
        return ((table if chosen is None else table[chosen]) * x).sum(1)
    count, width = len(table if chosen is None else chosen), len(x)
    as_bytes = table.dtype == torch.int8
    y = empty_activation(count)
    engine.library.run(
        "dots",
        checked(table, len(table), width, dtype=torch.int8 if as_bytes else torch.float32),
        None if chosen is None else checked(chosen, count, dtype=torch.int64),
        *(checked(x.contiguous(), width), Checked(y), count, width, as_bytes),
    )
    return y


@attrs.frozen(eq=False)
class UnpackedLinear:
    """A float32 linear layer that keeps no copy of its weight, whatever type that has."""

    _engine: Engine
    _weight: Tensor
    _activation: Activation = "none"

    def __call__(
        self, x: Tensor, /, *, times: Tensor | None = None, plus: Tensor | None = None
    ) -> Tensor:
        engine = self._engine.exact()
        if len(x) == 1 and engine.library:
            y = dots(engine, self._weight.float().contiguous(), x[0])[None]
        else:
            y = TorchLinear(engine, self._weight, None, "none")(x)
        y = ACTIVATIONS[self._activation](y)
        y = y if times is None else y * times
        return y if plus is None else y + plus
