"""Calling the C kernels. A tensor crosses over only once its type, shape and layout are checked."""

import ctypes
import struct
from collections.abc import Sequence
from pathlib import Path
from typing import TypeAlias

import attrs
import torch
from torch import Tensor

from _pinrun.kernels.native.openmp import thread_pool


@attrs.frozen(eq=False)
class Checked:
    """A tensor that a kernel may be pointed at. Get one from `checked`."""

    tensor: Tensor


class Constant:
    """A run of fields that is the same in every call, encoded once."""

    def __init__(self, fields: "Sequence[Field]") -> None:
        self.fields = fields  # this also keeps their tensors alive
        self.encoded = encode(fields)


Field: TypeAlias = Checked | Constant | int | float | None


def checked(
    tensor: Tensor, *shape: int, dtype: torch.dtype = torch.float32, spaced_rows: bool = False
) -> Checked:
    """With `spaced_rows`, the kernel is also told the stride of the first axis."""
    dense = tensor[:1] if spaced_rows else tensor
    if not (
        tensor.is_cpu and tensor.dtype == dtype and tensor.shape == shape and dense.is_contiguous()
    ):
        raise ValueError(
            f"a kernel needs contiguous {dtype} of shape {list(shape)} on the CPU, not "
            f"{tensor.dtype} of shape {list(tensor.shape)} and strides {tensor.stride()} "
            f"on {tensor.device}"
        )
    return Checked(tensor)


def encode(fields: Sequence[Field]) -> bytes:
    """A C struct whose fields are all 8 bytes wide."""
    return b"".join(map(_encoded, fields))


def _encoded(field: Field) -> bytes:
    if isinstance(field, Constant):
        return field.encoded
    if isinstance(field, Checked):
        return struct.pack("q", field.tensor.data_ptr())
    return struct.pack("d", field) if isinstance(field, float) else struct.pack("q", field or 0)


class Library:
    """One build of the kernels, with `lanes` floats to a vector."""

    def __init__(self, file: Path, lanes: int) -> None:
        self.lanes = lanes
        self._functions = ctypes.CDLL(str(file))  # its calls release the GIL
        self._functions.pinrun_use_pool(thread_pool())

    def run(self, kernel: str, *fields: Field) -> None:
        """Pass the fields of the kernel's struct in order, but for the last: the threads."""
        function = getattr(self._functions, f"pinrun_{kernel}")
        if function(encode([*fields, torch.get_num_threads()])):
            raise MemoryError(f"no memory is left for the {kernel} kernel")
