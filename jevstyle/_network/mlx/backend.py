"""The decoder in MLX: embeddings, an architecture's layers, and the final norm."""

import sys
import warnings
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import TypeVar

import mlx.core as mx
import numpy as np
from numpy.typing import NDArray

from jevstyle._network.architectures import module_of
from jevstyle._network.backend import Backend, Outputs, SequenceGroup
from jevstyle._network.checkpoint import TokenTables, open_checkpoint
from jevstyle._network.config import ModelConfig
from jevstyle._network.kv_cache import KVCache, new_blocks
from jevstyle._network.lora import Adapter
from jevstyle._network.mlx.context import ForwardContext, indices
from jevstyle._network.mlx.runtime import rounds_float32, run_on_mlx_thread, stop_if_abandoned
from jevstyle._network.mlx.weights import open_weights

_T = TypeVar("_T")


class MlxBackend(Backend[mx.array]):
    """Runs transformers' checkpoints, and mlx-lm's, plain or quantized.

    Args:
        causal: Whether attention hides the later tokens of a token's own block.
        compute_dtype: That of the matmuls and the KV cache; `None` for the checkpoint's own. The
            residual stream is always float32.
        cache_limit_gib: A bound on MLX's cache of freed buffers while this model works.
        norms: The sidecar with the exact norm weights, if the release has one.

    Attributes:
        dtype: The name of the dtype in use.
    """

    def __init__(
        self,
        config: ModelConfig,
        weight_files: Sequence[Path],
        *,
        causal: bool,
        compute_dtype: str | None,
        cache_limit_gib: float,
        norms: Path | None = None,
        adapter: Adapter | None = None,
    ) -> None:
        self._config = config
        self._causal = causal
        self._cache_limit = int(min(cache_limit_gib * 2**30, sys.maxsize))
        checkpoint = open_checkpoint(config, weight_files, adapter)
        architecture = module_of(config.model_type, "mlx")

        def load() -> mx.Dtype:
            weights = open_weights(config, checkpoint, norms, compute_dtype)
            self.layers = [
                architecture.DecoderLayer(config, index, weights.under(f"layers.{index}"))
                for index in range(config.num_hidden_layers)
            ]
            self.norm = weights.norm("norm")
            return weights.dtype

        dtype = self._on_mlx_thread(load)
        self._tables = TokenTables(config, checkpoint)
        self.dtype = str(dtype).removeprefix("mlx.core.")
        super().__init__("mlx", config.footprint(dtype.size))
        if dtype == mx.float32 and self._on_mlx_thread(rounds_float32):
            warnings.warn(
                "on this chip MLX multiplies float32 at reduced precision, which moves scores in "
                "their third decimal; for full precision, start Python with MLX_ENABLE_TF32=0",
                RuntimeWarning,
                stacklevel=2,
            )

    def close(self) -> None:
        def release() -> None:
            del self.layers, self._tables
            mx.clear_cache()

        self._on_mlx_thread(release)

    def lm_head_rows(self, ids: Sequence[int]) -> NDArray[np.float32]:
        return self._tables.lm_head(ids)

    def run(self, groups: Sequence[SequenceGroup[mx.array]]) -> Outputs[mx.array]:
        return self._on_mlx_thread(partial(self._run, groups))

    def _run(self, groups: Sequence[SequenceGroup[mx.array]]) -> Outputs[mx.array]:
        context = ForwardContext(self._config, groups, causal=self._causal)
        caches = [KVCache(groups, index) for index in range(len(self.layers))]
        embeddings, rows = self._tables.embed_tokens(context.batch.input_ids)
        x = mx.array(embeddings)[indices(rows)]
        for layer, cache in zip(self.layers, caches, strict=True):
            stop_if_abandoned()
            x = layer(x, context.for_last_layer() if layer is self.layers[-1] else context, cache)
            # Left lazy, the new cache would hold all its layer's inputs until the pass ends.
            mx.async_eval(x if len(x) else [], cache.new)  # type: ignore[no-untyped-call]
        hidden = np.array(self.norm(x)) if len(x) else np.empty(x.shape, np.float32)
        mx.eval([cache.new for cache in caches])
        return Outputs(hidden, new_blocks(groups, caches, {}))

    def _on_mlx_thread(self, work: Callable[[], _T]) -> _T:
        return run_on_mlx_thread(work, cache_limit=self._cache_limit)
