"""The linear layer of all three models: `activation(x @ weight.T + bias) * times + plus`."""

from typing import Protocol

from torch import Tensor

from _pinrun.kernels.device.engine import Engine
from _pinrun.kernels.ops.activations import Activation
from _pinrun.kernels.ops.linear_native import NativeLinear
from _pinrun.kernels.ops.linear_torch import Gated, Int8Linear, OneDnnLinear, TorchLinear
from _pinrun.kernels.ops.norm import Norm


class Linear(Protocol):
    def __call__(
        self, x: Tensor, /, *, times: Tensor | None = None, plus: Tensor | None = None
    ) -> Tensor:
        """`x` is [rows, inputs]. Without a float32 `plus`, the result may be bfloat16."""


def linear(
    engine: Engine, weight: Tensor, bias: Tensor | None = None, activation: Activation = "none"
) -> Linear:
    """A layer for a weight of shape [outputs, inputs], of any float type and on any device."""
    if engine.matmul == "native":
        return NativeLinear(engine, [weight], bias, activation)
    if engine.precision == "int8":
        return Int8Linear(engine, weight, bias, activation)
    form = OneDnnLinear if engine.matmul == "onednn" else TorchLinear
    return form(engine, weight, bias, activation)


def gated_linear(engine: Engine, gate: Tensor, up: Tensor) -> Linear:
    """SwiGLU: `silu(x @ gate.T) * (x @ up.T)`."""
    if engine.matmul == "native":
        return NativeLinear(engine, [gate, up], None, "silu")
    return Gated(linear(engine, gate, activation="silu"), linear(engine, up))


def normed(norm: Norm, layer: Linear) -> Linear:
    """`layer(norm(x))`."""
    if isinstance(layer, NativeLinear):
        return layer.with_norm(norm)
    return lambda x, /, *, times=None, plus=None: layer(norm(x), times=times, plus=plus)
