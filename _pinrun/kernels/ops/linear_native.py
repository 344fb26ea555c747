"""The linear layer of c/matmul.c, and its weights packed into panels (c/microkernel.h)."""

import copy
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from _pinrun.kernels.device.engine import Engine
from _pinrun.kernels.native.library import Checked, Constant, Field, Library, checked
from _pinrun.kernels.native.memory import floats, lasting
from _pinrun.kernels.ops.activations import ACTIVATIONS, Activation
from _pinrun.kernels.ops.int8 import BLOCK, GROUP_SPAN
from _pinrun.kernels.ops.norm import Norm

_STORAGES = (torch.float32, torch.bfloat16, torch.int8)
_MAX_WORKSPACE = 1 << 22  # floats, for the kernel's packed inputs
_ELEMENTS_AT_ONCE = 1 << 20  # packing takes a few copies of these, not of the whole weight


class NativeLinear:
    """`weights` is one matrix, or a SwiGLU's gate and up projections.

    In float32, a weight that comes as bfloat16 stays so, and is upcast as it is used: the same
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
        panels, *int8_tables = _pack(self._library, weights, storage)
        columns = len(panels) * 2 * self._library.lanes
        if bias is not None:
            bias = F.pad(bias.to("cpu", torch.float32), (0, columns - self.outputs))
        self._weights: tuple[Field, ...] = (
            Checked(panels),
            None if bias is None else checked(bias, columns),
            *(map(Checked, int8_tables) if int8_tables else (None, None)),
            *(_STORAGES.index(storage), self.inputs, self.outputs, len(weights) - 1),
        )
        self.matrix = Constant([None, None, 0.0, *self._weights])

    def with_norm(self, norm: Norm) -> "NativeLinear":
        """The same layer, which norms each row as it reads it."""
        fused = copy.copy(self)
        fused.matrix = Constant([*norm.fields(self.inputs), *self._weights])
        return fused

    def __call__(
        self, x: Tensor, /, *, times: Tensor | None = None, plus: Tensor | None = None
    ) -> Tensor:
        rows = x.shape[0]
        y, workspace = floats(rows, self.outputs), min(2 * rows * self.inputs, _MAX_WORKSPACE)
        self._library.run(
            "matmul",
            self.matrix,
            checked(x.float().contiguous(), rows, self.inputs),
            *(
                None if other is None else checked(other.float().contiguous(), *y.shape)
                for other in (times, plus)
            ),
            *(Checked(y), Checked(floats(workspace)), workspace, rows, self._activation),
        )
        return y


def _storage(engine: Engine, weights: Sequence[Tensor]) -> torch.dtype:
    if engine.precision == "int8":
        return torch.int8
    return torch.bfloat16 if all(w.dtype == torch.bfloat16 for w in weights) else engine.dtype


def _pack(library: Library, weights: Sequence[Tensor], storage: torch.dtype) -> list[Tensor]:
    """The panels; and for int8, their scales and sums of quantised values."""
    (outputs, inputs), lanes = weights[0].shape, library.lanes
    per_panel = 2 * lanes // len(weights)  # the rows that a weight gives to a panel
    count, shapes = -(-outputs // per_panel), [(inputs, storage)]
    if storage == torch.int8:
        blocks = -(-inputs // BLOCK)
        shapes = [
            (-(-inputs // GROUP_SPAN) * GROUP_SPAN // 4, torch.int32),
            (blocks, torch.float32),
            (blocks, torch.int32),
        ]
    packed = [lasting(count, steps, 2 * lanes, dtype=dtype) for steps, dtype in shapes]

    stride = max(1, _ELEMENTS_AT_ONCE // (2 * lanes * inputs))
    # Not in the heap, where glibc cannot reuse one aligned block for the next of the same size.
    staging = lasting(min(stride, count), 2 * lanes, inputs, dtype=torch.float32)
    for first in range(0, count, stride):
        target = packed[0][first : first + stride]
        rows = staging[: len(target)]
        for weight, share in zip(weights, rows.chunk(len(weights), 1), strict=True):
            _fill_panels(weight[first * per_panel : (first + stride) * per_panel], share)
        if storage == torch.float32:
            target.copy_(rows.mT)
        elif storage == torch.bfloat16:
            halves = torch.unflatten(rows, 1, (2, lanes)).permute(0, 3, 2, 1)
            target.view(halves.shape).copy_(halves)
        else:
            quants, *rest = quantize(library, rows.flatten(0, 1))
            if padding := -inputs % GROUP_SPAN:
                quants = F.pad(quants, (0, padding))
            words = quants.view(torch.int32)
            for whole, part in zip(packed, [words, *rest], strict=True):
                whole[first : first + stride] = torch.unflatten(part, 0, (-1, 2 * lanes)).mT
    return packed


def _fill_panels(rows: Tensor, panels: Tensor) -> None:
    """Fill [panels, rows per panel, inputs] in order, and with zeros where the rows run out."""
    _, per_panel, inputs = panels.shape
    full, rest = divmod(len(rows), per_panel)
    panels[:full] = rows[: full * per_panel].reshape(full, per_panel, inputs)
    panels[full:] = 0
    panels[full:, :rest] = rows[full * per_panel :]


def quantize(library: Library, weight: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """`int8.quantize` for weights, as plain rows; and each block's sum of quantised values."""
    rows, width = weight.shape
    quants = lasting(rows, width, dtype=torch.int8)
    scales = floats(rows, -(-width // BLOCK))
    quant_sums = torch.empty_like(scales, dtype=torch.int32)
    source = checked(weight.float().contiguous(), rows, width)
    library.run("quantize", source, *map(Checked, (quants, scales, quant_sums)), rows, width)
    return quants, scales, quant_sums
