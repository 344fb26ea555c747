"""Reading tensors one at a time, so that loading needs little more memory than the model."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from pathlib import Path

import attrs
import torch
from safetensors import safe_open
from torch import Tensor

from _pinrun.errors import FormatError
from _pinrun.kernels.device.engine import Engine
from _pinrun.kernels.ops.activations import Activation
from _pinrun.kernels.ops.linear import Linear, linear
from _pinrun.kernels.ops.norm import Norm
from jevstyle._files.tensor_index import TensorIndex, index_tensors, index_tower, reading
from jevstyle._pure.config import Architecture
from jevstyle._pure.vision import NORM_EPSILON, Vision


@attrs.frozen
class Weights:
    """The tensors whose names start with `prefix`."""

    _index: TensorIndex
    _handles: Mapping[Path, safe_open]
    epsilon: float
    engine: Engine
    prefix: str = ""

    def under(self, name: str) -> "Weights":
        return attrs.evolve(self, prefix=f"{self.prefix}{name}.")

    def exact(self) -> "Weights":
        return attrs.evolve(self, engine=self.engine.exact())

    def stored(self, name: str) -> Tensor:
        """As the file has it, on the CPU."""
        entry = self._index.tensors[self.prefix + name]
        handle = self._handles[entry.file]
        with reading(entry.file):
            tensor: Tensor = handle.get_tensor(entry.key)  # type: ignore[no-untyped-call]
        return tensor

    def floats(self, name: str) -> Tensor:
        return self.stored(name).to(self.engine.device, torch.float32)

    def linear(self, *names: str, activation: Activation = "none") -> Linear:
        """One layer that gives the outputs of the named ones side by side."""
        parts = [self.stored(f"{name}.weight") for name in names]
        weight = torch.cat(parts) if len(parts) > 1 else parts[0]
        return linear(self.engine, weight, activation=activation)

    def norm(self, name: str, *, shifted: bool = True, gain: float = 1) -> Norm:
        weight = self.floats(f"{name}.weight")
        return Norm(self.engine, gain * (1 + weight if shifted else weight), None, self.epsilon)


def open_weights(
    architecture: Architecture, files: Sequence[Path], engine: Engine
) -> AbstractContextManager[Weights]:
    index = index_tensors(architecture, files)
    if index.mlx_layout or architecture.quantization:
        raise FormatError(
            f"{files[0]} was converted for MLX; use JevStyleDecisionMLX, or the PyTorch release"
        )
    return _open(index, files, architecture.norm_epsilon, engine)


def open_tower(
    vision: Vision, files: Sequence[Path], engine: Engine
) -> AbstractContextManager[Weights]:
    return _open(index_tower(vision, files), files, NORM_EPSILON, engine)


@contextmanager
def _open(
    index: TensorIndex, files: Sequence[Path], epsilon: float, engine: Engine
) -> Iterator[Weights]:
    with ExitStack() as stack:
        handles = {}
        for file in files:
            # Not mapped: mapped weights would follow writes made after they were verified.
            with reading(file):
                handles[file] = stack.enter_context(safe_open(file, "pt", backend="pread"))
        yield Weights(index, handles, epsilon, engine)
