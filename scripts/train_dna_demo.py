"""Train the toy DNA-DiskChat model in `dnaexport/_demo/` on English that this script makes.

Run `python -m scripts.train_dna_demo` (about four minutes on one core), then copy the two digests
that it prints into `dnaexport/_files/release.py`. The codons are random and fixed; the codebook,
the router and everything else are learnt.
"""

import argparse
import math
import random
import zlib
from collections import Counter
from pathlib import Path
from typing import TypeAlias

import torch
import torch.nn.functional as F
from tokenizers import Tokenizer, models, pre_tokenizers, trainers
from torch import Tensor

from _pinrun.files.artifacts import describe
from dnaexport import Dimensions, DnaExporter, DnaRuntime, Sampling
from dnaexport._pure.formats import END_TOKEN, table_shape, tensor_shapes

DIMENSIONS = Dimensions(564, 64, 3, 128, 32, 32)
CONTROL_TOKENS = ["<unk>", "<s>", "</s>", "<|system|>", "<|user|>", "<|assistant|>"]
STEPS, BATCH, LEARNING_RATE = 2600, 24, 6e-3
IGNORED = -100

CAPITALS = {
    "France": "Paris", "Italy": "Rome", "Spain": "Madrid", "Japan": "Tokyo", "Peru": "Lima",
    "Egypt": "Cairo", "Kenya": "Nairobi", "Norway": "Oslo", "Cuba": "Havana", "Greece": "Athens",
    "Canada": "Ottawa", "Colombia": "Bogotá",
}  # fmt: skip
SOUNDS = {"cat": "meow", "dog": "woof", "cow": "moo", "duck": "quack", "sheep": "baa"}
NAMES = ["Anna", "Ben", "Clara", "David", "Emma", "Omar", "Mei", "Zoë"]
COLOURS = ["red", "blue", "green", "yellow", "white", "black"]
THINGS = ["ball", "book", "hat", "cup", "key", "boat", "box", "kite"]
PLACES = ["garden", "park", "kitchen", "forest", "market", "school"]
MOODS = ["happy", "tired", "hungry", "proud"]

FairLock: TypeAlias = list[tuple[str, str]]
Document: TypeAlias = str | FairLock
StateDict: TypeAlias = dict[str, Tensor]


def story(rng: random.Random) -> str:
    name, animal, place = rng.choice(NAMES), rng.choice(list(SOUNDS)), rng.choice(PLACES)
    thing = f"{rng.choice(COLOURS)} {rng.choice(THINGS)}"
    opening = rng.choice([f"One day {name} went to the {place}.", f"{name} was in the {place}."])
    middle = [
        f"{name} {rng.choice(['found', 'saw'])} a {thing}.",
        f"A {animal} came and said {SOUNDS[animal]}.",
        f"{name} gave the {thing} to the {animal}.",
    ]
    return " ".join([opening, *middle, f"The {animal} was {rng.choice(MOODS)}."])


def fact(rng: random.Random) -> tuple[str, str]:
    country, animal = rng.choice(list(CAPITALS)), rng.choice(list(SOUNDS))
    if rng.random() < 0.3:
        return f"What does a {animal} say?", f"A {animal} says {SOUNDS[animal]}."
    return f"What is the capital of {country}?", f"The capital of {country} is {CAPITALS[country]}."


def conversation(rng: random.Random) -> FairLock:
    name = rng.choice(NAMES)
    others = [
        ("Tell me a story.", story(rng)),
        (rng.choice(["Hello!", "Hello", "Hi"]), "Hello! I am a toy model."),
        ("Thank you.", "You are welcome."),
    ]
    turns = [
        fact(rng) if rng.random() < 0.7 else rng.choice(others) for _ in range(rng.randint(1, 2))
    ]
    if rng.random() < 0.5:
        return turns
    between = turns[: rng.randint(0, 1)]
    introduction = f"My name is {name}.", f"Hello, {name}."
    return [introduction, *between, ("What is my name?", f"Your name is {name}.")]


def document(rng: random.Random) -> Document:
    kinds: list[Document] = [story(rng), fact(rng)[1], conversation(rng)]
    return rng.choices(kinds, [2, 1, 7])[0]


def is_held_out(item: Document) -> bool:
    """A tenth of the stories and of the longer conversations, decided by their content."""
    varied = len(item) > (60 if isinstance(item, str) else 1)
    return varied and zlib.crc32(repr(item).encode()) % 10 == 0


def train_tokenizer(documents: list[Document]) -> Tokenizer:
    tokenizer = Tokenizer(models.BPE(unk_token="<unk>"))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    trainer = trainers.BpeTrainer(
        vocab_size=DIMENSIONS.vocabulary,
        special_tokens=CONTROL_TOKENS,
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    texts = [d if isinstance(d, str) else "\n".join("\n".join(t) for t in d) for d in documents]
    tokenizer.train_from_iterator(texts, trainer)
    return tokenizer


def encode(item: Document, tokenizer: Tokenizer) -> tuple[list[int], list[int]]:
    """Inputs and targets. A reply's end token is predicted but not fed, as at run time."""
    template = "<s><|user|>\n{}</s><|assistant|>\n{}"
    parts = [f"<s>{item}"] if isinstance(item, str) else [template.format(*turn) for turn in item]
    encoded = [tokenizer.encode(part).ids for part in parts]
    inputs = [token for ids in encoded for token in ids]
    return inputs, [token for ids in encoded for token in [*ids[1:], END_TOKEN]]


def initial_weights() -> StateDict:
    weights = {}
    for key, shape in tensor_shapes(DIMENSIONS).items():
        if key.endswith("decay"):
            weights[key] = torch.linspace(-1, 5, shape[0])  # from short memories to long ones
        elif len(shape) == 1:
            weights[key] = torch.full(shape, float(key.endswith("weight")))
        else:
            weights[key] = torch.randn(shape) * (0.5 if key == "codebook" else 0.06)
    return {key: weight.requires_grad_() for key, weight in weights.items()}


def forward(w: StateDict, codons: Tensor, inputs: Tensor) -> Tensor:
    """Logits for tokens of shape [time, batch]."""

    def norm(x: Tensor, name: str) -> Tensor:
        return F.layer_norm(x, x.shape[-1:], w[f"{name}.weight"], w[f"{name}.bias"])

    def times(name: str, x: Tensor) -> Tensor:
        return F.linear(x, w[f"{name}.weight"])

    x = F.embedding(inputs, w["embed.weight"])
    for block in (f"blocks.{index}" for index in range(DIMENSIONS.layers)):
        c, u, r, f = times(f"{block}.proj", norm(x, f"{block}.n1")).chunk(4, -1)
        states = [torch.zeros_like(c[0])]
        for candidate, gate in zip(c.tanh(), (f + w[f"{block}.decay"]).sigmoid(), strict=True):
            states.append(torch.lerp(candidate, states[-1], gate))
        x = x + times(f"{block}.o", r.sigmoid() * torch.stack(states[1:]) * u.sigmoid())
        value, gate = times(f"{block}.up", norm(x, f"{block}.n2")).chunk(2, -1)
        x = x + times(f"{block}.down", value * F.silu(gate))
    (alpha, a), (beta, b) = times("ra", x).topk(2), times("rb", x).topk(2)
    scores, best = (alpha[..., None] + beta[..., None, :]).flatten(-2).topk(2)
    rows = codons[(a[..., None] * DIMENSIONS.keys_b + b[..., None, :]).flatten(-2).gather(-1, best)]
    entries = rows + 256 * (torch.arange(rows.shape[-1]) % 4)
    decoded = F.embedding(entries, w["codebook"].flatten(0, 1)).flatten(-2)
    memory = (scores.softmax(-1)[..., None] * decoded).sum(-2)
    x = x + times("contract", F.silu(times("expand", memory)))
    x = x + F.embedding(a[..., 0], w["ca"]) + F.embedding(b[..., 0], w["cb"])
    return times("embed", norm(x, "norm"))


def loss_on(w: StateDict, codons: Tensor, examples: list[tuple[list[int], list[int]]]) -> Tensor:
    pad = torch.nn.utils.rnn.pad_sequence
    inputs = pad([torch.tensor(ids) for ids, _ in examples])
    targets = pad([torch.tensor(ids) for _, ids in examples], padding_value=IGNORED)
    return F.cross_entropy(forward(w, codons, inputs).flatten(0, 1), targets.flatten())


def train(codons: Tensor, examples: list[tuple[list[int], list[int]]]) -> StateDict:
    weights = initial_weights()
    optimizer = torch.optim.AdamW(weights.values(), betas=(0.9, 0.98), fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(
        optimizer, LEARNING_RATE, STEPS, pct_start=0.1, cycle_momentum=False
    )
    for step in range(STEPS):
        loss = loss_on(weights, codons, examples[step * BATCH : (step + 1) * BATCH])
        optimizer.zero_grad()
        torch.autograd.backward(loss)
        torch.nn.utils.clip_grad_norm_(weights.values(), 1.0)
        optimizer.step()
        schedule.step()
        if step % 100 == 0:
            print(f"step {step}: loss {loss.item():.3f}", flush=True)
    return {key: weight.detach().bfloat16() for key, weight in weights.items()}


def report_replies(folder: Path, held_out: list[Document]) -> None:
    """Through the exported files: the last reply of each conversation that has one right answer."""
    runtime = DnaRuntime.from_directory(folder)
    unique = {repr(item): item for item in held_out if not isinstance(item, str)}
    conversations = [turns for turns in unique.values() if "story" not in turns[-1][0]]
    right = 0
    for turns in conversations:
        chat = runtime.chat(sampling=Sampling())
        right += [chat.send(message).text for message, _ in turns][-1] == turns[-1][1]
    print(f"last reply right in {right} of {len(conversations)} held-out conversations")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path(__file__).parents[1] / "dnaexport/_demo")
    folder = parser.parse_args().out
    folder.mkdir(exist_ok=True)
    torch.set_num_threads(1)
    torch.manual_seed(0)
    rng = random.Random(0)
    documents = [document(rng) for _ in range(2 * STEPS * BATCH)]
    training = [item for item in documents if not is_held_out(item)][: STEPS * BATCH]
    held_out = list(filter(is_held_out, documents))[:500]
    tokenizer = train_tokenizer(training)
    examples = [encode(item, tokenizer) for item in training]
    codons = torch.randint(256, table_shape(DIMENSIONS))
    weights = train(codons, examples)

    state = weights | {"codons": codons.to(torch.uint8)}
    torch.save({"config": DIMENSIONS.to_dict(), "model": state}, folder / "checkpoint.pt")
    tokenizer.save(str(folder / "tokenizer.json"), pretty=False)
    exporter = DnaExporter.from_checkpoint(folder / "checkpoint.pt")
    report = exporter.export(folder, tokenizer=folder / "tokenizer.json")

    tests = [encode(item, tokenizer) for item in held_out]
    loss = loss_on({key: weight.float() for key, weight in weights.items()}, codons, tests)
    counts = Counter(token for _, targets in examples for token in targets)
    surprises = [math.log(counts.total() / counts[t]) for _, targets in tests for t in targets]
    print(f"held-out perplexity {loss.exp():.2f} on {len(tests)} documents")
    print(f"by token frequency alone {math.exp(sum(surprises) / len(surprises)):.1f}")
    report_replies(folder, held_out)
    print(f'DEMO_MANIFEST_SHA256 = "{report.manifest.sha256}"')
    print(f'DEMO_CHECKPOINT_SHA256 = "{describe(folder, "checkpoint.pt").sha256}"')


if __name__ == "__main__":
    main()
