"""From a checkpoint's tensors to linear layers and norms, each read from disk when it is built."""

from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import TypeAlias

import attrs
import mlx.core as mx

from _pinrun.errors import FormatError
from _pinrun.files.shapes import check_shapes
from jevstyle._files.tensor_index import StoredTensor, read_header
from jevstyle._network.checkpoint import Checkpoint
from jevstyle._network.config import ModelConfig
from jevstyle._network.mlx.runtime import stop_if_abandoned

Layer: TypeAlias = Callable[[mx.array], mx.array]

_DTYPES = {"BF16": mx.bfloat16, "F16": mx.float16, "F32": mx.float32, "U32": mx.uint32}
_SIDECAR_FORMAT = "macjev-norms-fp32-v1"


@attrs.frozen(eq=False)
class Linear:
    """Its inputs are rounded to `dtype`. `lora` is an adapter's A, and its B times its scale."""

    matmul: Layer
    dtype: mx.Dtype
    bias: mx.array | None
    lora: tuple[mx.array, mx.array] | None

    def __call__(self, x: mx.array) -> mx.array:
        x = x.astype(self.dtype)
        y = self.matmul(x)
        if self.bias is not None:
            y += self.bias
        return y if self.lora is None else y + x @ self.lora[0].T @ self.lora[1].T


@attrs.frozen
class Weights:
    """The tensors whose names start with `prefix`."""

    config: ModelConfig
    checkpoint: Checkpoint
    dtype: mx.Dtype
    prefix: str = ""

    def under(self, name: str) -> "Weights":
        return attrs.evolve(self, prefix=f"{self.prefix}{name}.")

    def has(self, name: str) -> bool:
        return self.prefix + name in self.checkpoint.tensors

    def floats(self, name: str, dtype: mx.Dtype = mx.float32) -> mx.array:
        return _evaluated(_read(self.checkpoint.tensors[self.prefix + name]).astype(dtype))

    def norm(self, name: str) -> Layer:
        """RMS norm over the last axis. The result is float32 whatever the input is."""
        weight, eps = self.floats(f"{name}.weight"), self.config.rms_norm_eps
        if f"{self.prefix}{name}.weight" in self.checkpoint.zero_centered:
            weight = _evaluated(1 + weight)
        return lambda x: mx.fast.rms_norm(x.astype(mx.float32), weight, eps)

    def linear(self, name: str) -> Linear:
        own, lora = self.under(name), None
        if own.has("lora_A.weight"):
            b = self.checkpoint.lora_scale * own.floats("lora_B.weight")
            lora = own.floats("lora_A.weight", self.dtype), _evaluated(b.astype(self.dtype))
        bias = own.floats("bias", self.dtype) if own.has("bias") else None
        return Linear(own._matmul(), self.dtype, bias, lora)

    def _matmul(self) -> Layer:
        if (scheme := self.config.quantization) is None:
            weight = self.floats("weight", self.dtype)
            return lambda x: x @ weight.T
        weight = self.floats("weight", mx.uint32)
        scales, biases = self.floats("scales", self.dtype), self.floats("biases", self.dtype)
        matmul = partial(mx.quantized_matmul, group_size=scheme.group_size, bits=scheme.bits)
        return lambda x: matmul(x, weight, scales, biases)


def open_weights(
    config: ModelConfig, checkpoint: Checkpoint, norms: Path | None, dtype: str | None
) -> Weights:
    tensors = checkpoint.tensors
    if norms is not None:
        weights = Weights(config, checkpoint, mx.float32)
        rounded = {
            name: weights.floats(name) + (name in checkpoint.zero_centered)
            for name in config.zero_centered_norms()
        }
        tensors = {**tensors, **_exact_norms(norms, rounded)}
        checkpoint = attrs.evolve(checkpoint, tensors=tensors, zero_centered=frozenset())
    own = tensors["embed_tokens.scales" if config.quantization else "embed_tokens.weight"]
    return Weights(config, checkpoint, _DTYPES[own.dtype] if dtype is None else getattr(mx, dtype))


def _read(entry: StoredTensor) -> mx.array:
    stop_if_abandoned()
    return mx.array(entry.read()).view(_DTYPES[entry.dtype])


def _evaluated(array: mx.array) -> mx.array:
    mx.eval(array)
    return array


def _exact_norms(file: Path, rounded: Mapping[str, mx.array]) -> dict[str, StoredTensor]:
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
    for name, entry in named.items():
        if entry.dtype != "F32":
            raise FormatError(f"{file}: {name} is stored as {entry.dtype}, not F32")
        if not mx.all(
            mx.abs(_read(entry) - rounded[name]) <= 2**-7 * mx.abs(rounded[name]).max() + 1e-6
        ):
            raise FormatError(
                f"{file}: {name} differs from the weights' by more than rounding; "
                "the file belongs to another model"
            )
    return named
