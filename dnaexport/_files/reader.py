"""Reading the controller and the codon table. No size is trusted before it is checked."""

import math
import os
import threading
import weakref
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from _pinrun.errors import FormatError, UnavailableError, VerificationError, file_access
from _pinrun.files.artifacts import open_regular
from dnaexport._pure.layout import (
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


class ControllerFile:
    """An open controller, whose tensors are read one at a time."""

    def __init__(self, file: Path) -> None:
        self._file = file
        self._handle = open_regular(file)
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
    """The codon table, left on disk and read in whole pages. Safe to share between threads."""

    def __init__(self, file: Path, dimensions: Dimensions) -> None:
        self.bytes_read = 0
        self._file = file
        self._handle = open_regular(file)
        self.close = weakref.finalize(self, self._handle.close)
        self._lock = threading.Lock()
        _, self._row_bytes = table_shape(dimensions)
        self._opened = os.fstat(self._handle.fileno())
        check_size(str(file), self._opened.st_size, dimensions.table_bytes, dimensions)

    def row(self, key: int) -> NDArray[np.uint8]:
        page, skip = divmod(key * self._row_bytes, PAGE_BYTES)
        with self._lock, file_access("read", self._file):
            if self._handle.closed:
                raise UnavailableError("this runtime is closed; load it again")
            size = math.ceil((skip + self._row_bytes) / PAGE_BYTES) * PAGE_BYTES
            pages = self._read(page * PAGE_BYTES, size)
            self.bytes_read += len(pages)
            now = os.fstat(self._handle.fileno())
        # The digest was checked once, at loading; this notices a later write in place.
        if (now.st_size, now.st_mtime_ns) != (self._opened.st_size, self._opened.st_mtime_ns):
            raise VerificationError(f"{self._file} has changed since it was loaded; load it again")
        return np.frombuffer(pages, np.uint8, self._row_bytes, skip)

    def _read(self, start: int, size: int) -> bytes:
        # Forked processes share the handle's position. Windows has neither pread nor fork.
        if hasattr(os, "pread"):
            return os.pread(self._handle.fileno(), size, start)
        self._handle.seek(start)
        return self._handle.read(size)
