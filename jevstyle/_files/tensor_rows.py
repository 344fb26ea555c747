"""Single rows of a stored matrix. A large one stays on disk, since a pass needs few of its rows."""

import math
import os
import weakref

import numpy as np
from numpy.typing import NDArray

from _pinrun.errors import VerificationError, file_access
from _pinrun.files.artifacts import open_regular
from jevstyle._files.tensor_index import StoredTensor

MAX_BYTES_IN_MEMORY = 128 * 2**20

_BYTES_AT_ONCE = 2**20


class TensorRows:
    """Make it while the file is being watched: it will give only the bytes that it saw then.

    Of a matrix on disk it keeps a checksum for each row: the dot product of the row's words with a
    secret random key. A change by someone who lacks the key passes with a chance of at most 2**-32.
    """

    def __init__(self, tensor: StoredTensor) -> None:
        self._tensor = tensor
        rows, columns = tensor.shape
        self._row_bytes = size = columns * tensor.numpy_dtype.itemsize
        self._in_memory = tensor.read() if tensor.nbytes <= MAX_BYTES_IN_MEMORY else None
        if self._in_memory is None:
            self._handle = open_regular(tensor.file)  # so the file may be moved or deleted
            weakref.finalize(self, self._handle.close)
            self._word = np.dtype(f"u{math.gcd(size, 4)}")
            self._key = np.frombuffer(os.urandom(8 * size // self._word.itemsize), np.uint64)
            step = max(1, _BYTES_AT_ONCE // size)
            with file_access("read", tensor.file):
                chunks = (self._read(row, min(step, rows - row)) for row in range(0, rows, step))
                self._checksums = np.concatenate(list(map(self._checksum, chunks)))

    def __getitem__(self, rows: NDArray[np.int64]) -> NDArray[np.generic]:
        """As `StoredTensor.read` would give them."""
        if self._in_memory is not None:
            return self._in_memory[rows]
        expected = self._checksums[rows]
        with file_access("read", self._tensor.file):
            data = bytearray().join(self._read(row, 1) for row in rows.tolist())
        if not np.array_equal(self._checksum(data), expected):
            raise self._changed()
        return np.frombuffer(data, self._tensor.numpy_dtype).reshape(-1, self._tensor.shape[1])

    def _read(self, first: int, count: int) -> bytes:
        offset, size = self._tensor.offset + first * self._row_bytes, count * self._row_bytes
        if hasattr(os, "pread"):  # forked processes share the handle's position
            data = os.pread(self._handle.fileno(), size, offset)
        else:
            self._handle.seek(offset)
            data = self._handle.read(size)
        if len(data) < size:
            raise self._changed()
        return data

    def _checksum(self, data: bytes | bytearray) -> NDArray[np.uint64]:
        sums: NDArray[np.uint64] = (
            np.frombuffer(data, self._word).reshape(-1, len(self._key)) @ self._key
        )
        return sums

    def _changed(self) -> VerificationError:
        return VerificationError(
            f"{self._tensor.file} has changed since the model was loaded; load it again"
        )
