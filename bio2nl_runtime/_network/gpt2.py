"""GPT-2 for inference, on inputs packed end to end.

The last layer computes keys and values for every token, and the rest only for those that are read.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

from _pinrun.batch import Block, SequenceGroup
from _pinrun.kernels.device.engine import Engine
from _pinrun.kernels.ops.attention import Attention
from _pinrun.kernels.ops.device_batch import DeviceBatch
from _pinrun.kernels.ops.embedding import Embedding
from _pinrun.kernels.ops.linear import Linear, linear, normed
from _pinrun.kernels.ops.norm import Norm
from bio2nl_runtime._files.weights import Weights
from bio2nl_runtime._pure.packing import Segment


def _norm(weights: Weights, name: str, engine: Engine) -> Norm:
    scale, bias = (weights.backbone[f"{name}.{part}"] for part in ("weight", "bias"))
    return Norm(engine, scale, bias, weights.config.epsilon)


class Layer:
    def __init__(self, weights: Weights, layer: int, engine: Engine) -> None:
        config, width = weights.config, weights.config.width

        def take(name: str) -> tuple[Tensor, Tensor]:
            weight = weights.backbone.pop(f"h.{layer}.{name}.weight")
            return weight.T, weights.backbone.pop(f"h.{layer}.{name}.bias")

        def norm(name: str, then: Linear) -> Linear:
            return normed(_norm(weights, f"h.{layer}.{name}", engine), then)

        self._head_size = width // config.heads
        self._heads = config.heads
        (weight, bias), scale = take("attn.c_attn"), config.attention_scale(layer)
        weight, bias = (torch.cat([x[:width] * scale, x[width:]]) for x in (weight, bias))
        self._query, first = None, 0
        if layer == config.layers - 1:  # its queries are of fewer rows
            self._query, first = norm("ln_1", linear(engine, weight[:width], bias[:width])), width
        self._input = norm("ln_1", linear(engine, weight[first:], bias[first:]))
        self._attention_out = linear(engine, *take("attn.c_proj"))
        self._up = norm("ln_2", linear(engine, *take("mlp.c_fc"), config.activation))
        self._down = linear(engine, *take("mlp.c_proj"))

    def __call__(self, x: Tensor, attention: Attention) -> Tensor:
        parts, x = self._in_heads(self._input(x)), attention.narrowed(x)
        if self._query:
            parts = self._in_heads(self._query(x)) + parts
        x = self._attention_out(attention(*parts).flatten(1), plus=x)
        return self._down(self._up(x), plus=x)

    def _in_heads(self, x: Tensor) -> tuple[Tensor, ...]:
        return torch.unflatten(x, 1, (-1, self._heads, self._head_size)).unbind(1)


class Gpt2:
    """The backbone. Calls keep no state, so threads may share one.

    Attributes:
        batch_tokens: On a CPU, enough for full speed. Elsewhere, 256 of the longest pairs.
    """

    def __init__(self, weights: Weights, engine: Engine) -> None:
        self._engine = engine
        self.batch_tokens = 256 * 512 if engine.few_shapes else 4096
        self._tokens = Embedding(engine.exact(), weights.backbone["wte.weight"])
        self._positions = Embedding(engine.exact(), weights.backbone["wpe.weight"])
        self._layers = [Layer(weights, layer, engine) for layer in range(weights.config.layers)]
        self._norm = _norm(weights, "ln_f", engine)

    def __call__(self, batch: Sequence[Segment]) -> Tensor:
        """The final states of the tokens that are read, and then any spare rows of the engine's."""
        packing = DeviceBatch(self._engine, _groups(batch))
        x = self._tokens(packing.on_device(packing.input_ids))
        x += self._positions(packing.on_device(packing.positions))
        attention = Attention(packing, causal=True)
        for layer in self._layers[:-1]:
            x = layer(x, attention)
        return self._norm(self._layers[-1](x, Attention(packing, causal=True, only_wanted=True)))


def _groups(batch: Sequence[Segment]) -> list[SequenceGroup]:
    runs: list[list[Block]] = []
    for segment in batch:
        length = len(segment.ids)
        if not segment.start:
            runs.append([])
        runs[-1].append(Block(segment.ids, range(length - segment.outputs, length)))
    return [SequenceGroup(prefix, suffixes) for prefix, *suffixes in runs]
