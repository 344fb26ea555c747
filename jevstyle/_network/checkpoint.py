"""A model's tensors under one set of names, however they were saved, and its two token tables."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import attrs
import numpy as np
from numpy.typing import NDArray

from _pinrun.batch import Indices
from _pinrun.errors import FormatError
from jevstyle._files.tensor_index import (
    TOWER_PREFIX,
    Shapes,
    StoredTensor,
    check_tensors,
    index_tensors,
)
from jevstyle._files.tensor_rows import TensorRows
from jevstyle._network.config import ModelConfig, Vision
from jevstyle._network.lora import Adapter

_MLX_PREFIX = "language_model.model."
# Of a multimodal model, of mlx-lm's conversion of it, of a text model, and of the two base models.
_PREFIXES = ("model.language_model.", _MLX_PREFIX, "model.", "language_model.", "")


@attrs.frozen
class Checkpoint:
    """Tensors by the names of `tensor_shapes`, with any `lm_head` and any adapter's.

    Attributes:
        mlx_layout: Whether mlx-lm converted it, and so swapped the axes of its convolutions and
            added 1 to its zero-centered norms.
        zero_centered: The norm weights that still need that 1.
        lora_scale: What the adapter's `B @ A` is multiplied by.
    """

    tensors: Mapping[str, StoredTensor]
    mlx_layout: bool = False
    zero_centered: frozenset[str] = frozenset()
    lora_scale: float = 1


def open_checkpoint(
    config: ModelConfig, files: Sequence[Path], adapter: Adapter | None = None
) -> Checkpoint:
    """Refuse files whose tensors are not exactly those of the config. Only headers are read."""
    found = index_tensors(files, lambda key: config.UNUSED.isdisjoint(key.split(".")))
    prefix = next((p for p in _PREFIXES if any(key.startswith(p) for key in found)), "")
    mlx_layout = prefix == _MLX_PREFIX
    head_prefix = "language_model." if mlx_layout else ""
    has_head = f"{head_prefix}lm_head.weight" in found
    shapes = stored_shapes(config, mlx_layout=mlx_layout, has_head=has_head)
    keys = {name: (head_prefix if name.startswith("lm_head") else prefix) + name for name in shapes}
    check_tensors(found, {keys[name]: shape for name, shape in shapes.items()}, _subject(files))
    tensors = {name: found[key] for name, key in keys.items()}
    zero_centered = frozenset(() if mlx_layout else config.zero_centered_norms())
    if adapter is None:
        return Checkpoint(tensors, mlx_layout, zero_centered)
    return Checkpoint(tensors | adapter.tensors(config), mlx_layout, zero_centered, adapter.scale)


def open_tower(vision: Vision, files: Sequence[Path]) -> Checkpoint:
    """The same for the vision tower."""
    found = index_tensors(files, lambda key: key.startswith((TOWER_PREFIX, "visual.")))
    prefix = "visual." if any(key.startswith("visual.") for key in found) else TOWER_PREFIX
    shapes = {prefix + name: shape for name, shape in vision.tensor_shapes().items()}
    check_tensors(found, shapes, _subject(files))
    return Checkpoint({key.removeprefix(prefix): entry for key, entry in found.items()})


def _subject(files: Sequence[Path]) -> str:
    return f"the weights in {', '.join(map(str, files))} do not fit config.json"


def stored_shapes(config: ModelConfig, *, mlx_layout: bool, has_head: bool = False) -> Shapes:
    """The tensors as they lie on disk. Quantization makes three of each matrix."""
    plain, scheme = config.tensor_shapes(), config.quantization
    if has_head:
        plain["lm_head.weight"] = plain["embed_tokens.weight"]
    shapes: Shapes = {}
    for name, shape in plain.items():
        match shape:
            case (channels, 1, width) if mlx_layout:
                shapes[name] = channels, width, 1
            case (rows, columns) if scheme:
                if columns % scheme.group_size:
                    raise FormatError(
                        f"config.json: quantization in groups of {scheme.group_size} does not fit "
                        f"{name}, whose rows have {columns} weights"
                    )
                shapes[name] = rows, columns * scheme.bits // 32
                for part in ("scales", "biases"):
                    shapes[name.removesuffix("weight") + part] = rows, columns // scheme.group_size
            case _:
                shapes[name] = shape
    return shapes


class TokenTables:
    """The input embeddings and the output head, whose rows are looked up on the host, in float32.

    As in transformers, a stored `lm_head` is used even if the config says that it is tied.
    """

    def __init__(self, config: ModelConfig, checkpoint: Checkpoint) -> None:
        self._embed_tokens = _Table(checkpoint, "embed_tokens")
        self._lm_head = self._embed_tokens if config.tie_word_embeddings else None
        if "lm_head.weight" in checkpoint.tensors:
            self._lm_head = _Table(checkpoint, "lm_head")

    def embed_tokens(self, ids: Indices) -> tuple[NDArray[np.float32], Indices]:
        """The embeddings of the distinct ids, and each token's row among them."""
        distinct, rows = np.unique(ids, return_inverse=True)
        return self._embed_tokens[distinct], rows

    def lm_head(self, ids: Sequence[int]) -> NDArray[np.float32]:
        if self._lm_head is None:
            raise FormatError(
                "the weights have no lm_head, and config.json does not tie it to the embeddings; "
                "this is a base model or an encoder, so load the model that generates text"
            )
        return self._lm_head[np.asarray(ids, np.int64)]


class _Table:
    def __init__(self, checkpoint: Checkpoint, name: str) -> None:
        names = (f"{name}.{part}" for part in ("weight", "scales", "biases"))
        stored = filter(None, map(checkpoint.tensors.get, names))
        self._weight, *self._quantization = map(TensorRows, stored)

    def __getitem__(self, ids: Indices) -> NDArray[np.float32]:
        if not self._quantization:
            return _float32(self._weight[ids])
        scales, biases = (_float32(part[ids]) for part in self._quantization)
        quants = self._weight[ids].view(np.uint8)
        group = quants.shape[1] // scales.shape[1]
        return (quants * scales.repeat(group, 1) + biases.repeat(group, 1)).astype(np.float32)


def _float32(stored: NDArray[np.generic]) -> NDArray[np.float32]:
    if stored.dtype == np.int16:  # the bits of bfloat16, which is float32's upper half
        return (stored.astype(np.int32) << 16).view(np.float32)
    return stored.astype(np.float32, copy=False)
