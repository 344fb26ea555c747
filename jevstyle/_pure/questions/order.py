"""The orders in which a question's options are shown to the model."""

from collections.abc import Sequence
from typing import TypeAlias

from jevstyle._pure.questions.types import Choice, Question

Order: TypeAlias = tuple[int, ...]

MAX_ROTATIONS = 6


def orders(question: Question, *, order_free: bool) -> list[Order]:
    """Each order as the options' given positions. Levels and false/true have only one order.

    Order-free, they are evenly spaced rotations of the options sorted by name, so the order given
    never reaches the model. Up to `MAX_ROTATIONS` options, each stands in each place once, and a
    bonus for a place cancels out of the mean score.
    """
    names = question.names
    given = tuple(range(len(names)))
    if not (order_free and isinstance(question, Choice)):
        return [given]
    by_name = tuple(sorted(given, key=names.__getitem__))
    count = min(len(names), MAX_ROTATIONS)
    starts = (turn * len(names) // count for turn in range(count))
    return [by_name[start:] + by_name[:start] for start in starts]


def as_given(order: Order, scores: Sequence[float]) -> tuple[float, ...]:
    """Put scores that were read in `order` back in the order given."""
    return tuple(score for _, score in sorted(zip(order, scores, strict=True)))
