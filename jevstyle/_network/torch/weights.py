"""From a checkpoint's tensors to layers, one at a time, so that loading needs little memory."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import attrs
import torch
from torch import Tensor

from _pinrun.kernels.device.engine import Engine
from _pinrun.kernels.native.memory import empty_activation
from _pinrun.kernels.ops.activations import Activation
from _pinrun.kernels.ops.linear import Linear, gated_linear, linear
from _pinrun.kernels.ops.norm import Norm
from jevstyle._network.checkpoint import Checkpoint

_DTYPES = {"BF16": torch.bfloat16, "F16": torch.float16, "F32": torch.float32}


class Matrix(NamedTuple):
    """A linear layer as stored. LoRA adds `lora_b @ lora_a`, whose rank is 0 without an adapter."""

    weight: Tensor
    bias: Tensor | None
    lora_a: Tensor
    lora_b: Tensor

    def rows(self, index: Tensor) -> "Matrix":
        bias = None if self.bias is None else self.bias[index]
        return Matrix(self.weight[index], bias, self.lora_a, self.lora_b[index])


@attrs.frozen
class Weights:
    """The tensors whose names start with `prefix`."""

    checkpoint: Checkpoint
    engine: Engine
    rms_norm_eps: float = 0
    prefix: str = ""

    def under(self, name: str) -> "Weights":
        return attrs.evolve(self, prefix=f"{self.prefix}{name}.")

    def exact(self) -> "Weights":
        """The same tensors, for layers that compute in float32 whatever the model's dtype."""
        return attrs.evolve(self, engine=self.engine.exact())

    def has(self, name: str) -> bool:
        return self.prefix + name in self.checkpoint.tensors

    def stored(self, name: str) -> Tensor:
        """As the file has it, on the CPU."""
        entry = self.checkpoint.tensors[self.prefix + name]
        # On recycled pages, since the heap would keep them for good.
        buffer = empty_activation(-(-entry.nbytes // 4))
        return torch.from_numpy(entry.read(buffer.numpy())).view(_DTYPES[entry.dtype])

    def floats(self, name: str) -> Tensor:
        return self.stored(name).to(self.engine.device, torch.float32)

    def norm(self, name: str) -> Norm:
        weight = self.floats(f"{name}.weight")
        if f"{self.prefix}{name}.weight" in self.checkpoint.zero_centered:
            weight = 1 + weight
        return Norm(self.engine, weight, None, self.rms_norm_eps)

    def matrix(self, name: str) -> Matrix:
        weight = self.stored(f"{name}.weight")
        bias = self.stored(f"{name}.bias") if self.has(f"{name}.bias") else None
        if not self.has(f"{name}.lora_A.weight"):
            return Matrix(weight, bias, weight[:0].float(), weight[:, :0].float())
        a, b = (self.stored(f"{name}.lora_{factor}.weight").float() for factor in "AB")
        return Matrix(weight, bias, a, self.checkpoint.lora_scale * b)

    def linear(self, *parts: str | Matrix, activation: Activation = "none") -> Linear:
        """One layer that gives the outputs of these side by side."""
        matrices = [self.matrix(part) if isinstance(part, str) else part for part in parts]
        biases = [matrix.bias for matrix in matrices if matrix.bias is not None]
        bias = torch.cat(biases) if biases else None

        def build(*weights: Tensor) -> Linear:
            weight = torch.cat(weights) if len(weights) > 1 else weights[0]
            return linear(self.engine, weight, bias, activation)

        return self._adapted(matrices, build)

    def gated_linear(self, gate: str, up: str) -> Linear:
        matrices = [self.matrix(gate), self.matrix(up)]
        return self._adapted(matrices, lambda *weights: gated_linear(self.engine, *weights))

    def _adapted(self, matrices: Sequence[Matrix], build: Callable[..., Linear]) -> Linear:
        if not any(len(each.lora_a) for each in matrices):
            return build(*(each.weight for each in matrices))
        if self.engine.precision != "bfloat16":
            return build(*(each.weight.float() + _update(each) for each in matrices))
        # Merged in bfloat16, a small update would be rounded away. So `x @ A.T` is appended to
        # the inputs, and B to the weights, which keeps the activation within the matmul.
        down = linear(self.engine, torch.cat([each.lora_a for each in matrices]))
        ups = torch.block_diag(*(each.lora_b for each in matrices))  # type: ignore[no-untyped-call]
        parts = zip(matrices, ups.split([len(each.weight) for each in matrices]), strict=True)
        layer = build(*(torch.cat([each.weight, up], 1) for each, up in parts))
        return lambda x, /, **epilogue: layer(torch.cat([x, down(x)], 1), **epilogue)


def _update(matrix: Matrix) -> Tensor:
    """By NumPy, since the host may have told torch to round its float32 matmuls."""
    return torch.from_numpy(matrix.lora_b.numpy() @ matrix.lora_a.numpy())
