"""Which safetensors file holds which tensor, held to the expected shapes before any is read."""

import json
import math
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeAlias

import attrs
import numpy as np
from numpy.typing import NDArray
from safetensors import SafetensorError, safe_open

from _pinrun.errors import FormatError, file_access
from _pinrun.files.artifacts import open_regular
from _pinrun.files.shapes import check_shapes

Shapes: TypeAlias = dict[str, tuple[int, ...]]

TOWER_PREFIX = "model.visual."

_FLOATS = ("BF16", "F16", "F32")
_NUMPY_DTYPES = {"BF16": "<i2", "F16": "<f2", "F32": "<f4", "U32": "<u4"}  # NumPy has no bfloat16


@attrs.frozen
class StoredTensor:
    """One entry of a safetensors header. `offset` is where its bytes start in the file."""

    file: Path
    key: str
    shape: tuple[int, ...]
    dtype: str
    offset: int

    @property
    def numpy_dtype(self) -> np.dtype[np.generic]:
        return np.dtype(_NUMPY_DTYPES[self.dtype])

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.numpy_dtype.itemsize

    def read(self, buffer: NDArray[Any] | None = None) -> NDArray[Any]:
        """A copy, in `buffer` if given. A mapping would follow writes made after verification."""
        array: NDArray[Any] = np.ndarray(self.shape, self.numpy_dtype, buffer)
        with open_regular(self.file) as handle, file_access("read", self.file):
            handle.seek(self.offset)
            if handle.readinto(array.data) != array.nbytes:
                raise FormatError(f"{self.file} was cut short while {self.key} was being read")
        return array


def read_header(file: Path) -> tuple[list[StoredTensor], Mapping[str, str]]:
    """A file's entries and its metadata. safetensors checks them, but does not tell offsets."""
    with open_regular(file) as handle, file_access("read", file):
        try:
            with safe_open(file, "numpy", backend="pread"):
                header = json.loads(handle.read(int.from_bytes(handle.read(8), "little")))
        except SafetensorError as error:
            raise FormatError(f"{file} is damaged, or is not a safetensors file: {error}") from None
        metadata, start = header.pop("__metadata__", None) or {}, handle.tell()
    return [
        StoredTensor(
            file, key, tuple(each["shape"]), each["dtype"], start + each["data_offsets"][0]
        )
        for key, each in header.items()
    ], metadata


def index_tensors(files: Sequence[Path], wanted: Callable[[str], bool]) -> dict[str, StoredTensor]:
    found: dict[str, StoredTensor] = {}
    for file in files:
        for entry in read_header(file)[0]:
            if entry.key in found:
                raise FormatError(f"{entry.key} is in both {found[entry.key].file} and {file}")
            if wanted(entry.key):
                found[entry.key] = entry
    return found


def check_tensors(found: Mapping[str, StoredTensor], shapes: Shapes, subject: str) -> None:
    """Refuse all but exactly these tensors, as floats, or packed if they come with scales."""
    check_shapes({key: entry.shape for key, entry in found.items()}, shapes, subject)
    for key, entry in found.items():
        packed = key.endswith(".weight") and key.removesuffix("weight") + "scales" in shapes
        if entry.dtype not in (allowed := ("U32",) if packed else _FLOATS):
            raise FormatError(
                f"{entry.file}: {key} is stored as {entry.dtype}, not {' or '.join(allowed)}"
            )
