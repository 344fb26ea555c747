"""Whether classifiers beat chance, and plain sequence overlap, on labelled pairs."""

import re
import statistics
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from functools import partial

import attrs
import numpy as np
from numpy.typing import ArrayLike

from _pinrun.checks import StrPath, brief, require_text
from _pinrun.errors import InputError, InputTypeError
from _pinrun.stats import metrics
from _pinrun.stats.metrics import Estimate, Floats, Integers
from _pinrun.stats.plots import figure
from _pinrun.strict_json import Json
from bio2nl_runtime._pure.pairs import Pair, as_pair, each
from bio2nl_runtime._tasks.baselines import cross_fitted_predictions, majority_predictions, overlaps

# A bootstrap over fewer groups than this gives intervals that are far too narrow.
_FEWEST_GROUPS = 20
_CLASSIFIER_ID = re.compile(r"(.*)-pt(\d+)-ft\d+")
_METRICS = ("accuracy", "balanced_accuracy", "auroc")


@attrs.frozen
class Scores:
    """How well one model or baseline did, each figure with its bootstrap interval.

    Attributes:
        accuracy: The share of right labels.
        balanced_accuracy: The mean of the two labels' recalls; 0.5 is chance.
        auroc: The area under the ROC curve; 0.5 is chance.
        confusion: Counts of pairs, as `confusion[true label][predicted label]`.
    """

    accuracy: Estimate
    balanced_accuracy: Estimate
    auroc: Estimate
    confusion: tuple[tuple[Estimate, ...], ...]
    _roc: tuple[Floats, Floats] = attrs.field(repr=False, eq=False, alias="_roc")

    def to_dict(self) -> dict[str, Json]:
        """The four figures, ready for JSON."""
        confusion = [[cell.to_dict() for cell in row] for row in self.confusion]
        return {name: getattr(self, name).to_dict() for name in _METRICS} | {"confusion": confusion}


@attrs.frozen
class MixSummary:
    """The classifiers of one pretraining mix, over its pretraining seeds.

    Classifiers tuned from one language model are not independent, so they are averaged first.

    Attributes:
        seeds: How many pretraining seeds there are.
        mean: `accuracy`, `balanced_accuracy` and `auroc`, averaged over those seeds.
        sd: Their sample standard deviations, or `None` for a single seed.
    """

    seeds: int
    mean: Mapping[str, float]
    sd: Mapping[str, float] | None

    def to_dict(self) -> dict[str, Json]:
        """The fields, ready for JSON."""
        return attrs.asdict(self)


@attrs.frozen
class Evaluation:
    """What `evaluate` found. Printed, it is a table.

    Attributes:
        pairs: How many pairs there were.
        confidence: The level of the intervals.
        models: Each model's scores, by id.
        baselines: The scores of `majority class` and `3-mer overlap`.
        mixes: A summary of the models whose ids have the form `MIX-ptN-ftN`, by mix.
    """

    pairs: int
    confidence: float
    models: Mapping[str, Scores]
    baselines: Mapping[str, Scores]
    mixes: Mapping[str, MixSummary]

    def __str__(self) -> str:
        title = f"{self.pairs:,} pairs, {self.confidence * 100:g}% intervals"
        rows = [[title, "accuracy", "balanced accuracy", "AUROC", "TN FP FN TP"]]
        for name, scores in [*self.models.items(), *self.baselines.items()]:
            counts = " ".join(f"{cell.value:.0f}" for row in scores.confusion for cell in row)
            rows.append([name, *(str(getattr(scores, metric)) for metric in _METRICS), counts])
        for name, mix in self.mixes.items():
            cells = [
                f"{mix.mean[metric]:.3f}" + (f" (SD {mix.sd[metric]:.3f})" if mix.sd else "")
                for metric in _METRICS
            ]
            rows.append([f"{name}, {mix.seeds} seed{'s' * (mix.seeds > 1)}", *cells, ""])
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)

    def to_dict(self) -> dict[str, Json]:
        """All of it, ready for JSON."""
        return {
            "format": "bio2nl-evaluation",
            "version": 1,
            "pairs": self.pairs,
            "confidence": self.confidence,
            "models": {name: scores.to_dict() for name, scores in self.models.items()},
            "baselines": {name: scores.to_dict() for name, scores in self.baselines.items()},
            "mixes": {name: mix.to_dict() for name, mix in self.mixes.items()},
        }

    def plot(self, path: StrPath) -> None:
        """Draw the ROC curves, a colour for each mix, to a PNG, SVG or PDF (`plot` extra)."""
        groups = defaultdict[str, list[Scores]](list)
        for name, scores in self.models.items():
            groups[found[1] if (found := _CLASSIFIER_ID.fullmatch(name)) else name].append(scores)
        with figure(path) as (panel,):
            for colour, (name, members) in enumerate(groups.items()):
                auroc = (
                    self.mixes[name].mean["auroc"] if name in self.mixes else members[0].auroc.value
                )
                lines = [panel.plot(*one._roc, color=f"C{colour}", lw=1.2)[0] for one in members]
                lines[0].set_label(f"{name}: {auroc:.3f}")
            for (name, scores), style in zip(self.baselines.items(), ("k:", "k--"), strict=True):
                panel.plot(*scores._roc, style, lw=1.2, label=f"{name}: {scores.auroc.value:.3f}")
            panel.set(xlabel="false positive rate", ylabel="true positive rate", aspect="equal")
            panel.set_title(f"ROC on {self.pairs:,} pairs")
            panel.legend(title="AUROC", loc="lower right", frameon=False)


def evaluate(
    pairs: Iterable[Pair],
    margins: Mapping[str, ArrayLike],
    *,
    confidence: float = 0.95,
    seed: int = 0,
) -> Evaluation:
    """Score models against the pairs' labels, beside the majority class and 3-mer overlap.

    Pairs that share their first text are resampled together, if there are at least 20 such texts.

    Args:
        pairs: Pairs with labels, of both kinds.
        margins: For each model's name, a score for each pair; above 0 predicts label 1.
        confidence: The level of the bootstrap intervals.
        seed: The seed of the resampling.

    Examples:
        >>> from bio2nl_runtime import Pair, evaluate
        >>> pairs = [Pair("MKVLA", "MKVLG", label=1), Pair("MKVLA", "MGDEW", label=0)] * 5
        >>> report = evaluate(pairs, {"mine": [2.0, -1.0] * 4 + [0.5, 1.0]})
        >>> report.models["mine"].accuracy.value, report.baselines["3-mer overlap"].auroc.value
        (0.9, 1.0)
    """
    checked = [as_pair(name, value) for name, value in each("pairs", pairs)]
    labels = labels_of(checked)
    if not isinstance(margins, Mapping):
        raise InputTypeError(
            f"margins must map each model's name to an array, not {brief(margins)}"
        )
    arrays = {name: _margin_array(name, values, len(labels)) for name, values in margins.items()}
    firsts: dict[str, int] = {}
    groups = [firsts.setdefault(pair.sentence1, len(firsts)) for pair in checked]
    drawn_together = groups if len(firsts) >= _FEWEST_GROUPS else range(len(labels))
    score = partial(_scores, labels, groups=drawn_together, confidence=confidence, seed=seed)
    models = {name: score(array, (array > 0).astype(np.int64)) for name, array in arrays.items()}
    shared = overlaps(checked)
    baselines = {
        "majority class": score(np.zeros(len(labels)), majority_predictions(labels)),
        "3-mer overlap": score(shared, cross_fitted_predictions(shared, labels)),
    }
    return Evaluation(len(labels), confidence, models, baselines, _summarize(models))


def labels_of(pairs: list[Pair]) -> Integers:
    labels = [pair.label for pair in pairs]
    if None in labels:
        raise InputError(f"pairs[{labels.index(None)}] has no label, and an evaluation needs one")
    if missing := {0, 1}.difference(labels):
        raise InputError(f"an evaluation needs both labels, but no pair has label {min(missing)}")
    return np.array(labels, np.int64)


def _margin_array(name: str, values: ArrayLike, count: int) -> Floats:
    require_text("a model's name", name)
    problem = InputError(f"margins[{name!r}] must be {count:,} finite numbers, one for each pair")
    try:
        array = np.asarray(values)
    except ValueError:
        raise problem from None
    if array.shape != (count,) or array.dtype.kind not in "iuf" or not np.isfinite(array).all():
        raise problem
    return array.astype(np.float64)


def _scores(
    labels: Integers,
    ranking: Floats,
    predicted: Integers,
    *,
    groups: ArrayLike,
    confidence: float,
    seed: int,
) -> Scores:
    def estimate(statistic: Callable[[Integers], float]) -> Estimate:
        found = metrics.bootstrap(statistic, groups, confidence=confidence, seed=seed)
        assert found is not None, "both labels occur"
        return found

    def count(truth: int, answer: int) -> Estimate:
        hits = (labels == truth) & (predicted == answer)
        return estimate(lambda drawn: float(np.count_nonzero(hits[drawn])))

    return Scores(
        accuracy=metrics.share(labels == predicted, groups, confidence=confidence, seed=seed),
        balanced_accuracy=estimate(lambda i: metrics.balanced_accuracy(labels[i], predicted[i])),
        auroc=estimate(lambda i: metrics.auroc(labels[i], ranking[i])),
        confusion=tuple(tuple(count(truth, answer) for answer in (0, 1)) for truth in (0, 1)),
        _roc=metrics.roc_curve(labels, ranking),
    )


def _summarize(models: Mapping[str, Scores]) -> dict[str, MixSummary]:
    mixes: dict[str, dict[str, list[Scores]]] = defaultdict(lambda: defaultdict(list))
    for name, scores in models.items():
        if found := _CLASSIFIER_ID.fullmatch(name):
            mixes[found[1]][found[2]].append(scores)
    return {mix: _over_seeds(list(seeds.values())) for mix, seeds in mixes.items()}


def _over_seeds(seeds: list[list[Scores]]) -> MixSummary:
    values = {
        metric: [statistics.fmean(getattr(one, metric).value for one in tuned) for tuned in seeds]
        for metric in _METRICS
    }
    mean = {metric: statistics.fmean(values[metric]) for metric in _METRICS}
    if len(seeds) == 1:
        return MixSummary(1, mean, None)
    return MixSummary(len(seeds), mean, {m: statistics.stdev(values[m]) for m in _METRICS})
