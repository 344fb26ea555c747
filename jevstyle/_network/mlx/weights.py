"""Tensors of either layout, brought into MLX's, and the layers that hold nothing but them."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import cast

import attrs
import mlx.core as mx

from _pinrun.errors import FormatError
from _pinrun.files.shapes import check_shapes
from jevstyle._files.tensor_index import index_tensors, read_header
from jevstyle._network.mlx.runtime import stop_if_abandoned
from jevstyle._pure.config import Architecture, Quantization

_SIDECAR_FORMAT = "macjev-norms-fp32-v1"


@attrs.frozen(eq=False)
class Norm:
    """RMS norm over the last axis. The result is float32 whatever the input is."""

    scale: mx.array
    epsilon: float

    def __call__(self, x: mx.array) -> mx.array:
        return mx.fast.rms_norm(x.astype(mx.float32), self.scale, self.epsilon)


@attrs.frozen(eq=False)
class Matrix:
    weight: mx.array

    def __call__(self, x: mx.array) -> mx.array:
        return x @ self.weight.T

    def rows(self, indices: mx.array) -> mx.array:
        return self.weight[indices].astype(mx.float32)


@attrs.frozen(eq=False)
class QuantizedMatrix:
    weight: mx.array
    scales: mx.array
    biases: mx.array
    scheme: Quantization

    def __call__(self, x: mx.array) -> mx.array:
        size, bits = self.scheme.group_size, self.scheme.bits
        return mx.quantized_matmul(
            x, self.weight, self.scales, self.biases, group_size=size, bits=bits
        )

    def rows(self, indices: mx.array) -> mx.array:
        scales, biases = (part[indices].astype(mx.float32) for part in (self.scales, self.biases))
        size, bits = self.scheme.group_size, self.scheme.bits
        return mx.dequantize(self.weight[indices], scales, biases, group_size=size, bits=bits)


@attrs.frozen
class Weights:
    """The tensors whose names start with `prefix`. Each is read from disk when it is taken."""

    _unread: dict[str, mx.array]
    _architecture: Architecture
    dtype: mx.Dtype
    prefix: str = ""

    def under(self, name: str) -> "Weights":
        return attrs.evolve(self, prefix=f"{self.prefix}{name}.")

    def take(self, name: str, dtype: mx.Dtype | None = mx.float32) -> mx.array:
        stop_if_abandoned()
        array = self._unread.pop(self.prefix + name)
        array = array if dtype is None else array.astype(dtype)
        mx.eval(array)
        return array

    def matrix(self, name: str, *, as_stored: bool = False) -> Matrix | QuantizedMatrix:
        dtype = None if as_stored else self.dtype
        if (scheme := self._architecture.quantization) is None:
            return Matrix(self.take(f"{name}.weight", dtype))
        scales, biases = self.take(f"{name}.scales", dtype), self.take(f"{name}.biases", dtype)
        return QuantizedMatrix(self.take(f"{name}.weight", None), scales, biases, scheme)

    def norm(self, name: str) -> Norm:
        return Norm(self.take(f"{name}.weight"), self._architecture.norm_epsilon)


def open_weights(
    architecture: Architecture, files: Sequence[Path], norms: Path | None, dtype: str | None
) -> Weights:
    index = index_tensors(architecture, files)
    contents = {file: _open(file) for file in files}
    arrays = {name: contents[entry.file][entry.key] for name, entry in index.tensors.items()}
    shifted = architecture.shifted_norms()
    if not index.mlx_layout:
        arrays |= {name: 1 + arrays[name].astype(mx.float32) for name in shifted}
        arrays |= {name: array.swapaxes(1, 2) for name, array in arrays.items() if array.ndim == 3}
    if norms is not None:
        arrays |= _exact_norms(norms, {name: arrays[name] for name in shifted})
    own = arrays["embed_tokens.scales" if architecture.quantization else "embed_tokens.weight"]
    return Weights(arrays, architecture, own.dtype if dtype is None else getattr(mx, dtype))


def _open(file: Path) -> dict[str, mx.array]:
    try:
        return cast("dict[str, mx.array]", mx.load(str(file), format="safetensors"))
    except (RuntimeError, ValueError) as error:
        raise FormatError(f"MLX cannot read {file}: {error}") from None


def _exact_norms(file: Path, rounded: Mapping[str, mx.array]) -> dict[str, mx.array]:
    """The sidecar's `1 + w`, which the weights hold only to bfloat16's precision."""
    entries, metadata = read_header(file)
    if (found := metadata.get("format")) != _SIDECAR_FORMAT:
        raise FormatError(f"{file}: its format must be {_SIDECAR_FORMAT!r}, not {found!r}")
    named = {entry.key.removesuffix(".weight") + ".weight": entry for entry in entries}
    if len(named) < len(entries):
        raise FormatError(f"{file} names a norm twice, with and without '.weight'")
    check_shapes(
        {name: entry.shape for name, entry in named.items()},
        {name: array.shape for name, array in rounded.items()},
        str(file),
    )
    contents = _open(file)
    exact = {name: contents[entry.key] for name, entry in named.items()}
    for name, array in exact.items():
        if array.dtype != mx.float32:
            raise FormatError(f"{file}: {name} is stored as {named[name].dtype}, not F32")
        stored = rounded[name].astype(mx.float32)
        if not mx.all(mx.abs(array - stored) <= 2**-7 * mx.abs(stored).max() + 1e-6):
            raise FormatError(
                f"{file}: {name} differs from the weights' by more than rounding; "
                "the file belongs to another model"
            )
    return exact
