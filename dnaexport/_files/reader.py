"""Reading the controller and the table. No size is trusted before it is checked."""

import hashlib
import math
import os
import threading
import weakref
from contextlib import closing, suppress
from pathlib import Path
from typing import BinaryIO

import numpy as np
from numpy.typing import NDArray

from _pinrun.errors import FormatError, UnavailableError, VerificationError, file_access
from _pinrun.files.artifacts import open_regular, refuse_pointer
from dnaexport._pure.formats import (
    FLOAT,
    FLOAT_BYTES,
    HEADER,
    PAGE_BYTES,
    Dimensions,
    check_size,
    parse_header,
    table_shape,
    tensor_shapes,
)


def read_dimensions(controller: Path) -> Dimensions:
    with closing(ControllerFile(controller)) as file:
        return file.dimensions


def has_content(file: Path) -> bool:
    """An empty file, such as `mktemp` leaves, holds nothing to read and nothing to lose."""
    with file_access("read", file):
        return file.exists() and (not file.is_file() or file.stat().st_size > 0)


def _open(file: Path) -> BinaryIO:
    with open_regular(file) as handle, file_access("read", file):
        refuse_pointer(handle.read(64), file)
    return open_regular(file)


class ControllerFile:
    """An open controller, whose tensors are read one at a time."""

    def __init__(self, file: Path) -> None:
        self._file = file
        self._handle = _open(file)
        self.close = weakref.finalize(self, self._handle.close)
        with file_access("read", file):
            size = os.fstat(self._handle.fileno()).st_size
            self.dimensions = parse_header(self._handle.read(HEADER.size), size, str(file))
        self._shapes = tensor_shapes(self.dimensions)
        self._offsets, offset = {}, HEADER.size
        for key, shape in self._shapes.items():
            self._offsets[key] = offset
            offset += FLOAT_BYTES * math.prod(shape)

    def read(self, key: str) -> NDArray[np.float32]:
        """A copy in memory, with no NaN or infinity."""
        count = math.prod(self._shapes[key])
        with file_access("read", self._file):
            self._handle.seek(self._offsets[key])
            numbers = np.fromfile(self._handle, FLOAT, count).astype(np.float32, copy=False)
        if len(numbers) != count:
            raise FormatError(f"{self._file} was cut short while {key} was being read")
        if not (math.isfinite(numbers.min()) and math.isfinite(numbers.max())):
            raise FormatError(f"{self._file}: {key} holds NaN or infinity")
        return numbers.reshape(self._shapes[key])

    def map(self) -> dict[str, NDArray[np.float32]]:
        """Every tensor, left on disk. The file is in use until the last of them is dropped."""
        with file_access("read", self._file):
            data = np.memmap(self._handle, np.uint8, mode="c")
        return {
            key: np.ndarray(shape, FLOAT, data, self._offsets[key]).astype(np.float32, copy=False)
            for key, shape in self._shapes.items()
        }


class TableFile:
    """The table, left on disk and read in whole pages. Threads and forks can share it.

    It is hashed only before it is opened, so each read checks that it has not been written since.
    """

    def __init__(self, file: Path, dimensions: Dimensions, sha256: str | None = None) -> None:
        self.bytes_read = 0
        self._file = file
        self._sha256 = sha256
        self._handle = _open(file)
        self.close = weakref.finalize(self, self._handle.close)
        self._seeking = threading.Lock()
        _, self._row_bytes = table_shape(dimensions)
        self._seen = os.fstat(self._handle.fileno())
        check_size(str(file), self._seen.st_size, dimensions.table_bytes, dimensions)
        with suppress(AttributeError, OSError):  # or the system reads far beyond each page
            os.posix_fadvise(self._descriptor(), 0, 0, os.POSIX_FADV_RANDOM)

    def row(self, key: int) -> NDArray[np.uint8]:
        page, skip = divmod(key * self._row_bytes, PAGE_BYTES)
        size = math.ceil((skip + self._row_bytes) / PAGE_BYTES) * PAGE_BYTES
        with file_access("read", self._file):
            pages = self._read(page * PAGE_BYTES, size)
            self._require_unchanged()
        self.bytes_read += len(pages)
        return np.frombuffer(pages, np.uint8, self._row_bytes, skip)

    def _descriptor(self) -> int:
        try:
            return self._handle.fileno()
        except ValueError:
            raise UnavailableError("this runtime is closed; load it again") from None

    def _read(self, start: int, size: int) -> bytes:
        # A fork would share the handle's position, and could inherit the lock while it is held.
        if hasattr(os, "pread"):
            return os.pread(self._descriptor(), size, start)
        with self._seeking:  # Windows, which has no fork either
            os.lseek(self._descriptor(), start, os.SEEK_SET)
            return os.read(self._descriptor(), size)

    def _require_unchanged(self) -> None:
        now, seen = os.fstat(self._descriptor()), self._seen
        same = (now.st_size, now.st_mtime_ns) == (seen.st_size, seen.st_mtime_ns)
        # A writer can put its time back, but not this one. A rename moves it too, so hash again.
        if same and now.st_ctime_ns != seen.st_ctime_ns and self._sha256:
            same = self._digest() == self._sha256
        if not same:
            raise VerificationError(f"{self._file} has changed since it was loaded; load it again")
        self._seen = now

    def _digest(self) -> str:
        digest, piece = hashlib.sha256(), 1 << 20
        for start in range(0, self._seen.st_size, piece):
            digest.update(self._read(start, piece))
        return digest.hexdigest()
