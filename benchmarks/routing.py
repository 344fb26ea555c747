"""Real instruct models on real requests: accuracy with and without labels, and rows a second."""

import argparse
from collections.abc import Callable
from functools import partial
from statistics import mean

import numpy as np

import jevstyle
from benchmarks.harness import OURS, Report, race, run_sections
from benchmarks.routing_tasks import Rows, Task, add_data_flags, tasks
from jevstyle import Choice, Decision
from jevstyle._api.model import DecisionModel, engine_of
from jevstyle._pure.calibration.calibration import apply_calibration
from jevstyle._pure.prompts import Hidden

LABELS = 200
SPEED_ROWS = 256
ENTAILMENT_ROWS = 150  # bart-large-mnli reads a row once for each option, so it gets few of both

Scored = list[tuple[Decision, Hidden]]


def repository(size: str) -> str:
    return f"HuggingFaceTB/SmolLM2-{size}-Instruct"


def score(model: DecisionModel, task: Task) -> Scored:
    engine = engine_of(model)
    outcomes = engine.answer_with_hidden([engine.prepare(t, [task.question]) for t in task.texts])
    return [outcome[0] for outcome in outcomes if isinstance(outcome, list)]


def after_fit(model: DecisionModel, task: Task, train: Rows, scored: Scored) -> list[str]:
    """What a model with that calibration would answer, without reading the test rows again."""
    rows = [{"state": text, "answer": label} for text, label in train]
    fitted = jevstyle.fit(model, rows, questions={"answer": task.question})
    applied = (
        apply_calibration(
            fitted, task.question, each.readings, temperature=each.temperature, hidden=hidden
        )
        for each, hidden in scored
    )
    return [task.question.names[np.mean(each.readings, axis=0).argmax()] for each in applied]


def accuracy(report: Report, arguments: argparse.Namespace) -> None:
    for size in arguments.sizes:
        with jevstyle.load(repository(size), dtype="int8") as model:
            for task in tasks(arguments):
                work, scored = f"{task.name}, {len(task.test):,} rows", score(model, task)
                draws = task.draws(LABELS, arguments.draws)
                unlabelled = task.accuracy([decision.answer for decision, _ in scored])
                fitted = mean(task.accuracy(after_fit(model, task, d, scored)) for d in draws)
                figures = [("no", unlabelled, 0.43), (str(len(draws[0])), fitted, 0.80)]
                for labels, value, target in figures:
                    name = f"{OURS}, {size}, {labels} labels"
                    if task.name.startswith("CLINC150"):
                        report.target(work, name, value, at_least=target, unit="right")
                    else:
                        report.figure(work, name, value, "right")


def peers(report: Report, arguments: argparse.Namespace) -> None:
    from benchmarks.routing_peers import Embeddings, Entailment

    bart, minilm = Entailment(), Embeddings()
    for task in tasks(arguments):
        work, names = f"{task.name}, {len(task.test):,} rows", task.question.names
        labels = [label for _, label in task.train]
        commonest = max(names, key=labels.count)
        report.figure(work, "the commonest", task.accuracy([commonest] * len(task.test)), "right")
        embedded, draws = minilm.embed(task.texts), task.draws(LABELS, arguments.draws)
        fitted = mean(task.accuracy(minilm.linear_head(embedded, draw)) for draw in draws)
        report.figure(work, f"MiniLM, {len(draws[0])} labels", fitted, "right")
        if not isinstance(task.question, Choice):
            report.figure(work, "bart-large-mnli", task.accuracy(bart.same(task.texts)), "right")
            continue
        nearest = task.accuracy(minilm.nearest(embedded, names))
        report.figure(work, "MiniLM, no labels", nearest, "right")
        if len(names) > 10:
            continue
        few = Task(task.name, task.question, [], task.test[:ENTAILMENT_ROWS])
        right = few.accuracy(bart.choose(few.texts, names))
        report.figure(f"{task.name}, {len(few.test):,} rows", "bart-large-mnli", right, "right")


def speed(report: Report, arguments: argparse.Namespace) -> None:
    """On the first task. transformers runs the first size only, at each of two batch sizes."""
    from benchmarks.routing_peers import Embeddings, Entailment, SameModel

    task = next(tasks(arguments))
    texts, few, questions = task.texts[:SPEED_ROWS], task.texts[:16], {"answer": task.question}
    first, *others = (jevstyle.load(repository(size), dtype="int8") for size in arguments.sizes)
    jobs = (engine_of(first).prepare(text, [task.question]) for text in texts)
    same = SameModel(first.name, [job.renderings[0].prompts[0] for job in jobs])
    bart, minilm = Entailment(), Embeddings()

    def name_of(model: DecisionModel) -> str:
        return f"{OURS} int8, {model.name.split('-')[1]}"

    contestants: dict[str, tuple[list[str], Callable[[], object]]] = {
        name_of(first): (texts, partial(first.decide_batch, texts, questions)),
        "transformers, batches of 16": (texts, partial(same.hidden, 16)),
        "transformers, batches of 48": (texts, partial(same.hidden, 48)),
        **{
            name_of(m): (texts[:64], partial(m.decide_batch, texts[:64], questions)) for m in others
        },
        "bart-large-mnli": (few, partial(bart.choose, few, task.question.names)),
        "MiniLM": (texts, partial(minilm.embed, texts)),
    }
    for model in (first, *others):  # the question and its probes, which a table reads once
        model.decide("", task.question)
    seconds = race({name: run for name, (_, run) in contestants.items()}, rounds=2, warm_up=False)
    rates = {name: len(rows) / seconds[name] for name, (rows, _) in contestants.items()}
    for name, rate in rates.items():
        report.figure(task.name, name, rate, "rows/s")
    best = max(rate for name, rate in rates.items() if name.startswith("transformers"))
    report.target(task.name, "against transformers", rates[name_of(first)] / best, at_least=3)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_data_flags(parser)
    parser.add_argument("--sizes", nargs="+", default=["360M", "1.7B"], help="of SmolLM2")
    parser.add_argument("--draws", type=int, default=3, help="sets of labels to average over")
    run_sections("routing", {"accuracy": accuracy, "peers": peers, "speed": speed}, parser)


if __name__ == "__main__":
    main()
