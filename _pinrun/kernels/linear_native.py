"""The linear layer of c/product.c, and the packing of its weights into panels (c/tile.h)."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from _pinrun.errors import FormatError
from _pinrun.kernels.activations import ACTIVATIONS, Activation
from _pinrun.kernels.engine import Engine
from _pinrun.kernels.int8 import MOST_INPUTS
from _pinrun.kernels.library import Checked, Field, Library, checked, floats
from _pinrun.kernels.memory import lasting

_STORAGES = (torch.float32, torch.bfloat16, torch.int8)
_NUMBERS_AT_ONCE = 1 << 20  # packing takes a few copies of these, not of the whole weight


class NativeLinear:
    """`weights` is one matrix, or those of a gate and a value.

    In float32, a weight that comes as bfloat16 stays so, and is widened as it is used: the same
    results in half the memory.

    Attributes:
        matrix: The fields of the C struct `Matrix`.
    """

    def __init__(
        self, engine: Engine, weights: Sequence[Tensor], bias: Tensor | None, activation: Activation
    ) -> None:
        assert engine.library is not None
        self._library = engine.library
        self._activation = list(ACTIVATIONS).index(activation)
        self.outputs, self.inputs = weights[0].shape
        storage = _storage(engine, weights)
        if storage == torch.int8 and self.inputs > MOST_INPUTS:
            raise FormatError(f"a layer has {self.inputs:,} inputs, too many for dtype 'int8'")
        panels, steps, totals = _pack(self._library, weights, storage)
        columns = len(panels) * 2 * self._library.lanes
        if bias is not None:
            bias = F.pad(bias.to("cpu", torch.float32), (0, columns - self.outputs))
        self.matrix: tuple[Field, ...] = (
            Checked(panels),
            None if bias is None else checked(bias, columns),
            None if steps is None else checked(steps, columns),
            None if totals is None else checked(totals, columns, dtype=torch.int32),
            *(_STORAGES.index(storage), self.inputs, self.outputs, len(weights) - 1),
        )

    def __call__(
        self, x: Tensor, /, *, times: Tensor | None = None, plus: Tensor | None = None
    ) -> Tensor:
        rows = len(x)
        y = floats(rows, self.outputs)
        self._library.run(
            "product",
            *self.matrix,
            checked(x.float().contiguous(), rows, self.inputs),
            *(
                None if other is None else checked(other.float().contiguous(), *y.shape)
                for other in (times, plus)
            ),
            *(Checked(y), rows, self._activation),
        )
        return y


def _storage(engine: Engine, weights: Sequence[Tensor]) -> torch.dtype:
    if engine.precision == "int8":
        return torch.int8
    return torch.bfloat16 if all(w.dtype == torch.bfloat16 for w in weights) else engine.dtype


def _pack(
    library: Library, weights: Sequence[Tensor], storage: torch.dtype
) -> tuple[Tensor, Tensor | None, Tensor | None]:
    """The panels; and for int8, each column's step and the sum of its levels."""
    (outputs, inputs), lanes = weights[0].shape, library.lanes
    each = 2 * lanes // len(weights)  # the rows that a weight gives to a panel
    depth = -(-inputs // 16) * 16 if storage == torch.int8 else inputs
    panels = lasting(-(-outputs // each), 2 * lanes * depth, dtype=storage)
    grids = []
    stride = max(1, _NUMBERS_AT_ONCE // panels.shape[1])
    for first in range(0, len(panels), stride):
        target = panels[first : first + stride]
        parts = [w[first * each : (first + stride) * each].cpu() for w in weights]
        parts = [F.pad(part, (0, 0, 0, -len(part) % each)) for part in parts]
        rows = torch.cat([part.reshape(-1, each, inputs) for part in parts], 1)
        if storage == torch.int8:
            levels, *grid = quantize(library, rows.flatten(0, 1))
            grids.append(grid)
            words = F.pad(levels, (0, depth - inputs)).view(torch.int32)
            rows, target = words.view(len(target), 2 * lanes, -1), target.view(torch.int32)
        if storage == torch.bfloat16:
            steps = rows.unflatten(1, (2, lanes)).permute(0, 3, 2, 1)
        else:
            steps = rows.mT
        target.view(steps.shape).copy_(steps)
    if not grids:
        return panels, None, None
    return panels, torch.cat([grid[0] for grid in grids]), torch.cat([grid[1] for grid in grids])


def quantize(library: Library, weight: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """`int8.quantize_weights`, and the sum of each row's levels."""
    rows, width = weight.shape
    levels = torch.empty(rows, width, dtype=torch.int8, device="cpu")
    steps, totals = floats(rows), torch.empty(rows, dtype=torch.int32, device="cpu")
    source = checked(weight.float().contiguous(), rows, width)
    library.run("quantize", source, *map(Checked, (levels, steps, totals)), rows, width)
    return levels, steps, totals
