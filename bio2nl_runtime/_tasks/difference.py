"""By how much one mix, model or baseline beats another on the same pairs."""

import math
import statistics
from collections.abc import Iterable, Mapping
from functools import partial
from typing import TypedDict

import attrs
import numpy as np

from _pinrun.checks import require_text, short_repr, suggestion, warn
from _pinrun.errors import InputError
from _pinrun.stats import metrics
from _pinrun.stats.metrics import Estimate, Floats, Integers
from _pinrun.strict_json import Json
from bio2nl_runtime._pure.catalog import mix_and_seeds

_TITLES = {"accuracy": "accuracy", "balanced_accuracy": "balanced accuracy", "auroc": "AUROC"}


class Sample(TypedDict):
    """What an evaluation was computed from. Each answer is a ranking and the predicted labels."""

    labels: Integers
    groups: Integers
    seed: int
    answers: dict[str, tuple[Floats, Integers]]


@attrs.frozen
class Difference(Estimate):
    """What `Evaluation.difference` found: `first` minus `second`.

    `value` is the difference. `low` and `high` bound it for these very models on other pairs of
    the same kind; both sides are measured on the same resamples, so what they share cancels.

    Attributes:
        first: A mix, a model or a baseline.
        second: Another.
        metric: `auroc`, `accuracy` or `balanced_accuracy`.
        by_seed: The difference within each pretraining seed. Empty if neither side is a mix.
        over_seeds: The same value, with an interval that also holds for models pretrained anew.
            It needs two seeds, and with few it is wide.
    """

    first: str
    second: str
    metric: str
    by_seed: Mapping[int, float]
    over_seeds: Estimate | None

    @property
    def sd(self) -> float | None:
        """The standard deviation of `by_seed`, if there are two seeds or more."""
        return statistics.stdev(self.by_seed.values()) if len(self.by_seed) > 1 else None

    def __str__(self) -> str:
        text = (
            f"{self.first} - {self.second}, {_TITLES[self.metric]}: "
            f"{self.value:+.3f} [{self.low:+.3f}, {self.high:+.3f}] over pairs"
        )
        if (wider := self.over_seeds) is None:
            return text
        seeds = f"{len(self.by_seed)} seeds (SD {self.sd:.3f})"
        return f"{text}, [{wider.low:+.3f}, {wider.high:+.3f}] over pairs and {seeds}"

    def to_dict(self) -> dict[str, Json]:
        """The fields and `sd`, ready for JSON."""
        by_seed = {str(seed): value for seed, value in self.by_seed.items()}
        return attrs.asdict(self) | {"by_seed": by_seed, "sd": self.sd}


def by_seed(names: Iterable[str]) -> dict[str, dict[int, list[str]]]:
    """For each mix, the ids of its classifiers by their pretraining seed."""
    mixes: dict[str, dict[int, list[str]]] = {}
    for name in names:
        if found := mix_and_seeds(name):
            mixes.setdefault(found[0], {}).setdefault(found[1], []).append(name)
    return mixes


def match_seeds(
    names: Iterable[str], first: str, second: str
) -> dict[int | None, tuple[list[str], list[str]]]:
    """For each pretraining seed, the models on either side. A lone model meets every seed."""
    names = list(names)
    mixes = {mix: seeds for mix, seeds in by_seed(names).items() if mix not in names}
    for side in (require_text("first", first), require_text("second", second)):
        if side not in names and side not in mixes:
            known = [*mixes, *names]
            raise InputError(
                f"there is no mix or model {short_repr(side)}; {suggestion(side, known)}"
            )
    had = [set(mixes[side]) for side in (first, second) if side in mixes]
    if not had:
        return {None: ([first], [second])}
    if not (common := sorted(set.intersection(*had))):
        raise InputError(f"{first} and {second} have no pretraining seed in common")
    if odd := sorted(set.union(*had).difference(common)):
        warn(f"only one of {first} and {second} has the pretraining seeds {odd}; they are left out")

    def models(side: str, seed: int) -> list[str]:
        return mixes[side][seed] if side in mixes else [side]

    return {seed: (models(first, seed), models(second, seed)) for seed in common}


def difference(
    sample: Sample, first: str, second: str, metric: str, confidence: float
) -> Difference:
    labels, answers = sample["labels"], sample["answers"]
    matched = match_seeds(answers, first, second)
    sides = [[models[side] for models in matched.values()] for side in (0, 1)]

    def measure(name: str, drawn: Integers) -> float:
        ranking, predicted = answers[name]
        if metric == "auroc":
            return metrics.auroc(labels[drawn], ranking[drawn])
        if metric == "balanced_accuracy":
            return metrics.balanced_accuracy(labels[drawn], predicted[drawn])
        return float(np.mean(labels[drawn] == predicted[drawn]))

    def mean(seeds: list[list[str]], drawn: Integers) -> float:
        return statistics.fmean(
            statistics.fmean(measure(name, drawn) for name in tuned) for tuned in seeds
        )

    def hits(seeds: list[list[str]]) -> Floats:
        shares = [np.mean([answers[name][1] == labels for name in tuned], 0) for tuned in seeds]
        return np.asarray(np.mean(shares, 0), np.float64)

    groups, seed = sample["groups"], sample["seed"]
    found: Estimate | None
    if metric == "accuracy":
        a, b = map(hits, sides)
        found = metrics.share_difference(a, b, groups, confidence=confidence, seed=seed)
    else:
        one, other = (partial(mean, side) for side in sides)
        found = metrics.difference(one, other, groups, confidence=confidence, seed=seed)
    assert found is not None, "both labels occur"
    everything = np.arange(len(labels))
    gaps = {
        pt_seed: mean([ours], everything) - mean([theirs], everything)
        for pt_seed, (ours, theirs) in matched.items()
        if pt_seed is not None
    }
    wider = widened(found, list(gaps.values()), confidence)
    return Difference(found.value, found.low, found.high, first, second, metric, gaps, wider)


def widened(found: Estimate, gaps: list[float], confidence: float) -> Estimate | None:
    """Add Student's interval over the seeds to that over the pairs, as independent errors add.

    A bootstrap over two or three seeds would be far too narrow.
    """
    if len(gaps) < 2:
        return None
    reach = student_t(confidence, len(gaps) - 1) * statistics.stdev(gaps) / math.sqrt(len(gaps))
    low = found.value - math.hypot(reach, found.value - found.low)
    high = found.value + math.hypot(reach, found.high - found.value)
    return Estimate(found.value, max(low, -1.0), min(high, 1.0))


def student_t(confidence: float, degrees: int) -> float:
    """The two-sided quantile. Over atan(t / sqrt(degrees)), the density is a cosine's power."""
    angles = np.linspace(0, np.pi / 2, 20_001)
    density = np.cos(angles) ** (degrees - 1)
    area = np.append(0, np.cumsum(density[1:] + density[:-1]))
    return math.sqrt(degrees) * math.tan(np.interp(confidence * area[-1], area, angles))
