"""The mathematics of `calibrate`, without a model."""

import re

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from _pinrun.errors import InputError
from jevstyle._pure.calibration.thresholds import Scored, binomial_tail, certify, fit_temperature


def answer(margin, wrong):
    return Scored((float(margin), 0.0), int(wrong))


def flawless(count):
    return [[answer(4, wrong=False)] for _ in range(count)]


def certified(rows, max_error, confidence=0.95, seed=0):
    try:
        return certify(rows, max_error=max_error, confidence=confidence, seed=seed)
    except InputError:
        return None


def rows_asked_for(rows, max_error):
    with pytest.raises(InputError, match="too few labels") as refusal:
        certify(rows, max_error=max_error, confidence=0.95, seed=0)
    return int(re.search(r"take \D+([\d,]*\d)", str(refusal.value))[1].replace(",", ""))


@pytest.mark.slow
@given(st.integers(0, 20_000), st.floats(0, 1), st.floats(1e-4, 0.99))
def test_binomial_tail_is_scipys(trials, share, rate):
    stats = pytest.importorskip("scipy.stats")
    errors = round(trials * share)
    expected = stats.binom.cdf(errors, trials, rate)
    assert binomial_tail(errors, trials, rate) == pytest.approx(expected, rel=1e-7, abs=1e-200)


def drawn_at(temperature, count):
    generator = np.random.default_rng(0)
    scores = [generator.normal(0, 4, generator.integers(2, 7)) for _ in range(count)]
    # Adding Gumbel noise and taking the largest draws from the softmax.
    noisy = [row / temperature + generator.gumbel(size=len(row)) for row in scores]
    return [Scored(tuple(s), int(n.argmax())) for s, n in zip(scores, noisy, strict=True)]


@pytest.mark.parametrize("temperature", [0.5, 2.0])
def test_the_temperature_of_the_labels_is_recovered(temperature):
    assert fit_temperature(drawn_at(temperature, 3000)) == pytest.approx(temperature, rel=0.1)


def test_the_fitted_temperature_is_the_one_scipy_finds():
    optimize, special = pytest.importorskip("scipy.optimize"), pytest.importorskip("scipy.special")
    answers = drawn_at(1.3, 300)

    def loss(temperature):
        return -sum(special.log_softmax(np.divide(a.scores, temperature))[a.label] for a in answers)

    best = optimize.minimize_scalar(loss, bounds=(0.05, 20), method="bounded").x
    assert fit_temperature(answers) == pytest.approx(best, rel=0.02)


def test_a_flawless_sample_does_not_round_every_probability_to_one():
    found = certified([[answer(3 + i % 5, wrong=False)] for i in range(900)], 0.01)
    assert answer(2, wrong=False).top_probability(found.temperature) < found.threshold < 1


def test_answers_with_no_right_option_count_against_the_budget():
    assert certified(flawless(400), 0.05)
    assert certified(flawless(400) + [[Scored((4.0, 0.0), None)]] * 40, 0.05) is None


def test_a_tie_is_not_a_right_answer():
    assert Scored((1.0, 1.0), 0).wrong
    assert not Scored((1.0, 0.5), 0).wrong


@pytest.mark.parametrize("max_error", [0.01, 0.05, 0.3])
def test_the_number_of_labels_asked_for_is_the_least_that_can_do(max_error):
    needed = rows_asked_for(flawless(5), max_error)
    assert certified(flawless(needed), max_error).coverage == 1
    assert certified(flawless(needed - 1), max_error) is None


def test_with_mistakes_the_estimate_is_larger_and_about_right():
    def rows(count):
        return [[answer(4, wrong=i % 14 == 0)] for i in range(count)]

    needed = rows_asked_for(rows(400), 0.1)
    assert needed > 400
    assert certified(rows(2 * needed), 0.1)


def test_a_model_that_is_too_often_wrong_is_not_blamed_on_the_labels():
    rows = [[answer(4, wrong=i % 4 == 0)] for i in range(1000)]
    with pytest.raises(InputError, match=r"^no threshold keeps the error within 0.05: .* 2\d\.\d%"):
        certify(rows, max_error=0.05, confidence=0.95, seed=0)


class World:
    """Margins are uniform on (0, 8), so the true error above any threshold is an integral."""

    GRID = np.linspace(0, 8, 4001)

    def __init__(self, error_at):
        self.error_at = error_at

    def sample(self, generator, rows, copies=1):
        margins = generator.uniform(0, 8, rows)
        wrong = generator.random(rows) < self.error_at(margins)
        return [[answer(*pair)] * copies for pair in zip(margins, wrong, strict=True)]

    def error_above(self, margin):
        return self.error_at(self.GRID[margin <= self.GRID]).mean()

    def error_of(self, found):
        return self.error_above(found.temperature * np.log(found.threshold / (1 - found.threshold)))


OVERCONFIDENT = World(lambda margin: 1 / (1 + np.exp(margin / 1.2)))
# The worst case for a search: every threshold is just over the budget, so every pass is a breach.
JUST_OVER = World(lambda margin: np.full_like(margin, 0.1001))


def test_thirty_rows_certify_nothing_where_an_in_sample_threshold_misleads():
    generator, breaches = np.random.default_rng(0), 0
    for _ in range(200):
        rows = OVERCONFIDENT.sample(generator, 30)
        worst = max((row[0].scores[0] for row in rows if row[0].wrong), default=0)
        breaches += OVERCONFIDENT.error_above(worst) > 0.01
        assert certified(rows, 0.01) is None
    assert breaches > 0.8 * 200


@pytest.mark.slow
@pytest.mark.parametrize("copies", [1, 8])
def test_the_promise_holds_at_the_edge_even_if_a_rows_answers_are_copies(copies):
    generator = np.random.default_rng(1)
    samples = (JUST_OVER.sample(generator, 120, copies) for _ in range(60))
    breaches = sum(certified(rows, 0.1, confidence=0.9) is not None for rows in samples)
    assert breaches <= 0.1 * 60


@pytest.mark.parametrize(
    ("rows", "max_error", "sets", "least_coverage"),
    [(1000, 0.1, 20, 0.7), pytest.param(8000, 0.01, 100, 0.1, marks=pytest.mark.slow)],
)
def test_the_promise_holds_and_is_of_use(rows, max_error, sets, least_coverage):
    generator = np.random.default_rng(2)
    found = [certified(OVERCONFIDENT.sample(generator, rows), max_error) for _ in range(sets)]
    issued = list(filter(None, found))
    assert sum(OVERCONFIDENT.error_of(item) > max_error for item in issued) <= 0.05 * sets
    assert sum(item.coverage for item in issued) / sets > least_coverage
