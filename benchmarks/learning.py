"""What `fit` gains from how many labels, and whether it harms.

    python -m benchmarks.learning curve --model NAME --clinc150 CSV --banking77 TRAIN TEST
    python -m benchmarks.learning harm

The model reads its texts once, and the mathematics of `fit` is repeated on draws from them.
"""

import argparse
from collections import Counter

import numpy as np

from _pinrun.stats.metrics import Floats
from benchmarks import learning_tasks as tasks
from jevstyle._pure.calibration.sampling import Sample
from jevstyle._pure.calibration.selection import Selection

SIZES = (25, 50, 100, 200, 400, 1000)


def accuracy(scores: Floats, sample: Sample) -> float:
    return float(np.mean(scores.argmax(axis=1) == sample.labels))


def fitted_accuracy(selection: Selection, test: Sample) -> float:
    return accuracy(selection.correction().apply(test.scores[:, None], test.hidden)[:, 0], test)


def plain_accuracy(train: Sample, test: Sample) -> float:
    """The outside reference: scikit-learn's logistic regression on the same hidden states."""
    from sklearn.linear_model import LogisticRegression
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler

    assert train.hidden is not None and test.hidden is not None
    head = make_pipeline(StandardScaler(), LogisticRegression(max_iter=2000))
    head.fit(train.hidden.reshape(len(train.labels), -1), train.labels)
    return float(head.score(test.hidden.reshape(len(test.labels), -1), test.labels))


def curve(arguments: argparse.Namespace) -> None:
    """Accuracy on the rows that are left after the largest size, averaged over the draws."""
    print("task | head | 0 |", " | ".join(map(str, SIZES)))
    for name, sample in tasks.real_samples(arguments):
        ours, theirs = [], []
        for seed in range(arguments.draws or 5):
            order = np.random.default_rng(seed).permutation(len(sample.labels))
            trains, test = [sample.take(order[:n]) for n in SIZES], sample.take(order[SIZES[-1] :])
            own = accuracy(test.scores, test)
            ours.append([own, *(fitted_accuracy(Selection(x, seed), test) for x in trains)])
            theirs.append([own, *(plain_accuracy(train, test) for train in trains)])
        for head, draws in (("fit", ours), ("scikit-learn", theirs)):
            print(name, head, *(f"{x:.3f}" for x in np.mean(draws, axis=0)), sep=" | ", flush=True)


def harm(arguments: argparse.Namespace) -> None:
    """On a question that the demo already knows, with a share of the labels drawn at random."""
    sample = tasks.sample_of(tasks.tickets(), "demo")
    generator = np.random.default_rng(0)
    print("labels | random share | mean change | worst change | forms")
    for size, noise in ((25, 0), (100, 0), (25, 0.3), (100, 0.3), (400, 0.3)):
        changes, forms = [], Counter[str]()
        for seed in range(arguments.draws or 30):
            order = generator.permutation(len(sample.labels))
            train, test = sample.take(order[:size]), sample.take(order[size:])
            spoilt = generator.random(size) < noise
            train.labels[spoilt] = generator.integers(sample.scores.shape[1], size=spoilt.sum())
            selection = Selection(train, seed)
            changes.append(fitted_accuracy(selection, test) - accuracy(test.scores, test))
            forms[selection.form] += 1
        found = f"{np.mean(changes):+.3f}", f"{min(changes):+.3f}", dict(forms)
        print(size, noise, *found, sep=" | ", flush=True)


def main() -> None:
    studies = {study.__name__: study for study in (curve, harm)}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("study", choices=studies)
    tasks.add_arguments(parser)
    arguments = parser.parse_args()
    studies[arguments.study](arguments)


if __name__ == "__main__":
    main()
