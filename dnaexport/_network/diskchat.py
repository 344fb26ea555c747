"""DNA-DiskChat: gated recurrent layers, then a product-key memory that is read from disk."""

from collections.abc import Iterator, Sequence
from typing import Protocol

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor

from _pinrun.kernels.ops.recurrent import RecurrentLayer, RecurrentStack
from dnaexport._network.builder import ModuleBuilder
from dnaexport._network.decoding import initial_state
from dnaexport._network.lm_head import require_finite
from dnaexport._pure.decoder_state import State
from dnaexport._pure.formats import FRAMES, NUMBERS_PER_CODON, Dimensions
from dnaexport._pure.routing import Route, route
from dnaexport._pure.sampling import Scores

# Tokens in one pass through the layers: enough for matrix products to reach full speed, and a
# bound on the memory of a prompt of any length.
CHUNK = 512


class Table(Protocol):
    def row(self, key: int) -> NDArray[np.uint8]: ...


def _layer(build: ModuleBuilder, name: str) -> RecurrentLayer:
    return RecurrentLayer(
        norm1=build.norm(f"{name}.n1"),
        project=build.linear(f"{name}.proj"),
        decay=build.tensor(f"{name}.decay").float(),
        out=build.linear(f"{name}.o"),
        norm2=build.norm(f"{name}.n2"),
        up=build.gated(f"{name}.up"),
        down=build.linear(f"{name}.down"),
    )


class DiskChat:
    """Holds no state of its own, so threads can share one.

    The engine's precision is that of the layers. Routing, memory and head stay float32.
    `step` is a whole step; call its parts inside `engine.running()`.
    """

    def __init__(self, dimensions: Dimensions, build: ModuleBuilder, table: Table) -> None:
        self.dimensions: Dimensions = dimensions
        self.engine = build.engine
        self.blank = initial_state(dimensions)
        self._table = table
        with self.engine.running():
            layers = [_layer(build, f"blocks.{index}") for index in range(dimensions.layers)]
            self._layers = RecurrentStack(self.engine, layers)
            float32 = build.float32()
            self._router = float32.stacked("ra", "rb")
            self._expand, self._contract = (
                float32.linear("expand", "silu"),
                float32.linear("contract"),
            )
            self._norm = float32.norm("norm")
            self._embedding = float32.tensor("embed.weight")
            self.lm_head = float32.lm_head(self._embedding)
            # Only a few rows of these are looked up, which NumPy does faster than torch.
            self._offsets_a, self._offsets_b = build.array("ca"), build.array("cb")
            self._codebook = build.array("codebook").reshape(-1, NUMBERS_PER_CODON)
        self._frames = np.arange(dimensions.width // NUMBERS_PER_CODON) % FRAMES * 256

    def step(self, state: State, ids: Sequence[int], count: int | None) -> tuple[State, Scores]:
        """Feed tokens; return the new state and at least the `count` largest next logits."""
        with self.engine.running():
            state, x = self.forward(state, ids)
            return state, self.lm_head.top_logits(
                self.read_memory(x, route(*self.key_scores(x))), count
            )

    def forward(self, state: State, ids: Sequence[int], last: int = 1) -> tuple[State, Tensor]:
        """Run the layers; return the new state and the outputs of the `last` final tokens."""
        device, outputs = self.engine.device, []
        states = torch.from_numpy(state).to(device)
        for start, end in self._chunks(len(ids)):
            x = F.embedding(torch.tensor(ids[start:end], device=device), self._embedding).float()
            wanted = end - max(start, len(ids) - last)
            x, states = self._layers(x, states, max(1, wanted))
            if wanted > 0:
                outputs.append(x)
        return states.cpu().numpy(), torch.cat(outputs)

    def key_scores(self, x: Tensor) -> tuple[Scores, Scores]:
        """For one token's output, the score of each first and each second half-key."""
        scores = require_finite(self._router(x))[0]
        return scores[: self.dimensions.keys_a], scores[self.dimensions.keys_a :]

    def read_memory(self, x: Tensor, chosen: Route) -> Tensor:
        """One token's output joined with what the table holds for it: the head's input."""
        codons = np.array([self._table.row(key) for key in chosen.rows])
        first, second = self._codebook.take(self._frames + codons, 0).reshape(2, 1, -1)
        memory = chosen.weights[0] * first + chosen.weights[1] * second
        offsets = self._offsets_a[chosen.a] + self._offsets_b[chosen.b]
        wide = self._expand(torch.from_numpy(memory).to(x.device))
        return self._norm(self._contract(wide, plus=x + torch.from_numpy(offsets).to(x.device)))

    def _chunks(self, length: int) -> Iterator[tuple[int, int]]:
        """Padding would enter the state, so a device that wants few shapes gets powers of two."""
        start = 0
        while start < length:
            size = min(CHUNK, length - start)
            size = 1 << (size.bit_length() - 1) if self.engine.few_shapes else size
            yield start, (start := start + size)
