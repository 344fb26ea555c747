"""Real requests with public labels. The files are their publishers', and are named by flags."""

import argparse
import csv
import random
from collections.abc import Iterator
from pathlib import Path

import attrs

from jevstyle import Choice, Noul

Rows = list[tuple[str, str]]

ABOUT = "What is this request about?"


@attrs.frozen
class Task:
    """Rows are a text and the name of its right option, in a seeded random order."""

    name: str
    question: Choice[str] | Noul
    train: Rows
    test: Rows

    @property
    def texts(self) -> list[str]:
        return [text for text, _ in self.test]

    def accuracy(self, answers: list[str]) -> float:
        right = [answer == label for answer, (_, label) in zip(answers, self.test, strict=True)]
        return sum(right) / len(right)

    def draws(self, labels: int, count: int) -> list[Rows]:
        """Sets of training rows that do not overlap, as many as there are rows for."""
        starts = range(0, max(len(self.train) - labels, 0) + 1, labels)
        return [self.train[start : start + labels] for start in starts[:count]]


def add_data_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--clinc150", type=Path, metavar="CSV", help="with the columns text, topic and split")
    add("--banking77", type=Path, nargs=2, metavar=("TRAIN", "TEST"), help="PolyAI's two files")
    add("--mrpc", type=Path, metavar="TSV", help="as GLUE ships it")
    add("--rows", type=int, default=1000, help="the most test rows of a task")


def tasks(arguments: argparse.Namespace) -> Iterator[Task]:
    count = arguments.rows
    if arguments.clinc150:
        rows = _shuffled(arguments.clinc150)
        train, test = (
            [(row["text"], row["topic"]) for row in rows if row["split"] == split]
            for split in ("train", "test")
        )
        yield Task("CLINC150, 10 topics", _choice(train), train, test[:count])
    if arguments.banking77:
        train, test = (
            [(row["text"], row["category"]) for row in _shuffled(file)]
            for file in arguments.banking77
        )
        yield Task("BANKING77, 77 intents", _choice(train), train, test[:count])
    if arguments.mrpc:
        pairs = [
            (f"1. {row['#1 String']}\n2. {row['#2 String']}", Noul.names[int(row["Quality"])])
            for row in _shuffled(arguments.mrpc, is_tsv=True)
        ]
        question = Noul("Do the two sentences say the same thing?")
        yield Task("MRPC, yes or no", question, pairs[:100], pairs[100:][:count])


def _choice(rows: Rows) -> Choice[str]:
    return Choice(ABOUT, sorted({label for _, label in rows}))


def _shuffled(file: Path, *, is_tsv: bool = False) -> list[dict[str, str]]:
    with file.open(encoding="utf-8-sig", newline="") as handle:
        unquoted = csv.DictReader(handle, delimiter="\t", quoting=csv.QUOTE_NONE)
        rows = list(unquoted if is_tsv else csv.DictReader(handle))
    return random.Random(0).sample(rows, len(rows))
