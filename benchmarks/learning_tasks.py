"""A model's scores and hidden states for labelled texts."""

import argparse
import hashlib
import json
from collections.abc import Iterator
from importlib.resources import files
from pathlib import Path

import numpy as np

import jevstyle
from benchmarks.routing import repository, score
from benchmarks.routing_tasks import Task, add_data_flags, tasks
from jevstyle._pure.calibration.sampling import Sample, numbered, text_digest


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_data_flags(parser)
    parser.set_defaults(rows=2000)
    add = parser.add_argument
    add("--draws", type=int, help="how often each figure is repeated")
    add("--model", default=repository("360M"), help="it runs in int8")
    add("--features", type=Path, metavar="DIR", help="keeps what the model made of the rows")


def tickets() -> Task:
    """The demo's own tickets, and the question that it was trained on."""
    rows = map(json.loads, (files("jevstyle") / "_demo/tickets.jsonl").read_bytes().splitlines())
    team_of = {row["state"]: row["questions"]["team"]["label"] for row in rows}
    question = jevstyle.Choice("Which team?", sorted(set(team_of.values())))
    return Task("tickets", question, [], list(team_of.items()))


def real_samples(arguments: argparse.Namespace) -> Iterator[tuple[str, Sample]]:
    for task in tasks(arguments):
        yield task.name, sample_of(task, arguments.model, arguments.features)


def sample_of(task: Task, model: str, folder: Path | None = None) -> Sample:
    """The model reads each test row once, and not again if `folder` has the result."""
    key = hashlib.sha256(repr((task.question, task.test, model)).encode()).hexdigest()[:16]
    file = folder and folder / f"{key}.npz"
    if file and file.exists():
        found = dict(np.load(file))
    else:
        read = score(jevstyle.load(model, dtype="int8"), task)
        found = {
            "scores": np.array([list(decision.scores.values()) for decision, _ in read]),
            "hidden": np.array([hidden for _, hidden in read]),
            "temperature": read[0][0].temperature,
        }
        if file:
            file.parent.mkdir(parents=True, exist_ok=True)
            np.savez(file, **found)
    labels = np.array([task.question.names.index(label) for _, label in task.test])
    texts, groups = numbered(map(text_digest, task.texts)), np.arange(len(labels))
    return Sample(
        found["scores"], found["hidden"], labels, texts, groups, float(found["temperature"])
    )
