"""Weight matrices laid out for one row of input at a time.

Decoding reads every weight once per token, so its speed is that of memory. `linear` packs
weights for many rows and streams them a quarter more slowly than these layouts do; keeping both
would double the memory. The arithmetic outside a product is always float32.
"""

from collections.abc import Callable
from functools import cache
from typing import TypeAlias

import torch
import torch.nn.functional as F
from torch import Tensor

from _pinrun.kernels.hardware import blas_is_slow, has_bfloat16
from dnaexport._network.old_linear import product


class Matrix:
    """`x @ weight.T + plus`, on any device. It keeps the weight as given, which may be on disk."""

    def __init__(self, weight: Tensor) -> None:
        self._weight = weight

    def __call__(self, x: Tensor, plus: Tensor | None = None) -> Tensor:
        y = product(x, self._weight.float())
        return y if plus is None else y.add_(plus)


class ColumnMatrix(Matrix):
    """The weight transposed in memory, which BLAS streams faster."""

    def __init__(self, weight: Tensor) -> None:
        self._columns = weight.T.contiguous()

    def __call__(self, x: Tensor, plus: Tensor | None = None) -> Tensor:
        return torch.mm(x, self._columns) if plus is None else torch.addmm(plus, x, self._columns)


class Bfloat16Matrix(ColumnMatrix):
    """For accelerators, which multiply bfloat16 themselves."""

    def __init__(self, weight: Tensor) -> None:
        super().__init__(weight.bfloat16())

    def __call__(self, x: Tensor, plus: Tensor | None = None) -> Tensor:
        y = torch.mm(x.bfloat16(), self._columns).float()
        return y if plus is None else y.add_(plus)


class PanelMatrix(Matrix):
    """The product with one row as a weighted sum of the weight's columns, by `embedding_bag`.

    The outputs are cut into panels narrow enough for their sums to stay in registers. Each panel
    is one bag and one stretch of memory, and the threads share out the panels.
    """

    _WIDTH = 256
    # oneDNN keeps most of a megabyte of code for each shape that it meets, so it meets only these.
    _ROW_COUNTS = (16, 64, 128, 256, 384, 512)

    def __init__(self, weight: Tensor) -> None:
        self._outputs, self._inputs = weight.shape
        self._panels = -(-self._outputs // self._WIDTH)
        self._padding = self._panels * self._WIDTH - self._outputs
        padded = F.pad(weight, (0, 0, 0, self._padding)) if self._padding else weight
        self._store(padded.view(self._panels, self._WIDTH, self._inputs).mT)
        self._indices, self._offsets = _bags(self._panels, self._inputs)

    def __call__(self, x: Tensor, plus: Tensor | None = None) -> Tensor:
        if (rows := x.shape[0]) == 1:
            y = self._sums(x.expand(self._panels, -1).reshape(-1)).view(1, -1)
        else:
            spare = next((size - rows for size in self._ROW_COUNTS if size >= rows), 0)
            y = self._product(F.pad(x, (0, 0, 0, spare)) if spare else x)[:rows]
        if self._padding:
            y = y[:, : self._outputs]
        return y if plus is None else y.add_(plus)

    def _store(self, panels: Tensor) -> None:
        self._rows = panels.contiguous().flatten(0, 1)

    def _sums(self, weights: Tensor) -> Tensor:
        bags = torch.embedding_bag(
            self._rows, self._indices, self._offsets, False, 0, False, weights
        )
        return bags[0]

    def _product(self, x: Tensor) -> Tensor:
        panels = self._rows.view(self._panels, self._inputs, -1).unbind()
        return torch.cat([product(x, self._numbers(panel, x.dtype).T) for panel in panels], 1)

    def _numbers(self, rows: Tensor, dtype: torch.dtype) -> Tensor:
        """What some of the stored rows stand for."""
        return rows.to(dtype)


class Bfloat16PanelMatrix(PanelMatrix):
    _WIDTH = 128

    def __init__(self, weight: Tensor) -> None:
        super().__init__(weight.bfloat16())
        self._native = has_bfloat16(weight.device)

    def _sums(self, weights: Tensor) -> Tensor:
        return super()._sums(weights.bfloat16()).float()

    def _product(self, x: Tensor) -> Tensor:
        return super()._product(x.bfloat16() if self._native else x).float()


class Int8Matrix(PanelMatrix):
    """One byte a weight, on an even grid from the least to the greatest of each row of a panel.

    Inputs and sums stay float32. A row is its bytes, then its float32 step and least value.
    """

    def _store(self, panels: Tensor) -> None:
        rows = torch.empty(self._panels, self._inputs, self._WIDTH + 8, dtype=torch.uint8)
        for panel, target in zip(panels, rows, strict=True):
            least = panel.amin(1, keepdim=True)
            step = (panel.amax(1, keepdim=True) - least) / 255
            levels = (panel - least).div_(step.clamp(min=torch.finfo(step.dtype).tiny)).round_()
            target[:, :-8] = levels.to(torch.int16)
            target[:, -8:] = torch.cat([step, least], 1).view(torch.uint8)
        self._rows = rows.flatten(0, 1)

    def _sums(self, weights: Tensor) -> Tensor:
        sums: Tensor = torch.ops.quantized.embedding_bag_byte_rowwise_offsets.default(
            self._rows, self._indices, self._offsets, False, 0, False, weights
        )
        return sums

    def _numbers(self, rows: Tensor, dtype: torch.dtype) -> Tensor:
        step, least = rows[:, -8:].view(torch.float32).chunk(2, 1)
        return rows[:, :-8].to(dtype).mul_(step).add_(least)

    def rounded(self) -> Tensor:
        """The float32 weight that the bytes stand for, with the padding at its end."""
        panels = self._numbers(self._rows, torch.float32).view(self._panels, self._inputs, -1)
        return panels.mT.flatten(0, 1)


@cache
def _bags(panels: int, inputs: int) -> tuple[Tensor, Tensor]:
    indices = torch.arange(panels * inputs, dtype=torch.int32)
    return indices, indices[::inputs].contiguous()


@cache
def int8_works() -> bool:
    """The operator is private to torch, so it is tried before it is trusted."""
    weight = torch.linspace(-1, 1, 300 * 16, dtype=torch.float32).reshape(300, 16)
    try:
        return torch.allclose(Int8Matrix(weight)(weight[:1]), Matrix(weight)(weight[:1]), atol=0.1)
    except (AttributeError, RuntimeError, TypeError):
        return False


def _rounded_matrix(weight: Tensor) -> Matrix:
    """What `Int8Matrix` computes, at the speed and size of float32."""
    return ColumnMatrix(Int8Matrix(weight).rounded()[: len(weight)])


Kernel: TypeAlias = Callable[[Tensor], Matrix]


def choose_kernel(dtype: str, device: torch.device) -> Kernel:
    """What turns a float32 weight of shape [outputs, inputs] into the fastest matrix here."""
    on_cpu = device.type == "cpu"
    if dtype == "int8":
        return Int8Matrix if int8_works() else _rounded_matrix
    if dtype == "bfloat16":
        return Bfloat16PanelMatrix if on_cpu else Bfloat16Matrix
    return PanelMatrix if on_cpu and blas_is_slow() else ColumnMatrix
