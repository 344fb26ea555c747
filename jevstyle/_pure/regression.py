"""Softmax regression on a model's scores and hidden states: the bias and the head of `fit`."""

from collections.abc import Iterator
from typing import Self

import attrs
import numpy as np
from numpy.typing import NDArray

from _pinrun.stats.metrics import Floats, Integers
from jevstyle._pure.fitted import WEIGHT, Correction
from jevstyle._pure.minimize import minimize
from jevstyle._pure.thresholds import doubt

# Strongest first, so that each fit starts from the one before.
PENALTIES = (1e-2, 1e-3, 1e-4, 1e-5)

_MAX_COMPONENTS = 256
_MAX_BASIS_ROWS = 1024
# Directions with less than this share of the largest variance are rounding noise.
_NOISE = 1e-7
# About the softmax's curvature. It only sets the scale of the search, not its result.
_CURVATURE = 0.1


def log_softmax(logits: Floats) -> Floats:
    shifted: Floats = logits - logits.max(axis=-1, keepdims=True)
    shifted -= np.log(np.exp(shifted).sum(axis=-1, keepdims=True))
    return shifted


def targets(labels: Integers, options: int) -> Floats:
    """One-hot rows, less a doubt that keeps the optimum finite when the labels can be separated."""
    spread = doubt(len(labels))
    return np.eye(options)[labels] * (1 - spread) + spread / options


@attrs.frozen(eq=False)
class Linear:
    """Logits: `scale * scores + bias`, plus each option's `weights` times its components."""

    scale: float
    bias: Floats
    weights: Floats

    def logits(self, scores: Floats, components: Floats) -> Floats:
        used = components[..., : self.weights.shape[1]]
        return self.scale * scores + self.bias + (used @ self.weights[..., None])[..., 0].T


@attrs.frozen(eq=False)
class Basis:
    """The main directions of each option's standardised inputs. No label has a part in them.

    They bound the cost of a fit, whatever the model's width.
    """

    centres: Floats  # option, input
    directions: NDArray[np.float32]  # option, input, component
    components: Floats  # option, row, component

    @classmethod
    def of(cls, hidden: NDArray[np.float32]) -> Self:
        rows, options, width = hidden.shape
        count = min(rows, 2 * width, _MAX_COMPONENTS)
        basis = cls(
            np.empty((options, 2 * width)),
            np.empty((options, 2 * width, count), np.float32),
            np.empty((options, rows, count)),
        )
        for option, inputs in enumerate(_inputs_by_option(hidden)):
            basis.centres[option] = inputs.mean(axis=0)
            inputs -= basis.centres[option]
            spread = inputs.std(axis=0)
            spread[spread <= 1e-6 * np.abs(basis.centres[option])] = np.inf  # a constant input
            main = _main_directions(inputs[:_MAX_BASIS_ROWS] / spread, count)
            basis.directions[option] = main / spread[:, None]
            basis.components[option] = inputs @ basis.directions[option]
        return basis

    def correction(self, linear: Linear) -> Correction:
        """The same function, of the hidden states themselves."""
        if not linear.weights.size:
            return Correction(1.0, linear.scale, linear.bias)
        pairs = zip(self.directions, linear.weights, strict=True)
        weights = np.array([directions @ row for directions, row in pairs], WEIGHT)
        bias = linear.bias - np.vecdot(weights, self.centres)
        return Correction(1.0, linear.scale, bias, weights)


def _inputs_by_option(hidden: NDArray[np.float32]) -> Iterator[Floats]:
    """`head_inputs` of all rows, an option at a time, since all at once can take gigabytes."""
    shared = hidden.mean(axis=1, dtype=np.float64)
    for own in hidden.swapaxes(0, 1):
        yield np.concatenate([own, shared], axis=1)


def _main_directions(rows: Floats, count: int) -> Floats:
    """Unit columns, from whichever of the two products of `rows` with itself is smaller."""
    if len(rows) >= rows.shape[1]:
        return np.linalg.eigh(rows.T @ rows).eigenvectors[:, -count:]
    variances, vectors = np.linalg.eigh(rows @ rows.T)
    return np.asarray(rows.T @ (vectors * _power(variances, -0.5))[:, -count:])


def _power(variances: Floats, exponent: float) -> Floats:
    real = variances > _NOISE * variances.max(axis=-1, keepdims=True)
    return np.power(variances, exponent, out=np.zeros_like(variances), where=real)


def fit_bias(scores: Floats, labels: Integers) -> Linear:
    nothing = np.empty((scores.shape[1], len(scores), 0))
    return next(ridge_path(scores, nothing, labels, penalties=(1.0,)))


def fit_heads(scores: Floats, components: Floats, labels: Integers) -> list[Linear]:
    """A head for each of `PENALTIES`.

    A few directions hold most of a hidden state's variance, and a plain ridge would hear only
    those. So each direction is first scaled to the square root of its variance.
    """
    centres = components.mean(axis=1, keepdims=True)
    centred = components - centres
    variances, axes = np.linalg.eigh(centred.mT @ centred / len(labels))
    total = np.maximum(_power(variances, 0.5).sum(axis=1, keepdims=True), 1e-30)
    axes *= (_power(variances, -0.25) / np.sqrt(total))[:, None]
    heads = []
    for found in ridge_path(scores, centred @ axes, labels, penalties=PENALTIES):
        weights = (axes @ found.weights[..., None])[..., 0]
        heads.append(Linear(found.scale, found.bias - np.vecdot(weights, centres[:, 0]), weights))
    return heads


def ridge_path(
    scores: Floats,
    features: Floats,
    labels: Integers,
    *,
    penalties: tuple[float, ...],
    tolerance: float = 1e-5,
) -> Iterator[Linear]:
    """For each penalty, the least mean log loss plus `penalty / 2` times the squared weights."""
    rows, options = scores.shape
    wanted = targets(labels, options)
    centres = scores.mean(axis=0)
    centred = scores - centres
    centred -= centred.mean(axis=1, keepdims=True)
    spread = float(centred.std())
    unit = 1 / spread if spread > 1e-9 else 0.0  # scores that never vary say nothing

    def unpack(point: Floats) -> Linear:
        return Linear(point[0], point[1 : options + 1], point[options + 1 :].reshape(options, -1))

    standard = centred * unit
    variances = np.concatenate([np.ones(options + 1), features.var(axis=1).ravel()])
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
            by_weight = (np.ascontiguousarray(errors.T)[:, None] @ features).ravel()
            gradient = np.concatenate([[np.vdot(errors, standard)], errors.sum(axis=0), by_weight])
            value = -np.vdot(wanted, logs) / rows + (ridge * at) @ at / 2
            return float(value), (gradient + ridge * at) * stride

        point = minimize(loss, point / stride, tolerance=tolerance) * stride
        found = unpack(point)
        scale = float(found.scale * unit)
        yield Linear(scale, found.bias - scale * centres, found.weights)
