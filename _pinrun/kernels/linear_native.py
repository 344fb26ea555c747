"""The linear layer of c/product.c, and the packing of its weights into panels (c/tile.h)."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from _pinrun.kernels.activations import ACTIVATIONS, Activation
from _pinrun.kernels.engine import Engine
from _pinrun.kernels.int8 import BLOCK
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
        panels, *of_int8 = _pack(self._library, weights, storage)
        columns = len(panels) * 2 * self._library.lanes
        if bias is not None:
            bias = F.pad(bias.to("cpu", torch.float32), (0, columns - self.outputs))
        self.matrix: tuple[Field, ...] = (
            Checked(panels),
            None if bias is None else checked(bias, columns),
            *(map(Checked, of_int8) if of_int8 else (None, None)),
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


def _pack(library: Library, weights: Sequence[Tensor], storage: torch.dtype) -> list[Tensor]:
    """The panels; and for int8, their grids and totals."""
    (outputs, inputs), lanes = weights[0].shape, library.lanes
    each = 2 * lanes // len(weights)  # the rows that a weight gives to a panel
    count, shapes = -(-outputs // each), [(inputs, storage)]
    if storage == torch.int8:
        blocks = -(-inputs // BLOCK)
        shapes = [
            (-(-inputs // 16) * 4, torch.int32),
            (blocks, torch.float32),
            (blocks, torch.int32),
        ]
    packed = [lasting(count, steps, 2 * lanes, dtype=dtype) for steps, dtype in shapes]

    stride = max(1, _NUMBERS_AT_ONCE // (2 * lanes * inputs))
    for first in range(0, count, stride):
        parts = [w[first * each : (first + stride) * each].cpu() for w in weights]
        parts = [F.pad(part, (0, 0, 0, -len(part) % each)) for part in parts]
        rows = torch.cat([part.reshape(-1, each, inputs) for part in parts], 1)
        target = packed[0][first : first + stride]
        if storage == torch.float32:
            target.copy_(rows.mT)
        elif storage == torch.bfloat16:
            torch.unflatten(target, 2, (lanes, 2)).copy_(
                torch.unflatten(rows, 1, (2, lanes)).permute(0, 3, 2, 1)
            )
        else:
            levels, *rest = quantize(library, rows.flatten(0, 1))
            words = F.pad(levels, (0, -inputs % 16)).view(torch.int32)
            for whole, part in zip(packed, [words, *rest], strict=True):
                whole[first : first + stride] = torch.unflatten(part, 0, (-1, 2 * lanes)).mT
    return packed


def quantize(library: Library, weight: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """`int8.quantize` for weights, with its levels as plain rows; and each block's sum of them."""
    rows, width = weight.shape
    levels = torch.empty(rows, width, dtype=torch.int8, device="cpu")
    grids = floats(rows, -(-width // BLOCK))
    totals = torch.empty_like(grids, dtype=torch.int32)
    source = checked(weight.float().contiguous(), rows, width)
    library.run("quantize", source, *map(Checked, (levels, grids, totals)), rows, width)
    return levels, grids, totals
