"""The mathematics of `fit`, on made-up worlds whose truth is known."""

import attrs
import numpy as np
import pytest

from jevstyle import Choice
from jevstyle._pure.calibration.fitted import head_inputs
from jevstyle._pure.calibration.learning import learn
from jevstyle._pure.calibration.minimize import minimize
from jevstyle._pure.calibration.regression import NO_OPTION, Basis, fit_heads, ridge_path, targets
from jevstyle._pure.calibration.selection import Sample, Selection

QUESTION = Choice("?", ["a", "b", "c"])


def world(rows, seed=0, *, temperature=1.0, bias=(0, 0, 0), unheard=0.0, noise=0.0, width=4):
    """Labels follow the scores, but for a temperature, a bias, and what only a head can hear."""
    generator = np.random.default_rng(seed)
    scores = generator.normal(0, 3, (rows, 3))
    hidden = generator.normal(size=(rows, 3, width)).astype(np.float32)
    logits = scores / temperature + bias + unheard * hidden[..., 0]
    labels = (logits + generator.gumbel(size=logits.shape)).argmax(axis=1)
    labels = np.where(generator.random(rows) < noise, generator.integers(3, size=rows), labels)
    return Sample(scores, hidden * 5 + 20, labels, np.arange(rows), 1.0)


def learned(sample, max_error=None, confidence=0.95):
    return learn(QUESTION, sample, max_error=max_error, confidence=confidence, seed=0)[0]


def probabilities(fitted, sample):
    scores = fitted._scale * sample.scores + fitted._bias
    if fitted._weights:
        head = np.frombuffer(fitted._weights, "<f4").reshape(3, -1)
        scores += sample.hidden.reshape(len(scores), -1) @ head.T
    weights = np.exp(scores / fitted.temperature)
    return weights / weights.sum(axis=1, keepdims=True)


def test_the_minimum_of_an_ill_conditioned_bowl():
    generator = np.random.default_rng(0)
    matrix, wanted = generator.normal(size=(30, 10)) * np.logspace(0, 1.5, 10), np.ones(30)

    def bowl(point):
        errors = matrix @ point - wanted
        return errors @ errors / 2, matrix.T @ errors

    found = minimize(bowl, np.zeros(10), tolerance=1e-14)
    assert found == pytest.approx(np.linalg.lstsq(matrix, wanted)[0], abs=1e-5)


@pytest.mark.slow
def test_the_ridge_is_scikit_learns():
    linear_model = pytest.importorskip("sklearn.linear_model")
    sample, penalty = world(200, unheard=3), 0.01
    features = sample.hidden.reshape(200, -1).astype(float) / 5 - 4
    (ours,) = ridge_path(
        np.zeros((200, 3)),
        features,
        sample.labels,
        penalties=(penalty,),
        tolerance=1e-13,
    )
    # Soft labels are each row once for each class, with the label's share as its weight.
    theirs = linear_model.LogisticRegression(C=1 / (200 * penalty), tol=1e-10).fit(
        features.repeat(3, axis=0), [0, 1, 2] * 200, targets(sample.labels, 3).ravel()
    )
    assert pytest.approx(theirs.coef_, abs=1e-4) == ours.weights.T


@pytest.mark.parametrize("width", [4, 40], ids=["more rows than inputs", "more inputs than rows"])
def test_the_stored_head_is_the_one_that_was_fitted(width):
    sample = world(50, unheard=5, width=width)
    sample.hidden[..., 1] = 0.1  # an input that never varies
    basis = Basis.of(sample.hidden)
    head = next(fit_heads(sample.scores, basis.components, sample.labels))
    stored = list(map(basis.correction(head).apply, sample.scores, sample.hidden))
    assert stored == pytest.approx(head.logits(sample.scores, basis.components), abs=1e-3)


def test_past_eight_options_a_head_reads_them_in_runs():
    assert head_inputs(np.arange(10)[:, None]).tolist() == [0.5, 2.5, 4, 5, 6, 7, 8, 9]


@pytest.mark.parametrize(
    ("truth", "form"),
    [
        ({}, "nothing"),
        ({"temperature": 3}, "temperature"),
        ({"bias": (4, 0, -2)}, "bias"),
        ({"unheard": 5}, "head"),
    ],
)
def test_the_form_that_made_the_labels_is_found(truth, form):
    selection = Selection(world(300, **truth), seed=0)
    correction = selection.correction()
    assert selection.form == form
    assert correction.temperature == pytest.approx(truth.get("temperature", 1), rel=0.2)
    if form == "bias":
        assert correction.bias - correction.bias[1] == pytest.approx(truth["bias"], abs=1)


def test_the_report_does_not_flatter():
    fitted = learned(world(200, unheard=20, width=24))
    later = world(1000, seed=1, unheard=20, width=24)
    true_accuracy = np.mean(probabilities(fitted, later).argmax(axis=1) == later.labels)
    assert fitted.form == "head"
    assert fitted.before.value < fitted.after.value < true_accuracy + 0.05


def test_copies_of_a_state_cannot_vouch_for_a_head_that_remembers_them():
    sample = world(30, noise=1, width=24)
    assert Selection(sample.take(list(range(30)) * 6), seed=0).form != "head"


@pytest.mark.parametrize("rows", [1, 2, 19])
@pytest.mark.parametrize("max_error", [None, 0.1])
def test_a_handful_of_labels_teaches_and_certifies_nothing(rows, max_error):
    fitted = learned(world(rows, bias=(9, 0, 0)), max_error)
    assert (fitted.form, fitted.gain.value) == ("nothing", 0)
    assert fitted.threshold == (0 if max_error is None else None)


def test_a_model_that_says_the_same_of_every_state_gets_the_commonest_label():
    sample = world(60, bias=(0, 0, 30))
    blind = attrs.evolve(sample, scores=sample.scores * 0 + [1, 0, 0], hidden=sample.hidden * 0)
    assert Selection(blind, seed=0).form == "bias"


def test_labels_that_are_no_option_count_as_wrong_and_lower_the_confidence():
    def sample(seed):
        drawn = world(300, seed, unheard=8)
        drawn.labels[::3] = NO_OPTION
        return drawn

    fitted = learned(sample(0))
    assert fitted.after.value <= 2 / 3
    assert probabilities(fitted, sample(1)).max(axis=1).mean() < 0.75


def test_the_rows_that_certify_have_no_part_in_the_fit():
    sample = world(160, unheard=5)
    first = learned(sample, max_error=0.4)
    sample.labels[np.random.default_rng(0).permutation(160)[80:]] = 0
    second = learned(sample, max_error=0.4)
    assert first._weights and first._weights == second._weights
    assert first.threshold is not None and second.threshold is None


@pytest.mark.slow
@pytest.mark.parametrize(("rows", "noise"), [(25, 0.0), (25, 0.4), (120, 0.4)])
def test_few_or_noisy_labels_do_no_harm(rows, noise):
    later, changes = world(600, seed=999, width=16), []
    before = np.mean(later.scores.argmax(axis=1) == later.labels)
    for seed in range(20):
        correction = Selection(world(rows, seed, noise=noise, width=16), seed).correction()
        scores = np.array(list(map(correction.apply, later.scores, later.hidden)))
        changes.append(np.mean(scores.argmax(axis=1) == later.labels) - before)
    assert np.mean(changes) > -0.005


@pytest.mark.slow
def test_the_promise_survives_the_selection():
    """The true error of each threshold is counted on a large sample of the same world."""
    later, errors = world(30_000, seed=999, unheard=30, width=24), []
    for seed in range(20):
        fitted = learned(world(500, seed, unheard=30, width=24), max_error=0.15, confidence=0.9)
        if fitted.threshold is not None:
            found = probabilities(fitted, later)
            accepted = found.max(axis=1) >= fitted.threshold
            errors.append(np.mean((found.argmax(axis=1) != later.labels)[accepted]))
    assert len(errors) >= 10
    assert sum(error > 0.15 for error in errors) <= 0.1 * 20
