"""The linear layer on torch's operators: for accelerators, for oneDNN, and as a reference."""

from collections.abc import Callable

import attrs
import torch
import torch.nn.functional as F
from torch import Tensor

from _pinrun.kernels.device.engine import Engine
from _pinrun.kernels.ops import int8
from _pinrun.kernels.ops.activations import ACTIVATIONS, Activation


def cast(x: Tensor, dtype: torch.dtype) -> Tensor:
    """Without a call of torch where there is nothing to do."""
    return x if x.dtype == dtype else x.to(dtype)


def _epilogue(y: Tensor, times: Tensor | None, plus: Tensor | None) -> Tensor:
    y = y if times is None else y * times
    return y if plus is None else y + plus


class TorchLinear:
    def __init__(
        self, engine: Engine, weight: Tensor, bias: Tensor | None, activation: Activation
    ) -> None:
        self._engine = engine
        self._activation = activation
        self._bias = None if bias is None else bias.to(engine.device, engine.dtype).contiguous()
        self._weight = self._stored(weight)

    def __call__(
        self, x: Tensor, /, *, times: Tensor | None = None, plus: Tensor | None = None
    ) -> Tensor:
        y = self._activated(x, self._engine.matmul_dtype())
        return _epilogue(y.float() if y.dtype == torch.float64 else y, times, plus)

    def _stored(self, weight: Tensor) -> Tensor:
        return weight.to(self._engine.device, self._engine.dtype)

    def _activated(self, x: Tensor, dtype: torch.dtype) -> Tensor:
        weight = self._weight.to_dense() if self._weight.is_mkldnn else self._weight
        bias = None if self._bias is None else cast(self._bias, dtype)
        return ACTIVATIONS[self._activation](F.linear(cast(x, dtype), cast(weight, dtype), bias))


class Int8Linear(TorchLinear):
    """The roundings of the int8 kernel, at the speed of floats."""

    def _stored(self, weight: Tensor) -> Tensor:
        quants, self._scales = int8.quantize(weight, is_weight=True)
        return quants

    def _activated(self, x: Tensor, dtype: torch.dtype) -> Tensor:
        inputs = int8.dequantize(*int8.quantize(x, is_weight=False))
        y = F.linear(inputs.to(dtype), int8.dequantize(self._weight, self._scales).to(dtype))
        return ACTIVATIONS[self._activation](y if self._bias is None else y + self._bias)


class OneDnnLinear(TorchLinear):
    """oneDNN on a weight that it packed once, which brings AMX and bfloat16 instructions."""

    # It keeps a megabyte of code for each shape that it meets, so it meets only these.
    _ROW_BUCKETS = (1, 16, 32, 48, 64, 96, 128, 160, 192, 256, 320, 384, 448, 512)

    def _stored(self, weight: Tensor) -> Tensor:
        dense = super()._stored(weight).contiguous()
        packed: Tensor = torch.ops.mkldnn._reorder_linear_weight(dense, 256)
        return packed

    def _activated(self, x: Tensor, dtype: torch.dtype) -> Tensor:
        if dtype != self._weight.dtype or not len(x):
            return super()._activated(x, dtype)
        parts = [
            self._padded_linear(cast(rows, dtype))
            for rows in x.split_with_sizes(self._split_sizes(len(x)))
        ]
        return torch.cat(parts) if len(parts) > 1 else parts[0]

    def _split_sizes(self, rows: int) -> list[int]:
        whole, rest = divmod(rows, self._ROW_BUCKETS[-1])
        return [self._ROW_BUCKETS[-1]] * whole + [rest] * (rest > 0)

    def _padded_linear(self, x: Tensor) -> Tensor:
        padding = next(count for count in self._ROW_BUCKETS if count >= len(x)) - len(x)
        name, form = _FUSED.get(self._activation, ("none", ""))
        y: Tensor = torch.ops.mkldnn._linear_pointwise.default(
            F.pad(x, (0, 0, 0, padding)) if padding else x, self._weight, self._bias, name, [], form
        )
        y = y[: len(x)]
        return y if self._activation in _FUSED else ACTIVATIONS[self._activation](y)


# Not ReLU: oneDNN's turns NaN into zero.
_FUSED = {"gelu_tanh": ("gelu", "tanh"), "gelu": ("gelu", "none"), "silu": ("swish", "")}


@attrs.frozen
class Gated:
    _gate: Callable[[Tensor], Tensor]
    _up: Callable[[Tensor], Tensor]

    def __call__(
        self, x: Tensor, /, *, times: Tensor | None = None, plus: Tensor | None = None
    ) -> Tensor:
        return _epilogue(self._gate(x).mul_(self._up(x)), times, plus)
