"""Many sequences in one pass: their tokens lie end to end as the rows of one matrix.

Only attention and the recurrence care where a sequence ends. They get tables of row numbers that
are made here, on the host, so the work sent to a device does not grow with the sequences.
"""

from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import pairwise
from typing import TypeAlias

import attrs
import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from torch import Tensor

from _pinrun.kernels.device.engine import Engine

Indices: TypeAlias = NDArray[np.int64]


@attrs.frozen
class Run:
    """Consecutive tokens, and the ascending positions among them whose output is needed."""

    length: int
    wanted: Sequence[int] = ()

    def __attrs_post_init__(self) -> None:
        if not all(a < b for a, b in pairwise([-1, *self.wanted, self.length])):
            raise ValueError(f"the wanted positions must ascend within {self.length} tokens")


@attrs.frozen
class Family:
    """A trunk that follows `past` tokens of earlier passes, and branches that each follow it.

    A branch sees the past, the trunk and itself, and never another branch.
    """

    trunk: Run
    branches: Sequence[Run] = ()
    past: int = attrs.field(default=0, validator=attrs.validators.ge(0))


@attrs.frozen
class Placed:
    """A run in its place.

    Attributes:
        family: The number of its family.
        rows: Its own rows.
        trunk: The rows of the trunk that it follows; none, if it is the trunk.
        past: The rows of its family's past, where all pasts follow the rows of the pass.
    """

    family: int
    wanted: Sequence[int]
    is_trunk: bool
    rows: range
    trunk: range
    past: range


class Packing:
    """The families of one pass, each as its trunk and then its branches.

    Attributes:
        rows: The number of rows, with spare ones at the end if the engine wants few shapes.
        past_rows: The same for the pasts, which also lie end to end.
        runs: Every trunk and branch, in order.
    """

    def __init__(self, engine: Engine, families: Sequence[Family]) -> None:
        self.engine = engine
        self.families = families
        self.tokens = sum(run.length for f in families for run in (f.trunk, *f.branches))
        self.rows = engine.rounded(self.tokens)
        self.past_rows = engine.rounded(sum(family.past for family in families))
        self.runs = list(self._place())

    def _place(self) -> Iterator[Placed]:
        row, past_row = 0, self.rows
        for number, family in enumerate(self.families):
            past, trunk = range(past_row, past_row := past_row + family.past), range(0)
            for index, run in enumerate((family.trunk, *family.branches)):
                rows = range(row, row := row + run.length)
                yield Placed(number, run.wanted, index == 0, rows, trunk, past)
                trunk = trunk if index else rows

    @cached_property
    def positions(self) -> Indices:
        """Each token's place in its own sequence."""
        return joined([len(r.past) + len(r.trunk) + np.arange(len(r.rows)) for r in self.runs])

    @cached_property
    def wanted(self) -> Indices:
        """The rows whose output is needed."""
        return joined([run.rows.start + np.asarray(run.wanted, np.int64) for run in self.runs])

    def on_device(self, values: ArrayLike) -> Tensor:
        """Integers as a tensor, with as many spare zeros as the engine wants."""
        array = np.asarray(values, np.int64)
        spare = self.engine.rounded(len(array)) - len(array)
        return self.table(np.concatenate([array, np.zeros((spare, *array.shape[1:]), np.int64)]))

    def table(self, array: NDArray[np.generic]) -> Tensor:
        """An array as a tensor. The host does not wait for the device's earlier work."""
        return torch.from_numpy(array).to(self.engine.device, non_blocking=self._is_cuda)

    @property
    def _is_cuda(self) -> bool:
        # Only CUDA has copied ordinary memory by the time that such a call returns.
        return self.engine.device.type == "cuda"

    def with_past(self, own: Tensor, pasts: Sequence[Tensor]) -> Tensor:
        """The keys or values of the pass, followed by those of every family's past."""
        if not pasts:
            return own
        spare = self.past_rows - sum(map(len, pasts))
        return torch.cat([own, *pasts, own.new_zeros(spare, *own.shape[1:])])

    def trunks_of(self, x: Tensor, families: Sequence[int]) -> Sequence[Tensor]:
        """Of a tensor with a row for each token: these families' trunks, each in its own memory."""
        if not families:
            return ()
        trunks = [run.rows for run in self.runs if run.is_trunk]
        chosen = [trunks[number] for number in families]
        rows = x[self.table(joined(chosen))]
        return tuple(torch.ops.aten.split_with_sizes_copy(rows, list(map(len, chosen))))

    def rows_of(self, x: Tensor, families: Sequence[int]) -> Sequence[Tensor]:
        """The same, of a tensor with a row for each family."""
        if not families:
            return ()
        every = len(families) == len(x)
        return tuple(torch.ops.aten.unbind_copy(x if every else x[self.table(joined([families]))]))


def joined(parts: Sequence[ArrayLike]) -> Indices:
    return np.concatenate([np.empty(0, np.int64), *(np.asarray(p, np.int64) for p in parts)])
