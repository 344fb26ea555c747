"""The two kinds of layer through which tokens see each other."""

from collections.abc import Sequence

import mlx.core as mx

from jevstyle._network.backend import Block, LayerMemory
from jevstyle._network.mlx.rows import spans, wanted_rows
from jevstyle._network.mlx.runtime import load_gated_delta_update
from jevstyle._network.mlx.weights import Weights
from jevstyle._pure.config import AttentionShape, DeltaShape

# Queries to a call. This bounds the scores at head sizes for which MLX has no fused attention.
QUERY_TILE = 512

_LENGTH_EPSILON = 1e-6

# mlx-lm's Metal kernel shares a key among this many lanes. Version 0.31.3 does not check that it
# divides evenly, and ignores the remainder.
_SIMD_LANES = 32


def silu(x: mx.array) -> mx.array:
    return x * mx.sigmoid(x)


def select(x: mx.array, branches: Sequence[Block]) -> mx.array:
    """The rows of the wanted tokens."""
    rows = wanted_rows(branches)
    return x if len(rows) == len(x) else x[mx.array(rows, mx.int32)]


class Attention:
    """Gated full attention, in which a token sees the past and its own block."""

    def __init__(self, shape: AttentionShape, weights: Weights, *, causal: bool) -> None:
        self._shape = shape
        self._causal = causal
        self._query, self._output = weights.matrix("q_proj"), weights.matrix("o_proj")
        self._key, self._value = weights.matrix("k_proj"), weights.matrix("v_proj")
        self._query_norm, self._key_norm = weights.norm("q_norm"), weights.norm("k_norm")

    def __call__(
        self, x: mx.array, past: Sequence[LayerMemory[mx.array]], branches: Sequence[Block]
    ) -> tuple[mx.array, list[LayerMemory[mx.array]]]:
        shape = self._shape
        start = sum(keys.shape[1] for keys, _ in past)
        positions = mx.concatenate([start + mx.arange(len(branch.tokens)) for branch in branches])
        by_head = len(x), shape.key_heads, shape.head_size
        keys = self._rotate(self._key_norm(self._key(x).reshape(by_head)), positions)
        keys = keys.astype(x.dtype).swapaxes(0, 1)
        values = self._value(x).reshape(by_head).swapaxes(0, 1)
        own = [(keys[:, span], values[:, span]) for span in spans(branches)]

        x, positions = select(x, branches), select(positions, branches)
        if not len(x):
            return x, own
        queries, gates = mx.split(self._query(x).reshape(len(x), shape.query_heads, -1), 2, -1)
        queries = self._rotate(self._query_norm(queries), positions).astype(x.dtype).swapaxes(0, 1)

        tiles = []
        row = 0
        for branch, memory in zip(branches, own, strict=True):
            keys, values = (
                mx.concatenate(list(part), 1) for part in zip(*past, memory, strict=True)
            )
            for first in range(0, len(branch.wanted), QUERY_TILE):
                wanted = branch.wanted[first : first + QUERY_TILE]
                tile = slice(row, row := row + len(wanted))
                stop = start + (wanted[-1] + 1 if self._causal else len(branch.tokens))
                mixed = mx.fast.scaled_dot_product_attention(
                    queries[None, :, tile],
                    keys[None, :, :stop],
                    values[None, :, :stop],
                    scale=shape.head_size**-0.5,
                    mask=mx.arange(stop) <= positions[tile, None] if self._causal else None,
                )
                tiles.append(mixed[0].swapaxes(0, 1))
        return self._output((mx.concatenate(tiles) * mx.sigmoid(gates)).flatten(1)), own

    def _rotate(self, x: mx.array, positions: mx.array) -> mx.array:
        """The rotary embedding of [tokens, heads, size]: to MLX, a batch of one-token inputs."""
        size, base = self._shape.rotary_size, self._shape.rotary_base
        return mx.fast.rope(
            x[:, :, None], size, traditional=False, base=base, scale=1.0, offset=positions
        ).squeeze(2)


class DeltaNet:
    """Gated DeltaNet: a short convolution, then a recurrence, both in float32."""

    def __init__(self, shape: DeltaShape, weights: Weights) -> None:
        self._shape = shape
        self._update = load_gated_delta_update()
        self._input, self._gate = weights.matrix("in_proj_qkv"), weights.matrix("in_proj_z")
        self._decay, self._strength = weights.matrix("in_proj_a"), weights.matrix("in_proj_b")
        self._output = weights.matrix("out_proj")
        self._taps = weights.take("conv1d.weight")
        self._decay_parameters = weights.take("A_log"), weights.take("dt_bias")
        self._norm = weights.norm("norm")

    def __call__(
        self, x: mx.array, past: Sequence[LayerMemory[mx.array]], branches: Sequence[Block]
    ) -> tuple[mx.array, list[LayerMemory[mx.array]]]:
        shape = self._shape
        inputs, decay, strength = (
            matrix(x).astype(mx.float32) for matrix in (self._input, self._decay, self._strength)
        )
        recent = past[-1][0] if past else mx.zeros((shape.convolution_width - 1, shape.channels))
        reads, own = [], []
        for span in spans(branches):
            window = mx.concatenate([recent, inputs[span]])
            read, state = self._update(
                *self._convolve(window),
                decay[None, span],
                strength[None, span],
                *self._decay_parameters,
                past[-1][1] if past else None,
                use_kernel=shape.key_size % _SIMD_LANES == 0,
            )
            reads.append(read[0])
            # Gathered, because a slice would keep the whole window alive.
            own.append((window[mx.arange(len(window) - len(recent), len(window))], state))

        x = select(x, branches)
        if not len(x):
            return x, own
        read = self._norm(select(mx.concatenate(reads), branches)).flatten(1)
        return self._output(read.astype(x.dtype) * silu(self._gate(x))), own

    def _convolve(self, window: mx.array) -> tuple[mx.array, mx.array, mx.array]:
        """Queries, keys and values, [1, tokens, heads, size], for all but the leading rows."""
        shape = self._shape
        mixed = silu(mx.conv1d(window[None], self._taps, groups=shape.channels))
        pairs, values = mx.split(mixed, [2 * shape.key_heads * shape.key_size], -1)
        # The fused norm adds epsilon to the mean of the squares; the model adds it to their sum.
        size = shape.key_size
        pairs = mx.fast.rms_norm(mx.unflatten(pairs, -1, (-1, size)), None, _LENGTH_EPSILON / size)
        queries, keys = mx.split(pairs, 2, 2)
        return queries / size, keys * size**-0.5, mx.unflatten(values, -1, (-1, shape.value_size))
