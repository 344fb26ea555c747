"""The stack of layers, from token ids to hidden states."""

import sys
import warnings
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import mlx.core as mx
import numpy as np
from numpy.typing import NDArray

from jevstyle._network.backend import (
    Backend,
    CacheBlock,
    Footprint,
    LayerCache,
    Outputs,
    SequenceGroup,
)
from jevstyle._network.mlx.mixers import Attention, DeltaNet, silu
from jevstyle._network.mlx.plan import Plan, Selection
from jevstyle._network.mlx.runtime import rounds_float32, run_on_mlx_thread, stop_if_abandoned
from jevstyle._network.mlx.weights import Matrix, Weights, open_weights
from jevstyle._pure.config import Architecture, AttentionShape, DeltaShape


class Layer:
    """A mixer and an MLP, each added to the residual stream, which stays in float32."""

    def __init__(self, shape: AttentionShape | DeltaShape, weights: Weights) -> None:
        self._dtype = weights.dtype
        self._mixer_norm = weights.norm("input_layernorm")
        self._mixer = (
            Attention(shape, weights.under("self_attn"))
            if isinstance(shape, AttentionShape)
            else DeltaNet(shape, weights.under("linear_attn"))
        )
        self._mlp_norm = weights.norm("post_attention_layernorm")
        self._gate = weights.matrix("mlp.gate_proj")
        self._up = weights.matrix("mlp.up_proj")
        self._down = weights.matrix("mlp.down_proj")

    def __call__(
        self, hidden: mx.array, layer: int, plan: Plan, selection: Selection
    ) -> tuple[mx.array, list[LayerCache[mx.array]]]:
        """The stream at the selected tokens, given that at every token."""
        x = self._mixer_norm(hidden).astype(self._dtype)
        mixed, kept = self._mixer(x, layer, plan, selection)
        hidden = selection.of(hidden) + mixed
        x = self._mlp_norm(hidden).astype(self._dtype)
        return hidden + self._down(silu(self._gate(x)) * self._up(x)), kept


class MlxBackend(Backend[mx.array]):
    """Runs MLX's layout, plain or quantized, and PyTorch's.

    Args:
        norms: The sidecar with the exact norm weights, if the release has one.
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
        causal: bool,
        compute_dtype: str | None,
        cache_limit_gib: float,
    ) -> None:
        def load() -> str:
            weights = open_weights(architecture, weight_files, norms, compute_dtype)
            self._embedding = weights.matrix("embed_tokens", as_stored=True)
            self._layers = [
                Layer(shape, weights.under(f"layers.{index}"))
                for index, shape in enumerate(architecture.layers)
            ]
            self._norm = weights.norm("norm")
            return str(weights.dtype).removeprefix("mlx.core.")

        self._cache_limit = int(min(cache_limit_gib * 2**30, sys.maxsize))
        self.dtype: str = run_on_mlx_thread(load, cache_limit=self._cache_limit)
        super().__init__("mlx", Footprint.of(architecture, getattr(mx, self.dtype).size))
        self._causal = causal
        deltas = (shape for shape in architecture.layers if isinstance(shape, DeltaShape))
        self._lead = next((shape.convolution_width - 1 for shape in deltas), 0)
        if self.dtype == "float32" and run_on_mlx_thread(
            rounds_float32, cache_limit=self._cache_limit
        ):
            warnings.warn(
                "on this chip MLX multiplies float32 at reduced precision, which moves scores in "
                "their third decimal; for full precision, start Python with MLX_ENABLE_TF32=0",
                RuntimeWarning,
                stacklevel=2,
            )

    def close(self) -> None:
        def release() -> None:
            self._layers = []
            self._embedding = Matrix(mx.array([]))
            mx.clear_cache()

        run_on_mlx_thread(release, cache_limit=self._cache_limit)

    def lm_head_rows(self, ids: Sequence[int]) -> NDArray[np.float32]:
        def rows() -> NDArray[np.float32]:
            return np.array(self._embedding.rows(mx.array(list(ids), mx.int32)))

        return run_on_mlx_thread(rows, cache_limit=self._cache_limit)

    def run(self, groups: Sequence[SequenceGroup[mx.array]]) -> Outputs[mx.array]:
        return run_on_mlx_thread(partial(self._run, groups), cache_limit=self._cache_limit)

    def _run(self, groups: Sequence[SequenceGroup[mx.array]]) -> Outputs[mx.array]:
        plan = Plan(groups, causal=self._causal, lead=self._lead)
        hidden = self._embedding.rows(plan.tokens)
        by_layer = []
        for index, layer in enumerate(self._layers):
            stop_if_abandoned()
            selection = plan.wanted if layer is self._layers[-1] else plan.all
            hidden, kept = layer(hidden, index, plan, selection)
            # Left for later, a memory would hold all its layer's inputs until the pass ends.
            mx.async_eval(hidden, kept)  # type: ignore[no-untyped-call]
            by_layer.append(kept)
        final = self._norm(hidden) if len(hidden) else hidden
        mx.eval(final, by_layer)

        by_trunk = zip(*by_layer, strict=True)
        memories = tuple(
            CacheBlock(len(reading.prefix.tokens), next(by_trunk)) if reading.cache_prefix else None
            for reading in groups
        )
        return Outputs(np.array(final), memories)
