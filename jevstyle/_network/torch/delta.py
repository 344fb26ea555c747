"""Gated DeltaNet: a short convolution, then a recurrence that is computed a chunk at a time."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from jevstyle._network.backend import Block, LayerMemory
from jevstyle._network.torch.rows import spans, wanted_rows
from jevstyle._network.torch.weights import Weights
from jevstyle._pure.config import DeltaShape

CHUNK = 32
CPU_TILE = 256  # tokens whose intermediate results stay in a processor's cache

# A decay of e^-30 is zero to float32. Smaller ones lead to denormal numbers, which are very slow.
_LEAST_LOG_DECAY = -30.0
_LENGTH_EPSILON = 1e-6


class DeltaNet:
    def __init__(self, shape: DeltaShape, weights: Weights) -> None:
        self._shape = shape
        self._input = weights.linear("in_proj_qkv")
        self._gate = weights.linear("in_proj_z")
        self._rates = weights.linear("in_proj_a", "in_proj_b")
        self._output = weights.linear("out_proj")
        self._taps = weights.stored("conv1d.weight")[:, 0].T.float().contiguous()
        self._decay_scale = -weights.stored("A_log").float().exp()
        self._decay_bias = weights.stored("dt_bias").float()
        self._norm = weights.norm("norm", shifted=False)

    def __call__(
        self,
        x: Tensor,
        past: Sequence[LayerMemory[Tensor]],
        branches: Sequence[Block],
        *,
        remember: bool,
    ) -> tuple[Tensor, list[LayerMemory[Tensor]]]:
        inputs = self._input(x)
        gated = self._gate(x, "silu")
        decay, strength = self._rates(x).float().chunk(2, 1)
        log_decay = self._decay_scale * F.softplus(decay + self._decay_bias)
        strength = strength.sigmoid()

        kept = []
        step = CPU_TILE if x.is_cpu else len(x)
        for span in spans(branches):
            recent, state = past[-1] if past else self._blank()
            for first in range(span.start, span.stop, step):
                tile = slice(first, min(first + step, span.stop))
                window = torch.cat([recent, inputs[tile]])
                recent = window[-len(recent) :]
                queries, keys, values = self._convolve(window)
                read, state = delta_rule(
                    queries, keys, values, log_decay[tile], strength[tile], state
                )
                gated[tile] *= self._norm(read).flatten(1)
            if remember:
                kept.append((recent.clone(), state))

        if not (rows := wanted_rows(branches)):
            return x[:0], kept
        return self._output(gated[rows] if len(rows) < len(x) else gated), kept

    def _blank(self) -> LayerMemory[Tensor]:
        shape = self._shape
        return (
            self._taps.new_zeros(shape.convolution_width - 1, shape.channels),
            self._taps.new_zeros(shape.value_heads, shape.key_size, shape.value_size),
        )

    def _convolve(self, window: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Queries, keys and values, [tokens, value heads, size], for all but the leading rows."""
        shape = self._shape
        tokens = len(window) - len(self._taps) + 1
        mixed = window[:tokens] * self._taps[0]
        for offset in range(1, len(self._taps)):
            mixed.addcmul_(window[offset : offset + tokens], self._taps[offset])
        F.silu(mixed, inplace=True)

        boundary = 2 * shape.key_heads * shape.key_size
        pairs = mixed[:, :boundary].view(tokens, 2, shape.key_heads, -1)
        squares = torch.linalg.vector_norm(pairs, dim=-1, keepdim=True).square_()
        scales = squares.add_(_LENGTH_EPSILON).rsqrt_()
        scales[:, 0] *= shape.key_size**-0.5
        pairs *= scales
        if shape.value_heads > shape.key_heads:
            pairs = pairs.repeat_interleave(shape.value_heads // shape.key_heads, 2)
        return pairs[:, 0], pairs[:, 1], mixed[:, boundary:].view(tokens, shape.value_heads, -1)


def delta_rule(
    queries: Tensor,
    keys: Tensor,
    values: Tensor,
    log_decay: Tensor,
    strength: Tensor,
    state: Tensor,
) -> tuple[Tensor, Tensor]:
    """What each token reads, and the final state. Inputs are [tokens, heads, ...] in float32.

    For each head and token, with a state S of [key size, value size]:

        S = exp(log_decay) S;  u = strength (v - k S);  S = S + kᵀ u;  read = q S

    Within a chunk each write u depends linearly on the earlier ones. Solving that triangular
    system turns the chunk into a few matrix products, and only the chunks follow one another.
    """
    tokens = len(queries)
    chunks = -(-tokens // CHUNK)
    size = -(-tokens // chunks)

    def chunked(x: Tensor) -> Tensor:
        """[chunks, heads, size, ...]. A token of zeros leaves the state as it is."""
        if padding := chunks * size - tokens:
            x = F.pad(x, (0, 0, 0, 0, 0, padding))
        return torch.unflatten(x, 0, (chunks, size)).transpose(1, 2)

    def decay(logarithm: Tensor) -> Tensor:
        return logarithm.clamp(_LEAST_LOG_DECAY, 0).exp_()

    both = torch.cat([chunked(queries), chunked(keys)], 2)
    keys, values, strength = both[:, :, size:], chunked(values), chunked(strength[..., None])
    total = chunked(log_decay.clamp(min=_LEAST_LOG_DECAY)[..., None]).cumsum(2)
    since_start, until_end = decay(total), decay(total[:, :, -1:] - total)
    between = decay(total - total.mT).tril_()

    query_overlap, key_overlap = (both @ keys.mT).chunk(2, 2)
    # Decay scales the system's rows and columns inversely, so it can be applied after solving.
    identity = torch.eye(size, dtype=state.dtype, device=state.device)
    system = (key_overlap * strength).tril_(-1).add_(identity)
    solver = torch.linalg.solve_triangular(system, identity * strength, upper=False) * between
    query_overlap = query_overlap * between

    read = values.new_empty(values.shape)
    for i in range(chunks):
        recalled, predicted = torch.bmm(both[i], state).chunk(2, 1)
        writes = torch.bmm(solver[i], torch.addcmul(values[i], predicted, since_start[i], value=-1))
        torch.mul(recalled, since_start[i], out=read[i]).baddbmm_(query_overlap[i], writes)
        state = (state * since_start[i, :, -1:]).baddbmm_(keys[i].mT, writes.mul_(until_end[i]))
    return read.transpose(1, 2).flatten(0, 1)[:tokens], state
