"""What decisions are timed against in torch: transformers, and our own products alone."""

from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any
from unittest import mock

import torch
from torch import Tensor

import jevstyle
from _pinrun.kernels.ops.linear_native import NativeLinear
from _pinrun.kernels.ops.linear_torch import TorchLinear
from benchmarks.decisions_workload import (
    QUESTION_TOKENS,
    USED_IDS,
    RandomModel,
    jev_style_of,
    pieces,
    stored_tensors,
)
from jevstyle._pure.protocols.jev_style import read_pieces


class Transformers:
    """transformers at its best: one pass under a block mask, SDPA, no cache and no logits."""

    def __init__(self, size: RandomModel, folder: Path, device: str, dtype: str) -> None:
        import transformers

        fields = size.config(idle_layer=False) | {"vocab_size": USED_IDS, "use_cache": False}
        config = transformers.Qwen3_5TextConfig(**fields, attn_implementation="sdpa")
        with torch.device("meta"):
            model = transformers.Qwen3_5TextModel(config).eval()
        model.rotary_emb = type(model.rotary_emb)(config).to(device)
        tensors = {
            name: tensor.to(device, getattr(torch, dtype))
            for name, tensor in stored_tensors(size, folder)
        }
        model.load_state_dict(tensors, assign=True)
        self._demo = jevstyle.load("demo", device="cpu")  # it lays out text as these models do
        slot_ids, table = jev_style_of(self._demo).config.slot_ids, tensors["embed_tokens.weight"]
        self._verdict = table[slot_ids["yes"]].float() - table[slot_ids["no"]].float()
        self._model, self._device = model, device

    @torch.inference_mode()
    def decide(self, tokens: int) -> list[float]:
        """The scores of `decide_afresh`."""
        prefix, (question,) = read_pieces(pieces(self._demo, tokens - QUESTION_TOKENS), USED_IDS)
        (head,) = jev_style_of(self._demo).renderer.layout(question).heads
        ids = torch.tensor([prefix + head.blocks[0]], device=self._device)
        in_head = torch.arange(ids.shape[1], device=self._device) >= len(prefix)
        mask = (in_head <= in_head[:, None])[None, None]
        output = self._model(ids, {"full_attention": mask, "linear_attention": None})
        final = output.last_hidden_state[0, [len(prefix) + slot for slot in head.slots]]
        scores: list[float] = (final.float() @ self._verdict).tolist()
        return scores


def recording_products(run: Callable[[], list[float]]) -> tuple[list[float], Callable[[], None]]:
    """`run`'s result, and a function that takes its products again, on the same weights.

    Products of one shape share an input, since a pass finds its inputs in the cache too.
    """
    inputs: dict[torch.Size, Tensor] = {}
    products: list[Callable[[], Tensor]] = []

    def recorder(call: Any) -> Any:
        def record(layer: object, x: Tensor, **epilogue: object) -> Any:
            products.append(partial(call, layer, inputs.setdefault(x.shape, x)))
            return call(layer, x, **epilogue)

        return record

    @torch.inference_mode()
    def again() -> None:
        for product in products:
            last = product()
        last[0, 0].item()  # waits for an accelerator

    with ExitStack() as stack:
        for form in (NativeLinear, TorchLinear):
            stack.enter_context(mock.patch.object(form, "__call__", recorder(form.__call__)))
        return run(), again
