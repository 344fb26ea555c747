"""How far bfloat16 moves the answers, on the demo and on the real GPT-2."""

import argparse
import re
import shutil
from collections.abc import Callable
from functools import partial
from itertools import pairwise
from pathlib import Path
from pydoc_data.topics import topics

import numpy as np
from safetensors.torch import load_file, save_file

from _pinrun.errors import FileAccessError
from _pinrun.files.hub import Repository
from benchmarks.harness import Report
from benchmarks.pairs_workload import scratch
from bio2nl_runtime import PairClassifier, PairLayout, read_pairs
from bio2nl_runtime._files.release import DEMO

GPT2 = Repository("openai-community/gpt2", "main")


def agreement(report: Report, _: argparse.Namespace) -> None:
    held_out = [(pair.sentence1, pair.sentence2) for pair in read_pairs(DEMO / "held_out.csv")]
    _measure(report, "demo classifier", partial(PairClassifier.from_pretrained, "demo"), held_out)
    try:
        folder = _next_token_classifier()
    except FileAccessError as error:
        print(f"The real GPT-2 is left out: {error}")
        return
    manual = " ".join(topics["execmodel"].split() + topics["types"].split())
    sentences = re.findall(r" [A-Z][A-Za-z ,]{40,}(?=\.)", manual)
    pairs = [(done, " ".join(begun.split(" ")[:6])) for done, begun in pairwise(sentences)][:100]
    layout = PairLayout(separator=".", end=None, first_cap=255, second_cap=255)
    load = partial(PairClassifier.from_directory, folder, layout=layout)
    _measure(report, "GPT-2, short", load, pairs)
    # Only longer inputs take attention through bfloat16 on every processor that has it.
    long = [(".".join(done for done, _ in pairs[i : i + 8]), pairs[i + 7][1]) for i in range(80)]
    _measure(report, "GPT-2, long", load, long)


def _next_token_classifier() -> Path:
    """GPT-2 with its own output layer as the head, so that every weight is a trained one."""
    source = GPT2.fetch(["config.json", "tokenizer.json", "model.safetensors"])
    folder = Path(scratch().name) / "gpt2"
    folder.mkdir()
    for name in ("config.json", "tokenizer.json"):
        shutil.copyfile(source / name, folder / name)
    state = {f"transformer.{k}": v for k, v in load_file(source / "model.safetensors").items()}
    head = {"score.weight": state["transformer.wte.weight"].clone()}
    save_file(state | head, folder / "model.safetensors")
    return folder


def _measure(
    report: Report, name: str, load: Callable[..., PairClassifier], pairs: list[tuple[str, str]]
) -> None:
    exact, reduced = (
        np.exp([result.log_probabilities for result in load(dtype=dtype).predict(pairs)])
        for dtype in ("float32", "bfloat16")
    )
    work = f"bfloat16, {name}, {len(pairs)} pairs"
    report.figure(work, "same top answer", 100 * np.mean(exact.argmax(1) == reduced.argmax(1)), "%")
    report.figure(work, "largest probability gap", np.abs(exact - reduced).max(), "")
