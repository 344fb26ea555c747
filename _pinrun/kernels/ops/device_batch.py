"""A packed batch whose index tables are tensors on a torch device."""

from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from torch import Tensor

from _pinrun.batch import PackedBatch, SequenceGroup, joined
from _pinrun.kernels.device.engine import Engine


class DeviceBatch(PackedBatch):
    def __init__(self, engine: Engine, groups: Sequence[SequenceGroup]) -> None:
        self.engine = engine
        super().__init__(groups)

    def padded(self, size: int) -> int:
        return self.engine.bucket_size(size)

    def on_device(self, values: ArrayLike) -> Tensor:
        """Integers as a tensor, with as many spare zeros as the engine wants."""
        array = np.asarray(values, np.int64)
        spare = self.engine.bucket_size(len(array)) - len(array)
        return self.table(np.concatenate([array, np.zeros((spare, *array.shape[1:]), np.int64)]))

    def table(self, array: NDArray[np.generic]) -> Tensor:
        """An array as a tensor. The host does not wait for the device's earlier work."""
        return torch.from_numpy(array).to(self.engine.device, non_blocking=self._is_cuda)

    @property
    def _is_cuda(self) -> bool:
        # Only CUDA has copied ordinary memory by the time that such a call returns.
        return self.engine.device.type == "cuda"

    def with_past(self, own: Tensor, pasts: Sequence[Tensor]) -> Tensor:
        """The keys or values of the batch, followed by those of each block of its `past`."""
        if not pasts:
            return own
        spare = self.past_rows - sum(map(len, pasts))
        return torch.cat([own, *pasts, own.new_zeros(spare, *own.shape[1:])])

    def prefixes_of(self, x: Tensor, groups: Sequence[int]) -> Sequence[Tensor]:
        """Of a tensor with a row for each token: these groups' prefixes, each in its own memory."""
        if not groups:
            return ()
        prefixes = [span.rows for span in self.spans if span.is_prefix]
        chosen = [prefixes[number] for number in groups]
        rows = x[self.table(joined(chosen))]
        return tuple(torch.ops.aten.split_with_sizes_copy(rows, list(map(len, chosen))))

    def rows_of(self, x: Tensor, groups: Sequence[int]) -> Sequence[Tensor]:
        """The same, of a tensor with a row for each group."""
        if not groups:
            return ()
        every = len(groups) == len(x)
        return tuple(torch.ops.aten.unbind_copy(x if every else x[self.table(joined([groups]))]))
