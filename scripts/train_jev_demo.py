"""Train jevstyle's demo model and write it, its pins and a labelled sample into the package.

Run `python -m scripts.train_jev_demo`; it takes about seven minutes of one core. The data is made
up by `jev_demo_tickets.py`. The figures that it prints are those of the docs.
"""

import json
import random
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import attrs
import tokenizers
import torch
from safetensors.torch import save
from transformers import Qwen3_5TextConfig, Qwen3_5TextModel

from _pinrun.files.artifacts import describe
from _pinrun.tokenizer import Tokenizer
from jevstyle._pure.budget import state_text
from jevstyle._pure.calibration.temperature import fit_temperature
from jevstyle._pure.protocols.jev_style_layout import BLOCK_SIZE, BlockRenderer
from scripts.jev_demo_tickets import Example, labelled_row, make_example

PACKAGE = Path(__file__).resolve().parent.parent / "jevstyle"
FOLDER = PACKAGE / "_demo"
SEED = 0
STEPS = 2400
BATCH = 32
VOCABULARY = 1280
MAX_LEN = 25_600
SLOT_TOKENS = {"yes": " yes", "no": " no", "verdict_slot": " ->"}
# The split pattern of the published tokenizer.
SPLIT = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*"
    r"|\s*[\r\n]+|\s+(?!\S)|\s+"
)
CONFIG = {
    "architectures": ["Qwen3_5ForCausalLM"],
    "model_type": "qwen3_5_text",
    "dtype": "bfloat16",
    "vocab_size": VOCABULARY,
    "hidden_size": 64,
    "intermediate_size": 128,
    "hidden_act": "silu",
    "rms_norm_eps": 1e-6,
    "tie_word_embeddings": True,
    "num_hidden_layers": 2,
    "full_attention_interval": 2,
    "layer_types": ["linear_attention", "full_attention"],
    "attention_bias": False,
    "attn_output_gate": True,
    "head_dim": 32,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "linear_conv_kernel_dim": 4,
    "linear_key_head_dim": 32,
    "linear_value_head_dim": 32,
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 2,
    "max_position_embeddings": 262144,
    "partial_rotary_factor": 0.25,
    "rope_parameters": {
        "rope_type": "default",
        "rope_theta": 10000000,
        "partial_rotary_factor": 0.25,
        "mrope_interleaved": True,
        "mrope_section": [2, 1, 1],
    },
}


@attrs.frozen
class Rendered:
    kind: str
    ids: list[int]
    state_tokens: int
    slots: list[int]
    target: list[float]


def train_tokenizer(examples: Sequence[Example]) -> bytes:
    pre = tokenizers.pre_tokenizers
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE())
    tokenizer.normalizer = tokenizers.normalizers.NFC()
    tokenizer.pre_tokenizer = pre.Sequence(
        [
            pre.Split(tokenizers.Regex(SPLIT), "isolated"),
            pre.ByteLevel(add_prefix_space=False, use_regex=False),
        ]
    )
    tokenizer.decoder = tokenizers.decoders.ByteLevel()
    trainer = tokenizers.trainers.BpeTrainer(
        vocab_size=VOCABULARY, initial_alphabet=pre.ByteLevel.alphabet(), show_progress=False
    )
    tokenizer.train_from_iterator((text for item in examples for text in texts(item)), trainer)
    return str(tokenizer.to_str()).encode()


def texts(example: Example) -> list[str]:
    """What the tokenizer learns from: the example, and the frame that is rendered around it."""
    question = example.question
    frame = f"State:\n\nQuestion [{question.qtype}]: {question.instructions}\nOptions:\n"
    return [frame, state_text(example.state), *question.texts, "\n\n", *SLOT_TOKENS.values()]


def render(example: Example, renderer: BlockRenderer) -> Rendered:
    prefix = renderer.framed(state_text(example.state))
    (head,) = renderer.layout(renderer.pieces(example.question)).heads
    slots = [len(prefix) + slot for slot in head.slots]
    ids = [*prefix, *head.blocks[0]]
    return Rendered(example.question.qtype, ids, len(prefix), slots, example.target)


class Judge(torch.nn.Module):
    """Qwen3.5 with the block-causal mask and the yes-minus-no readout."""

    def __init__(self, tokenizer: Tokenizer) -> None:
        super().__init__()
        self.model: Any = Qwen3_5TextModel(Qwen3_5TextConfig(**CONFIG)).float()
        (self.yes,), (self.no,) = tokenizer.encode(" yes"), tokenizer.encode(" no")
        for layer in self.model.layers:
            if hasattr(layer, "linear_attn"):
                # The stock start forgets within a token; the slots must remember the question.
                layer.linear_attn.A_log.data = torch.tensor([0.01, 0.3]).log()

    def forward(self, batch: Sequence[Rendered]) -> torch.Tensor:
        """A row of scores for each example, filled up with a score that softmax turns into 0."""
        ids, slots = padded([item.ids for item in batch]), padded([item.slots for item in batch])
        position = torch.arange(ids.shape[1])
        state_end = torch.tensor([[item.state_tokens] for item in batch])
        end = torch.tensor([[len(item.ids)] for item in batch])
        sees = position < torch.where(position < state_end, state_end, end)[:, None, :, None]
        masks = {"full_attention": sees, "linear_attention": None}
        hidden = self.model(ids, attention_mask=masks, use_cache=False).last_hidden_state
        embedding = self.model.embed_tokens.weight
        scores: torch.Tensor = hidden @ (embedding[self.yes] - embedding[self.no])
        return scores.gather(1, slots).masked_fill(slots == 0, -1e4)


def padded(rows: Sequence[Sequence[float]]) -> torch.Tensor:
    width = max(map(len, rows))
    return torch.tensor([[*row, *[0] * (width - len(row))] for row in rows])


def batches(rng: random.Random, renderer: BlockRenderer) -> Iterator[list[Rendered]]:
    """Fresh examples for ever, grouped by length so that little is padding."""
    while True:
        pool = [render(make_example(rng, held_out=False), renderer) for _ in range(4 * BATCH)]
        pool.sort(key=lambda item: len(item.ids))
        yield from rng.sample([pool[i : i + BATCH] for i in range(0, len(pool), BATCH)], 4)


def train(judge: Judge, data: Iterator[list[Rendered]]) -> None:
    optimizer = torch.optim.AdamW(judge.parameters(), betas=(0.9, 0.98), fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(
        optimizer, 4e-3, total_steps=STEPS, pct_start=0.1, cycle_momentum=False
    )
    recent = 0.0
    for step in range(1, STEPS + 1):
        batch = next(data)
        loss = torch.nn.functional.cross_entropy(judge(batch), padded([x.target for x in batch]))
        optimizer.zero_grad()
        torch.autograd.backward(loss)
        torch.nn.utils.clip_grad_norm_(judge.parameters(), 1.0)
        optimizer.step()
        schedule.step()
        recent += loss.item() / 100
        if step % 100 == 0:
            print(f"step {step}: loss {recent:.3f}", flush=True)
            recent = 0.0


@torch.no_grad()
def held_out_answers(
    judge: Judge, rng: random.Random, renderer: BlockRenderer
) -> Iterator[tuple[str, list[float], int]]:
    for _ in range(30):
        batch = [render(make_example(rng, held_out=True), renderer) for _ in range(100)]
        for item, scores in zip(batch, judge(batch).tolist(), strict=True):
            if 1.0 in item.target:
                yield item.kind, scores[: len(item.slots)], item.target.index(1.0)


def write_json(name: str, value: object) -> None:
    (FOLDER / name).write_bytes(f"{json.dumps(value, indent=2)}\n".encode())


def write_release(judge: Judge, tokenizer: Tokenizer, temperature: float) -> None:
    weights = {
        f"model.language_model.{name}": tensor.bfloat16()
        for name, tensor in judge.model.state_dict().items()
    }
    (FOLDER / "model.safetensors").write_bytes(save(weights, metadata={"format": "pt"}))
    write_json("config.json", CONFIG)
    write_json(
        "readout_config.json",
        {
            "format": "macjev-readout-v2",
            "model_name": "demo",
            "readout": "verdict",
            "template": "macjev-render-v2-long-options",
            "layout": "sb",
            "block_size": BLOCK_SIZE,
            "total_context_limit": MAX_LEN,
            "slot_tokens": {
                role: {"text": text, "id": tokenizer.encode(text)[0]}
                for role, text in SLOT_TOKENS.items()
            },
            "tokenizer_sha256": describe(FOLDER, "tokenizer.json").sha256,
            "budgets": {"max_len": MAX_LEN},
            "temperatures": {"global": temperature, "groups": None},
        },
    )
    names = ["config.json", "model.safetensors", "readout_config.json", "tokenizer.json"]
    files = [describe(FOLDER, name) for name in names]
    listing = {file.path: {"sha256": file.sha256, "bytes": file.bytes} for file in files}
    write_json("manifest.json", {"format": "jev-style-manifest-v1", "files": listing})

    pins = "".join(
        f'    Artifact(\n        "{file.path}",\n        {file.bytes},\n'
        f'        "{file.sha256}",\n    ),\n'
        for file in [*files, describe(FOLDER, "manifest.json")]
    )
    (PACKAGE / "_files" / "demo_pins.py").write_bytes(
        '"""The files of the demo model. Written by `scripts/train_jev_demo.py`."""\n\n'
        "from _pinrun.files.artifacts import Artifact\n\n"
        f"ARTIFACTS: tuple[Artifact, ...] = (\n{pins})\n".encode()
    )


def main() -> None:
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)
    torch.manual_seed(SEED)
    rng = random.Random(SEED)
    FOLDER.mkdir(exist_ok=True)
    data = train_tokenizer([make_example(rng, held_out=False) for _ in range(20_000)])
    tokenizer = Tokenizer(data, "tokenizer.json", control_tokens=False)

    judge, renderer = Judge(tokenizer), BlockRenderer(tokenizer, MAX_LEN)
    train(judge, batches(rng, renderer))
    judge.bfloat16().float().eval()  # Measure the weights as they are stored.
    _, scores, labels = zip(*held_out_answers(judge, rng, renderer), strict=True)
    temperature = fit_temperature(scores, labels)
    (FOLDER / "tokenizer.json").write_bytes(data)
    write_release(judge, tokenizer, round(temperature, 4))
    rows = "".join(f"{json.dumps(labelled_row(rng))}\n" for _ in range(1000))
    (FOLDER / "tickets.jsonl").write_bytes(rows.encode())

    tested = list(held_out_answers(judge, rng, renderer))
    print(f"temperature {temperature:.3f}")
    for kind in ("choice", "noul", "score"):
        answers = [(row, label) for other, row, label in tested if other == kind]
        right = sum(row.index(max(row)) == label for row, label in answers) / len(answers)
        chance = sum(1 / len(row) for row, _ in answers) / len(answers)
        print(
            f"{kind}: {right:.1%} right of {len(answers)} held-out questions; chance {chance:.1%}"
        )


if __name__ == "__main__":
    main()
