"""The product-key memory: the weighted sum of a token's two rows, as each format stores them."""

from typing import Protocol

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from dnaexport._network.builder import ModuleBuilder
from dnaexport._pure.formats import FRAMES, NUMBERS_PER_CODON
from dnaexport._pure.routing import Route


class Table(Protocol):
    def row(self, key: int) -> NDArray[np.uint8]: ...


class CodonMemory:
    """DNA1: each byte picks four numbers from a codebook, and a small MLP follows."""

    def __init__(self, build: ModuleBuilder, table: Table, width: int) -> None:
        self.table, self.device = table, build.engine.device
        self.codebook = build.array("codebook").reshape(-1, NUMBERS_PER_CODON)
        # Byte j is looked up in frame j % FRAMES of the codebook, which starts at this row.
        self.frame_starts = np.arange(width // NUMBERS_PER_CODON) % FRAMES * 256
        self.expand = build.linear("expand", "silu")
        self.contract = build.linear("contract")

    def __call__(self, route: Route) -> Tensor:
        codons = np.array([self.table.row(key) for key in route.rows])
        rows = self.codebook.take(self.frame_starts + codons, 0).reshape(2, -1)
        return self.contract(self.expand(_weighted_sum(rows, route).to(self.device)))


class Int8Memory:
    """DCR2: each byte is one number, up to a scale."""

    def __init__(self, build: ModuleBuilder, table: Table, scale: float) -> None:
        self.table, self.device, self.scale = table, build.engine.device, np.float32(scale)

    def __call__(self, route: Route) -> Tensor:
        quantized = np.array([self.table.row(key) for key in route.rows]).view(np.int8)
        return _weighted_sum(quantized.astype(np.float32) * self.scale, route).to(self.device)


def _weighted_sum(rows: NDArray[np.float32], route: Route) -> Tensor:
    return torch.from_numpy(route.weights[0] * rows[:1] + route.weights[1] * rows[1:])
