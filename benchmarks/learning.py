"""What `fit` gains from how many labels, and whether it harms.

    python -m benchmarks.learning curve --banking77 test.csv --general smol.npz --plot learning.png
    python -m benchmarks.learning harm

Each model reads its texts once, and the mathematics of `fit` is repeated on draws from them.
"""

import argparse
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from _pinrun.stats.metrics import Floats
from _pinrun.stats.plots import figure
from benchmarks import learning_tasks as tasks
from benchmarks.learning_tasks import Groups, Task
from jevstyle._pure.calibration.sampling import Sample
from jevstyle._pure.calibration.selection import Selection

SIZES = (25, 50, 100, 200, 400, 600)
TEAMS = ("billing", "shipping", "technical", "account", "returns", "sales")
DESKS: Groups = {
    "north": ("billing", "technical"),
    "south": ("shipping", "account"),
    "west": ("returns", "sales"),
}


def merged(**into: str) -> Task:
    """The tickets, with some teams' work given to others."""
    kept = [team for team in TEAMS if team not in into]
    groups = {team: tuple(each for each in TEAMS if into.get(each, each) == team) for team in kept}
    return tasks.tickets("Which team?", groups)


def sample_of(task: Task, scores: Floats, hidden: NDArray[np.float32]) -> Sample:
    labels = np.array([task.question.names.index(label) for label in task.labels])
    return Sample(scores, hidden, labels, np.arange(len(labels)), np.arange(len(labels)), 1.0)


def on_demo(task: Task) -> Sample:
    return sample_of(task, *tasks.demo_features(task))


def accuracy(scores: Floats, sample: Sample) -> float:
    return float(np.mean(scores.argmax(axis=1) == sample.labels))


def fitted_accuracy(selection: Selection, test: Sample) -> float:
    return accuracy(selection.correction().apply(test.scores[:, None], test.hidden)[:, 0], test)


def plain_accuracy(train: Sample, test: Sample) -> float:
    """The outside reference: scikit-learn's logistic regression on all options' hidden states."""
    from sklearn.linear_model import LogisticRegression
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler

    assert train.hidden is not None and test.hidden is not None
    head = make_pipeline(StandardScaler(), LogisticRegression(max_iter=2000))
    head.fit(train.hidden.reshape(len(train.labels), -1), train.labels)
    return float(head.score(test.hidden.reshape(len(test.labels), -1), test.labels))


def curve_samples(arguments: argparse.Namespace) -> Iterator[tuple[str, Sample]]:
    yield "demo: three new desks", on_demo(tasks.tickets("Which desk?", DESKS))
    yield "demo: one team merged", on_demo(merged(returns="shipping"))
    yield "demo: two teams merged", on_demo(merged(returns="shipping", sales="billing"))
    if arguments.banking77:
        teams = tasks.banking(arguments.banking77, tasks.BANKING_TEAMS)
        topics = tasks.banking(arguments.banking77, tasks.BANKING_TOPICS)
        yield "demo: BANKING77 by team", on_demo(teams)
        yield "demo: BANKING77 by topic", on_demo(topics)
        if arguments.general:
            if not arguments.general.exists():
                scores, hidden = tasks.general_features(topics)
                np.savez(arguments.general, scores=scores, hidden=hidden)
            kept = np.load(arguments.general)
            yield "SmolLM2: BANKING77 by topic", sample_of(topics, kept["scores"], kept["hidden"])


def curve(arguments: argparse.Namespace) -> None:
    """Accuracy on the rows that are left after the largest size, averaged over the draws."""
    print("task | test rows | 0 |", " | ".join(map(str, SIZES)), "| scikit-learn")
    lines = {}
    for name, sample in curve_samples(arguments):
        draws = []
        for seed in range(arguments.draws or 3):
            order = np.random.default_rng(seed).permutation(len(sample.labels))
            trains, test = [sample.take(order[:n]) for n in SIZES], sample.take(order[SIZES[-1] :])
            fitted = [fitted_accuracy(Selection(train, seed), test) for train in trains]
            draws.append([accuracy(test.scores, test), *fitted, plain_accuracy(trains[-1], test)])
        lines[name] = np.mean(draws, axis=0)
        print(name, len(test.labels), *(f"{x:.3f}" for x in lines[name]), sep=" | ", flush=True)
    if arguments.plot:
        with figure(arguments.plot) as (panel,):
            for name, line in lines.items():
                panel.plot([0, *SIZES], line[:-1], marker="o", ms=4, label=name)
            panel.set(title="What fit learns", xlabel="labels", ylabel="accuracy on other rows")
            panel.set(ylim=(0, 1), xticks=range(0, SIZES[-1] + 1, 100))
            panel.legend(frameon=False, loc="lower right", fontsize=8)


def harm(arguments: argparse.Namespace) -> None:
    """On a question that the demo already knows, with a share of the labels drawn at random."""
    sample = on_demo(merged())
    generator = np.random.default_rng(0)
    print("labels | random share | mean change | worst change | forms")
    for size, noise in ((25, 0), (100, 0), (25, 0.3), (100, 0.3), (400, 0.3)):
        changes, forms = [], Counter[str]()
        for seed in range(arguments.draws or 30):
            order = generator.permutation(len(sample.labels))
            train, test = sample.take(order[:size]), sample.take(order[size:])
            spoilt = generator.random(size) < noise
            train.labels[spoilt] = generator.integers(len(TEAMS), size=spoilt.sum())
            selection = Selection(train, seed)
            changes.append(fitted_accuracy(selection, test) - accuracy(test.scores, test))
            forms[selection.form] += 1
        found = f"{np.mean(changes):+.3f}", f"{min(changes):+.3f}", dict(forms)
        print(size, noise, *found, sep=" | ", flush=True)


def main() -> None:
    studies = {study.__name__: study for study in (curve, harm)}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    add = parser.add_argument
    add("study", choices=studies)
    add("--draws", type=int, help="how often each figure is repeated")
    add("--banking77", type=Path, metavar="CSV", help="BANKING77's test.csv")
    add("--general", type=Path, metavar="NPZ", help="SmolLM2's features; computed if absent")
    add("--plot", metavar="FILE", help="draw the curve")
    arguments = parser.parse_args()
    studies[arguments.study](arguments)


if __name__ == "__main__":
    main()
