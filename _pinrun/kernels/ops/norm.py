"""Norms over the last axis. The result is float32, whatever the input is."""

import torch
import torch.nn.functional as F
from torch import Tensor

from _pinrun.kernels.device.engine import Engine
from _pinrun.kernels.native.library import Checked, Field, checked
from _pinrun.kernels.native.memory import empty_activation
from _pinrun.kernels.ops.linear_torch import cast


class Norm:
    """With a bias it is a layer norm; without one, an RMS norm."""

    def __init__(self, engine: Engine, scale: Tensor, bias: Tensor | None, epsilon: float) -> None:
        self._library = engine.library
        self.scale = scale.to(engine.device, torch.float32).contiguous()
        self.bias = None if bias is None else bias.to(self.scale).contiguous()
        self.epsilon = float(epsilon)

    def __call__(self, x: Tensor) -> Tensor:
        x, width = cast(x, torch.float32), len(self.scale)
        if self._library is None:
            if self.bias is None:
                return F.rms_norm(x, [width], self.scale, self.epsilon)
            return F.layer_norm(x, [width], self.scale, self.bias, self.epsilon)
        y = empty_activation(*x.shape)
        source = checked(x.contiguous(), *x.shape[:-1], width)
        self._library.run(
            "norm", *self.fields(width), source, Checked(y), x.numel() // width, width
        )
        return y

    def fields(self, width: int) -> tuple[Field, ...]:
        """The C struct `Norm`."""
        bias = None if self.bias is None else checked(self.bias, width)
        return checked(self.scale, width), bias, self.epsilon
