"""The linear layer of c/product.c, and the packing of its weights into panels (c/tile.h)."""

import copy
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from _pinrun.kernels.device.engine import Engine
from _pinrun.kernels.native.library import Checked, Constant, Field, Library, checked
from _pinrun.kernels.native.memory import floats, lasting
from _pinrun.kernels.ops.activations import ACTIVATIONS, Activation
from _pinrun.kernels.ops.int8 import BLOCK, STRETCH
from _pinrun.kernels.ops.norm import Norm

_STORAGES = (torch.float32, torch.bfloat16, torch.int8)
_MOST_ROOM = 1 << 22  # floats, for the rows that the kernel prepares at once
_NUMBERS_AT_ONCE = 1 << 20  # packing takes a few copies of these, not of the whole weight


class NativeLinear:
    """`weights` is one matrix, or those of a gate and a value.

    In float32, a weight that comes as bfloat16 stays so, and is widened as it is used: the same
    results in half the memory.

    Attributes:
        matrix: The C struct `Matrix`.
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
        self._weights: tuple[Field, ...] = (
            Checked(panels),
            None if bias is None else checked(bias, columns),
            *(map(Checked, of_int8) if of_int8 else (None, None)),
            *(_STORAGES.index(storage), self.inputs, self.outputs, len(weights) - 1),
        )
        self.matrix = Constant([None, None, 0.0, *self._weights])

    def after(self, norm: Norm) -> "NativeLinear":
        """The same layer, which norms each row as it reads it."""
        fused = copy.copy(self)
        fused.matrix = Constant([*norm.fields(self.inputs), *self._weights])
        return fused

    def __call__(
        self, x: Tensor, /, *, times: Tensor | None = None, plus: Tensor | None = None
    ) -> Tensor:
        rows = x.shape[0]
        y, room = floats(rows, self.outputs), min(2 * rows * self.inputs, _MOST_ROOM)
        self._library.run(
            "product",
            self.matrix,
            checked(x.float().contiguous(), rows, self.inputs),
            *(
                None if other is None else checked(other.float().contiguous(), *y.shape)
                for other in (times, plus)
            ),
            *(Checked(y), Checked(floats(room)), room, rows, self._activation),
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
            (-(-inputs // STRETCH) * STRETCH // 4, torch.int32),
            (blocks, torch.float32),
            (blocks, torch.int32),
        ]
    packed = [lasting(count, steps, 2 * lanes, dtype=dtype) for steps, dtype in shapes]

    stride = max(1, _NUMBERS_AT_ONCE // (2 * lanes * inputs))
    # Not in the heap, where glibc cannot reuse one aligned block for the next of the same size.
    room = lasting(min(stride, count), 2 * lanes, inputs, dtype=torch.float32)
    for first in range(0, count, stride):
        target = packed[0][first : first + stride]
        rows = room[: len(target)]
        for weight, share in zip(weights, rows.chunk(len(weights), 1), strict=True):
            _deal(weight[first * each : (first + stride) * each], share)
        if storage == torch.float32:
            target.copy_(rows.mT)
        elif storage == torch.bfloat16:
            halves = torch.unflatten(rows, 1, (2, lanes)).permute(0, 3, 2, 1)
            target.view(halves.shape).copy_(halves)
        else:
            levels, *rest = quantize(library, rows.flatten(0, 1))
            words = (F.pad(levels, (0, spare)) if (spare := -inputs % STRETCH) else levels).view(
                torch.int32
            )
            for whole, part in zip(packed, [words, *rest], strict=True):
                whole[first : first + stride] = torch.unflatten(part, 0, (-1, 2 * lanes)).mT
    return packed


def _deal(rows: Tensor, panels: Tensor) -> None:
    """Fill [panels, rows each, inputs] in order, and with zeros where the rows run out."""
    _, each, inputs = panels.shape
    full, rest = divmod(len(rows), each)
    panels[:full] = rows[: full * each].reshape(full, each, inputs)
    panels[full:] = 0
    panels[full:, :rest] = rows[full * each :]


def quantize(library: Library, weight: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """`int8.quantize` for weights, with its levels as plain rows; and each block's sum of them."""
    rows, width = weight.shape
    levels = lasting(rows, width, dtype=torch.int8)
    grids = floats(rows, -(-width // BLOCK))
    totals = torch.empty_like(grids, dtype=torch.int32)
    source = checked(weight.float().contiguous(), rows, width)
    library.run("quantize", source, *map(Checked, (levels, grids, totals)), rows, width)
    return levels, grids, totals
