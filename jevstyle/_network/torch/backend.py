"""The decoder in torch: embeddings, an architecture's layers, and the final norm."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from functools import cache
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from _pinrun.errors import FormatError
from _pinrun.kernels.device.choice import with_checked_attention
from _pinrun.kernels.device.engine import Engine
from _pinrun.kernels.device.fair_lock import device_lock
from jevstyle._network.architectures import module_of
from jevstyle._network.backend import Backend, Outputs, SequenceGroup
from jevstyle._network.checkpoint import TokenTables, open_checkpoint, open_tower
from jevstyle._network.config import ModelConfig
from jevstyle._network.kv_cache import KVCache, new_blocks
from jevstyle._network.lora import Adapter
from jevstyle._network.torch.context import ForwardContext
from jevstyle._network.torch.weights import Weights
from jevstyle._pure.images.pixels import ResizedImage


class TorchBackend(Backend[Tensor]):
    """Runs transformers' checkpoints on any device. The residual stream is always float32.

    Args:
        causal: Whether attention hides the later tokens of a token's own block.
    """

    def __init__(
        self,
        config: ModelConfig,
        weight_files: Sequence[Path],
        *,
        causal: bool,
        engine: Engine,
        adapter: Adapter | None = None,
    ) -> None:
        super().__init__(str(engine.device), config.footprint(engine.dtype.itemsize))
        checkpoint = open_checkpoint(config, weight_files, adapter)
        if checkpoint.mlx_layout or config.quantization:
            raise FormatError(
                f"{weight_files[0]} was converted for MLX; use backend='mlx', or the original model"
            )
        self._config = config
        self._causal = causal
        self._engine = engine = with_checked_attention(
            engine,
            heads=config.attention.num_heads,
            kv_heads=config.attention.num_kv_heads,
            head_dim=config.attention.head_dim,
        )
        self._architecture = module_of(config.model_type, "torch")
        self._tower: Callable[[ResizedImage], Tensor] | None = None
        self._loading = device_lock(self.device)
        self._is_closed = False
        with engine.running():
            weights = Weights(checkpoint, engine, config.rms_norm_eps)
            self.layers = [
                self._architecture.DecoderLayer(config, index, weights.under(f"layers.{index}"))
                for index in range(config.num_hidden_layers)
            ]
            self.norm = weights.norm("norm")
        self._tables = TokenTables(config, checkpoint)

    def load_tower(self, weight_files: Callable[[], AbstractContextManager[list[Path]]]) -> None:
        """Load the vision tower, unless that is done. Call it before the first image."""
        with self._loading.turn():
            if self._tower or self._is_closed:
                return
            vision = self._config.vision
            with weight_files() as files, self._engine.running():
                weights = Weights(open_tower(vision, files), self._engine)
                tower = self._architecture.VisionTower(vision, weights)
            self._tower = None if self._is_closed else tower

    def close(self) -> None:
        with self._engine.running():
            self._is_closed, self._tower = True, None
            del self.layers, self._tables

    def lm_head_rows(self, ids: Sequence[int]) -> NDArray[np.float32]:
        return self._tables.lm_head(ids)

    def run(self, groups: Sequence[SequenceGroup[Tensor]]) -> Outputs[Tensor]:
        with self._engine.running():
            context = ForwardContext(self._engine, self._config, groups, causal=self._causal)
            batch, caches = context.batch, [KVCache(groups, i) for i in range(len(self.layers))]
            embeddings, rows = self._tables.embed_tokens(batch.input_ids)
            x = batch.table(embeddings)[batch.on_device(rows)]
            image_rests = _embed_images(self._tower, groups, x) if self._tower else {}
            for layer, layer_cache in zip(self.layers[:-1], caches, strict=False):
                x = layer(x, context, layer_cache)
            x = self.layers[-1](x, context.for_last_layer(), caches[-1])
            hidden = self.norm(x).cpu().numpy()[: len(batch.wanted)]
        return Outputs(hidden, new_blocks(groups, caches, image_rests))


def _embed_images(
    tower: Callable[[ResizedImage], Tensor], groups: Sequence[SequenceGroup[Tensor]], x: Tensor
) -> dict[int, Tensor]:
    """Write the image tokens into the embeddings `x`. Gives each `CacheBlock.image_rest`."""
    encode, rests, row = cache(tower), {}, 0
    for number, group in enumerate(groups):
        for span in group.prefix.image_spans:
            embeddings = group.past[-1].image_rest if span.start < 0 else encode(span.image)
            assert embeddings is not None
            in_block, _ = span.overlap(len(group.prefix.tokens))
            count = in_block.stop - in_block.start
            x[row:][in_block] = embeddings[:count]
            if count < len(embeddings):
                rests[number] = embeddings[count:].clone()
        row += sum(len(block.tokens) for block in group.blocks)
    return rests
