"""From a controller's tensors to the modules of its network, in the engine's fastest form."""

from collections.abc import Callable

import attrs
import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from _pinrun.kernels.device.engine import Engine
from _pinrun.kernels.ops.activations import Activation
from _pinrun.kernels.ops.dots import UnpackedLinear
from _pinrun.kernels.ops.linear import Linear, gated_linear, linear
from _pinrun.kernels.ops.linear_torch import Gated
from _pinrun.kernels.ops.norm import Norm
from dnaexport._network.lm_head import LMHead, PrunedLMHead

_EPSILON = 1e-5


@attrs.frozen
class ModuleBuilder:
    """Builds modules by their names in the checkpoint. `read` gives a tensor by its key.

    Unless `packed`, every matrix is used where it lies: slower, but it needs next to no memory.
    """

    engine: Engine
    read: Callable[[str], Tensor]
    packed: bool = True

    def float32(self) -> "ModuleBuilder":
        return attrs.evolve(self, engine=self.engine.exact())

    def tensor(self, name: str) -> Tensor:
        return self.read(name).to(self.engine.device)

    def array(self, name: str) -> NDArray[np.float32]:
        return self.read(name).float().numpy()

    def norm(self, name: str) -> Norm:
        return Norm(self.engine, self.read(f"{name}.weight"), self.read(f"{name}.bias"), _EPSILON)

    def linear(self, name: str, activation: Activation = "none") -> Linear:
        return self._linear(self.read(f"{name}.weight"), activation)

    def stacked(self, *names: str) -> Linear:
        return self._linear(torch.cat([self.read(f"{name}.weight").float() for name in names]))

    def gated(self, name: str) -> Linear:
        value, gate = self.read(f"{name}.weight").chunk(2)
        if self.packed:
            return gated_linear(self.engine, gate, value)
        return Gated(self._linear(gate, "silu"), self._linear(value))

    def lm_head(self, embedding: Tensor) -> LMHead:
        pruned = self.packed and self.engine.library
        return (PrunedLMHead if pruned else LMHead)(self.engine, embedding)

    def _linear(self, weight: Tensor, activation: Activation = "none") -> Linear:
        if self.packed:
            return linear(self.engine, weight, None, activation)
        return UnpackedLinear(self.engine, weight, activation)
