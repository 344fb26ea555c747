"""DNA-DiskChat: gated recurrent layers, then a product-key memory that is read from disk."""

from collections.abc import Callable, Sequence
from typing import Protocol, TypeAlias

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor

from dnaexport._network.head import Head, require_finite
from dnaexport._network.matrices import Kernel, Matrix
from dnaexport._pure.layout import FRAMES, NUMBERS_PER_CODON, Dimensions
from dnaexport._pure.routing import Route, route
from dnaexport._pure.sampling import Scores

Weights: TypeAlias = Callable[[str], Tensor]
State: TypeAlias = tuple[Tensor, ...]
"""One row for each layer. It is never changed in place, so any state can be taken up again."""

# Tokens in one pass through the layers: enough for matrix products to reach full speed, and a
# bound on the memory of a prompt of any length.
CHUNK = 512


class Table(Protocol):
    def row(self, key: int) -> NDArray[np.uint8]: ...


class Norm:
    def __init__(self, weights: Weights, name: str) -> None:
        self._weight = weights(f"{name}.weight").float()
        self._bias = weights(f"{name}.bias").float()
        self._shape = self._weight.shape

    def __call__(self, x: Tensor) -> Tensor:
        return torch.layer_norm(x, self._shape, self._weight, self._bias, 1e-5)


class Layer:
    def __init__(self, weights: Weights, name: str, kernel: Kernel) -> None:
        self._norm1, self._norm2 = Norm(weights, f"{name}.n1"), Norm(weights, f"{name}.n2")
        self._proj, self._out, self._up, self._down = (
            kernel(weights(f"{name}.{part}.weight")) for part in ("proj", "o", "up", "down")
        )
        self._decay = weights(f"{name}.decay").float()

    def __call__(self, x: Tensor, state: Tensor, keep: int) -> tuple[Tensor, Tensor]:
        """The outputs of the last `keep` tokens, and the state after the last."""
        x, state = self._recur(x, state, keep)
        value, gate = self._up(self._norm2(x)).chunk(2, 1)
        return self._down(F.silu(gate, inplace=True).mul_(value), x), state

    def _recur(self, x: Tensor, state: Tensor, keep: int) -> tuple[Tensor, Tensor]:
        candidate, update, read, forget = self._proj(self._norm1(x)).chunk(4, 1)
        forget.add_(self._decay).sigmoid_()
        candidate.tanh_()
        if x.shape[0] == 1:
            states = state = torch.lerp(candidate, state, forget)
        else:
            states = torch.addcmul(candidate, candidate, forget, value=-1)
            states[:1].addcmul_(forget[:1], state)
            scan(forget, states)
            state = states[-1:].clone()
            x, states, update, read = x[-keep:], states[-keep:], update[-keep:], read[-keep:]
        return self._out(read.sigmoid_().mul_(states).mul_(update.sigmoid_()), x), state


def scan(gates: Tensor, values: Tensor) -> None:
    """In place, `values[t] += gates[t] * values[t - 1]` for every `t` in turn.

    Each odd step absorbs the even one before it, which leaves the same problem at half the
    length. That takes a few dozen operations rather than one for each token.
    """
    if len(values) > 1:
        values[1::2].addcmul_(gates[1::2], values[:-1:2])
        scan(gates[1::2] * gates[:-1:2], values[1::2])
        values[2::2].addcmul_(gates[2::2], values[1:-1:2])


class Model:
    """Holds no state of its own, so threads can share one.

    The kernels say how matrices are kept: one for the layers, which `dtype` governs, and one for
    the memory, which stays float32. By default every weight is used where it lies.
    """

    def __init__(
        self,
        dimensions: Dimensions,
        weights: Weights,
        table: Table,
        *,
        layer_kernel: Kernel = Matrix,
        memory_kernel: Kernel = Matrix,
        head: type[Head] = Head,
    ) -> None:
        self.dimensions: Dimensions = dimensions
        self._table = table
        self._embedding = weights("embed.weight")
        self.head: Head = head(self._embedding)
        self._layers = [
            Layer(weights, f"blocks.{index}", layer_kernel) for index in range(dimensions.layers)
        ]
        self._norm = Norm(weights, "norm")
        self._router = memory_kernel(
            torch.cat([weights("ra.weight"), weights("rb.weight")]).float()
        )
        self._offsets_a, self._offsets_b = weights("ca"), weights("cb")
        self._expand = memory_kernel(weights("expand.weight"))
        self._contract = memory_kernel(weights("contract.weight"))
        self._codebook = weights("codebook").float().cpu().numpy()
        self._frames = np.arange(dimensions.width // NUMBERS_PER_CODON) % FRAMES
        blank = torch.zeros(1, dimensions.width, dtype=torch.float32, device=self._embedding.device)
        self.blank: State = (blank,) * dimensions.layers

    @torch.inference_mode()
    def step(self, state: State, ids: Sequence[int], count: int | None) -> tuple[State, Scores]:
        """Feed tokens; return the new state and at least the `count` largest next logits."""
        state, x = self.feed(state, ids)
        return state, self.head.best(self.recall(x, route(*self.key_scores(x))), count)

    @torch.inference_mode()
    def feed(self, state: State, ids: Sequence[int], last: int = 1) -> tuple[State, Tensor]:
        """Run the layers; return the new state and the outputs of the `last` final tokens."""
        states, outputs = list(state), []
        for start in range(0, len(ids), CHUNK):
            chunk = ids[start : start + CHUNK]
            x = F.embedding(torch.tensor(chunk, device=self._embedding.device), self._embedding)
            x = x.float()
            wanted = max(1, start + len(chunk) - (len(ids) - last))
            for index, layer in enumerate(self._layers):
                keep = wanted if layer is self._layers[-1] else CHUNK
                x, states[index] = layer(x, states[index], keep)
            outputs.append(x)
        return tuple(states), torch.cat(outputs)[-last:]

    def key_scores(self, x: Tensor) -> tuple[Scores, Scores]:
        """For one token's output, the score of each first and each second half-key."""
        scores = require_finite(self._router(x))[0]
        return scores[: self.dimensions.keys_a], scores[self.dimensions.keys_a :]

    def recall(self, x: Tensor, chosen: Route) -> Tensor:
        """One token's output joined with what the table holds for it: the head's input."""
        first, second = (self._codebook[self._frames, self._table.row(key)] for key in chosen.rows)
        mixed = chosen.weights[0] * first + chosen.weights[1] * second
        memory = torch.from_numpy(mixed.reshape(1, -1)).to(x.device)
        x = self._contract(F.silu(self._expand(memory), inplace=True), x)
        x.add_(self._offsets_a[chosen.a].float()).add_(self._offsets_b[chosen.b].float())
        return self._norm(x)
