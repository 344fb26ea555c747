"""DNA-DiskChat: gated recurrent layers, then a product-key memory that is read from disk."""

from collections.abc import Callable, Iterator, Sequence
from typing import Protocol

import attrs
import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor

from _pinrun.kernels.device.engine import Engine
from _pinrun.kernels.ops.activations import Activation
from _pinrun.kernels.ops.dots import UnpackedLinear
from _pinrun.kernels.ops.linear import Linear, gated_linear, linear
from _pinrun.kernels.ops.linear_torch import Gated
from _pinrun.kernels.ops.norm import Norm
from _pinrun.kernels.ops.recurrent import RecurrentLayer, RecurrentStack
from dnaexport._network.decoding import State, blank_state
from dnaexport._network.head import Head, ScreenedHead, require_finite
from dnaexport._pure.layout import FRAMES, NUMBERS_PER_CODON, Dimensions
from dnaexport._pure.routing import Route, route
from dnaexport._pure.sampling import Scores

# Tokens in one pass through the layers: enough for matrix products to reach full speed, and a
# bound on the memory of a prompt of any length.
CHUNK = 512

_EPSILON = 1e-5


class Table(Protocol):
    def row(self, key: int) -> NDArray[np.uint8]: ...


@attrs.frozen
class Weights:
    """Makes the network's parts from its tensors, which `read` gives by name.

    Unless `packed`, every matrix is used where it lies: slower, but it needs next to no memory.
    """

    engine: Engine
    read: Callable[[str], Tensor]
    packed: bool = True

    def exact(self) -> "Weights":
        return attrs.evolve(self, engine=self.engine.exact())

    def tensor(self, name: str) -> Tensor:
        return self.read(name).to(self.engine.device)

    def array(self, name: str) -> NDArray[np.float32]:
        return self.read(name).float().numpy()

    def norm(self, name: str) -> Norm:
        return Norm(self.engine, self.read(f"{name}.weight"), self.read(f"{name}.bias"), _EPSILON)

    def linear(self, name: str, activation: Activation = "none") -> Linear:
        return self._linear(self.read(f"{name}.weight"), activation)

    def stacked(self, *names: str) -> Linear:
        return self._linear(torch.cat([self.read(f"{name}.weight").float() for name in names]))

    def gated(self, name: str) -> Linear:
        value, gate = self.read(f"{name}.weight").chunk(2)
        if self.packed:
            return gated_linear(self.engine, gate, value)
        return Gated(self._linear(gate, "silu"), self._linear(value))

    def head(self, embedding: Tensor) -> Head:
        screened = self.packed and self.engine.library
        return (ScreenedHead if screened else Head)(self.engine, embedding)

    def _linear(self, weight: Tensor, activation: Activation = "none") -> Linear:
        if self.packed:
            return linear(self.engine, weight, None, activation)
        return UnpackedLinear(self.engine, weight, activation)


def _layer(weights: Weights, name: str) -> RecurrentLayer:
    return RecurrentLayer(
        norm1=weights.norm(f"{name}.n1"),
        project=weights.linear(f"{name}.proj"),
        decay=weights.tensor(f"{name}.decay").float(),
        out=weights.linear(f"{name}.o"),
        norm2=weights.norm(f"{name}.n2"),
        up=weights.gated(f"{name}.up"),
        down=weights.linear(f"{name}.down"),
    )


class Model:
    """Holds no state of its own, so threads can share one.

    The engine's precision is that of the layers. Routing, memory and head stay float32.
    `step` is a whole step; call its parts inside `engine.running()`.
    """

    def __init__(self, dimensions: Dimensions, weights: Weights, table: Table) -> None:
        self.dimensions: Dimensions = dimensions
        self.engine = weights.engine
        self.blank = blank_state(dimensions)
        self._table = table
        with self.engine.running():
            layers = [_layer(weights, f"blocks.{index}") for index in range(dimensions.layers)]
            self._layers = RecurrentStack(self.engine, layers)
            exact = weights.exact()
            self._router = exact.stacked("ra", "rb")
            self._expand, self._contract = exact.linear("expand", "silu"), exact.linear("contract")
            self._norm = exact.norm("norm")
            self._embedding = exact.tensor("embed.weight")
            self.head = exact.head(self._embedding)
            # Only a few rows of these are looked up, which NumPy does faster than torch.
            self._offsets_a, self._offsets_b = weights.array("ca"), weights.array("cb")
            self._codebook = weights.array("codebook").reshape(-1, NUMBERS_PER_CODON)
        self._frames = np.arange(dimensions.width // NUMBERS_PER_CODON) % FRAMES * 256

    def step(self, state: State, ids: Sequence[int], count: int | None) -> tuple[State, Scores]:
        """Feed tokens; return the new state and at least the `count` largest next logits."""
        with self.engine.running():
            state, x = self.feed(state, ids)
            return state, self.head.best(self.recall(x, route(*self.key_scores(x))), count)

    def feed(self, state: State, ids: Sequence[int], last: int = 1) -> tuple[State, Tensor]:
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

    def recall(self, x: Tensor, chosen: Route) -> Tensor:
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
