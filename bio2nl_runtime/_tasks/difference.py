"""By how much one mix, model or baseline beats another on the same pairs."""

import math
import statistics
from collections.abc import Iterable, Mapping, Sequence
from typing import Literal, NoReturn

import attrs
import numpy as np
from numpy.typing import ArrayLike

from _pinrun.checks import require_text, short_repr, suggestion, warn
from _pinrun.errors import InputError, InputTypeError
from _pinrun.stats import metrics
from _pinrun.stats.metrics import Estimate, Floats
from _pinrun.strict_json import Json
from bio2nl_runtime._pure.model_ids import mix_and_seeds
from bio2nl_runtime._tasks.scores import TITLES, Metric, Sample, resampled


@attrs.frozen
class Difference(Estimate):
    """What `Evaluation.difference` found: `first` minus `second`.

    `value` is the difference. `low` and `high` bound it for other pairs of the same kind, and for
    models that are trained anew with other values of the seeds that vary.

    Attributes:
        first: A mix, a model or a baseline.
        second: Another.
        metric: `auroc`, `accuracy`, `balanced_accuracy` or `mcc`.
        by_seed: The difference at each seed that varies, if both sides have the same ones.
        over_seeds: That interval again, or `None` if no seed varies.
        over_pairs: The narrower interval for these very models, on other pairs.
        varied: Which seeds vary: those of `pretraining`, or else those of `fine-tuning`.
    """

    first: str
    second: str
    metric: Metric
    by_seed: Mapping[int, float]
    over_seeds: Estimate | None
    over_pairs: Estimate = attrs.field(
        default=attrs.Factory(lambda own: Estimate(own.value, own.low, own.high), takes_self=True),
        kw_only=True,
    )
    varied: Literal["pretraining", "fine-tuning"] | None = attrs.field(kw_only=True)

    @varied.default
    def _as_in_older_pickles(self) -> Literal["pretraining"] | None:
        return "pretraining" if self.over_seeds else None

    def __bool__(self) -> NoReturn:
        raise InputTypeError("a difference is neither true nor false; compare .low or .high with 0")

    @property
    def sd(self) -> float | None:
        """The standard deviation of `by_seed`, if there are two seeds or more."""
        return statistics.stdev(self.by_seed.values()) if len(self.by_seed) > 1 else None

    def __str__(self) -> str:
        text = f"{self.first} - {self.second}, {TITLES[self.metric]}: {self.value:+.3f}"
        alone = f"[{self.over_pairs.low:+.3f}, {self.over_pairs.high:+.3f}] over pairs alone"
        if (wider := self.over_seeds) is None:
            return f"{text} {alone}, since no seed varies"
        seeds = f"{self.varied} seeds"
        if self.sd is not None:
            seeds = f"{len(self.by_seed)} {seeds} (SD {self.sd:.3f})"
        return f"{text} [{wider.low:+.3f}, {wider.high:+.3f}] over pairs and {seeds}; {alone}"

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


def match_seeds(names: Iterable[str], first: str, second: str) -> list[dict[int, list[str]]]:
    """For either side, its models by the pretraining seeds that both have. Empty for no mix."""
    names = list(names)
    mixes = by_seed(names)
    for side in (require_text("first", first), require_text("second", second)):
        if side in names and side in mixes:
            raise InputError(f"{side} is both a model and a mix; rename the model")
        if side not in names and side not in mixes:
            advice = suggestion(side, [*mixes, *names])
            raise InputError(f"there is no mix or model {short_repr(side)}; {advice}")
    had = [set(mixes[side]) for side in (first, second) if side in mixes]
    common = sorted(set.intersection(*had)) if had else []
    if had and not common:
        raise InputError(f"{first} and {second} have no pretraining seed in common")
    if odd := sorted(set[int]().union(*had).difference(common)):
        warn(f"only one of {first} and {second} has the pretraining seeds {odd}; they are left out")
    return [
        {seed: mixes[side][seed] for seed in common if side in mixes} for side in (first, second)
    ]


def difference(
    sample: Sample, first: str, second: str, metric: Metric, confidence: float
) -> Difference:
    matched = match_seeds(sample["answers"], first, second)
    is_tuning = max(map(len, matched)) == 1 and any(len(t) > 1 for m in matched for t in m.values())
    mixes = list(map(_by_fine_tuning_seed, matched)) if is_tuning else matched
    sides = [
        list(mix.values()) or [[name]] for mix, name in zip(mixes, (first, second), strict=True)
    ]

    names = [name for side in sides for models in side for name in models]
    measured = resampled(sample, names, with_auroc=metric == "auroc")
    # For either side: a row for each seed, and a column for the sample and for each resample.
    a, b = (_means(side, {name: one[metric] for name, one in measured.items()}) for side in sides)
    gaps = a.mean(0) - b.mean(0)
    pairs = metrics.percentile_interval(gaps[0], gaps[1:], confidence)
    if metric == "accuracy":
        right = {name: sample["answers"][name][1] == sample["labels"] for name in measured}
        ours, theirs = (_means(side, right).mean(0) for side in sides)
        pairs = metrics.bounded_difference(pairs, ours - theirs, sample["groups"], confidence)

    # A seed fixes the head's start and the order of the data, so equal seeds are compared in pairs.
    is_paired = not all(mixes) or mixes[0].keys() == mixes[1].keys()
    paired = (
        dict(zip(mixes[0] or mixes[1], (a - b)[:, 0].tolist(), strict=False)) if is_paired else {}
    )
    if max(len(a), len(b)) < 2:
        return Difference(pairs.value, pairs.low, pairs.high, first, second, metric, paired, None)
    if is_paired:
        margin = metrics.margin_of_mean(list(paired.values()), confidence)
    else:
        margin = metrics.margin_of_difference(a[:, 0], b[:, 0], confidence)
    # Independent errors add in quadrature. A bootstrap over a few seeds would be far too narrow.
    most = 2.0 if metric == "mcc" else 1.0
    low = max(pairs.value - math.hypot(margin, pairs.value - pairs.low), -most)
    high = min(pairs.value + math.hypot(margin, pairs.high - pairs.value), most)
    return Difference(
        *(pairs.value, low, high, first, second, metric, paired),
        over_seeds=Estimate(pairs.value, low, high),
        over_pairs=pairs,
        varied="fine-tuning" if is_tuning else "pretraining",
    )


def _by_fine_tuning_seed(mix: Mapping[int, list[str]]) -> dict[int, list[str]]:
    tuned: dict[int, list[str]] = {}
    for name in (name for models in mix.values() for name in models):
        if found := mix_and_seeds(name):
            tuned.setdefault(found[2], []).append(name)
    return dict(sorted(tuned.items()))


def _means(seeds: Sequence[list[str]], values: Mapping[str, ArrayLike]) -> Floats:
    return np.array([np.mean(np.array([values[name] for name in models]), 0) for models in seeds])
