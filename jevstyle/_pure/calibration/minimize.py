"""L-BFGS for a smooth convex function, so that fitting needs nothing beyond NumPy."""

from collections import deque
from collections.abc import Callable, Sequence

import numpy as np

from _pinrun.stats.metrics import Floats

_HISTORY = 8
_MAX_STEPS = 200
_MAX_HALVINGS = 30
_SUFFICIENT_DECREASE = 1e-4


def minimize(
    function: Callable[[Floats], tuple[float, Floats]], start: Floats, *, tolerance: float = 1e-5
) -> Floats:
    """`function` gives a value and its gradient. Stop when a step promises under `tolerance`."""
    point, (value, gradient) = start, function(start)
    history: deque[tuple[Floats, Floats]] = deque(maxlen=_HISTORY)
    for _ in range(_MAX_STEPS):
        step = -_inverse_hessian_times(gradient, history)
        if -(gradient @ step) < tolerance:
            break
        for _ in range(_MAX_HALVINGS):
            new_value, new_gradient = function(point + step)
            if new_value <= value + _SUFFICIENT_DECREASE * (gradient @ step):
                break
            step /= 2
        else:
            break
        if step @ (change := new_gradient - gradient) > 1e-12:
            history.append((step, change))
        point, value, gradient = point + step, new_value, new_gradient
    return point


def _inverse_hessian_times(vector: Floats, history: Sequence[tuple[Floats, Floats]]) -> Floats:
    """The two-loop recursion over the latest steps and the changes of gradient that they made."""
    result, shares = np.array(vector), []
    for step, change in reversed(history):
        curvature = step @ change
        shares.append((share := step @ result / curvature, curvature))
        result -= share * change
    if history:
        step, change = history[-1]
        result *= (step @ change) / (change @ change)
    for (step, change), (share, curvature) in zip(history, reversed(shares), strict=True):
        result += (share - change @ result / curvature) * step
    return result
