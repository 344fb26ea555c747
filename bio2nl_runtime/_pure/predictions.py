"""What a classifier says about a pair."""

import math
from typing import NoReturn
from weakref import WeakValueDictionary

import attrs
import numpy as np
from numpy.typing import NDArray

from _pinrun.checks import require_float, require_int
from _pinrun.errors import InputTypeError
from _pinrun.strict_json import Json

# The margins of a classifier at chance may all lie between 0 and 1, as probabilities do, and a
# regression's outputs look like log-odds. `evaluate` need not guess about arrays that we made.
_COMPUTED = WeakValueDictionary[tuple[int, bool], NDArray[np.float64]]()


def remember_scale(margins: NDArray[np.float64], *, is_log_odds: bool) -> NDArray[np.float64]:
    _COMPUTED[id(margins), is_log_odds] = margins
    return margins


def is_log_odds(margins: object) -> bool | None:
    """`None` for an array that `remember_scale` has not seen."""
    return next((known for known in (True, False) if (id(margins), known) in _COMPUTED), None)


def log_probabilities(logits: NDArray[np.float32], *, multi_label: bool) -> tuple[float, ...]:
    """Of each label. A lone logit is the log-odds of label 1 against label 0."""
    if len(logits) == 1:
        return tuple((-np.logaddexp(0, np.array([logits[0], -logits[0]], np.float64))).tolist())
    if multi_label:
        return tuple((-np.logaddexp(0, -logits)).tolist())
    return tuple((logits - np.logaddexp.reduce(logits)).tolist())


@attrs.frozen
class PairPrediction:
    """A classifier's answer for one pair. Its probabilities are not calibrated.

    Attributes:
        original_content_tokens: How many tokens each text had before any cut. A single text
            has a second of 0 tokens.
        truncated_endpoints: Whether each text was cut.
        encoded_length: How many tokens the model read.
        log_probabilities: The natural logarithm of each label's probability.
        multi_label: Whether each label is judged on its own, so that several may hold, or none.
    """

    original_content_tokens: tuple[int, int]
    truncated_endpoints: tuple[bool, bool]
    encoded_length: int
    log_probabilities: tuple[float, ...]
    multi_label: bool = attrs.field(default=False, kw_only=True)

    def __attrs_post_init__(self) -> None:
        require_int("the number of labels", len(self.log_probabilities), minimum=2)
        for value in self.log_probabilities:
            require_float("a log-probability", value, maximum=0)

    def __bool__(self) -> NoReturn:
        raise InputTypeError("a prediction is neither true nor false; test its .predicted_label")

    @property
    def probability_label_1(self) -> float:
        """For the published classifiers, label 1 means similar sequences."""
        return math.exp(self.log_probabilities[1])

    @property
    def margin(self) -> float:
        """The log-odds of label 1 against label 0."""
        return self.log_probabilities[1] - self.log_probabilities[0]

    @property
    def predicted_label(self) -> int:
        """The likeliest label; in a tie, the lowest."""
        return self.log_probabilities.index(max(self.log_probabilities))

    @property
    def predicted_labels(self) -> tuple[int, ...]:
        """With `multi_label`, every label that is more likely than not; else the likeliest."""
        if not self.multi_label:
            return (self.predicted_label,)
        return tuple(i for i, value in enumerate(self.log_probabilities) if value > -math.log(2))

    def to_dict(self) -> dict[str, Json]:
        """The row that the authors' program writes, and `predicted_labels` with `multi_label`."""
        several = {"predicted_labels": list(self.predicted_labels)} if self.multi_label else {}
        return {
            "original_content_tokens": list(self.original_content_tokens),
            "truncated_endpoints": list(self.truncated_endpoints),
            "encoded_length": self.encoded_length,
            "log_probabilities": list(self.log_probabilities),
            "probability_label_1": self.probability_label_1,
            "logit_margin_label_1_minus_0": self.margin,
            "predicted_label": self.predicted_label,
            **several,
        }


@attrs.frozen
class Hit:
    """A record of a database that `PairClassifier.search` found for a query.

    Attributes:
        query_id: The query's id, or its position if it has none.
        id: The record's id, or its position.
        sequence: The record's text.
        prediction: The classifier's answer for the query and the record.
    """

    query_id: str | int
    id: str | int
    sequence: str
    prediction: PairPrediction

    def __bool__(self) -> NoReturn:
        raise InputTypeError("a hit may be unrelated; test `hit.margin > 0`, or `hit is not None`")

    @property
    def margin(self) -> float:
        """The prediction's margin, by which hits are ranked."""
        return self.prediction.margin

    def to_dict(self) -> dict[str, Json]:
        """The ids, as `id1` and `id2`, and the prediction's fields."""
        return {"id1": self.query_id, "id2": self.id, **self.prediction.to_dict()}
