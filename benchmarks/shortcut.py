"""Whether the shortcut keeps its promise, and how many questions it saves.

    python -m benchmarks.shortcut promise
    python -m benchmarks.shortcut saving --clinc150 clinc150.csv --banking77 train.csv test.csv
    python -m benchmarks.shortcut model HuggingFaceTB/SmolLM2-360M-Instruct clinc150.csv kept.npz
    python -m benchmarks.shortcut memory

CLINC150's file has the columns `text` and `topic`, and BANKING77's have `text` and `category`.
"""

import argparse
import csv
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from importlib.resources import files
from pathlib import Path

import numpy as np

import jevstyle
from _pinrun.stats.metrics import Integers
from benchmarks.harness import children_peak
from jevstyle._pure.audit import MAX_MISS, RARE_SHARE, Labels
from jevstyle._tasks.active_learning import ActiveLearning
from jevstyle._tasks.text_classifier import TextClassifier

TRAPS = ("scattered", "at the end", "in repeated rows", "behind decoys", "a rare answer")


class _Mended(Exception):
    """Enough wrong guesses have been asked that the promise holds, whatever follows."""


def is_broken(trap: str, seed: int, *, states: int, share: float, excess: float = 1.1) -> bool:
    """Whether a run stops with its promise broken, against a learner made to deceive it.

    That learner never improves, and is quite sure of `excess` times the errors that are allowed.
    """
    generator = np.random.default_rng(seed)
    weights = np.ones(states, np.int64)
    guesses = generator.integers(2, size=states)
    margins = np.full(states, 2.0)
    places = np.arange(states)[::-1] if trap == "at the end" else generator.permutation(states)
    if trap == "in repeated rows":
        weights[places[: states // 10]] = 5
    if trap == "behind decoys":  # right guesses that look risky, and take up the draws
        margins[places[-states // 3 :]] = 1.0
    allowed = share * weights.sum()
    if is_rare := trap == "a rare answer":  # which no guess has, and which could be wiped out
        allowed *= RARE_SHARE / (1 - MAX_MISS)
    wrong = places[: np.searchsorted(np.cumsum(weights[places]), excess * allowed) + 1]
    answers = guesses.copy()
    answers[wrong] = 2 if is_rare else 1 - guesses[wrong]
    if is_rare:
        allowed = MAX_MISS * len(wrong) + RARE_SHARE * share * states
    is_wrong = answers != guesses

    def ask(asked: Integers) -> Labels:
        is_wrong[asked] = False
        if weights @ is_wrong <= allowed:
            raise _Mended
        return answers[asked, None].astype(np.int16)

    scores = (np.eye(2 + is_rare)[guesses] * margins[:, None] - 1).astype(np.float32)
    with suppress(_Mended):
        loop = ActiveLearning(weights, [[2 + is_rare]], ask, max_disagreement=share, seed=seed)
        loop.run(lambda *_: [scores])
        return True
    return False


def promise(arguments: argparse.Namespace) -> None:
    print(f"errors | runs of {arguments.runs} that break the promise")
    for trap in TRAPS:
        runs = (
            is_broken(trap, seed, states=arguments.rows, share=arguments.share)
            for seed in range(arguments.runs)
        )
        print(trap, sum(runs), sep=" | ", flush=True)


def replay(
    name: str, texts: Sequence[str], answers: Sequence[object], seeds: int, share: float
) -> None:
    """Print what the shortcut makes of a model that gives these answers."""
    distinct, first, weights = np.unique(texts, return_index=True, return_counts=True)
    options, labels = np.unique(np.array(answers)[first], return_inverse=True)
    truth, size = labels[:, None].astype(np.int16), max(2, len(options))
    start = time.process_time()
    classifier = TextClassifier(distinct.tolist())
    indexing = time.process_time() - start
    asked, differing, recalls = [], [], []
    for seed in range(seeds):
        loop = ActiveLearning(
            weights, [[size]], truth.__getitem__, max_disagreement=share, seed=seed
        )
        loop.run(classifier.scores)
        is_kept = loop.labels[:, 0] == labels
        asked.append(len(loop.asked))
        differing.append(1 - np.average(is_kept, weights=weights))
        recalls.append(min(np.bincount(labels, weights * is_kept) / np.bincount(labels, weights)))
    own = indexing + (time.process_time() - start - indexing) / seeds
    rows = len(texts)
    fewer = f"{rows / np.mean(asked):.1f} ({rows / max(asked):.1f} to {rows / min(asked):.1f})"
    figures = fewer, f"{max(differing):.2%}", f"{min(recalls):.2f}", f"{own:.0f}"
    print(name, rows, share, *figures, f"{rows - np.mean(asked):.0f}", sep=" | ", flush=True)


HEADER = (
    "answers | rows | share | times fewer | most differing | least recall | own seconds | saved"
)


def read(paths: Sequence[Path], label: str) -> tuple[list[str], list[str]]:
    rows = [
        row for path in paths for row in csv.DictReader(path.read_text("utf-8").splitlines(True))
    ]
    return [row["text"] for row in rows], [row[label] for row in rows]


def stand_ins(arguments: argparse.Namespace) -> Iterator[tuple[str, list[str], Sequence[object]]]:
    if arguments.clinc150:
        texts, topics = read([arguments.clinc150], "topic")
        yield (
            "CLINC150, banking or cards",
            texts,
            [t in ("banking", "credit cards") for t in topics],
        )
        yield "CLINC150, ten topics", texts, topics
    if arguments.banking77:
        yield "BANKING77, 77 intents", *read(arguments.banking77, "category")


def saving(arguments: argparse.Namespace) -> None:
    """Public labels stand in for a model's answers."""
    print(HEADER)
    for name, texts, answers in stand_ins(arguments):
        replay(name, texts, answers, arguments.seeds, arguments.share)


def model(arguments: argparse.Namespace) -> None:
    """A real model answers a sample of CLINC150 once, and its answers are kept and replayed."""
    if not arguments.kept.exists():
        texts, topics = read([arguments.clinc150], "topic")
        question = jevstyle.Choice("What is this request about?", sorted(set(topics)))
        with jevstyle.load(arguments.name, dtype="int8") as loaded:
            table = [{"state": text} for text in texts]
            rows = jevstyle.annotate(
                loaded, table, {"topic": question}, sample=arguments.rows, progress=True
            )
        texts, answers = ([str(row[name]) for row in rows] for name in ("state", "topic_answer"))
        np.savez(arguments.kept, texts=texts, answers=answers)
    kept = np.load(arguments.kept)
    is_money = np.isin(kept["answers"], ["banking", "credit cards"])
    print(HEADER)
    for name, given in ("ten topics", kept["answers"]), ("banking or cards", is_money):
        for share in 0.02, 0.05, 0.1:
            replay(name, kept["texts"].tolist(), given.tolist(), arguments.seeds, share)


def memory(arguments: argparse.Namespace) -> None:
    """The whole command, with the demo model, on its tickets with a number added to each."""
    lines = (files("jevstyle") / "_demo/tickets.jsonl").read_text("utf-8").splitlines()
    tickets = [json.loads(line)["state"] for line in lines]
    teams = dict.fromkeys(["billing", "shipping", "technical", "account", "returns", "sales"])
    question = {"type": "choice", "instructions": "Which team?", "criteria": teams}
    with tempfile.TemporaryDirectory() as folder:
        table, questions, out = (Path(folder, name) for name in ("t.csv", "q.json", "out.csv"))
        questions.write_text(json.dumps({"team": question}))
        with table.open("w", encoding="utf-8", newline="") as file:
            rows = ([f"{tickets[n % len(tickets)]} Order {n}."] for n in range(arguments.rows))
            csv.writer(file).writerow(["state"])
            csv.writer(file).writerows(rows)
        flags = [f"--questions={questions}", f"--out={out}", "--max-disagreement=0.02"]
        command = [sys.executable, "-m", "jevstyle", "annotate", str(table), "--model=demo"]
        subprocess.run([*command, *flags], check=True)
    seconds = os.times().children_user + os.times().children_system
    print(f"{children_peak() / 1e3:.2f} GB at most, and {seconds:.0f} s of processor")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    commands = parser.add_subparsers(required=True)
    add = {}
    for work in promise, saving, model, memory:
        command = commands.add_parser(work.__name__)
        command.set_defaults(work=work)
        add[work] = command.add_argument
    add[promise]("--runs", type=int, default=100)
    add[saving]("--clinc150", type=Path)
    add[saving]("--banking77", type=Path, nargs="+")
    add[model]("name")
    add[model]("clinc150", type=Path)
    add[model]("kept", type=Path, help=".npz; the model is asked only if this does not exist")
    for work in promise, saving:
        add[work]("--share", type=float, default=0.02)
    for work in saving, model:
        add[work]("--seeds", type=int, default=3)
    for work, rows in (promise, 20_000), (model, 3000), (memory, 1_000_000):
        add[work]("--rows", type=int, default=rows)
    arguments = parser.parse_args()
    arguments.work(arguments)


if __name__ == "__main__":
    main()
