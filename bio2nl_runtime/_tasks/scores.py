"""One model's metrics, on a sample of pairs and on its bootstrap resamples."""

from collections.abc import Iterable
from itertools import chain
from typing import Literal, TypeAlias, TypedDict

import attrs
import numpy as np

from _pinrun.stats import metrics
from _pinrun.stats.metrics import Estimate, Floats, Integers
from _pinrun.strict_json import Json

Metric: TypeAlias = Literal["accuracy", "balanced_accuracy", "auroc", "mcc"]
TITLES: dict[Metric, str] = {
    "accuracy": "accuracy",
    "balanced_accuracy": "balanced accuracy",
    "auroc": "AUROC",
    "mcc": "MCC",
}
_CELLS = ("tn", "fp", "fn", "tp")


class Sample(TypedDict):
    """What an evaluation was computed from. Each answer is a ranking and the predicted labels."""

    labels: Integers
    groups: Integers
    seed: int
    answers: dict[str, tuple[Floats, Integers]]


@attrs.frozen
class Scores:
    """How well one model or baseline did, each figure with its bootstrap interval.

    Attributes:
        accuracy: The share of right labels.
        balanced_accuracy: The mean of the two labels' recalls; 0.5 is chance.
        auroc: The area under the ROC curve; 0.5 is chance.
        confusion: Counts of pairs, as `confusion[true label][predicted label]`.
        mcc: Matthews' correlation coefficient; 0 is chance. `None` in an older pickle.
    """

    accuracy: Estimate
    balanced_accuracy: Estimate
    auroc: Estimate
    confusion: tuple[tuple[Estimate, ...], ...]
    _roc: tuple[Floats, Floats] = attrs.field(repr=False, eq=False, alias="_roc")
    mcc: Estimate | None = attrs.field(default=None, kw_only=True)

    def to_dict(self) -> dict[str, Json]:
        """The figures, ready for JSON."""
        figures = {name: found.to_dict() for name in TITLES if (found := getattr(self, name))}
        return figures | {"confusion": [[cell.to_dict() for cell in row] for row in self.confusion]}


def resampled(
    sample: Sample, names: Iterable[str], *, with_auroc: bool = True
) -> dict[str, dict[str, Floats]]:
    """For each model and metric: its value on the sample, and then on each resample."""
    labels, parts = sample["labels"], {name: list[dict[str, Floats]]() for name in names}
    itself = np.ones((1, len(labels)), np.int64)
    for counts in chain([itself], metrics.resample_counts(sample["groups"], seed=sample["seed"])):
        for name, measured in parts.items():
            ranking, predicted = sample["answers"][name]
            measured.append(_from_confusion(labels, predicted, counts))
            if with_auroc:  # which takes most of the time
                measured[-1]["auroc"] = metrics.resampled_auroc(labels, ranking, counts)
    return {
        name: {key: np.concatenate([part[key] for part in measured]) for key in measured[0]}
        for name, measured in parts.items()
    }


def _from_confusion(labels: Integers, predicted: Integers, counts: Integers) -> dict[str, Floats]:
    tn, fp, fn, tp = cells = (counts @ np.eye(4)[2 * labels + predicted]).T
    spread = np.sqrt((tp + fp) * (tp + fn) * (tn + fp) * (tn + fn))
    with np.errstate(invalid="ignore"):  # a resample may lack a label
        return dict(zip(_CELLS, cells, strict=True)) | {
            "accuracy": (tn + tp) / cells.sum(0),
            "balanced_accuracy": (tn / (tn + fp) + tp / (tp + fn)) / 2,
            "mcc": (tp * tn - fp * fn) / np.maximum(spread, 1),  # 0 if one label is always given
        }


def scores_of(sample: Sample, confidence: float) -> dict[str, Scores]:
    labels, groups, scores = sample["labels"], sample["groups"], {}
    for name, values in resampled(sample, sample["answers"]).items():
        found = {
            key: metrics.percentile_interval(v[0], v[1:], confidence) for key, v in values.items()
        }
        scores[name] = Scores(
            accuracy=metrics.bounded_share(found["accuracy"], groups, confidence),
            balanced_accuracy=found["balanced_accuracy"],
            auroc=found["auroc"],
            mcc=found["mcc"],
            confusion=((found["tn"], found["fp"]), (found["fn"], found["tp"])),
            _roc=metrics.roc_curve(labels, sample["answers"][name][0]),
        )
    return scores
