"""Which two rows of the table a token reads."""

import itertools
import math

import attrs
import numpy as np

from dnaexport._pure.sampling import Scores


@attrs.frozen
class Route:
    """The best two rows with their weights, and the two halves of the best one's key."""

    rows: tuple[int, int]
    weights: tuple[float, float]
    a: int
    b: int


def route(alpha: Scores, beta: Scores) -> Route:
    """The rows with the largest `alpha[a] + beta[b]`. Ties go as in the C runtime."""
    (a0, a1), (b0, b1) = _two_largest(alpha), _two_largest(beta)
    a, b = (a1, b0) if alpha[a1] + beta[b0] >= alpha[a0] + beta[b1] else (a0, b1)
    odds = math.exp(float(alpha[a] + beta[b]) - float(alpha[a0] + beta[b0]))
    rows = a0 * len(beta) + b0, a * len(beta) + b
    return Route(rows, (1 / (1 + odds), odds / (1 + odds)), a0, b0)


def near_routes(alpha: Scores, beta: Scores, slack: float) -> set[Route]:
    """The routes that follow when one of the leading scores is off by `slack`."""
    routes = set()
    for half, scores in enumerate((alpha, beta)):
        for index, change in itertools.product(np.argsort(-scores)[:3], (slack, -slack)):
            halves = [alpha.copy(), beta.copy()]
            halves[half][index] += change
            routes.add(route(*halves))
    return routes


def routing_margin(alpha: Scores, beta: Scores) -> float:
    """The least change of a score that would alter the route: the gaps among the best three."""
    sums = np.add.outer(np.sort(alpha)[-3:], np.sort(beta)[-3:])
    return float(np.diff(np.sort(sums, axis=None)[-3:]).min())


def _two_largest(scores: Scores) -> tuple[int, int]:
    first = int(scores.argmax())
    others = scores.copy()
    others[first] = -np.inf
    return first, int(others.argmax())
