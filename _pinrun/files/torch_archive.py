"""The zip archive that `torch.save` writes: a pickle, and a record of bytes for each storage."""

import mmap
import os
import struct
import sys
import zipfile
from typing import BinaryIO

import attrs
import numpy as np
import torch
from numpy.typing import NDArray

from _pinrun.files.artifacts import MAX_DOCUMENT_BYTES
from _pinrun.files.pickles import Builder, Skipped, read_pickle

REBUILD = "torch._utils._rebuild_"

_STORAGES = {
    "Float": torch.float32, "Double": torch.float64, "Half": torch.float16,
    "BFloat16": torch.bfloat16, "Long": torch.int64, "Int": torch.int32, "Short": torch.int16,
    "Char": torch.int8, "Byte": torch.uint8, "Bool": torch.bool,
    "ComplexFloat": torch.complex64, "ComplexDouble": torch.complex128,
}  # fmt: skip
_DTYPES = {
    **{str(dtype): dtype for dtype in vars(torch).values() if isinstance(dtype, torch.dtype)},
    **{f"torch.{kind}Storage": dtype for kind, dtype in _STORAGES.items()},
}
_LOCAL_HEADER = struct.Struct("<4s22xHH")  # a signature, and the lengths of what comes before data
_ALIGNMENT = 16


@attrs.frozen
class _Storage:
    kind: Skipped
    key: str


class TorchArchive:
    """Reads through the handle that it is given. A malformed archive is a `ValueError`."""

    def __init__(self, handle: BinaryIO, *, mapped: bool) -> None:
        self._handle = handle
        self._size = handle.seek(0, os.SEEK_END)
        self._zip = zipfile.ZipFile(handle)
        entries = self._zip.infolist()
        self._records = {entry.filename.partition("/")[2]: entry for entry in entries}
        if sum(entry.compress_size for entry in entries) > self._size:
            raise ValueError("its records claim more bytes than it has")
        self._map = mmap.mmap(handle.fileno(), 0, access=mmap.ACCESS_COPY) if mapped else None
        self._storages: dict[str, NDArray[np.uint8]] = {}

    def payload(self) -> object:
        """What was saved, with dense tensors on the CPU and `Skipped` for any other object."""
        if "byteorder" in self._records and self._small("byteorder") != sys.byteorder.encode():
            raise ValueError("it was saved on a machine of the other byte order")
        builders: dict[str, Builder] = {
            f"{REBUILD}tensor_v2": self._tensor,
            f"{REBUILD}tensor_v3": self._tensor_v3,
            f"{REBUILD}parameter": lambda tensor, *_: tensor,
            f"{REBUILD}parameter_with_state": lambda tensor, *_: tensor,
            "torch._tensor._rebuild_from_type_v2": self._tensor_with_attributes,
            f"{REBUILD}device_tensor_from_cpu_tensor": lambda tensor, *_: tensor,
        }
        return read_pickle(self._small("data.pkl"), builders, _storage)

    def _tensor_with_attributes(
        self, maker: object, kind: object, arguments: tuple[object, ...], _: object
    ) -> object:
        plain = kind in (Skipped("torch.Tensor"), Skipped("torch.nn.parameter.Parameter"))
        if plain and maker == Skipped(f"{REBUILD}tensor_v2"):
            return self._tensor(*arguments)
        return Skipped(f"{REBUILD}from_type")  # a subclass may mean anything by its numbers

    def _tensor_v3(self, *arguments: object) -> object:
        """For newer dtypes, the storage is untyped and the dtype is the seventh argument."""
        storage, dtype = arguments[0], arguments[6]
        if not (isinstance(storage, _Storage) and isinstance(dtype, Skipped)):
            raise ValueError("a tensor's description is malformed")
        return self._tensor(_Storage(dtype, storage.key), *arguments[1:6], *arguments[7:])

    def _tensor(self, *arguments: object) -> object:
        match arguments:
            case (_Storage() as storage, int(offset), tuple(shape), tuple(strides), _, _, *flags):
                pass
            case _:
                raise ValueError("a tensor's description is malformed")
        dtype = _DTYPES.get(storage.kind.name)
        if dtype is None or str(dtype).startswith("torch.q"):
            return Skipped(f"{REBUILD}qtensor")
        if storage.key not in self._storages:
            self._storages[storage.key] = self._record(f"data/{storage.key}")
        data = self._storages[storage.key]
        if not all(type(number) is int and number >= 0 for number in (offset, *shape, *strides)):
            raise ValueError("a tensor's shape is malformed")
        if 0 in shape:
            return torch.empty(shape, dtype=dtype, device="cpu")
        last = offset + sum((size - 1) * step for size, step in zip(shape, strides, strict=True))
        if (last + 1) * dtype.itemsize > len(data):
            raise ValueError("a tensor is larger than its record")
        whole = torch.frombuffer(data, dtype=dtype, count=len(data) // dtype.itemsize)
        tensor = whole.as_strided(shape, strides, offset)
        # A lazy negation or conjugate is a flag beside the bytes, which alone would be wrong.
        return Skipped(f"{REBUILD}lazy_view") if any(flags) else tensor

    def _entry(self, name: str) -> zipfile.ZipInfo:
        if name not in self._records:
            raise ValueError(f"it has no record {name[:40]!r}")
        return self._records[name]

    def _small(self, name: str) -> bytes:
        if self._entry(name).file_size > MAX_DOCUMENT_BYTES * 16:
            raise ValueError(f"its {name} is too large")
        return self._record(name).tobytes()

    def _record(self, name: str) -> NDArray[np.uint8]:
        entry = self._entry(name)
        if entry.compress_type != zipfile.ZIP_STORED:  # somebody has packed it again
            return np.frombuffer(self._zip.read(entry), np.uint8).copy()
        # Not through `zipfile`: torch can be told to leave the checksums out.
        self._handle.seek(entry.header_offset)
        signature, *lengths = _LOCAL_HEADER.unpack(self._handle.read(_LOCAL_HEADER.size))
        start = self._handle.seek(sum(lengths), os.SEEK_CUR)
        if signature != b"PK\3\4" or start + entry.compress_size > self._size:
            raise ValueError(f"its record {name[:40]!r} is not where it should be")
        if self._map is not None and start % _ALIGNMENT == 0:
            return np.frombuffer(self._map, np.uint8, entry.compress_size, start)
        data = np.empty(entry.compress_size, np.uint8)
        if self._handle.readinto(data) != len(data):  # type: ignore[attr-defined]
            raise ValueError("it ends too soon")
        return data


def _storage(reference: object) -> _Storage:
    match reference:
        case ("storage", Skipped() as kind, str(key), _, _):
            return _Storage(kind, key)
    raise ValueError("it refers to something that is not a storage")
