"""The linear layer of all three models, on the fastest kernel that this machine has.

oneDNN on a weight packed once is two to three times as fast as `F.linear` on AMD processors, and
on all processors for short inputs. Its operators are private to torch, so they are tried once and
replaced by public ones where they are absent or give another answer.
"""

from functools import cache
from typing import Literal, TypeAlias

import torch
import torch.nn.functional as F
from torch import Tensor

from _pinrun.kernels.hardware import blas_is_slow, has_bfloat16

Activation: TypeAlias = Literal["none", "gelu_tanh", "silu"]


class Linear:
    """`x @ weight.T + bias` for inference, in the dtype and on the device of the weight.

    Build one with `linear`. This class is the portable kernel; its subclasses are the tuned ones.
    """

    def __init__(self, weight: Tensor, bias: Tensor | None) -> None:
        self._weight = weight
        self._bias = bias

    def __call__(self, x: Tensor, activation: Activation = "none") -> Tensor:
        y = self._product(x)
        if activation == "gelu_tanh":
            return F.gelu(y, approximate="tanh")
        return F.silu(y, inplace=True) if activation == "silu" else y

    def plus(self, x: Tensor, other: Tensor) -> Tensor:
        """`self(x) + other`, where `other` has the result's shape and dtype."""
        return self._product(x).add_(other)

    def times(self, x: Tensor, other: Tensor) -> Tensor:
        """`self(x) * other`, where `other` has the result's shape and dtype."""
        return self._product(x).mul_(other)

    def _product(self, x: Tensor) -> Tensor:
        return F.linear(x, self._weight, self._bias)


class PackedLinear(Linear):
    """oneDNN, with the activation, sum or product fused into the matrix product."""

    _TYPICAL_ROWS = 256

    def __init__(self, weight: Tensor, bias: Tensor | None) -> None:
        packed = torch.ops.mkldnn._reorder_linear_weight(weight.contiguous(), self._TYPICAL_ROWS)
        super().__init__(packed, None if bias is None else bias.contiguous())
        self._fused = torch.ops.mkldnn._linear_pointwise

    def __call__(self, x: Tensor, activation: Activation = "none") -> Tensor:
        name, form = _ONEDNN_ACTIVATIONS[activation]
        y: Tensor = self._fused.default(x, self._weight, self._bias, name, [], form)
        return y

    def plus(self, x: Tensor, other: Tensor) -> Tensor:
        y: Tensor = self._fused.binary(x, other, self._weight, self._bias, "add")
        return y

    def times(self, x: Tensor, other: Tensor) -> Tensor:
        y: Tensor = self._fused.binary(x, other, self._weight, self._bias, "mul")
        return y


_ONEDNN_ACTIVATIONS = {"none": ("none", ""), "gelu_tanh": ("gelu", "tanh"), "silu": ("swish", "")}


class WidenedLinear(Linear):
    """bfloat16 on a CPU without it: widen a slice of the weight at a time, multiply in float32.

    The sums are float32 in bfloat16 hardware too, so the results are alike, and this is three to
    four times as fast as torch's emulation.
    """

    _SLICE_ELEMENTS = 1 << 20

    def _product(self, x: Tensor) -> Tensor:
        outputs, inputs = self._weight.shape
        step = max(64, self._SLICE_ELEMENTS // inputs // 64 * 64)
        # Transposed, because BLAS repacks its right operand, which should be the smaller one.
        columns = x.reshape(-1, inputs).T.to(torch.float32, memory_format=torch.contiguous_format)
        wide, y = columns.new_empty(step, inputs), columns.new_empty(outputs, columns.shape[1])
        for rows, part in zip(torch.split(self._weight, step), torch.split(y, step), strict=True):
            torch.mm(wide[: len(rows)].copy_(rows), columns, out=part)
        if self._bias is not None:
            y += self._bias[:, None]
        return y.T.to(x.dtype, memory_format=torch.contiguous_format).view(*x.shape[:-1], outputs)


@cache
def packing_works(dtype: torch.dtype) -> bool:
    weight = torch.linspace(-1, 1, 32 * 16).reshape(32, 16).to(dtype)
    x, other = weight[:3], weight.reshape(16, 32)[:3]

    def every_use(layer: Linear) -> Tensor:
        uses = layer(x), layer(x, "gelu_tanh"), layer(x, "silu")
        return torch.cat([*uses, layer.plus(x, other), layer.times(x, other)])

    try:
        packed = every_use(PackedLinear(weight, other[0]))
    except (AttributeError, RuntimeError, TypeError):
        return False
    tolerance = 100 * torch.finfo(dtype).eps if dtype == torch.float32 else 0.05
    return torch.allclose(packed, every_use(Linear(weight, other[0])), tolerance, tolerance)


def choose_kernel(device: torch.device, dtype: torch.dtype) -> type[Linear]:
    if device.type != "cpu":
        return Linear
    if dtype == torch.bfloat16 and not has_bfloat16(device):
        return WidenedLinear
    # On Arm the platform's BLAS (Accelerate on a Mac) is the tuned path.
    on_x86 = torch.backends.cpu.get_cpu_capability().startswith("AVX")
    return PackedLinear if on_x86 and packing_works(dtype) else Linear


def linear(weight: Tensor, bias: Tensor | None = None) -> Linear:
    """A layer for a weight of shape [out, in]. It may keep `weight` itself or a packed copy."""
    return choose_kernel(weight.device, weight.dtype)(weight, bias)


def product(x: Tensor, weight: Tensor) -> Tensor:
    """`x @ weight.T`, for a weight that is not worth a packed copy."""
    if x.is_cpu and blas_is_slow() and packing_works(x.dtype):
        y: Tensor = torch.ops.mkldnn._linear_pointwise.default(x, weight, None, "none", [], "")
        return y
    return F.linear(x, weight)
