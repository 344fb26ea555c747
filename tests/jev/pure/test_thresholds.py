"""Each rule that the guarantee rests on, without a model."""

import math
import re

import numpy as np
import pytest
from scipy import optimize, special

from _pinrun.errors import InputError
from jevstyle._pure.calibration.monitoring import excess_p_value
from jevstyle._pure.calibration.sampling import NO_OPTION, Split, text_digest
from jevstyle._pure.calibration.significance import binomial_tail, design_effect
from jevstyle._pure.calibration.temperature import fit_temperature
from jevstyle._pure.calibration.thresholds import RiskBound, fallback_procedure, is_wrong


def certify(wrong, max_error, *, labels=None, texts=None, groups=None, sure=None, seed=0, **miss):
    """By default every row is as sure as any other, and has a text and a group of its own."""
    own = np.arange(len(wrong))
    texts, groups = (own if each is None else np.array(each) for each in (texts, groups))
    sure = np.full(len(own), 0.9) if sure is None else sure
    labels = own * 0 if labels is None else np.array(labels)
    max_miss = {1: miss["max_miss"]} if miss else {}
    bound = RiskBound(max_error, 0.95, 0.25, max_miss, ["safe", "dangerous"])
    split = Split.of(texts, groups, 0.25, seed)
    return bound.certify(sure[split.fitting], sure, np.array(wrong, bool), labels, split)


def passes(*arguments, **options):
    try:
        return bool(certify(*arguments, **options))
    except InputError:
        return False


def asked_for(*arguments, match="too few labels", **options):
    with pytest.raises(InputError, match=match) as refusal:
        certify(*arguments, **options)
    return int(re.search(r"take \D+([\d,]*\d)", str(refusal.value))[1].replace(",", ""))


def test_single_rows_get_the_exact_binomial_test():
    exact = sum(math.comb(50, k) * 0.1**k * 0.9 ** (50 - k) for k in range(3))
    assert binomial_tail([2, 50, 0], [50, 50, 0], 0.1) == pytest.approx([exact, 1, 1])


@pytest.mark.parametrize(("small", "large", "size"), [(0, 80, 10), (3200, 8, 100), (900, 30, 10)])
@pytest.mark.parametrize("level", [0.05, 0.0025])
def test_the_level_holds_when_only_the_largest_groups_fail_and_as_wholes(small, large, size, level):
    groups = np.arange(small + large).repeat([1] * small + [size] * large)
    effect, risk = design_effect(groups), 0.1 * len(groups) / (large * size)
    failed = np.arange(large + 1)
    p_values = binomial_tail(failed * size / effect, len(groups) / effect, 0.1)
    chances = np.array([math.comb(large, k) * risk**k * (1 - risk) ** (large - k) for k in failed])
    assert chances[p_values <= level].sum() <= level


def test_a_test_that_fails_hands_on_none_of_its_level():
    # Each has 0.01. The second has the first's too; the fourth is back to its own.
    found = fallback_procedure(np.array([0.01, 0.019, 0.031, 0.011, 0.009]), 0.05)
    assert found.tolist() == [True, True, False, False, True]


def test_a_tie_and_a_label_that_is_no_option_are_wrong():
    scores = np.array([[1, 1], [1, 0.5], [0, 1], [0, 1]])
    assert is_wrong(scores, np.array([0, 0, 0, NO_OPTION])).tolist() == [True, False, True, True]


@pytest.mark.parametrize(("max_error", "fewest"), [(0.01, 796), (0.05, 156), (0.3, 23)])
def test_the_number_of_labels_asked_for_is_the_least_that_can_do(max_error, fewest):
    assert asked_for([0] * 5, max_error) == fewest
    assert certify([0] * fewest, max_error).coverage == 1
    assert not passes([0] * (fewest - 1), max_error)


def test_with_mistakes_the_estimate_is_larger_and_about_right():
    needed = asked_for(np.arange(400) % 14 == 0, 0.1)
    assert needed > 400
    assert passes(np.arange(2 * needed) % 14 == 0, 0.1)


def test_a_model_that_is_too_often_wrong_is_not_blamed_on_the_labels():
    with pytest.raises(InputError, match=r"^no threshold keeps the error within 0.05: .* 2\d\.\d%"):
        certify(np.arange(1000) % 4 == 0, 0.05)


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize("letters", [1, 30])
def test_repeats_count_at_their_real_frequency_on_whichever_side_they_fall(letters, seed):
    texts = [*range(3000), *(3000 + np.arange(600) % letters)]
    assert not passes([0] * 3000 + [1] * 600, 0.05, texts=texts, seed=seed)
    assert passes([0] * 3600, 0.05, texts=texts, seed=seed)


def test_coverage_is_that_of_the_rows_and_not_of_the_texts():
    wrong, texts = np.arange(1000) >= 700, np.minimum(np.arange(1000), 700)
    sure = np.where(wrong, 0.6, 0.9)
    assert certify(wrong, 0.05, texts=texts, sure=sure).coverage == pytest.approx(0.7, abs=0.03)


def test_copies_of_right_answers_neither_add_evidence_nor_dilute_errors():
    assert asked_for([0] * 1200, 0.05, texts=np.arange(1200) % 12, match="labels: 12 ") == 156
    wrong = [*(np.arange(400) % 8 == 0), *[0] * 8000]
    assert not passes(wrong, 0.05, texts=[*range(400), *[400] * 8000])


def test_no_text_or_group_that_is_learned_from_is_tested_as_new():
    texts, groups = np.arange(600) % 170, np.arange(600) // 4
    split = Split.of(texts, groups, 0.5, seed=0)
    assert sorted(texts[[*split.fitting, *split.distinct]]) == list(range(170))
    assert set(groups[split.fitting]).isdisjoint(groups[split.held_out])
    assert len(split.held_out) == 300


def test_a_form_letter_is_always_learned_from():
    texts = np.minimum(np.arange(100), 70)
    assert all(70 in texts[Split.of(texts, np.arange(100), 0.25, n).fitting] for n in range(10))


def test_correlated_rows_are_not_independent_evidence():
    groups = np.arange(2000) // 10
    wrong = groups % 20 == 0
    assert passes(wrong, 0.1)
    assert not passes(wrong, 0.1, groups=groups)
    assert passes(wrong * 0, 0.1, groups=groups)


@pytest.mark.parametrize("seed", range(8))
def test_one_large_group_counts_by_its_rows_even_when_it_is_learned_from(seed):
    groups = np.minimum(np.arange(1000), 700)
    assert not passes(groups == 700, 0.05, groups=groups, seed=seed)


def test_a_refusal_says_how_many_labels_of_the_option_it_would_take():
    def rows(count):
        return {"labels": [1] * count + [0] * 1000, "max_miss": 0.01}

    needed = asked_for([0] * 1030, 0.05, **rows(30), match="labels of 'dangerous': 30 ")
    assert 368 / 0.75 <= needed < 560  # 0.99 ** 368 is 0.025, the half of 0.05 that is its own
    assert all(passes([0] * (1000 + needed), 0.05, **rows(needed), seed=n) for n in range(10))
    assert not passes([0] * 1450, 0.05, **rows(450))
    assert passes([0] * 1450, None, **rows(450))


def test_misses_are_bounded_where_the_error_alone_would_accept_them():
    labels, sure = np.arange(5000) % 25 == 0, np.linspace(0.5, 1, 5000)
    wrong = labels & (sure < 0.7)
    assert certify(wrong, 0.05, labels=labels, sure=sure).coverage > 0.99
    found = certify(wrong, 0.05, labels=labels, sure=sure, max_miss=0.05)
    assert 0.68 < found.threshold < 0.75
    with pytest.raises(InputError, match="no threshold keeps the misses of 'dangerous'"):
        certify(labels, 0.05, labels=labels, max_miss=0.05)


def test_the_error_is_bounded_where_the_misses_alone_would_accept_it():
    labels, sure = np.arange(2000) % 4 == 0, np.linspace(0.5, 1, 2000)
    found = certify(~labels & (sure < 0.7), 0.05, labels=labels, sure=sure, max_miss=0.05)
    assert found.threshold > 0.68


def test_later_rows_show_a_broken_budget_by_repeats_but_not_by_copies():
    def p_value(wrong, texts, groups=None):
        groups = np.arange(len(texts)) if groups is None else groups
        return excess_p_value(np.array(wrong, bool), np.array(texts), groups, 0.05)

    once = np.arange(20) < 2
    assert p_value(once, range(20)) == pytest.approx(1 - 0.95**20 - 20 * 0.05 * 0.95**19)
    assert p_value(once.repeat(30), np.arange(20).repeat(30)) == p_value(once, range(20))
    assert p_value(once.repeat(30), range(600), np.arange(20).repeat(30)) > 0.1
    assert p_value([0] * 70 + [1] * 30, [*range(70), *[70] * 30]) < 1e-9


@pytest.mark.parametrize(
    "copy",
    ["Café is late  ", "CAFE\u0301 IS LATE!", "“Café\u00a0is\r\nla\u200bte”", r"Café is late\n"],
)
def test_what_pasting_changes_makes_no_new_text(copy):
    assert text_digest(copy) == text_digest("Café is late.")


def test_signs_points_and_symbols_do():
    texts = ["15", "-15", "1.5", "ok 👍", "ok 👎", "a < b", "a > b", "कि", "की"]
    assert len(set(map(text_digest, texts))) == len(texts)


def drawn_at(temperature, count):
    generator = np.random.default_rng(0)
    logits = [generator.normal(0, 2, generator.integers(2, 7)) for _ in range(count)]
    # Adding Gumbel noise and taking the largest draws from the softmax.
    labels = [(row + generator.gumbel(size=len(row))).argmax() for row in logits]
    return [row * temperature for row in logits], labels


@pytest.mark.parametrize("temperature", [0.003, 1.3, 400])
def test_the_temperature_is_that_of_least_log_loss(temperature):
    scores, labels = drawn_at(temperature, 200)

    def loss(at):
        return -sum(special.log_softmax(row / at)[y] for row, y in zip(scores, labels, strict=True))

    best = optimize.minimize_scalar(loss, (temperature / 2, temperature), tol=1e-3).x
    assert fit_temperature(scores, labels) == pytest.approx(best, rel=0.02)


def test_a_flawless_sample_does_not_round_every_probability_to_one():
    temperature = fit_temperature([[4.0, 0.0]] * 99, [0] * 99)
    assert special.expit(4 / temperature) == pytest.approx(1 - 0.25 / 100)


def test_scores_that_say_nothing_or_the_opposite_have_a_temperature_too():
    assert fit_temperature([[2.0, 2.0]], [0]) == 1
    assert fit_temperature([[2.0, 0.0]], [1]) > 1000
