"""A release of the published size with random weights, and texts of known length for it."""

import random
from functools import cache
from itertools import islice, product
from pathlib import Path
from string import ascii_lowercase
from typing import Any

import attrs
import torch
from tokenizers import Tokenizer, models, pre_tokenizers

from _pinrun.files.artifacts import describe
from _pinrun.options import Device, Dtype
from _pinrun.strict_json import Fields
from benchmarks.harness import made_once
from bio2nl_runtime import PairClassifier
from bio2nl_runtime._pure.config import Gpt2Config
from scripts.bio2nl_release import SPECIAL_TOKENS, ReleaseWriter

CONFIG: dict[str, Any] = {
    "n_layer": 12,
    "n_embd": 768,
    "n_head": 12,
    "vocab_size": 32000,
    "n_positions": 512,
}
SHAPE = Gpt2Config.read(Fields(CONFIG, "the benchmark"))
END, SEPARATOR = 1, 2

# The number of pairs, and the range of their lengths in tokens.
WORKLOADS = {"sentences": (48, 20, 70), "proteins": (8, 200, 512)}

_WORDS = ["".join(word) for word in islice(product(ascii_lowercase, repeat=3), 2000)]


@attrs.frozen
class RandomModel:
    root: Path
    sha256: str

    @property
    def checkpoint(self) -> Path:
        return self.root / "checkpoints/source/EP/pt0/ft0/best.pt"

    def load(self, dtype: Dtype = "float32", device: Device = "cpu") -> PairClassifier:
        return PairClassifier.from_catalog(
            self.root / "model_catalog.json",
            catalog_sha256=self.sha256,
            artifact_root=self.root,
            model_id="EP-pt0-ft0",
            device=device,
            dtype=dtype,
        )


@cache
def tokenizer() -> Any:
    """Byte-level BPE in which a space and three letters are one token."""
    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    words = (
        "".join(word) for size in (1, 2, 3, 4) for word in product(ascii_lowercase, repeat=size)
    )
    room = SHAPE.vocabulary - len(SPECIAL_TOKENS) - len(alphabet)
    merges = [
        ("\N{LATIN CAPITAL LETTER G WITH DOT ABOVE}" + w[:-1], w[-1]) for w in islice(words, room)
    ]
    tokens = [*SPECIAL_TOKENS, *alphabet, *map("".join, merges)]
    built = Tokenizer(models.BPE({token: index for index, token in enumerate(tokens)}, merges))
    built.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    built.add_special_tokens(SPECIAL_TOKENS)
    return built


def release(models: Path) -> RandomModel:
    root = made_once(models / "bio2nl", _write_release)
    return RandomModel(root, describe(root, "model_catalog.json").sha256)


def _write_release(root: Path) -> None:
    torch.manual_seed(0)
    backbone = {name: torch.randn(shape) * 0.02 for name, shape in SHAPE.shapes().items()}
    for name, tensor in backbone.items():
        tensor += "ln_" in name and name.endswith("weight")
    writer = ReleaseWriter(root, CONFIG, tokenizer().to_str())
    writer.add_language_model("EP", 0, backbone)
    writer.add_classifier("EP", 0, backbone, torch.randn(2, SHAPE.width) * 0.05)
    writer.finish("benchmark")


def text(rng: random.Random, tokens: int) -> str:
    return "".join(f" {word}" for word in rng.choices(_WORDS, k=tokens))


def make_pairs(workload: str, count: int | None = None) -> list[tuple[str, str]]:
    """Pairs whose lengths are spread evenly over the workload's range, in random order."""
    usual, shortest, longest = WORKLOADS[workload]
    count, rng = count or usual, random.Random(0)
    lengths = [shortest + (longest - shortest) * i // max(1, count - 1) for i in range(count)]
    rng.shuffle(lengths)
    return [(text(rng, n // 2 - 1), text(rng, n - n // 2 - 1)) for n in lengths]


def input_ids(pairs: list[tuple[str, str]]) -> list[list[int]]:
    encode = tokenizer().encode
    return [[*encode(first).ids, SEPARATOR, *encode(second).ids, END] for first, second in pairs]


def product_gflop(pairs: list[tuple[str, str]]) -> float:
    """The linear layers' work. The last layer needs only keys and values of unread tokens."""
    tokens, square = sum(map(len, input_ids(pairs))), SHAPE.width**2
    layer = 4 * square + 2 * SHAPE.width * SHAPE.inner
    last = tokens * 2 * square + len(pairs) * (layer - 2 * square)
    return 2 * (tokens * (SHAPE.layers - 1) * layer + last) / 1e9
