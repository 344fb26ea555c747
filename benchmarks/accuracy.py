"""What int8 costs in accuracy, on real weights: `python -m benchmarks.accuracy [SECTION ...]`."""

import argparse
import csv
import random
import shutil
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from itertools import islice, pairwise
from pathlib import Path
from typing import Any, TypeAlias
from unittest import mock

import numpy as np
import torch
import torch.nn.functional as F
from safetensors.torch import load_file, save_file
from torch import Tensor

import jevstyle
from _pinrun.files.hub import Repository
from _pinrun.kernels.device.choice import choose_engine
from _pinrun.kernels.device.engine import Engine
from _pinrun.kernels.ops.linear import Linear, linear
from _pinrun.options import Dtype
from benchmarks.harness import Report, add_models_flag, isolated, made_once, run_sections
from bio2nl_runtime import PairClassifier, PairLayout, read_fasta
from jevstyle._network.torch import weights

GPT2 = Repository("openai-community/gpt2", "main")
MODELS = {"SmolLM2-135M-Instruct": "HuggingFaceTB/SmolLM2-135M-Instruct", "GPT-2": GPT2.name}
PUBLIC_DOMAIN_TEXT = Path("/usr/share/common-licenses/CC0-1.0")  # on Debian and its relatives
TOKENS = 384
PROTEIN_PAIRS = 32
GROUPS = "groups of 32, as Q8_0"

Layer: TypeAlias = Callable[[Tensor], Tensor]
LayerMaker: TypeAlias = Callable[[Tensor, Tensor | None], Layer]


def in_groups(x: Tensor) -> Tensor:
    """Rounded as Q8_0 rounds: 32 neighbours share a float16 scale."""
    groups = x.reshape(-1, 32)
    scales = groups.abs().amax(-1, keepdim=True) / 127
    return ((groups / scales).nan_to_num().round() * scales.half()).view(x.shape)


def grouped_linear(weight: Tensor, bias: Tensor | None) -> Layer:
    rounded = in_groups(weight)
    return lambda x: F.linear(in_groups(x), rounded, bias)


@contextmanager
def replaced_layers(backbone: torch.nn.Module, make: LayerMaker) -> Iterator[None]:
    """Every linear layer of a transformers model is `make(weight, bias)` meanwhile."""
    from transformers.pytorch_utils import Conv1D

    def forward(module: Any, x: Tensor) -> Tensor:
        weight = module.weight.T if isinstance(module, Conv1D) else module.weight
        return make(weight, module.bias)(x.flatten(0, -2)).view(*x.shape[:-1], -1)

    layers: list[Any] = [
        each for each in backbone.modules() if isinstance(each, torch.nn.Linear | Conv1D)
    ]
    for layer in layers:
        layer.forward = partial(forward, layer)
    try:
        yield
    finally:
        for layer in layers:
            del layer.forward


def mean_divergence(exact: Tensor, other: Tensor) -> float:
    """Kullback-Leibler, between rows of logits."""
    p, q = exact.double().log_softmax(-1), other.double().log_softmax(-1)
    return (p.exp() * (p - q)).sum(-1).mean().item()


@torch.inference_mode()
def english(report: Report, arguments: argparse.Namespace) -> None:
    """Next-token distributions. The output layer stays in float32, as a decision's does."""
    from transformers import AutoModelForCausalLM, AutoTokenizer, logging

    logging.disable_progress_bar()
    if not arguments.text.is_file():
        raise SystemExit(f"{arguments.text} is not a file; name some English with --text")
    text = " ".join(arguments.text.read_text("utf-8").split())
    forms: dict[str, LayerMaker] = {
        "int8": partial(linear, choose_engine("cpu", "int8")),
        GROUPS: grouped_linear,
    }
    for name, repository in MODELS.items():
        encode = partial(AutoTokenizer.from_pretrained(repository).encode, add_special_tokens=False)
        ids = torch.tensor([encode(text, truncation=True, max_length=TOKENS)])
        (yes,), (no,) = encode(" yes"), encode(" no")
        model = AutoModelForCausalLM.from_pretrained(repository, dtype=torch.float32)
        work, exact, divergences = f"{name}, {ids.shape[1]} tokens", model(ids).logits[0], {}
        for form, make in forms.items():
            with replaced_layers(model.base_model, make):
                logits = model(ids).logits[0]
            divergences[form], change = mean_divergence(exact, logits), logits - exact
            verdict = (change[:, yes] - change[:, no]).square().mean().sqrt().item()
            report.figure(work, f"{form}, mean KL", divergences[form], "nats")
            report.figure(work, f"{form}, yes minus no", verdict, "logits, rms change")
        ratio = divergences["int8"] / divergences[GROUPS]
        report.target(work, "KL of int8 against groups of 32", ratio, at_most=2)


def q8_0_layer(build: Callable[..., Linear], engine: Engine, *parts: Any) -> Linear:
    """`linear` or `gated_linear` in float32, with Q8_0's rounding of its weights and inputs."""
    layer = build(
        engine, *(in_groups(x.float()) if getattr(x, "ndim", 0) == 2 else x for x in parts)
    )
    return lambda x, /, **epilogue: layer(in_groups(x), **epilogue)


def log_probabilities(model: str, form: str, texts: list[str], topics: list[str]) -> Any:
    with ExitStack() as stack:
        for name in ("linear", "gated_linear") if form == GROUPS else ():
            layer = partial(q8_0_layer, getattr(weights, name))
            stack.enter_context(mock.patch.object(weights, name, layer))
        loaded = jevstyle.load(model, device="cpu", dtype="int8" if form == "int8" else "float32")
    question = jevstyle.Choice("What is this request about?", topics)
    decisions = loaded.decide_batch(texts, {"topic": question})
    return np.log([list(each["topic"].probabilities.values()) for each in decisions])


def decisions(report: Report, arguments: argparse.Namespace) -> None:
    """An instruct model routes CLINC150's test requests to their ten topics."""
    if not arguments.clinc150:
        print("The decisions are left out: name CLINC150's table with --clinc150.")
        return
    with arguments.clinc150.open(encoding="utf-8", newline="") as file:
        rows = [row for row in csv.DictReader(file) if row["split"] == "test"]
    topics = sorted({row["topic"] for row in rows})
    texts = [row["text"] for row in random.Random(0).sample(rows, arguments.rows)]
    exact, ours, grouped = (
        torch.from_numpy(isolated(log_probabilities, arguments.model, form, texts, topics))
        for form in ("float32", "int8", GROUPS)
    )
    work = f"{arguments.model.rpartition('/')[2]}, {len(texts)} requests"
    same = [100 * (exact.argmax(1) == x.argmax(1)).double().mean().item() for x in (ours, grouped)]
    divergences = [mean_divergence(exact, x) for x in (ours, grouped)]
    report.target(work, "int8, same answer", same[0], at_least=97, unit="%")
    report.figure(work, f"{GROUPS}, same answer", same[1], "%")
    for form, divergence in zip(("int8", GROUPS), divergences, strict=True):
        report.figure(work, f"{form}, mean KL", divergence, "nats")
    ratio = divergences[0] / divergences[1]
    report.target(work, "KL of int8 against groups of 32", ratio, at_most=2)


def proteins(report: Report, arguments: argparse.Namespace) -> None:
    """The real GPT-2 reads each protein after the one before it, and scores the next token."""
    if not arguments.fasta:
        print("The proteins are left out: name a file of them with --fasta.")
        return
    residues = [each[:200] for _, each in islice(read_fasta(arguments.fasta), PROTEIN_PAIRS + 1)]
    load = partial(next_token_classifier, arguments.models)
    report_agreement(report, "GPT-2 on proteins", load, list(pairwise(residues)), ["int8"])


def next_token_classifier(models: Path, *, dtype: Dtype) -> PairClassifier:
    """GPT-2 with its own output layer as the head, so that every weight is a trained one."""

    def write(folder: Path) -> None:
        source = GPT2.fetch(["config.json", "tokenizer.json", "model.safetensors"])
        folder.mkdir()
        for name in ("config.json", "tokenizer.json"):
            shutil.copyfile(source / name, folder / name)
        state = {f"transformer.{k}": v for k, v in load_file(source / "model.safetensors").items()}
        head = {"score.weight": state["transformer.wte.weight"].clone()}
        save_file(state | head, folder / "model.safetensors")

    layout = PairLayout(separator=".", end=None, first_cap=255, second_cap=255)
    folder = made_once(models / "gpt2-next-token", write)
    with warnings.catch_warnings():  # it was never trained on pairs, so no layout is the wrong one
        warnings.filterwarnings("ignore", "the layout reads a pair")
        return PairClassifier.from_directory(folder, layout=layout, dtype=dtype)


def report_agreement(
    report: Report,
    name: str,
    load: Callable[..., PairClassifier],
    pairs: list[tuple[str, str]],
    dtypes: list[Dtype],
) -> None:
    def scores(dtype: Dtype) -> Tensor:
        predictions = load(dtype=dtype).predict(pairs)
        return torch.from_numpy(np.array([each.log_probabilities for each in predictions]))

    exact = scores("float32")
    for dtype in dtypes:
        work, reduced = f"{dtype}, {name}, {len(pairs)} pairs", scores(dtype)
        same = (exact.argmax(1) == reduced.argmax(1)).double().mean().item()
        gap = (exact.exp() - reduced.exp()).abs().max().item()
        report.figure(work, "same top answer", 100 * same, "%")
        report.figure(work, "largest probability gap", gap, "")
        report.figure(work, "mean KL", mean_divergence(exact, reduced), "nats")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--text", type=Path, default=PUBLIC_DOMAIN_TEXT, help="English, in UTF-8")
    parser.add_argument("--fasta", type=Path, help="proteins, as in Debian's mmseqs2-examples")
    parser.add_argument("--clinc150", type=Path, metavar="CSV", help="with text, topic and split")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-1.7B-Instruct")
    parser.add_argument("--rows", type=int, default=300)
    add_models_flag(parser)
    sections = {"english": english, "decisions": decisions, "proteins": proteins}
    run_sections("accuracy", sections, parser)
