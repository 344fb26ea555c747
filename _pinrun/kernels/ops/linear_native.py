"""The linear layer of c/matmul.c, and its weights packed into panels (c/microkernel.h)."""

import copy
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from _pinrun.kernels.device.engine import Engine
from _pinrun.kernels.native.library import Checked, Constant, Field, Library, checked
from _pinrun.kernels.native.memory import empty_activation, empty_weight
from _pinrun.kernels.ops.activations import ACTIVATIONS, Activation
from _pinrun.kernels.ops.int8 import BLOCK, GROUP_SPAN
from _pinrun.kernels.ops.norm import Norm

_STORAGES = (torch.float32, torch.bfloat16, torch.int8)
_MAX_WORKSPACE = 1 << 22  # floats, for the kernel's packed inputs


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
        panels, *int8_tables = pack(self._library, weights, storage)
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
        y = empty_activation(rows, self.outputs)
        workspace = min(2 * rows * self.inputs, _MAX_WORKSPACE)
        self._library.run(
            "matmul",
            self.matrix,
            checked(x.float().contiguous(), rows, self.inputs),
            *(
                None if other is None else checked(other.float().contiguous(), *y.shape)
                for other in (times, plus)
            ),
            *(Checked(y), Checked(empty_activation(workspace)), workspace, rows, self._activation),
        )
        return y


def _storage(engine: Engine, weights: Sequence[Tensor]) -> torch.dtype:
    if engine.precision == "int8":
        return torch.int8
    return torch.bfloat16 if all(w.dtype == torch.bfloat16 for w in weights) else engine.dtype


def pack(library: Library, weights: Sequence[Tensor], storage: torch.dtype) -> list[Tensor]:
    """The panels; and for int8, their scales and sums of quantised values."""
    (outputs, inputs), columns = weights[0].shape, 2 * library.lanes
    shapes = [(inputs, storage)]
    if storage == torch.int8:
        steps, blocks = -(-inputs // GROUP_SPAN) * GROUP_SPAN // 4, -(-inputs // BLOCK)
        shapes = [(steps, torch.int32), (blocks, torch.float32), (blocks, torch.int32)]
    panels = -(-outputs * len(weights) // columns)
    packed = [empty_weight(panels, steps, columns, dtype=dtype) for steps, dtype in shapes]
    from_bfloat16 = torch.bfloat16 == storage or all(w.dtype == torch.bfloat16 for w in weights)
    dtype = torch.bfloat16 if from_bfloat16 else torch.float32
    sources = [
        checked(weight.to("cpu", dtype).contiguous(), outputs, inputs, dtype=dtype)
        for weight in weights
    ]
    library.run(
        "pack",
        *[*sources, None][:2],
        *[*map(Checked, packed), None, None][:3],
        *(_STORAGES.index(storage), inputs, outputs, from_bfloat16),
    )
    return packed
