"""Softmax regression on a model's scores and hidden states: the bias and the head of `fit`."""

import math
from collections.abc import Iterator
from typing import Self

import attrs
import numpy as np
from numpy.typing import NDArray

from _pinrun.stats.metrics import Floats, Integers
from jevstyle._pure.calibration.fitted import WEIGHT, Correction, head_inputs
from jevstyle._pure.calibration.temperature import label_smoothing, log_softmax, targets

# Strongest first, so that each fit starts from the one before.
PENALTIES = (2e-3, 4e-4, 8e-5, 1.6e-5, 3.2e-6)

_MAX_COMPONENTS = 256
_MAX_BASIS_ROWS = 1024
# Directions with less than this share of the largest variance are rounding noise.
_NOISE = 1e-7
# About the softmax's curvature. It only sets the scale of the search, not its result.
_CURVATURE = 0.1


@attrs.frozen(eq=False)
class Linear:
    """Logits: `scale * scores + bias + components @ weights`. Without a head, no weights."""

    scale: float
    bias: Floats
    weights: Floats

    def logits(self, scores: Floats, components: Floats) -> Floats:
        head = _matmul(components[:, : len(self.weights)], self.weights)
        return self.scale * scores + self.bias + head


@attrs.frozen(eq=False)
class Basis:
    """The main directions of a head's standardised inputs. No label has a part in them.

    They bound the cost of a fit, whatever the model's width.
    """

    centre: Floats
    directions: Floats  # by input and component
    components: Floats  # by row and component

    @classmethod
    def of(cls, hidden: NDArray[np.float32]) -> Self:
        some = head_inputs(hidden[:_MAX_BASIS_ROWS])
        centre, spread = some.mean(axis=0), some.std(axis=0)
        spread[spread <= 1e-6 * np.abs(centre)] = np.inf  # an input that never varies
        some -= centre
        some /= spread
        directions = _main_directions(some, _MAX_COMPONENTS) / spread[:, None]
        parts = np.array_split(hidden, math.ceil(len(hidden) / _MAX_BASIS_ROWS))
        components = np.concatenate([(head_inputs(part) - centre) @ directions for part in parts])
        return cls(centre, directions, components)

    def correction(self, linear: Linear, temperature: float) -> Correction:
        """The same logits, from the hidden states themselves, as scores at this temperature."""
        scale, bias = linear.scale * temperature, linear.bias * temperature
        if not linear.weights.size:
            return Correction(temperature, scale, bias)
        weights = np.ascontiguousarray((self.directions @ linear.weights).T * temperature, WEIGHT)
        return Correction(temperature, scale, bias - weights @ self.centre, weights)


def _matmul(a: Floats, b: Floats) -> Floats:
    """By SciPy's BLAS, which its optimiser uses.

    NumPy's has threads of its own. With both at work they spin against each other, and a fit takes
    six times as long. So the loss has no `@` and no `np.dot`.
    """
    from scipy.linalg.blas import dgemm

    return np.asarray(dgemm(1.0, b.T, a.T).T)


def _main_directions(rows: Floats, count: int) -> Floats:
    """Unit columns, from whichever of the two products of `rows` with itself is smaller."""
    if len(rows) >= rows.shape[1]:
        return np.linalg.eigh(rows.T @ rows).eigenvectors[:, -count:]
    variances, vectors = np.linalg.eigh(rows @ rows.T)
    return np.asarray(rows.T @ (vectors * _power(variances, -0.5))[:, -count:])


def _power(variances: Floats, exponent: float) -> Floats:
    real = variances > _NOISE * variances.max()
    return np.power(variances, exponent, out=np.zeros_like(variances), where=real)


def fit_bias(scores: Floats, labels: Integers) -> Linear:
    return next(ridge_path(scores, np.empty((len(scores), 0)), labels, penalties=(0.0,)))


def fit_heads(scores: Floats, components: Floats, labels: Integers) -> Iterator[Linear]:
    """A head for each of `PENALTIES`.

    A few directions hold most of a hidden state's variance, and a plain ridge would use only
    those. So each direction's variance is first brought to its square root, and their sum to 1.
    """
    centre = components.mean(axis=0)
    centred = components - centre
    variances, axes = np.linalg.eigh(centred.T @ centred / len(labels))
    axes *= _power(variances, -0.25) / math.sqrt(_power(variances, 0.5).sum() or 1)
    for found in ridge_path(scores, centred @ axes, labels, penalties=PENALTIES):
        weights = axes @ found.weights
        yield Linear(found.scale, found.bias - centre @ weights, weights)


def ridge_path(
    scores: Floats,
    features: Floats,
    labels: Integers,
    *,
    penalties: tuple[float, ...],
    tolerance: float = 1e-6,
) -> Iterator[Linear]:
    """For each penalty, the least mean log loss plus `penalty / 2` times the squared weights."""
    from scipy.optimize import minimize

    rows, options = scores.shape
    wanted = targets(labels, options, label_smoothing(rows))
    centres = scores.mean(axis=0)
    centred = scores - centres
    centred -= centred.mean(axis=1, keepdims=True)
    spread = float(centred.std())
    unit = 1 / spread if spread > 1e-9 else 0.0  # scores that never vary say nothing

    def unpack(point: Floats) -> Linear:
        return Linear(point[0], point[1 : options + 1], point[options + 1 :].reshape(-1, options))

    standard = centred * unit
    variances = np.concatenate([np.ones(options + 1), features.var(axis=0).repeat(options)])
    is_weight = np.arange(len(variances)) > options
    point = np.zeros(len(variances))
    for penalty in penalties:
        ridge = penalty * is_weight
        stride = 1 / np.sqrt(_CURVATURE * variances + ridge)

        def loss(
            scaled: Floats, ridge: Floats = ridge, stride: Floats = stride
        ) -> tuple[float, Floats]:
            at = scaled * stride
            logs = log_softmax(unpack(at).logits(standard, features))
            errors = (np.exp(logs) - wanted) / rows
            by_weight = _matmul(features.T, errors).ravel()
            gradient = np.concatenate([[(errors * standard).sum()], errors.sum(axis=0), by_weight])
            value = -(wanted * logs).sum() / rows + (ridge * at**2).sum() / 2
            return float(value), (gradient + ridge * at) * stride

        stop = {"ftol": tolerance, "gtol": tolerance, "maxiter": 200}
        point = minimize(loss, point / stride, jac=True, method="L-BFGS-B", options=stop).x * stride
        found = unpack(point)
        scale = float(found.scale * unit)
        yield Linear(scale, found.bias - scale * centres, found.weights)
