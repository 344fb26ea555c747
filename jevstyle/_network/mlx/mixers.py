"""The two kinds of layer through which tokens see each other."""

import mlx.core as mx

from jevstyle._network.backend import LayerCache
from jevstyle._network.mlx.plan import Plan, Selection, Wave
from jevstyle._network.mlx.runtime import load_gated_delta_update
from jevstyle._network.mlx.weights import Weights
from jevstyle._pure.config import AttentionShape, DeltaShape

_LENGTH_EPSILON = 1e-6

# mlx-lm's Metal kernel shares a key among this many lanes. Version 0.31.3 does not check that it
# divides evenly, and ignores the remainder.
_SIMD_LANES = 32

# Given this as its decay and its strength, a token leaves the state as it is. A mask would do the
# same, but rules out the fastest of mlx-lm's kernels.
_IDLE = -1e30


def silu(x: mx.array) -> mx.array:
    return x * mx.sigmoid(x)


class Attention:
    """Gated full attention, in which a token sees the past and its own block."""

    def __init__(self, shape: AttentionShape, weights: Weights) -> None:
        self._shape = shape
        self._query, self._output = weights.matrix("q_proj"), weights.matrix("o_proj")
        self._key, self._value = weights.matrix("k_proj"), weights.matrix("v_proj")
        self._query_norm, self._key_norm = weights.norm("q_norm"), weights.norm("k_norm")

    def __call__(
        self, x: mx.array, layer: int, plan: Plan, selection: Selection
    ) -> tuple[mx.array, list[LayerCache[mx.array]]]:
        shape = self._shape
        by_head = len(x), shape.key_heads, shape.head_size
        keys = self._key_norm(self._key(x).reshape(by_head))
        keys = self._rotate(keys, plan.positions).astype(x.dtype)
        values = self._value(x).reshape(by_head)
        kept = [(keys[prefix.rows], values[prefix.rows]) for prefix in plan.kept]

        x, lookup = selection.of(x), selection.lookup
        if lookup is None:
            return x, kept
        queries, gates = mx.split(self._query(x).reshape(len(x), shape.query_heads, -1), 2, -1)
        queries = self._rotate(self._query_norm(queries), selection.of(plan.positions))
        queries = queries.astype(x.dtype)[lookup.queries].swapaxes(1, 2)
        keys, values = (
            mx.concatenate(list(parts))[lookup.keys].swapaxes(1, 2)
            for parts in zip((keys, values), *(m.layers[layer] for m in plan.pasts), strict=True)
        )
        tiles = [
            mx.fast.scaled_dot_product_attention(
                queries[:, :, tile.columns],
                keys[:, :, : tile.keys],
                values[:, :, : tile.keys],
                scale=shape.head_size**-0.5,
                mask=tile.mask,
            )
            for tile in lookup.tiles
        ]
        mixed = mx.concatenate(tiles, 2).swapaxes(1, 2).flatten(0, 1)[lookup.back]
        return self._output((mixed * mx.sigmoid(gates)).flatten(1)), kept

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
        self, x: mx.array, layer: int, plan: Plan, selection: Selection
    ) -> tuple[mx.array, list[LayerCache[mx.array]]]:
        inputs, decay, strength = (
            matrix(x).astype(mx.float32) for matrix in (self._input, self._decay, self._strength)
        )
        leads, firsts = zip(self._blank(), *(m.layers[layer] for m in plan.latest), strict=True)
        inputs, states = mx.concatenate([inputs, *leads]), mx.concatenate(list(firsts))
        reads = []
        for wave in plan.waves:
            read, last = self._recur(wave, inputs, decay, strength, states)
            reads.append(read.flatten(0, 1))
            if wave is plan.waves[0]:
                states = mx.concatenate([states, last])
        # Gathered, because a slice would keep the whole batch alive.
        kept = [(inputs[prefix.recent], states[prefix.state]) for prefix in plan.kept]

        x = selection.of(x)
        if not len(x):
            return x, kept
        read = self._norm(mx.concatenate(reads)[selection.of(plan.unwave)]).flatten(1)
        return self._output(read.astype(x.dtype) * silu(self._gate(x))), kept

    def _blank(self) -> LayerCache[mx.array]:
        shape = self._shape
        return (
            mx.zeros((shape.convolution_width - 1, shape.channels)),
            mx.zeros((1, shape.value_heads, shape.value_size, shape.key_size)),
        )

    def _recur(
        self, wave: Wave, inputs: mx.array, decay: mx.array, strength: mx.array, states: mx.array
    ) -> tuple[mx.array, mx.array]:
        """What each token of a wave reads, and each block's last state."""
        return self._update(
            *self._convolve(inputs[wave.window]),
            mx.where(wave.real, decay[wave.rows], _IDLE),
            mx.where(wave.real, strength[wave.rows], _IDLE),
            *self._decay_parameters,
            states[wave.starts],
            use_kernel=self._shape.key_size % _SIMD_LANES == 0,
        )

    def _convolve(self, window: mx.array) -> tuple[mx.array, mx.array, mx.array]:
        """Queries, keys and values, [blocks, tokens, heads, size], for all but the lead."""
        shape = self._shape
        mixed = silu(mx.conv1d(window, self._taps, groups=shape.channels))
        pairs, values = mx.split(mixed, [2 * shape.key_heads * shape.key_size], -1)
        # The fused norm adds epsilon to the mean of the squares; the model adds it to their sum.
        size = shape.key_size
        pairs = mx.fast.rms_norm(mx.unflatten(pairs, -1, (-1, size)), None, _LENGTH_EPSILON / size)
        queries, keys = mx.split(pairs, 2, 2)
        return queries / size, keys * size**-0.5, mx.unflatten(values, -1, (-1, shape.value_size))
