"""Train the demo release of `bio2nl_runtime`: the published study in miniature, on made-up data.

Two pretraining mixes (English with proteins, English alone) and two seeds give four language
models, and each is fine-tuned to tell a mutated copy of a protein from an unrelated one.

    python -m scripts.train_bio2nl_demo

It takes about three minutes on one core, and prints the digest to pin in `_release.py`.
"""

import csv
import random
import shutil
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers
from torch import Tensor, nn
from transformers import GPT2Config, GPT2Model

from scripts.bio2nl_release import SPECIAL_TOKENS, ReleaseWriter

ROOT = Path(__file__).parent.parent / "bio2nl_runtime" / "_demo"
PAD, END, SEPARATOR = 0, 1, 2
WIDTH = 32
CONFIG: dict[str, Any] = {
    "model_type": "gpt2",
    "activation_function": "gelu_new",
    "layer_norm_epsilon": 1e-5,
    "n_embd": WIDTH,
    "n_head": 1,
    "n_inner": 64,
    "n_layer": 2,
    "n_positions": 512,
    "vocab_size": 576,
    "bos_token_id": END,
    "eos_token_id": END,
    "attn_pdrop": 0.0,
    "embd_pdrop": 0.0,
    "resid_pdrop": 0.0,
    "use_cache": False,
}
PRETRAINING_STEPS, TUNING_STEPS, BATCH = 300, 800, 32

RESIDUES = "LAGVESIKRDTPNQFYMHCW"
PERCENT = [10, 8, 7, 7, 7, 7, 6, 6, 6, 5, 5, 5, 4, 4, 4, 3, 2, 2, 1, 1]


def sentence(rng: random.Random) -> str:
    nouns = ["cat", "dog", "bird", "river", "sea", "hill"]
    verb = rng.choice(["sits by", "runs to", "sees"])
    return f"The {rng.choice(nouns)} {verb} the {rng.choice(nouns)}."


def protein(rng: random.Random) -> str:
    return "M" + "".join(rng.choices(RESIDUES, PERCENT, k=rng.randint(19, 59)))


def relative(rng: random.Random, original: str) -> str:
    """A copy with up to 30% of the residues changed; one change in five deletes or inserts."""
    rate = rng.uniform(0.0, 0.3)

    def change() -> str:
        return "".join(rng.choices(RESIDUES, PERCENT, k=rng.choices([0, 1, 2], [1, 8, 1])[0]))

    return "M" + "".join(change() if rng.random() < rate else old for old in original[1:])


def labelled_pair(rng: random.Random) -> tuple[str, str, int]:
    """An unrelated protein is the relative of another of the same length, so length is no clue."""
    first, label = protein(rng), rng.randrange(2)
    stranger = "M" + "".join(rng.choices(RESIDUES, PERCENT, k=len(first) - 1))
    return first, relative(rng, first if label else stranger), label


def train_tokenizer(rng: random.Random) -> Any:
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        vocab_size=CONFIG["vocab_size"],
        special_tokens=SPECIAL_TOKENS,
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    texts = [make(rng) for make in [sentence, protein, protein, protein] * 3000]
    tokenizer.train_from_iterator(texts, trainer)
    return tokenizer


def new_backbone() -> Any:
    """Queries start equal to keys, so that a token attends to its repeats from the first step.

    A model this small takes many times longer to find that by itself.
    """
    backbone = GPT2Model(GPT2Config(**CONFIG))
    with torch.no_grad():
        backbone.wte.weight.normal_(std=0.2)
        backbone.h[0].attn.c_attn.weight[:, : 2 * WIDTH] = 1.5 * torch.eye(WIDTH).repeat(1, 2)
    return backbone


def padded(rows: Iterable[list[int]]) -> Tensor:
    """Padding is on the right, where causal attention hides it with no mask."""
    return nn.utils.rnn.pad_sequence([torch.tensor(row) for row in rows], batch_first=True)


def optimize(parameters: list[Tensor], steps: int, next_loss: Callable[[], Tensor]) -> None:
    optimizer = torch.optim.AdamW(parameters, weight_decay=0.0, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 5e-3, steps, pct_start=0.1)
    for _ in range(steps):
        optimizer.zero_grad()
        torch.autograd.backward(next_loss())
        nn.utils.clip_grad_norm_(parameters, 1.0)
        optimizer.step()
        schedule.step()


def pretrain(backbone: Any, tokenizer: Any, rng: random.Random, *, with_proteins: bool) -> None:
    sources = [sentence, protein] if with_proteins else [sentence]

    def next_loss() -> Tensor:
        texts = [rng.choice(sources)(rng) for _ in range(BATCH)]
        ids = padded([END, *tokenizer.encode(text).ids, END] for text in texts)
        logits = backbone(ids[:, :-1]).last_hidden_state @ backbone.wte.weight.T
        return F.cross_entropy(logits.flatten(0, 1), ids[:, 1:].flatten(), ignore_index=PAD)

    optimize(list(backbone.parameters()), PRETRAINING_STEPS, next_loss)


def fine_tune(backbone: Any, tokenizer: Any, rng: random.Random) -> Tensor:
    """Train the backbone and return the classifier's head.

    A second head, dropped afterwards, learns at every token whether it has appeared before.
    """
    score, repeat = nn.Linear(WIDTH, 2, bias=False), nn.Linear(WIDTH, 1)

    def next_loss() -> Tensor:
        pairs = [labelled_pair(rng) for _ in range(BATCH)]
        ids = padded(
            [*tokenizer.encode(first).ids, SEPARATOR, *tokenizer.encode(second).ids, END]
            for first, second, _ in pairs
        )
        hidden = backbone(ids).last_hidden_state
        repeated = (ids[:, :, None] == ids[:, None, :]).tril(-1).any(-1)[ids != PAD]
        labels = torch.tensor([label for *_, label in pairs])
        hint = F.binary_cross_entropy_with_logits(
            repeat(hidden[ids != PAD])[:, 0], repeated.float()
        )
        return F.cross_entropy(score(hidden[ids == END]), labels) + hint

    optimize([*backbone.parameters(), score.weight, *repeat.parameters()], TUNING_STEPS, next_loss)
    return score.weight.detach()


def write_held_out_pairs(file: Path, count: int = 400) -> None:
    rng = random.Random("held out")
    with file.open("w", encoding="ascii", newline="") as handle:
        writer = csv.writer(handle, lineterminator="\n")
        writer.writerow(["id", "sentence1", "sentence2", "label"])
        writer.writerows([f"p{number}", *labelled_pair(rng)] for number in range(count))


def main() -> None:
    torch.set_num_threads(1)
    shutil.rmtree(ROOT, ignore_errors=True)
    tokenizer = train_tokenizer(random.Random("tokenizer"))
    release = ReleaseWriter(ROOT, CONFIG, tokenizer.to_str())
    for mix in ("demo-EP", "demo-EE"):
        for seed in (0, 1):
            torch.manual_seed(seed)
            rng = random.Random(f"{mix} {seed}")
            backbone = new_backbone()
            pretrain(backbone, tokenizer, rng, with_proteins=mix == "demo-EP")
            release.add_language_model(mix, seed, backbone.state_dict())
            score = fine_tune(backbone, tokenizer, rng)
            release.add_classifier(mix, seed, backbone.state_dict(), score)
            print("trained", mix, seed, flush=True)
    write_held_out_pairs(ROOT / "held_out.csv")
    print("catalog digest:", release.finish("bio2nl-demo-v1"))


if __name__ == "__main__":
    main()
