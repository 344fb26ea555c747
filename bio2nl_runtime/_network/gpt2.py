"""GPT-2 for inference, on inputs packed end to end.

No input is padded: the linear layers see one matrix of all tokens, and attention takes one segment
at a time. The last layer computes keys and values for every token, and the rest only for those
that are read. In bfloat16 the residual stream, the norms and the head stay float32.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import accumulate

import torch
import torch.nn.functional as F
from torch import Tensor

from _pinrun.kernels.allocator import reuse_freed_memory
from _pinrun.kernels.attention import attend
from _pinrun.kernels.hardware import has_bfloat16
from _pinrun.kernels.linear import Linear, linear
from bio2nl_runtime._files.weights import Weights
from bio2nl_runtime._pure.config import Gpt2Config
from bio2nl_runtime._pure.packing import Segment, with_spare_rows

# Causal attention on a CPU computes its whole square; in strips, it skips most of the upper half.
_STRIP = {torch.float32: 64, torch.bfloat16: 128}


class Norm:
    def __init__(self, weights: Weights, name: str, device: torch.device) -> None:
        self._weight = weights.backbone[f"{name}.weight"].to(device)
        self._bias = weights.backbone[f"{name}.bias"].to(device)
        self._epsilon = weights.config.epsilon

    def __call__(self, x: Tensor) -> Tensor:
        return F.layer_norm(x, self._weight.shape, self._weight, self._bias, self._epsilon)


class Block:
    def __init__(
        self, weights: Weights, layer: int, device: torch.device, dtype: torch.dtype
    ) -> None:
        config = weights.config

        def take(name: str) -> tuple[Tensor, Tensor]:
            weight = weights.backbone.pop(f"h.{layer}.{name}.weight")
            bias = weights.backbone.pop(f"h.{layer}.{name}.bias")
            return weight.to(device, dtype).T, bias.to(device, dtype)

        self._attention_norm = Norm(weights, f"h.{layer}.ln_1", device)
        (weight, bias), scale = take("attn.c_attn"), config.attention_scale(layer)
        self._query = linear(weight[: config.width] * scale, bias[: config.width] * scale)
        self._key_value = linear(weight[config.width :], bias[config.width :])
        self._attention_out = linear(*take("attn.c_proj"))
        self._mlp_norm = Norm(weights, f"h.{layer}.ln_2", device)
        self._up = linear(*take("mlp.c_fc"))
        self._down = linear(*take("mlp.c_proj"))
        self._config = config
        self._is_last = layer == config.layers - 1
        self._dtype = dtype
        self._attention_dtype = dtype if has_bfloat16(device) else torch.float32
        strip = _STRIP[self._attention_dtype]
        blocked = weight.new_full((strip, strip), -torch.inf, dtype=self._attention_dtype)
        self._mask = blocked.triu_(1)

    def __call__(
        self, x: Tensor, batch: Sequence[Segment], shared: dict["Block", Tensor]
    ) -> Tensor:
        """`shared` keeps the keys and values of the latest shared beginning, across batches."""
        lengths = [len(segment.ids) for segment in batch]
        normed = self._attention_norm(x).to(self._dtype)
        keys_values = self._by_head(self._key_value(normed), lengths)
        if self._is_last:
            ends, lengths = accumulate(lengths), [segment.outputs for segment in batch]
            read = [i for end, n in zip(ends, lengths, strict=True) for i in range(end - n, end)]
            rows = torch.tensor(with_spare_rows(read), device=x.device)
            x, normed = x.index_select(0, rows), normed.index_select(0, rows)
        queries = self._by_head(self._query(normed), lengths)

        strips: list[Tensor] = []
        for segment, query, key_value in zip(batch, queries, keys_values, strict=True):
            if segment.start:
                key_value = torch.cat([shared[self], key_value], dim=2)
            elif not segment.outputs:
                shared[self] = key_value.clone()
            strips += self._attend(query[0], key_value)
        strips.append(strips[0].new_zeros(len(x) - sum(lengths), *strips[0].shape[1:]))
        x = self._add(x, self._attention_out, torch.cat(strips).flatten(1).to(self._dtype))
        return self._add(x, self._down, self._expand(self._mlp_norm(x).to(self._dtype)))

    def _by_head(self, x: Tensor, lengths: list[int]) -> Sequence[Tensor]:
        """[rows, n * width] as [n, heads, tokens, head width] for each segment."""
        heads, width = self._config.heads, self._config.width
        x = x.to(self._attention_dtype).view(len(x), -1, heads, width // heads)
        return x[: sum(lengths)].permute(1, 2, 0, 3).split_with_sizes(lengths, dim=2)

    def _attend(self, queries: Tensor, key_value: Tensor) -> Iterator[Tensor]:
        """Strips of [tokens, heads, head width], for queries that are the last of the tokens."""
        count, earlier = queries.shape[1], key_value.shape[2] - queries.shape[1]
        for start in range(0, count, len(self._mask)):
            rows = min(len(self._mask), count - start)
            keys, values = key_value[:, :, : earlier + start + rows].unbind()
            strip = queries[:, start : start + rows]
            yield attend(strip, keys, values, self._mask[:rows, :rows]).transpose(0, 1)

    def _expand(self, x: Tensor) -> Tensor:
        if self._config.activation == "gelu_tanh":
            return self._up(x, "gelu_tanh")
        return _UNFUSED[self._config.activation](self._up(x))

    @staticmethod
    def _add(x: Tensor, projection: Linear, y: Tensor) -> Tensor:
        return projection.plus(y, x) if y.dtype == x.dtype else x.add_(projection(y))


_UNFUSED: dict[str, Callable[[Tensor], Tensor]] = {"gelu": F.gelu, "relu": F.relu, "silu": F.silu}


class Gpt2:
    """The backbone. Calls keep no state, so threads may share one."""

    def __init__(self, weights: Weights, device: torch.device, dtype: torch.dtype) -> None:
        self.config: Gpt2Config = weights.config
        self.device = device
        self._tokens = weights.backbone["wte.weight"].to(device)
        self._positions = weights.backbone["wpe.weight"].to(device)
        self._blocks = [Block(weights, layer, device, dtype) for layer in range(self.config.layers)]
        self._norm = Norm(weights, "ln_f", device)
        reuse_freed_memory()

    def states(self, batched: Iterable[Sequence[Segment]]) -> Iterator[Tensor]:
        """For each batch, the final states of the tokens that are read: [outputs, width]."""
        shared: dict[Block, Tensor] = {}
        for batch in batched:
            ids = [token for segment in batch for token in segment.ids]
            positions = [s.start + offset for s in batch for offset in range(len(s.ids))]
            with torch.inference_mode():
                x = self._look_up(self._tokens, ids) + self._look_up(self._positions, positions)
                for block in self._blocks:
                    x = block(x, batch, shared)
            yield self._norm(x[: sum(segment.outputs for segment in batch)])

    def _look_up(self, table: Tensor, rows: list[int]) -> Tensor:
        return F.embedding(torch.tensor(with_spare_rows(rows), device=self.device), table)
