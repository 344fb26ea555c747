"""The mathematics of `fit`, on made-up worlds whose truth is known."""

import attrs
import numpy as np
import pytest
from scipy.special import softmax

from jevstyle import Calibration, Choice
from jevstyle._pure.calibration.calibration import apply_calibration
from jevstyle._pure.calibration.fitted import head_inputs
from jevstyle._pure.calibration.learning import describe, learn
from jevstyle._pure.calibration.protection import given_up
from jevstyle._pure.calibration.regression import Basis, fit_heads, ridge_path
from jevstyle._pure.calibration.sampling import NO_OPTION, Sample
from jevstyle._pure.calibration.selection import Selection
from jevstyle._pure.calibration.thresholds import RiskBound

QUESTION = Choice("?", ["a", "b", "c"])


def world(rows, seed=0, *, temperature=1.0, bias=(0, 0, 0), unheard=0.0, noise=0.0, width=4):
    """Labels follow the scores, but for a temperature, a bias, and what only a head can see."""
    generator = np.random.default_rng(seed)
    scores = generator.normal(0, 3, (rows, 3))
    hidden = generator.normal(size=(rows, 3, width)).astype(np.float32)
    logits = scores / temperature + bias + unheard * hidden[..., 0]
    labels = (logits + generator.gumbel(size=logits.shape)).argmax(axis=1)
    labels = np.where(generator.random(rows) < noise, generator.integers(3, size=rows), labels)
    return Sample(scores, hidden * 5 + 20, labels, np.arange(rows), np.arange(rows), 1.0)


def learned(sample, max_error=None, max_miss=None):
    bound = RiskBound(max_error, 0.95, 0.5, max_miss or {}, QUESTION.names)
    return describe(QUESTION, sample, learn(sample, bound, 0), bound, 0)


def probabilities(fitted, sample):
    """By the formula in the docs."""
    scores = fitted._scale * sample.scores + fitted._bias
    if fitted._weights:
        head = np.frombuffer(fitted._weights, "<f4").reshape(3, -1)
        scores += sample.hidden.reshape(len(scores), -1) @ head.T
    stands = np.isin(np.take(QUESTION.names, sample.scores.argmax(axis=1)), fitted.protected)
    return softmax(np.where(stands[:, None], sample.scores, scores) / fitted.temperature, axis=1)


def recall(answers, sample, option):
    return np.mean(answers.argmax(axis=1)[sample.labels == option] == option)


@pytest.mark.slow
def test_the_ridge_is_scikit_learns():
    linear_model = pytest.importorskip("sklearn.linear_model")
    sample, penalty, smoothing = world(200, unheard=3), 0.01, 0.5 / 201
    features = sample.hidden.reshape(200, -1).astype(float) / 5 - 4
    no_scores = np.zeros((200, 3))
    (ours,) = ridge_path(no_scores, features, sample.labels, penalties=(penalty,), tolerance=1e-13)
    # Soft labels are each row once for each class, with the label's share as its weight.
    shares = np.eye(3)[sample.labels] * (1 - smoothing) + smoothing / 3
    theirs = linear_model.LogisticRegression(C=1 / (200 * penalty), tol=1e-10).fit(
        features.repeat(3, axis=0), [0, 1, 2] * 200, shares.ravel()
    )
    assert pytest.approx(theirs.coef_, abs=1e-4) == ours.weights.T


@pytest.mark.parametrize("width", [4, 40], ids=["more rows than inputs", "more inputs than rows"])
def test_the_stored_head_is_the_one_that_was_fitted(width):
    sample = world(50, unheard=5, width=width)
    sample.hidden[..., 1] = 0.1  # an input that never varies
    basis = Basis.of(sample.hidden)
    head = next(fit_heads(sample.scores, basis.components, sample.labels))
    stored = basis.correction(head, 3.0).apply(sample.scores[:, None], sample.hidden)[:, 0]
    assert stored / 3 == pytest.approx(head.logits(sample.scores, basis.components), abs=1e-3)


def test_past_eight_options_a_head_reads_them_in_runs():
    assert head_inputs(np.arange(10)[:, None]).tolist() == [0.5, 2.5, 4, 5, 6, 7, 8, 9]


def test_one_hidden_state_for_the_question_gives_a_head_despite_huge_activations():
    def sample(rows, seed):
        drawn = world(rows, seed, unheard=20)
        hidden = drawn.hidden.reshape(rows, 1, -1) * np.float32([1, 1e4, 1, 1] * 3)
        return attrs.evolve(drawn, hidden=hidden)

    fitted, later = learned(sample(120, 0)), sample(300, 1)
    assert len(fitted._weights) == 3 * 12 * 4
    assert np.mean(probabilities(fitted, later).argmax(axis=1) == later.labels) > 0.8


@pytest.mark.parametrize(
    ("truth", "form"),
    [
        ({}, "nothing"),
        ({"temperature": 3}, "temperature"),
        ({"bias": (3, 0, -1)}, "bias"),
        ({"unheard": 5}, "head"),
    ],
)
def test_the_form_that_made_the_labels_is_found(truth, form):
    selection = Selection(world(300, **truth), seed=0)
    found = selection.correction()
    assert selection.form == form
    if form != "head":
        assert found.temperature / found.scale == pytest.approx(
            truth.get("temperature", 1), rel=0.2
        )
        bias = (found.bias - found.bias[1]) / found.temperature
        assert bias == pytest.approx(truth.get("bias", (0, 0, 0)), abs=1)


def test_the_report_does_not_flatter():
    fitted = learned(world(200, unheard=20, width=24))
    later = world(1000, seed=1, unheard=20, width=24)
    true_accuracy = np.mean(probabilities(fitted, later).argmax(axis=1) == later.labels)
    assert fitted.form == "head"
    assert fitted.before.value < fitted.after.value < true_accuracy + 0.05


def test_copies_of_a_state_cannot_vouch_for_a_head_that_remembers_them():
    copies = world(30, noise=1, width=24).take(np.arange(300) % 30)
    fitted = learned(attrs.evolve(copies, groups=np.arange(300)))
    assert fitted.form != "head"
    assert fitted.after.value < 0.6 and fitted.after.high - fitted.after.low > 0.25


@pytest.mark.parametrize("rows", [1, 2, 19])
@pytest.mark.parametrize("max_error", [None, 0.1])
def test_a_handful_of_labels_teaches_and_certifies_nothing(rows, max_error):
    fitted = learned(world(rows, bias=(9, 0, 0)), max_error)
    assert (fitted.form, fitted.gain.value) == ("nothing", 0)
    assert fitted.threshold == (0 if max_error is None else None)


def test_an_option_with_no_labels_keeps_exactly_the_rows_that_it_had():
    sample, later = world(240, unheard=4), world(600, seed=1, unheard=4)
    fitted = learned(sample.take(np.flatnonzero(sample.labels != 2)))
    assert (fitted.form, fitted.protected) == ("head", ("c",))
    assert recall(probabilities(fitted, later), later, 2) == recall(later.scores, later, 2)


@pytest.mark.parametrize("signal", [0, *(pytest.param(n, marks=pytest.mark.slow) for n in (2, 4))])
def test_a_rare_option_is_not_given_up_for_accuracy(signal):
    def commands(rows, seed):
        drawn = world(rows, seed)
        labels = np.where(np.arange(rows) % 50 == 0, 2, np.arange(rows) % 2)
        drawn.hidden[labels == 2, 0, 0] += 5 * signal
        return attrs.evolve(drawn, labels=labels, scores=drawn.scores + np.array([0, 0, 8]))

    later = commands(5000, 1)
    fitted = learned(commands(750, 2))
    assert recall(later.scores, later, 2) > 0.9
    assert recall(probabilities(fitted, later), later, 2) > 0.7
    assert fitted.majority == 0.5
    if signal == 4:  # and yet what can be learned is
        assert fitted.gain.value > 0.3


@pytest.mark.parametrize(
    ("rows", "before", "after", "lost"),
    [
        (0, 0, 0, True),
        (1, 0, 0, True),  # one row cannot show that the model lacks it
        (15, 15, 13, True),
        (15, 15, 14, False),
        (10, 0, 0, False),
        (100, 100, 70, False),
        (100, 100, 40, True),
    ],
)
def test_when_an_option_counts_as_given_up(rows, before, after, lost):
    labels = np.array([0] * 100 + [1] * rows)
    own, new = (np.array([0] * 100 + [1] * n + [0] * (rows - n)) for n in (before, after))
    assert given_up(own, new, labels, 2).tolist() == [False, lost]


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
    sample.labels[learn(sample, RiskBound(0.4, 0.95, 0.5), 0).split.held_out] = 0
    second = learned(sample, max_error=0.4)
    assert first._weights and first._weights == second._weights
    assert first.threshold is not None and second.threshold is None


def test_decisions_accept_the_very_rows_that_were_certified():
    sample = world(600, bias=(0, 0, -3))
    fitted = learned(sample, 0.3, {2: 0.25})
    calibration = Calibration._of_fit(
        {"q": fitted}, model_identity="", order_free=False, max_error=0.3, confidence=0.95
    )
    rows = learn(sample, RiskBound(0.3, 0.95, 0.5), 0).split.held_out
    found = [
        apply_calibration(calibration, QUESTION, (x,), temperature=1) for x in sample.scores[rows]
    ]
    accepted = [softmax(np.divide(x.readings, x.temperature)).max() >= x.threshold for x in found]
    assert 0.3 < np.mean(accepted) == fitted.coverage < 1
    assert len({each.threshold for each in found}) > 1


@pytest.mark.slow
@pytest.mark.parametrize(("rows", "noise"), [(25, 0.0), (25, 0.4), (120, 0.4)])
def test_few_or_noisy_labels_do_no_harm(rows, noise):
    later, changes = world(600, seed=999, width=16), []
    before = np.mean(later.scores.argmax(axis=1) == later.labels)
    for seed in range(10):
        correction = Selection(world(rows, seed, noise=noise, width=16), seed).correction()
        scores = correction.apply(later.scores[:, None], later.hidden)[:, 0]
        changes.append(np.mean(scores.argmax(axis=1) == later.labels) - before)
    assert np.mean(changes) > -0.005
