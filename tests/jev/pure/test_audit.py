import itertools

import numpy as np
import pytest
from scipy.stats import hypergeom

from jevstyle._pure.audit import FAILED, Audit, draw


def passes(guesses, answers, sizes, share, *, weights=None, tilts=None, seed=0, limit=None):
    """How many draws the audit takes, looking after each; and the states that it left."""
    guesses, answers = (np.array(each).reshape(len(each), -1) for each in (guesses, answers))
    weights = np.ones(len(guesses)) if weights is None else weights
    tilts = np.ones(len(guesses)) if tilts is None else tilts
    audit = Audit(sizes, weights.sum(), share)
    order, chances = draw(weights * tilts, len(guesses), np.random.default_rng(seed))
    for count, (state, chance) in enumerate(zip(order[:limit], chances, strict=False), 1):
        scale = weights[state] / chance
        audit.bet(guesses[state], answers[state], scale, scale * tilts[state] / tilts.min())
        audit.count(answers[state], weights[state])
        if audit.passed:
            return count, order[count:]
    return None, order[:0]


def test_draws_have_the_probabilities_that_they_report():
    rates, generator = np.array([1.0, 2.0, 5.0]), np.random.default_rng(0)
    draws = [draw(rates, 2, generator) for _ in range(4000)]
    for first, second in itertools.permutations(range(3), 2):
        expected = [rates[first] / 8, rates[second] / (8 - rates[first])]
        reported = [chances for order, chances in draws if order.tolist() == [first, second]]
        assert np.allclose(reported, expected)
        assert len(reported) / 4000 == pytest.approx(np.prod(expected), abs=0.025)


@pytest.mark.parametrize(("rows", "share"), [(100_000, 0.02), (2000, 0.02), (100_000, 0.005)])
def test_without_errors_it_takes_more_draws_than_the_exact_test_and_not_twice_as_many(rows, share):
    guesses = np.arange(rows) % 2
    count, _ = passes(guesses, guesses, [2], share)
    none_found = hypergeom(rows, int(share * rows) + 1, np.array([count, count // 2])).pmf(0)
    assert none_found[0] < 0.05 < none_found[1]


@pytest.mark.parametrize("hidden", ["anywhere", "in heavy states", "where draws are rare"])
def test_errors_just_over_the_budget_seldom_pass_however_often_one_looks(hidden):
    guesses, weights, tilts = np.arange(4000) % 2, np.ones(4000), np.ones(4000)
    wrong = np.arange(4000) >= 4000 - 420
    if hidden == "in heavy states":
        wrong = np.arange(4000) >= 4000 - 46
        weights[wrong] = 10
    elif hidden == "where draws are rare":
        tilts[:2000] = 4
    broken = 0
    for seed in range(50):
        options = {"weights": weights, "tilts": tilts, "seed": seed, "limit": 140}
        _, left = passes(guesses, guesses ^ wrong, [2], 0.1, **options)
        broken += weights[left] @ wrong[left] > 0.1 * weights.sum()
    assert broken <= 4


def test_a_rare_answer_that_no_guess_has_holds_the_audit_until_most_of_it_is_found():
    answers = (np.arange(2000) < 60).astype(int)  # 3%, inside the budget
    _, left = passes(np.zeros(2000, int), answers, [2], 0.05)
    assert answers[left].sum() <= 0.25 * 60 + 10


def test_an_option_that_was_never_seen_takes_enough_draws_to_have_shown_itself():
    guesses = np.arange(20_000) % 2
    count, _ = passes(guesses, guesses, [3], 0.1)
    assert hypergeom(20_000, int(20_000 * 0.01 / 0.75), count).pmf(0) < 0.05


def test_a_cell_of_tags_differs_if_any_tag_does():
    guesses = np.random.default_rng(0).integers(2, size=(20_000, 4))
    answers = guesses ^ (np.arange(20_000)[:, None] % 25 == np.arange(4))  # 4% each, 16% in all
    assert passes(guesses[:, 0], answers[:, 0], [2], 0.1, limit=600)[0]
    assert not passes(guesses, answers, [2] * 4, 0.1, limit=600)[0]


def test_a_row_that_the_model_cannot_answer_is_a_disagreement():
    guesses = np.arange(20_000) % 2
    answers = np.where(np.arange(20_000) % 5, guesses, FAILED)
    assert not passes(guesses, answers, [2], 0.1, limit=600)[0]
