"""What decisions are timed against: transformers, and the linear layers with nothing between."""

import time
from collections.abc import Callable
from pathlib import Path

import torch
from safetensors import safe_open

from _pinrun.kernels.linear import linear
from benchmarks.decisions_workload import PREFIX, USED_IDS, Piece, RandomModel
from jevstyle import DecisionModel
from jevstyle._pure.pretokenized import read_pieces


class Transformers:
    """transformers at its best: one pass under a block mask, SDPA, no cache and no logits.

    Attributes:
        linear_share: How much of the latest call its linear layers took, on a CPU.
    """

    def __init__(
        self, size: RandomModel, folder: Path, ours: DecisionModel, device: str, dtype: str
    ) -> None:
        import transformers

        fields = size.config(idle_layer=False) | {"vocab_size": USED_IDS, "use_cache": False}
        config = transformers.Qwen3_5TextConfig(**fields, attn_implementation="sdpa")
        with torch.device("meta"):
            model = transformers.Qwen3_5TextModel(config).eval()
        model.rotary_emb = type(model.rotary_emb)(config).to(device)
        wanted, tensors = set(model.state_dict()), {}
        for file in folder.glob("*.safetensors"):
            with safe_open(file, "pt", backend="pread") as handle:
                for name in wanted & {key.removeprefix(PREFIX) for key in handle.offset_keys()}:
                    rows = USED_IDS if name.startswith("embed_tokens") else None
                    tensor = handle.get_tensor(PREFIX + name)[:rows]
                    tensors[name] = tensor.to(device, getattr(torch, dtype), copy=True)
        model.load_state_dict(tensors, assign=True)
        for module in model.modules():
            if isinstance(module, torch.nn.Linear):
                module.register_forward_pre_hook(lambda *_: self._clock(-1))
                module.register_forward_hook(lambda *_: self._clock(+1))

        slot_ids, embedding = (
            ours._settings.release.slot_ids,
            tensors["embed_tokens.weight"].float(),
        )
        self._verdict = embedding[slot_ids["yes"]] - embedding[slot_ids["no"]]
        self._model, self._renderer, self._device = model, ours._renderer, device
        self._linear_seconds = self.linear_share = 0.0

    def _clock(self, sign: int) -> None:
        self._linear_seconds += sign * time.perf_counter()

    def score(self, piece: Piece) -> list[float]:
        start, self._linear_seconds = time.perf_counter(), 0.0
        prefix, (question,) = read_pieces([piece], USED_IDS)
        (head,) = self._renderer.layout(question).heads
        ids = torch.tensor([prefix + head.blocks[0]], device=self._device)
        in_head = torch.arange(ids.shape[1], device=self._device) >= len(prefix)
        mask = (in_head <= in_head[:, None])[None, None]
        with torch.inference_mode():
            output = self._model(ids, {"full_attention": mask, "linear_attention": None})
            final = output.last_hidden_state[0, [len(prefix) + slot for slot in head.slots]]
            scores: list[float] = (final.float() @ self._verdict).tolist()
        self.linear_share = self._linear_seconds / (time.perf_counter() - start)
        return scores


def linear_layers_alone(size: RandomModel, ours: DecisionModel) -> Callable[[int], object]:
    """Every matrix product for so many tokens at once, on our backend's own kernel.

    One group of four layers is far larger than any cache, so it stands for the others too.
    """
    shapes = RandomModel(4, size.narrow).matrices()
    groups, widths = size.layers // 4, {columns for _, columns in shapes}
    if ours.backend == "mlx":
        import mlx.core as mx

        kind = getattr(mx, ours.dtype)
        arrays = [mx.random.normal(shape, kind) for shape in shapes] * groups
        rows = {width: mx.random.normal((1024, width), kind) for width in widths}
        return lambda tokens: mx.eval([rows[w.shape[1]][:tokens] @ w.T for w in arrays])

    def normal(*shape: int) -> torch.Tensor:
        return torch.randn(shape, dtype=getattr(torch, ours.dtype), device=ours.device)

    layers = [(linear(normal(*shape)), shape[1]) for shape in shapes] * groups
    inputs = {width: normal(1024, width) for width in widths}

    def run(tokens: int) -> object:
        for layer, width in layers:
            last = layer(inputs[width][:tokens])
        return last[0, 0].item()  # waits for an accelerator

    return run
