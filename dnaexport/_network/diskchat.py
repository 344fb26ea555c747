"""The network: gated recurrent layers, then a product-key memory that is read from disk."""

from collections.abc import Iterator, Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from _pinrun.kernels.ops.recurrent import RecurrentLayer, RecurrentStack
from dnaexport._network.builder import ModuleBuilder
from dnaexport._network.decoding import zero_state
from dnaexport._network.lm_head import require_finite
from dnaexport._network.memory import CodonMemory, Int8Memory, Table
from dnaexport._pure.decoder_state import State
from dnaexport._pure.formats import Dimensions
from dnaexport._pure.routing import Route, route
from dnaexport._pure.sampling import Scores

# Enough tokens for matmuls to reach full speed, and a bound on the memory of any prompt.
PREFILL_CHUNK = 512


def _layer(build: ModuleBuilder, name: str) -> RecurrentLayer:
    return RecurrentLayer(
        n1=build.norm(f"{name}.n1"),
        proj=build.linear(f"{name}.proj"),
        decay=build.tensor(f"{name}.decay").float(),
        o=build.linear(f"{name}.o"),
        n2=build.norm(f"{name}.n2"),
        up=build.gated(f"{name}.up"),
        down=build.linear(f"{name}.down"),
    )


class DiskChat:
    """Holds no state of its own, so threads can share one.

    The engine's precision is that of the blocks. Router, memory and LM head stay float32.
    `step` is a whole step; call its parts inside `engine.running()`.

    Args:
        scale: That of a DCR2 table; `None` for DNA1.
    """

    def __init__(
        self, dimensions: Dimensions, build: ModuleBuilder, table: Table, scale: float | None = None
    ) -> None:
        self.dimensions: Dimensions = dimensions
        self.engine = build.engine
        self.initial_state = zero_state(dimensions)
        float32 = build.float32()
        with self.engine.running():
            layers = [_layer(build, f"blocks.{index}") for index in range(dimensions.layers)]
            self.blocks = RecurrentStack(self.engine, layers)
            self.embed = float32.tensor("embed.weight")
            self.router = float32.stacked("ra", "rb")
            # A token reads one row of each, which NumPy does faster than torch.
            self.ca, self.cb = float32.array("ca"), float32.array("cb")
            self.memory = (
                CodonMemory(float32, table, dimensions.width)
                if scale is None
                else Int8Memory(float32, table, scale)
            )
            self.norm = float32.norm("norm")
            self.lm_head = float32.lm_head(self.embed)

    def step(self, state: State, ids: Sequence[int], count: int | None) -> tuple[State, Scores]:
        """Feed tokens; return the new state and at least the `count` largest next logits.

        The memory never feeds the state, so a prefill reads it for the last token only.
        """
        with self.engine.running():
            state, x = self.forward(state, ids)
            hidden = self.read_memory(x, route(*self.key_scores(x)))
            return state, self.lm_head.top_logits(hidden, count)

    def forward(self, state: State, ids: Sequence[int], last: int = 1) -> tuple[State, Tensor]:
        """Run the layers; return the new state and the outputs of the `last` final tokens."""
        device, outputs = self.engine.device, []
        states = torch.from_numpy(state).to(device)
        for start, end in self._chunks(len(ids)):
            x = F.embedding(torch.tensor(ids[start:end], device=device), self.embed).float()
            wanted = end - max(start, len(ids) - last)
            x, states = self.blocks(x, states, max(1, wanted))
            if wanted > 0:
                outputs.append(x)
        return states.cpu().numpy(), torch.cat(outputs)

    def key_scores(self, x: Tensor) -> tuple[Scores, Scores]:
        """For one token's output, the score of each first and each second half-key."""
        scores = require_finite(self.router(x))[0]
        return scores[: self.dimensions.keys_a], scores[self.dimensions.keys_a :]

    def read_memory(self, x: Tensor, chosen: Route) -> Tensor:
        """One token's final hidden state, which the LM head reads."""
        key_embedding = torch.from_numpy(self.ca[chosen.a] + self.cb[chosen.b]).to(x.device)
        return self.norm(x + key_embedding + self.memory(chosen))

    def _chunks(self, length: int) -> Iterator[tuple[int, int]]:
        """Padding would enter the state, so a device that wants few shapes gets powers of two."""
        start = 0
        while start < length:
            size = min(PREFILL_CHUNK, length - start)
            size = 1 << (size.bit_length() - 1) if self.engine.bucketed else size
            yield start, (start := start + size)
