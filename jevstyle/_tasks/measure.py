"""The figures of an evaluation, from predictions alone."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence

import attrs

from _pinrun.stats import metrics
from _pinrun.stats.metrics import Estimate
from _pinrun.strict_json import Json
from jevstyle._pure.predictions import Prediction, clusters_of, label_position
from jevstyle._tasks.intervals import Intervals

ERROR_RATES = (0.01, 0.02, 0.05, 0.1, 0.2)

# Names that are unique to their rows would each cost a bootstrap, and say nothing.
_MAX_QUESTIONS = 50
# Nor would a table of the options, where each row has its own.
_MAX_OPTIONS = 500


@attrs.frozen(kw_only=True)
class Metrics:
    """Figures over some answers. Their intervals come from resampling whole states, or groups.

    Attributes:
        answers: How many answers were scored.
        accuracy: The share that were right.
        brier: The squared error of the probabilities, summed over the options: 0 to 2.
        log_loss: The mean of -ln p of the right option.
        ece: The gap between top probability and accuracy, averaged over 15 equal bins.
        flip_rate: The share of choices whose answer changed when the options were reversed;
            `None` unless asked for.
        coverage: The share of answers that a calibrated model accepted; else `None`.
        accepted_error: The share of those that were wrong; `None` if there were none.
        outside_options: How many labels were none of the options. Their answers count as wrong.
        coverage_at: For each of a few error rates, the largest share of the answers, surest first,
            that stayed within it on these rows. Only `calibrate` and `fit` promise it of others.
        confusion: Counts, as `confusion[label][answer]`. Empty across several questions.
        precision: For each option that was answered, the share of those answers that were right.
        recall: For each option that was a label, the share of those rows that got it.
        majority: The accuracy of always giving each question's commonest option.
    """

    answers: int
    accuracy: Estimate
    brier: Estimate
    log_loss: Estimate
    ece: Estimate
    flip_rate: Estimate | None
    coverage: Estimate | None
    accepted_error: Estimate | None
    outside_options: int = 0
    coverage_at: Mapping[float, float] = attrs.field(factory=dict, hash=False, repr=False)
    confusion: Mapping[str, Mapping[str, int]] = attrs.field(factory=dict, hash=False, repr=False)
    precision: Mapping[str, float] = attrs.field(factory=dict, hash=False, repr=False)
    recall: Mapping[str, float] = attrs.field(factory=dict, hash=False, repr=False)
    majority: float | None = attrs.field(default=None, eq=False)

    def to_dict(self) -> dict[str, Json]:
        """Every field, ready for JSON."""
        by_rate = {f"{rate:g}": share for rate, share in self.coverage_at.items()}
        return attrs.asdict(self) | {"coverage_at": by_rate}


def by_question(predictions: Iterable[Prediction]) -> dict[str, list[Prediction]]:
    """The predictions of the commonest questions."""
    groups = defaultdict(list)
    for each in predictions:
        groups[each.name].append(each)
    return dict(sorted(groups.items(), key=lambda group: -len(group[1]))[:_MAX_QUESTIONS])


def measure(predictions: Sequence[Prediction], intervals: Intervals) -> Metrics:
    def share(
        outcome: Callable[[Prediction], bool | None], among: Sequence[Prediction]
    ) -> Estimate | None:
        known = [each for each in among if outcome(each) is not None]
        outcomes = [bool(outcome(each)) for each in known]
        return intervals.share(outcomes, clusters_of(known)) if known else None

    states = clusters_of(predictions)
    correct = [each.correct for each in predictions]
    top = [each.top_probability for each in predictions]
    rows = list(map(_as_row, predictions))
    gated = [each for each in predictions if each.abstained is not None]
    confusion = _confusion(predictions)
    answered = Counter(each.answer for each in predictions)
    options = next(iter(confusion.values()), {})
    return Metrics(
        answers=len(predictions),
        accuracy=intervals.share(correct, states),
        brier=intervals.mean([metrics.brier(*row) for row in rows], states),
        log_loss=intervals.mean([metrics.log_loss(*row) for row in rows], states),
        ece=intervals.calibration_error(correct, top, states),
        flip_rate=share(lambda each: each.flipped, predictions),
        coverage=share(lambda each: not each.abstained, gated),
        accepted_error=share(lambda each: None if each.abstained else not each.correct, gated),
        outside_options=sum(each.label not in each.options for each in predictions),
        coverage_at={rate: metrics.coverage_at(correct, top, rate) for rate in ERROR_RATES},
        confusion=confusion,
        precision={x: confusion[x][x] / answered[x] for x in options if answered[x]},
        recall={x: confusion[x][x] / n for x in options if (n := sum(confusion[x].values()))},
        majority=_majority(predictions),
    )


def _majority(predictions: Sequence[Prediction]) -> float:
    counts = Counter((each.name, each.label) for each in predictions if each.label in each.options)
    commonest = {name: count for (name, _), count in reversed(counts.most_common())}
    return sum(commonest.values()) / len(predictions)


def _as_row(prediction: Prediction) -> tuple[list[int], list[list[float]]]:
    """A label that is none of the options is one more, to which the model gave no probability."""
    probabilities, position = [*prediction.probabilities.values(), 0.0], label_position(prediction)
    return [len(probabilities) - 1 if position is None else position], [probabilities]


def _confusion(predictions: Sequence[Prediction]) -> dict[str, dict[str, int]]:
    """A row for each option, then one for each other label, commonest first."""
    variants = dict.fromkeys(each.options for each in predictions)
    options = dict.fromkeys(option for variant in variants for option in variant)
    if len({each.name for each in predictions}) > 1 or len(options) > _MAX_OPTIONS:
        return {}
    labels = options | dict(Counter(each.label for each in predictions).most_common())
    counts = Counter((each.label, each.answer) for each in predictions)
    return {label: {answer: counts[label, answer] for answer in options} for label in labels}
