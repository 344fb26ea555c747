"""GPT-2 for inference, on inputs packed end to end.

The last layer computes keys and values for every token, and the rest only for those that are read.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

from _pinrun.kernels.attention import Attention
from _pinrun.kernels.embedding import Embedding
from _pinrun.kernels.engine import Engine
from _pinrun.kernels.linear import linear
from _pinrun.kernels.norm import Norm
from _pinrun.kernels.packing import Family, Packing, Run
from bio2nl_runtime._files.weights import Weights
from bio2nl_runtime._pure.packing import Segment


def _norm(weights: Weights, name: str, engine: Engine) -> Norm:
    scale, bias = (weights.backbone[f"{name}.{part}"] for part in ("weight", "bias"))
    return Norm(engine, scale, bias, weights.config.epsilon)


class Block:
    def __init__(self, weights: Weights, layer: int, engine: Engine) -> None:
        config, width = weights.config, weights.config.width

        def take(name: str) -> tuple[Tensor, Tensor]:
            weight = weights.backbone.pop(f"h.{layer}.{name}.weight")
            return weight.T, weights.backbone.pop(f"h.{layer}.{name}.bias")

        self._heads = config.heads
        self._attention_norm = _norm(weights, f"h.{layer}.ln_1", engine)
        (weight, bias), scale = take("attn.c_attn"), config.attention_scale(layer)
        self._query = linear(engine, weight[:width] * scale, bias[:width] * scale)
        self._key_value = linear(engine, weight[width:], bias[width:])
        self._attention_out = linear(engine, *take("attn.c_proj"))
        self._mlp_norm = _norm(weights, f"h.{layer}.ln_2", engine)
        self._up = linear(engine, *take("mlp.c_fc"), config.activation)
        self._down = linear(engine, *take("mlp.c_proj"))

    def __call__(self, x: Tensor, attention: Attention) -> Tensor:
        normed = self._attention_norm(x)
        keys, values = torch.unflatten(self._key_value(normed), 1, (2, self._heads, -1)).unbind(1)
        queries = torch.unflatten(self._query(attention.narrowed(normed)), 1, (self._heads, -1))
        mixed = attention(queries, keys, values).flatten(1)
        x = self._attention_out(mixed, plus=attention.narrowed(x))
        return self._down(self._up(self._mlp_norm(x)), plus=x)


class Gpt2:
    """The backbone. Calls keep no state, so threads may share one.

    Attributes:
        batch_tokens: On a CPU, enough for full speed. Elsewhere, 256 of the longest pairs.
    """

    def __init__(self, weights: Weights, engine: Engine) -> None:
        self._engine = engine
        self.batch_tokens = 256 * 512 if engine.few_shapes else 2048
        self._tokens = Embedding(engine.exact(), weights.backbone["wte.weight"])
        self._positions = Embedding(engine.exact(), weights.backbone["wpe.weight"])
        self._blocks = [Block(weights, layer, engine) for layer in range(weights.config.layers)]
        self._norm = _norm(weights, "ln_f", engine)

    def __call__(self, batch: Sequence[Segment]) -> Tensor:
        """The final states of the tokens that are read, and then any spare rows of the engine's."""
        packing = Packing(self._engine, _families(batch))
        x = self._tokens(packing.on_device([token for segment in batch for token in segment.ids]))
        x += self._positions(packing.on_device(packing.positions))
        attention = Attention(packing, causal=True)
        for block in self._blocks[:-1]:
            x = block(x, attention)
        return self._norm(self._blocks[-1](x, Attention(packing, causal=True, only_wanted=True)))


def _families(batch: Sequence[Segment]) -> list[Family]:
    runs: list[list[Run]] = []
    for segment in batch:
        length = len(segment.ids)
        if not segment.start:
            runs.append([])
        runs[-1].append(Run(length, range(length - segment.outputs, length)))
    return [Family(trunk, branches) for trunk, *branches in runs]
