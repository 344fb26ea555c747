"""A training checkpoint, held to the DNA1 layout. Its tensors stay on disk."""

import re
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager
from pathlib import Path
from typing import BinaryIO

import attrs
import numpy as np
import safetensors.torch
import torch
from numpy.typing import NDArray
from torch import Tensor

from _pinrun.checks import short_repr
from _pinrun.errors import FormatError, InputError, file_access
from _pinrun.files.adapters import refuse_adapter
from _pinrun.files.checkpoints import find_state_dict, is_finite, load_checkpoint
from _pinrun.files.shapes import check_shapes
from _pinrun.files.watched import WatchedFile, using
from dnaexport._pure.formats import (
    FLOAT,
    Dimensions,
    c_runtime_fault,
    pack_header,
    table_shape,
    tensor_shapes,
)

_CODONS = "codons"
_CODON_DTYPES = (torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64)
_ADAPTER = re.compile("(?<![a-z])(lora|adapter)", re.IGNORECASE)
_PIECE_ELEMENTS = 1 << 20


@attrs.frozen(eq=False, getstate_setstate=False)
class Checkpoint:
    """Tensors that are known to make a valid export, and the bytes of that export.

    They are mapped from `source`, and so would follow a write to it. A pickle holds a copy.
    """

    dimensions: Dimensions
    weights: Mapping[str, Tensor]
    codons: Tensor
    source: WatchedFile | None = None

    @property
    def file(self) -> Path | None:
        return self.source.file if self.source else None

    def unchanged(self) -> AbstractContextManager[None]:
        """Around every use of the tensors: they are still the ones that were checked."""
        return using([self.source] if self.source else [])

    def controller_pieces(self) -> Iterator[memoryview]:
        yield memoryview(pack_header(self.dimensions))
        for weight in self.weights.values():
            for piece in _pieces(weight, torch.float32):
                yield piece.numpy().astype(FLOAT, copy=False).data.cast("B")

    def table_pieces(self) -> Iterator[memoryview]:
        for piece in _pieces(self.codons, torch.uint8):
            yield piece.numpy().data.cast("B")

    def row(self, key: int) -> NDArray[np.uint8]:
        return self.codons[key].to(torch.uint8).numpy()

    def __getstate__(self) -> dict[str, object]:
        with self.unchanged():
            weights = {key: weight.clone() for key, weight in self.weights.items()}
            return {
                "dimensions": self.dimensions,
                "weights": weights,
                "codons": self.codons.clone(),
            }

    def __setstate__(self, state: dict[str, object]) -> None:
        for name in attrs.fields_dict(Checkpoint):
            object.__setattr__(self, name, state.get(name))


def read_checkpoint(file: Path, sha256: str | None) -> Checkpoint:
    """Make every check that does not depend on the tokenizer."""
    refuse_adapter(file.parent)
    source = WatchedFile(file.absolute(), sha256)
    with source.open() as handle:
        payload = _load(handle, file)
        _refuse_adapters(payload, str(file))
        tensors = find_state_dict(payload, str(file), anchor="embed.weight")
        return attrs.evolve(_checked(tensors, str(file)), source=source)


def _load(handle: BinaryIO, file: Path) -> Mapping[object, object]:
    with file_access("read", file):
        is_safetensors = handle.read(9)[8:] == b"{"  # a length, and then a JSON header
        handle.seek(0)
        if not is_safetensors:
            return load_checkpoint(handle, str(file), mapped=True)
        try:
            return dict(safetensors.torch.load_file(file).items())
        except safetensors.SafetensorError as error:
            raise FormatError(f"{file} is a damaged safetensors file: {error}") from None


def _refuse_adapters(payload: Mapping[object, object], name: str) -> None:
    """Wherever they lie: a trainer may keep them beside the state dict as well as in it."""
    places, seen = [("", payload)], {id(payload)}
    for parent, place in places:
        for key, value in place.items():
            if isinstance(value, Mapping) and id(value) not in seen:
                seen.add(id(value))
                places.append((f"{key}/", value))
            elif isinstance(value, Tensor) and _ADAPTER.search(path := f"{parent}{key}"):
                raise FormatError(
                    f"{name} holds an adapter such as LoRA ({path[:100]}), and DNA1 has no place "
                    "for one; merge it into the weights, as PEFT's merge_and_unload() does, and "
                    "save those alone"
                )


def _checked(tensors: Mapping[str, Tensor], name: str) -> Checkpoint:
    dimensions = _dimensions(tensors, name)
    shapes = tensor_shapes(dimensions)
    rows, row_bytes = table_shape(dimensions)
    wanted = shapes | {_CODONS: (rows, row_bytes)}
    found = {key: tensor.shape for key, tensor in tensors.items() if key in wanted}
    check_shapes(found, wanted, name)
    if fault := c_runtime_fault(dimensions):
        raise FormatError(f"{name}: the C runtime could not read this model: {fault}")
    for key in shapes:
        if not tensors[key].is_floating_point():
            raise FormatError(f"{name}: {key} must be floating point, not {tensors[key].dtype}")
        if not all(map(is_finite, _pieces(tensors[key], torch.float32))):
            raise FormatError(f"{name}: {key} holds NaN, infinity or a number beyond float32")
    _check_codons(tensors[_CODONS], name)
    others = {key: tensor for key, tensor in tensors.items() if key not in wanted}
    _check_others(others, tensors["embed.weight"], name)
    return Checkpoint(dimensions, {key: tensors[key] for key in shapes}, tensors[_CODONS])


def _pieces(tensor: Tensor, dtype: torch.dtype) -> Iterator[Tensor]:
    """The tensor's rows in order, a few megabytes at a time."""
    for piece in torch.split(tensor, max(1, _PIECE_ELEMENTS // tensor[0].numel())):
        yield piece.to(dtype).contiguous()


def _dimensions(tensors: Mapping[str, Tensor], name: str) -> Dimensions:
    """From the shapes alone: the keys of the checkpoint's `config` are not published."""

    def matrix(key: str) -> torch.Size:
        if key not in tensors:
            raise FormatError(f"{name}: {key} is missing")
        if tensors[key].ndim != 2:
            raise FormatError(f"{name}: {key} has shape {list(tensors[key].shape)}, not two axes")
        return tensors[key].shape

    vocabulary, width = matrix("embed.weight")
    layers = len({found[1] for key in tensors if (found := re.match(r"blocks\.(\d+)\.", key))})
    feed_forward = matrix("blocks.0.down.weight")[1]
    keys = matrix("ra.weight")[0], matrix("rb.weight")[0]
    try:
        return Dimensions(vocabulary, width, layers, feed_forward, *keys)
    except InputError as error:
        raise FormatError(f"{name}: {error}") from None


def _check_codons(codons: Tensor, name: str) -> None:
    if codons.dtype not in _CODON_DTYPES:
        raise FormatError(f"{name}: {_CODONS} must hold integers, not {codons.dtype}")
    if codons.dtype != torch.uint8:
        for piece in _pieces(codons, codons.dtype):
            for value in map(int, torch.aminmax(piece)):
                if not 0 <= value <= 255:
                    raise FormatError(f"{name}: {_CODONS} holds {value}, which is not a byte")


def _check_others(others: Mapping[str, Tensor], embedding: Tensor, name: str) -> None:
    """DNA1 has no place for these. A tied head loses nothing, and an untied one changes the model.

    The model's class is not public, so any other tensor may be a weight, unless it is a counter.
    """
    heads = [key for key in others if others[key].shape == embedding.shape]
    for key in heads:
        pieces = _pieces(others[key], torch.float32), _pieces(embedding, torch.float32)
        if not all(map(torch.equal, *pieces)):
            raise FormatError(f"{name}: {key} differs from embed.weight, but DNA1 ties the two")
    counters = [key for key, t in others.items() if t.ndim == 0 and not t.is_floating_point()]
    if unknown := [key for key in others if key not in heads + counters]:
        raise FormatError(
            f"{name}: DNA1 has no place for {short_repr(unknown)}, so the export could be another "
            "model; if they are only for training, save the state dict without them"
        )
