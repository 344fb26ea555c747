"""The stack of layers, from token ids to scores."""

import sys
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import mlx.core as mx
import numpy as np
from numpy.typing import NDArray

from jevstyle._network.backend import (
    Backend,
    Block,
    BlockMemory,
    Footprint,
    LayerMemory,
    Outputs,
    Reading,
)
from jevstyle._network.mlx.mixers import Attention, DeltaNet, select, silu
from jevstyle._network.mlx.rows import block_memories, layer_plans
from jevstyle._network.mlx.runtime import run_on_mlx_thread
from jevstyle._network.mlx.weights import Matrix, Weights, open_weights
from jevstyle._pure.config import Architecture, AttentionShape, DeltaShape


class Layer:
    """A mixer and an MLP, each added to the residual stream, which stays in float32."""

    def __init__(
        self, shape: AttentionShape | DeltaShape, weights: Weights, *, causal: bool
    ) -> None:
        self._dtype = weights.dtype
        self._mixer_norm = weights.norm("input_layernorm")
        self._mixer = (
            Attention(shape, weights.under("self_attn"), causal=causal)
            if isinstance(shape, AttentionShape)
            else DeltaNet(shape, weights.under("linear_attn"))
        )
        self._mlp_norm = weights.norm("post_attention_layernorm")
        self._gate = weights.matrix("mlp.gate_proj")
        self._up = weights.matrix("mlp.up_proj")
        self._down = weights.matrix("mlp.down_proj")

    def __call__(
        self, hidden: mx.array, past: Sequence[LayerMemory[mx.array]], branches: Sequence[Block]
    ) -> tuple[mx.array, list[LayerMemory[mx.array]]]:
        """The stream at the wanted tokens, given that at every token."""
        mixed, own = self._mixer(self._mixer_norm(hidden).astype(self._dtype), past, branches)
        hidden = select(hidden, branches) + mixed
        x = self._mlp_norm(hidden).astype(self._dtype)
        return hidden + self._down(silu(self._gate(x)) * self._up(x)), own


class MlxBackend(Backend[mx.array]):
    """Runs MLX's layout, plain or quantized, and PyTorch's.

    Args:
        norms: The sidecar with the exact norm weights, if the release has one.
        yes: The token whose logit raises a score.
        no: The token whose logit lowers it.
        causal: Whether attention hides the later tokens of a token's own block.
        compute_dtype: That of the matrices, their inputs and outputs, and the kept keys and
            values; `None` for the checkpoint's own.
        cache_limit_gib: A bound on MLX's cache of freed buffers while this model works.

    Attributes:
        dtype: The name of the dtype in use.
    """

    def __init__(
        self,
        architecture: Architecture,
        weight_files: Sequence[Path],
        *,
        norms: Path | None,
        yes: int,
        no: int,
        causal: bool,
        compute_dtype: str | None,
        cache_limit_gib: float,
    ) -> None:
        def load() -> str:
            weights = open_weights(architecture, weight_files, norms, compute_dtype)
            self._embedding = weights.matrix("embed_tokens", as_stored=True)
            self._layers = [
                Layer(shape, weights.under(f"layers.{index}"), causal=causal)
                for index, shape in enumerate(architecture.layers)
            ]
            self._norm = weights.norm("norm")
            rows = self._embedding.rows(mx.array([yes, no]))
            self._verdict = np.array(rows[0] - rows[1])
            return str(weights.dtype).removeprefix("mlx.core.")

        self._cache_limit = int(min(cache_limit_gib * 2**30, sys.maxsize))
        self.dtype: str = run_on_mlx_thread(load, cache_limit=self._cache_limit)
        super().__init__("mlx", Footprint.of(architecture, getattr(mx, self.dtype).size))

    def close(self) -> None:
        def release() -> None:
            self._layers = []
            self._embedding = Matrix(mx.array([]))
            mx.clear_cache()

        run_on_mlx_thread(release, cache_limit=self._cache_limit)

    def run(self, readings: Sequence[Reading[mx.array]]) -> Outputs[mx.array]:
        finals, memories = [], []
        for reading in readings:
            past, kept = reading.past, []
            if reading.trunk.tokens:
                final, kept = self._run(past, [reading.trunk], remember=True)
                finals.append(final)
            if reading.branches:
                finals.append(self._run([*past, *kept], reading.branches, remember=False)[0])
            memories.append(kept[0] if reading.remember else None)
        hidden = np.concatenate(finals)
        return Outputs((hidden * self._verdict).sum(1), hidden, tuple(memories))

    def _run(
        self, past: Sequence[BlockMemory[mx.array]], branches: Sequence[Block], *, remember: bool
    ) -> tuple[NDArray[np.float32], list[BlockMemory[mx.array]]]:
        work = partial(self._evaluate, past, branches, remember)
        return run_on_mlx_thread(work, cache_limit=self._cache_limit)

    def _evaluate(
        self, past: Sequence[BlockMemory[mx.array]], branches: Sequence[Block], remember: bool
    ) -> tuple[NDArray[np.float32], list[BlockMemory[mx.array]]]:
        tokens = [token for branch in branches for token in branch.tokens]
        hidden = self._embedding.rows(mx.array(tokens))
        kept = []
        for index, plan in enumerate(layer_plans(branches, len(self._layers))):
            earlier = [memory.layers[index] for memory in past]
            hidden, memories = self._layers[index](hidden, earlier, plan)
            if remember:
                kept.append(memories)
        final = self._norm(hidden) if len(hidden) else hidden
        mx.eval(final, kept)
        return np.array(final), block_memories(branches, kept)
