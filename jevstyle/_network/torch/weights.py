"""Reading tensors one at a time, so that loading needs little more memory than the model."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

import attrs
import torch
from safetensors import safe_open
from torch import Tensor

from _pinrun.errors import FormatError
from _pinrun.kernels.linear import Linear, linear
from jevstyle._files.tensor_index import TensorIndex, index_tensors, reading
from jevstyle._pure.config import Architecture


@attrs.frozen(eq=False)
class Norm:
    """RMS norm over the last axis. The result is float32 whatever the input is."""

    scale: Tensor
    epsilon: float

    def __call__(self, x: Tensor) -> Tensor:
        # On a CPU, `F.rms_norm` makes three tensors of this size.
        length = torch.linalg.vector_norm(x, dim=-1, keepdim=True, dtype=torch.float32)
        factor = length.square_().div_(x.shape[-1]).add_(self.epsilon).rsqrt_()
        return torch.mul(x, factor).mul_(self.scale)


@attrs.frozen
class Weights:
    """The tensors whose names start with `prefix`."""

    _index: TensorIndex
    _handles: Mapping[Path, safe_open]
    _epsilon: float
    device: torch.device
    dtype: torch.dtype
    prefix: str = ""

    def under(self, name: str) -> "Weights":
        return attrs.evolve(self, prefix=f"{self.prefix}{name}.")

    def stored(self, name: str) -> Tensor:
        entry = self._index.tensors[self.prefix + name]
        handle = self._handles[entry.file]
        with reading(entry.file):
            tensor: Tensor = handle.get_tensor(entry.key)  # type: ignore[no-untyped-call]
        return tensor.to(self.device)

    def linear(self, *names: str) -> Linear:
        """One layer that gives the outputs of the named ones side by side."""
        parts = [self.stored(f"{name}.weight") for name in names]
        return self.layer_of(torch.cat(parts) if len(parts) > 1 else parts[0])

    def layer_of(self, matrix: Tensor) -> Linear:
        return linear(matrix.to(self.dtype))

    def norm(self, name: str, *, shifted: bool = True, gain: float = 1) -> Norm:
        weight = self.stored(f"{name}.weight").float()
        return Norm(gain * (1 + weight if shifted else weight), self._epsilon)


@contextmanager
def open_weights(
    architecture: Architecture, files: Sequence[Path], device: torch.device, dtype: torch.dtype
) -> Iterator[Weights]:
    index = index_tensors(architecture, files)
    if index.mlx_layout or architecture.quantization:
        raise FormatError(
            f"{files[0]} was converted for MLX; use JevStyleDecisionMLX, or the PyTorch release"
        )
    with ExitStack() as stack:
        handles = {}
        for file in files:
            # Not mapped: mapped weights would follow writes made after they were verified.
            with reading(file):
                handles[file] = stack.enter_context(safe_open(file, "pt", backend="pread"))
        yield Weights(index, handles, architecture.norm_epsilon, device, dtype)
