"""Whether the error budget holds, and the coverage that it costs.

    python -m benchmarks.learning_budget simulated
    python -m benchmarks.learning_budget real --model NAME --clinc150 CSV --banking77 TRAIN TEST

The mathematics of `calibrate` and `fit` runs on many draws of labelled rows, and each threshold's
true error is counted on the future rows. A real model reads each row once.
"""

import argparse
from collections.abc import Iterable, Iterator

import attrs
import numpy as np
from scipy.special import softmax

from _pinrun.stats.metrics import coverage_at
from benchmarks import learning_tasks as tasks
from benchmarks import learning_worlds as worlds
from jevstyle._pure.calibration.learning import HEAD_SHARE, TEMPERATURE_SHARE, Learned, learn
from jevstyle._pure.calibration.sampling import Sample
from jevstyle._pure.calibration.thresholds import Certificate, RiskBound, miss_penalty

HEADER = "rows | method | certified | broken | true error | true miss | coverage | in hindsight"


@attrs.frozen
class Outcome:
    """One draw, on the future rows. A refusal accepts nothing, and so breaks nothing."""

    certified: bool
    broken: bool
    error: float
    miss: float
    coverage: float
    best_coverage: float


def bound_for(
    sample: Sample, max_error: float, max_miss: dict[int, float] | None = None
) -> RiskBound:
    share = TEMPERATURE_SHARE if sample.hidden is None else HEAD_SHARE
    names = list(map(str, range(sample.scores.shape[1])))
    return RiskBound(max_error, 0.95, share, max_miss or {}, names)


def outcome(learned: Learned, future: Sample, bound: RiskBound) -> Outcome:
    assert bound.max_error is not None
    scores = learned.correction.apply(future.scores[:, None], future.hidden)[:, 0]
    probabilities = softmax(scores / learned.correction.temperature, axis=1)
    wrong, top = scores.argmax(axis=1) != future.labels, probabilities.max(axis=1)
    best = coverage_at(~wrong, top, bound.max_error)
    if not isinstance(learned.outcome, Certificate):
        return Outcome(False, False, np.nan, np.nan, 0.0, best)
    accepted = top / miss_penalty(probabilities, learned.miss_weights) >= learned.outcome.threshold
    error = float(wrong[accepted].mean())
    misses = {x: float((accepted & wrong)[future.labels == x].mean()) for x in bound.max_miss}
    broken = error > bound.max_error or any(misses[x] > bound.max_miss[x] for x in misses)
    return Outcome(True, broken, error, max(misses.values(), default=np.nan), accepted.mean(), best)


def show(name: str, method: str, outcomes: Iterable[Outcome]) -> None:
    """The rates are means over the certified draws, and the coverages over all."""
    table = np.array(list(map(attrs.astuple, outcomes)), np.float64)
    counts = (f"{int(column.sum())} of {len(table)}" for column in table.T[:2])
    known = (column[~np.isnan(column)] for column in table.T[2:])
    means = (f"{column.mean():.3f}" if len(column) else "-" for column in known)
    print(name, method, *counts, *means, sep=" | ", flush=True)


def as_independent(sample: Sample) -> Sample:
    own = np.arange(len(sample.labels))
    return attrs.evolve(sample, texts=own, groups=own)


def without_repeats(sample: Sample) -> Sample:
    return sample.take(np.unique(sample.texts, return_index=True)[1])


def simulated(arguments: argparse.Namespace) -> None:
    """At a budget of 5%, beside the simpler method that each world defeats."""
    seeds = range(arguments.draws or 200)
    rivals = {
        worlds.independent: None,
        worlds.just_over: None,
        worlds.repeats: without_repeats,
        worlds.copies: as_independent,
        worlds.groups: as_independent,
        worlds.few_groups: as_independent,
    }

    def draws(
        world: worlds.World,
        seen_as: object = None,
        *,
        max_miss: dict[int, float] | None = None,
        asked: bool = True,
    ) -> Iterator[Outcome]:
        for seed in seeds:
            sample, future = world(np.random.default_rng([seed, 1]))
            bound = bound_for(sample, 0.05, max_miss)
            given = seen_as(sample) if callable(seen_as) else sample
            yield outcome(
                learn(given, bound if asked else bound_for(sample, 0.05), seed), future, bound
            )

    for world, rival in rivals.items():
        show(world.__name__, "calibrate", draws(world))
        if rival:
            show(world.__name__, rival.__name__, draws(world, rival))
    show("rare_option", "max_miss 0.05", draws(worlds.rare_option, max_miss={1: 0.05}))
    show(
        "rare_option", "max_error alone", draws(worlds.rare_option, max_miss={1: 0.05}, asked=False)
    )

    alone, pooled = [], []
    for seed in seeds:
        questions = worlds.five_questions(np.random.default_rng([seed, 1]))
        bound = bound_for(questions[0][0], 0.05)
        scores, labels, groups = (
            np.concatenate([getattr(sample, field) for sample, _ in questions])
            for field in ("scores", "labels", "groups")
        )
        shared = learn(Sample(scores, None, labels, groups, groups, 1.0), bound, seed)
        alone += [
            outcome(learn(sample, bound, seed), future, bound) for sample, future in questions
        ]
        pooled += [outcome(shared, future, bound) for _, future in questions]
    show("five_questions", "calibrate", alone)
    show("five_questions", "pooled", pooled)


def real(arguments: argparse.Namespace) -> None:
    """Some of the rows are drawn to be labelled, and the others are the future."""
    for name, rows in tasks.real_samples(arguments):
        rarest = int(np.bincount(rows.labels).argmin())
        for method, max_error, max_miss in (
            ("calibrate", 0.2, None),
            ("fit", 0.1, None),
            ("fit", 0.05, None),
            ("fit", 0.1, {rarest: 0.15}),
        ):
            if max_miss and rows.scores.shape[1] > 10:
                continue
            outcomes = []
            for seed in range(arguments.draws or 20):
                order = np.random.default_rng([seed, 1]).permutation(len(rows.labels))
                sample, future = (
                    rows.take(order[: arguments.labels]),
                    rows.take(order[arguments.labels :]),
                )
                sample = sample if method == "fit" else attrs.evolve(sample, hidden=None)
                bound = bound_for(sample, max_error, max_miss)
                outcomes.append(outcome(learn(sample, bound, seed), future, bound))
            show(name, f"{method} {max_error}" + " and max_miss 0.15" * bool(max_miss), outcomes)


def main() -> None:
    studies = {study.__name__: study for study in (simulated, real)}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("study", choices=studies)
    parser.add_argument("--labels", type=int, default=1000, help="of each draw of real rows")
    tasks.add_arguments(parser)
    arguments = parser.parse_args()
    print(HEADER)
    studies[arguments.study](arguments)


if __name__ == "__main__":
    main()
