"""Random models in the format and shape of the 2B release, and inputs of exact lengths."""

import argparse
import hashlib
import json
import math
import random
import shutil
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import attrs

import jevstyle
from _pinrun.files.artifacts import describe
from _pinrun.options import Dtype
from _pinrun.strict_json import Fields, Json
from benchmarks.harness import made_once
from jevstyle._network.qwen35.config import FULL, Qwen35Config, read
from jevstyle._pure.protocols.jev_style import JevStyle

if TYPE_CHECKING:
    from torch import Tensor

DEMO = Path(jevstyle.__file__).parent / "_demo"
PREFIX = "model.language_model."
ALL_LAYERS = 24
QUESTION_TOKENS = 40
USED_IDS = 4096  # more than the demo's tokenizer has, which these models borrow

_SHARD_BYTES = 2_000_000_000
_PATTERN = (["linear_attention"] * 3 + ["full_attention"]) * 6

Piece = dict[str, object]


@attrs.frozen
class RandomModel:
    """The last `layers` layers of the 2B; if `narrow`, with an eighth of its width.

    We skip most of the last layer, which would flatter us in a short model. So a short model ends
    with one more layer that adds nothing to its output: we then run all `layers` layers in full,
    and a peer that leaves that layer out still gives the same scores.
    """

    layers: int
    narrow: bool = False

    def __str__(self) -> str:
        return f"{self.layers} {'narrow ' if self.narrow else ''}layers"

    def config(self, *, idle_layer: bool = True) -> dict[str, Json]:
        idle = ["full_attention"] if idle_layer and self.layers < ALL_LAYERS else []
        kinds = _PATTERN[-self.layers :] + idle
        shrink = 8 if self.narrow else 1
        return {
            "model_type": "qwen3_5_text",
            "vocab_size": 248320 // shrink,
            "hidden_size": 2048 // shrink,
            "intermediate_size": 6144 // shrink,
            "num_hidden_layers": len(kinds),
            "layer_types": kinds,
            "num_attention_heads": 8 // shrink,
            "num_key_value_heads": max(1, 2 // shrink),
            "head_dim": 256,
            "linear_num_key_heads": 16 // shrink,
            "linear_num_value_heads": 16 // shrink,
            "linear_key_head_dim": 128,
            "linear_value_head_dim": 128,
            "linear_conv_kernel_dim": 4,
            "rms_norm_eps": 1e-6,
            "rope_parameters": {
                "rope_type": "default",
                "rope_theta": 10_000_000,
                "partial_rotary_factor": 0.25,
            },
            "tie_word_embeddings": True,
        }

    def architecture(self, *, idle_layer: bool = True) -> Qwen35Config:
        return read(Fields(self.config(idle_layer=idle_layer), "config.json"))

    def rate(self, tokens: int, seconds: float) -> float:
        """Tokens a second, as all layers would have it."""
        return tokens / seconds * self.layers / ALL_LAYERS

    def matrices(self) -> list[tuple[int, ...]]:
        """The shapes of the linear layers."""
        shapes = self.architecture(idle_layer=False).tensor_shapes()
        return [shape for name, shape in shapes.items() if "proj" in name]

    def share_without_last_mlp(self) -> float:
        """Of the whole model's products, for a runtime that skips the last MLP of both."""

        def products(size: RandomModel) -> int:
            shapes = size.architecture(idle_layer=False).tensor_shapes()
            skipped = f"layers.{size.layers - 1}.mlp."
            return sum(math.prod(s) for n, s in shapes.items() if "proj" in n and skipped not in n)

        return products(self) / products(RandomModel(ALL_LAYERS, self.narrow))

    def flops(self, blocks: list[int], *, past: int = 0) -> float:
        """What the linear layers and attention need for blocks of these lengths."""
        config = self.architecture(idle_layer=False)
        heads = config.layer_types.count(FULL) * config.attention.num_heads
        per_pair = 4 * heads * config.attention.head_dim
        total = sum(blocks) * sum(2 * rows * columns for rows, columns in self.matrices())
        for length in blocks:
            past += length
            total += per_pair * length * past
        return total

    def folder(self, root: Path) -> Path:
        """Write the release under `root`, unless it is there from an earlier run."""
        config = json.dumps(self.config(), indent=1).encode()
        recipe = hashlib.sha256(config + (DEMO / "tokenizer.json").read_bytes()).hexdigest()[:8]
        return made_once(root / f"jev-{self.layers}-layers-{recipe}", partial(self._write, config))

    def _write(self, config: bytes, folder: Path) -> None:
        folder.mkdir()
        (folder / "config.json").write_bytes(config)
        for name in ("tokenizer.json", "readout_config.json"):
            shutil.copyfile(DEMO / name, folder / name)
        self._write_weights(folder)
        files = {file.name: describe(folder, file.name).to_dict() for file in folder.iterdir()}
        manifest = {"format": "jev-style-manifest-v1", "files": files}
        (folder / "manifest.json").write_text(json.dumps(manifest, indent=1))

    def _write_weights(self, folder: Path) -> None:
        from safetensors.torch import save_file

        shards: list[dict[str, Tensor]] = [{}]
        for name, tensor in self._tensors():
            if sum(each.nbytes for each in shards[-1].values()) + tensor.nbytes > _SHARD_BYTES:
                shards.append({})
            shards[-1][PREFIX + name] = tensor
        places: dict[str, str] = {}
        for number, shard in enumerate(shards, 1):
            file = f"model-{number:05}-of-{len(shards):05}.safetensors"
            save_file(shard, folder / file, {"format": "pt"})
            places |= dict.fromkeys(shard, file)
        (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": places}))

    def _tensors(self) -> "Iterator[tuple[str, Tensor]]":
        import torch

        generator = torch.Generator().manual_seed(0)
        for name, shape in self.architecture().tensor_shapes().items():
            tensor = torch.empty(shape, dtype=torch.bfloat16)
            if name.startswith(f"layers.{self.layers}."):
                yield name, tensor.zero_()
            else:
                middle = 1 if "linear_attn.norm" in name else -2 if "A_log" in name else 0
                spread = shape[-1] ** -0.5 if len(shape) > 1 else 0.4
                yield name, tensor.normal_(middle, spread, generator=generator)


def stored_tensors(size: RandomModel, folder: Path) -> "Iterator[tuple[str, Tensor]]":
    """What a peer needs: neither the idle layer, nor the embeddings of unused ids."""
    from safetensors import safe_open

    wanted = size.architecture(idle_layer=False).tensor_shapes().keys()
    for file in sorted(folder.glob("*.safetensors")):
        with safe_open(file, "pt", backend="pread") as handle:
            for key in handle.offset_keys():
                if (name := key.removeprefix(PREFIX)) in wanted:
                    tensor = handle.get_tensor(key)
                    yield name, tensor[:USED_IDS].clone() if "embed_tokens" in name else tensor


def open_ours(
    arguments: argparse.Namespace, folder: Path, dtype: Dtype, *, verify: bool = False
) -> jevstyle.DecisionModel:
    if arguments.backend == "mlx":
        return jevstyle.JevStyleDecisionMLX(
            folder, compute_dtype="bfloat16" if dtype == "bfloat16" else "float32", verify=verify
        )
    return jevstyle.JevStyleDecision(folder, arguments.device, dtype, verify=verify)


def our_dtypes(arguments: argparse.Namespace) -> list[Dtype]:
    """Those that the device computes in. Any other would only be a way of doing without."""
    from _pinrun.kernels.device.hardware import has_bfloat16, resolve_device

    device = resolve_device(arguments.device)
    if arguments.backend == "mlx" or device.type != "cpu":
        return ["float32", "bfloat16"]
    return ["float32", "int8", "bfloat16"] if has_bfloat16(device) else ["float32", "int8"]


def jev_style_of(model: jevstyle.DecisionModel) -> JevStyle:
    protocol = model._engine.settings.protocol
    assert isinstance(protocol, JevStyle)
    return protocol


def decide_afresh(model: jevstyle.DecisionModel, tokens: int) -> list[float]:
    """One question on a state that the model has forgotten."""
    model._engine.scorer._cache.clear()
    return model.score_pieces(pieces(model, tokens - QUESTION_TOKENS))[0]


def token_ids(count: int, seed: object) -> list[int]:
    return random.Random(str(seed)).choices(range(USED_IDS), k=count)


def pieces(
    model: jevstyle.DecisionModel,
    state_tokens: int,
    *,
    seed: int = 0,
    questions: int = 1,
    question_tokens: int = QUESTION_TOKENS,
) -> list[Piece]:
    """Input for `score_pieces`: three-way choices, each of exactly `question_tokens` tokens."""
    tokenizer = jev_style_of(model).tokenizer
    framing = sum(len(tokenizer.encode(text)) for text in ("- ", " ->", "\n"))
    prefix = token_ids(state_tokens, seed)
    return [
        {
            "prefix": prefix,
            "head": token_ids(question_tokens - 3 * (2 + framing), ("head", index)),
            "opts": [token_ids(2, (index, option)) for option in range(3)],
            "names": ["a", "b", "c"],
            "qtype": "choice",
        }
        for index in range(questions)
    ]
