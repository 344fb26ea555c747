"""Whether classifiers beat chance, and plain sequence overlap, on labelled pairs."""

import statistics
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from functools import partial
from typing import Literal

import attrs
import numpy as np
from numpy.typing import ArrayLike

from _pinrun.checks import StrPath, require_choice, require_list, require_text, short_repr, warn
from _pinrun.errors import InputError, InputTypeError
from _pinrun.rows.cells import is_missing
from _pinrun.rows.records import Frame
from _pinrun.stats import metrics
from _pinrun.stats.metrics import Estimate, Floats, Integers
from _pinrun.stats.plots import figure
from _pinrun.strict_json import Json
from bio2nl_runtime._files.pair_tables import examples_in
from bio2nl_runtime._pure.catalog import mix_and_seeds
from bio2nl_runtime._pure.pairs import Example, Pair, Text, texts_of
from bio2nl_runtime._tasks.baselines import cross_fitted_predictions, majority_predictions, overlaps
from bio2nl_runtime._tasks.difference import Difference, Sample, by_seed, difference

# A bootstrap over fewer groups than this gives intervals that are far too narrow.
_FEWEST_GROUPS = 20
# With fewer pairs, real margins may well all lie between 0 and 1.
_FEWEST_TO_SUSPECT = 20
BASELINES = _MAJORITY, _OVERLAP = "majority class", "3-mer overlap"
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
        fine_tuning_sd: The standard deviations between classifiers that were tuned from one
            language model, pooled. `None` where each language model has one classifier.
    """

    seeds: int
    mean: Mapping[str, float]
    sd: Mapping[str, float] | None
    fine_tuning_sd: Mapping[str, float] | None = None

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
        baselines: The scores of `majority class` and, for pairs, `3-mer overlap`.
        mixes: A summary of the models whose ids have the form `MIX-ptN-ftN`, by mix.
    """

    pairs: int
    confidence: float
    models: Mapping[str, Scores]
    baselines: Mapping[str, Scores]
    mixes: Mapping[str, MixSummary]
    _sample: Sample | None = attrs.field(default=None, repr=False, eq=False, alias="_sample")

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
            if spread := mix.fine_tuning_sd:
                cells = [f"      (SD {spread[metric]:.3f})" for metric in _METRICS]
                rows.append(["  over fine-tuning seeds", *cells, ""])
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)

    def difference(
        self,
        first: str,
        second: str,
        *,
        metric: Literal["accuracy", "balanced_accuracy", "auroc"] = "auroc",
    ) -> Difference:
        """By how much `first` beats `second`. Each is a mix, a model or a baseline.

        Two mixes are compared within each pretraining seed that both have.

        Examples:
            >>> from bio2nl_runtime import Study, evaluate
            >>> study = Study.from_pretrained("demo-*-pt0-ft0")
            >>> pairs = study.catalog.parent / "held_out.csv"
            >>> report = evaluate(pairs, study.margins(pairs))
            >>> report.difference("demo-EP", "demo-EE").low > 0
            True
        """
        if self._sample is None:
            raise InputError(
                "this evaluation was pickled by a release that did not keep its margins; "
                "evaluate them again"
            )
        chosen = require_choice("metric", metric, _METRICS)
        return difference(self._sample, first, second, chosen, self.confidence)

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
            groups[found[0] if (found := mix_and_seeds(name)) else name].append(scores)
        with figure(path) as (panel,):
            for colour, (name, members) in enumerate(groups.items()):
                auroc = (
                    self.mixes[name].mean["auroc"] if name in self.mixes else members[0].auroc.value
                )
                lines = [panel.plot(*one._roc, color=f"C{colour}", lw=1.2)[0] for one in members]
                lines[0].set_label(f"{name}: {auroc:.3f}")
            for (name, scores), style in zip(self.baselines.items(), ("k:", "k--"), strict=False):
                panel.plot(*scores._roc, style, lw=1.2, label=f"{name}: {scores.auroc.value:.3f}")
            panel.set(xlabel="false positive rate", ylabel="true positive rate", aspect="equal")
            panel.set_title(f"ROC on {self.pairs:,} pairs")
            panel.legend(title="AUROC", loc="lower right", frameon=False)


def evaluate(
    pairs: Iterable[Pair] | Iterable[Text] | Frame | StrPath,
    margins: Mapping[str, ArrayLike],
    *,
    groups: Iterable[Hashable] | None = None,
    confidence: float = 0.95,
    seed: int = 0,
) -> Evaluation:
    """Score models against the pairs' labels, beside the majority class and 3-mer overlap.

    Args:
        pairs: Pairs or single texts with labels, of both kinds, or a data frame or file that
            `read_pairs` can read.
        margins: For each model's name, a score for each pair; above 0 predicts label 1.
        groups: For each pair, the group with which it is resampled, such as its protein family.
            By default pairs that share their first text are one, if that makes at least 20 groups.
        confidence: The level of the bootstrap intervals.
        seed: The seed of the resampling.

    Examples:
        >>> from bio2nl_runtime import Pair, evaluate
        >>> pairs = [Pair("MKVLA", "MKVLG", label=1), Pair("MKVLA", "MGDEW", label=0)] * 5
        >>> report = evaluate(pairs, {"mine": [2.0, -1.0] * 4 + [0.5, 1.0]})
        >>> report.models["mine"].accuracy.value, report.baselines["3-mer overlap"].auroc.value
        (0.9, 1.0)
    """
    checked = [example for _, example in examples_in(pairs, allow_text=False, labelled=True)]
    labels = labels_of(checked)
    if not isinstance(margins, Mapping):
        raise InputTypeError(
            f"margins must map each model's name to an array, not {short_repr(margins)}"
        )
    arrays = {name: _margin_array(name, values, len(labels)) for name, values in margins.items()}
    drawn_together = groups_of(checked, groups)
    answers = {name: (array, (array > 0).astype(np.int64)) for name, array in arrays.items()}
    plain = {_MAJORITY: (np.zeros(len(labels)), majority_predictions(labels))}
    if len(both := [one for one in checked if isinstance(one, Pair)]) == len(checked):
        shared = overlaps(both)
        plain[_OVERLAP] = shared, cross_fitted_predictions(shared, labels)
    score = partial(_scores, labels, groups=drawn_together, confidence=confidence, seed=seed)
    models = {name: score(*answer) for name, answer in answers.items()}
    baselines = {name: score(*answer) for name, answer in plain.items()}
    sample = Sample(labels=labels, groups=drawn_together, seed=seed, answers=plain | answers)
    return Evaluation(len(labels), confidence, models, baselines, _summarize(models), sample)


def groups_of(pairs: Sequence[Example], groups: object) -> Integers:
    """The number of each pair's group."""
    if groups is None:
        numbers = _numbered(next(iter(texts_of(pair).values())) for pair in pairs)
        return numbers if numbers.max() + 1 >= _FEWEST_GROUPS else np.arange(len(pairs))
    names = require_list("groups", groups)
    if len(names) != len(pairs):
        raise InputError(f"groups has {len(names):,} members, and there are {len(pairs):,} pairs")
    for index, name in enumerate(names):
        if is_missing(name) or not isinstance(name, Hashable):
            raise InputError(f"groups[{index}] is {short_repr(name)}, and each pair needs a group")
    numbers = _numbered(names)
    if (count := numbers.max() + 1) < 2:
        raise InputError("all pairs are in one group, which leaves nothing to resample")
    if count < _FEWEST_GROUPS:
        warn(
            f"there are {count} groups; with fewer than {_FEWEST_GROUPS}, intervals are too narrow"
        )
    return numbers


def _numbered(names: Iterable[object]) -> Integers:
    numbers: dict[object, int] = {}
    return np.array([numbers.setdefault(name, len(numbers)) for name in names], np.int64)


def labels_of(pairs: Sequence[Example]) -> Integers:
    labels = [pair.label for pair in pairs]
    if None in labels:
        raise InputError(
            f"pairs[{labels.index(None)}] has no label, and an evaluation needs one. "
            "In a table -1 is no label, unless read_pairs is told labels={-1: 0, 1: 1}"
        )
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
    if count >= _FEWEST_TO_SUSPECT and array.min() > 0 and array.max() <= 1:
        warn(
            f"margins[{name!r}] all lie between 0 and 1, so each predicts label 1; "
            "if they are probabilities, subtract 0.5"
        )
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
    return {
        mix: _over_seeds([[models[name] for name in tuned] for tuned in seeds.values()])
        for mix, seeds in by_seed(models).items()
    }


def _over_seeds(seeds: list[list[Scores]]) -> MixSummary:
    mean, sd, within = {}, {}, {}
    for metric in _METRICS:
        values = [[getattr(one, metric).value for one in tuned] for tuned in seeds]
        means = list(map(statistics.fmean, values))
        mean[metric] = statistics.fmean(means)
        if len(means) > 1:
            sd[metric] = statistics.stdev(means)
        if repeated := [tuned for tuned in values if len(tuned) > 1]:
            variances, degrees = map(statistics.variance, repeated), [len(t) - 1 for t in repeated]
            within[metric] = statistics.fmean(variances, degrees) ** 0.5
    return MixSummary(len(seeds), mean, sd or None, within or None)
