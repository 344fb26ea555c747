"""Two runs on the same rows, side by side."""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import TypeAlias

import attrs

from _pinrun.checks import warn
from _pinrun.errors import InputError
from _pinrun.stats.metrics import Estimate, share_difference
from _pinrun.strict_json import Json
from jevstyle._pure.predictions import Prediction, clusters_of
from jevstyle._tasks.intervals import Intervals

_Pair: TypeAlias = tuple[Prediction, Prediction]


@attrs.frozen(kw_only=True)
class Comparison:
    """How one run differs from another, on the answers that both have. Printed, it is a table.

    Attributes:
        answers: How many answers both runs have.
        unmatched: How many only one of them has.
        agreement: The share on which they gave the same answer.
        accuracy: The share that this run got right.
        other_accuracy: The share that the other run got right.
        difference: The first minus the second. If its interval holds 0, it may be chance.
        wins: How many only this run got right.
        losses: How many only the other run got right.
    """

    answers: int
    unmatched: int
    agreement: Estimate
    accuracy: Estimate
    other_accuracy: Estimate
    difference: Estimate
    wins: int
    losses: int

    def to_dict(self) -> dict[str, Json]:
        """Every field, ready for JSON."""
        return attrs.asdict(self)

    def __str__(self) -> str:
        lines = [f"{self.answers:,} answers in both runs"]
        for name in ("agreement", "accuracy", "other_accuracy", "difference"):
            lines += [f"  {name:<16}{getattr(self, name)}"]
        lines += [f"  right in this run only: {self.wins:,}; in the other: {self.losses:,}"]
        if self.unmatched:
            lines += [f"  answers that only one run has: {self.unmatched:,}"]
        return "\n".join(lines)


def compare(
    ours: Sequence[Prediction], theirs: Sequence[Prediction], intervals: Intervals
) -> Comparison:
    pairs = _paired(ours, theirs, lambda each: each._state_digest) or _by_row(ours, theirs)
    return _measure(pairs, len(ours) + len(theirs), intervals)


def _by_row(ours: Sequence[Prediction], theirs: Sequence[Prediction]) -> list[_Pair]:
    """For runs that read other columns as the state. Equal labels do not prove equal rows."""
    pairs = _paired(ours, theirs, lambda each: repr(each.id))
    if not pairs or any(one.label != other.label for one, other in pairs):
        raise InputError(
            "the two runs have no answer in common; they need the same rows, "
            "and the same names for their questions"
        )
    warn(
        "the two runs have no state in common, so their rows are paired by id, or by place "
        "where they have none; that is right only if they are the same rows"
    )
    return pairs


def _paired(
    ours: Sequence[Prediction], theirs: Sequence[Prediction], key: Callable[[Prediction], str]
) -> list[_Pair]:
    def numbered(predictions: Sequence[Prediction]) -> dict[object, Prediction]:
        repeats: Counter[tuple[str, str]] = Counter()
        found: dict[object, Prediction] = {}
        for each in predictions:
            repeats[place := (key(each), each.name)] += 1
            found[place, repeats[place]] = each
        return found

    others = numbered(theirs)
    return [(each, others[place]) for place, each in numbered(ours).items() if place in others]


def _chosen(prediction: Prediction) -> str:
    """A level is known by its position, so that rewording it changes nothing."""
    return prediction.question.names[prediction.options.index(prediction.answer)]


def _measure(pairs: Sequence[_Pair], in_all: int, intervals: Intervals) -> Comparison:
    states = clusters_of([one for one, _ in pairs])
    ours, theirs = [one.correct for one, _ in pairs], [other.correct for _, other in pairs]
    return Comparison(
        answers=len(pairs),
        unmatched=in_all - 2 * len(pairs),
        agreement=intervals.share([_chosen(one) == _chosen(other) for one, other in pairs], states),
        accuracy=intervals.share(ours, states),
        other_accuracy=intervals.share(theirs, states),
        difference=share_difference(
            ours, theirs, states, confidence=intervals.confidence, seed=intervals.seed
        ),
        wins=sum(one.correct > other.correct for one, other in pairs),
        losses=sum(one.correct < other.correct for one, other in pairs),
    )
