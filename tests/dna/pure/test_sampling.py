import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dnaexport import InputError, Sampling
from dnaexport._pure.sampling import (
    candidate_count,
    draw,
    keep_top_k,
    keep_top_p,
    penalize,
    sample,
    softmax,
)

SAMPLINGS = st.builds(
    Sampling,
    temperature=st.sampled_from([0, 1e-320, 0.7, 1e300]),
    top_k=st.none() | st.integers(1, 60),
    top_p=st.sampled_from([1e-9, 0.5, 0.95, 1]),
    repetition_penalty=st.sampled_from([1, 1.1, 100]),
)


def test_each_step_by_hand():
    logits = np.array([2.0, -2, 1, 4])
    assert penalize(logits, [0, 1, 1], 2).tolist() == [1, -4, 1, 4]
    assert keep_top_k(logits, 2).tolist() == [2, -np.inf, -np.inf, 4]
    assert softmax(np.log([1.0, 9]), 2) == pytest.approx([0.25, 0.75])
    assert keep_top_p(np.array([0.125, 0.5, 0.375]), 0.5).tolist() == [0, 0.5, 0]
    assert keep_top_p(np.array([0.125, 0.5, 0.375]), 0.51).tolist() == [0, 0.5, 0.375]
    weights = np.array([0.0, 1, 0, 3, 0])
    assert [draw(weights, u) for u in (0, 0.24, 0.25, 1 - 2**-53)] == [1, 1, 3, 3]
    assert logits.tolist() == [2, -2, 1, 4]


def test_the_distribution_is_that_of_transformers():
    import torch

    processors = pytest.importorskip("transformers.generation.logits_process")
    logits, recent = np.random.default_rng(0).normal(size=50).astype(np.float32), range(0, 50, 3)
    scores = torch.tensor(logits[None])
    for process in [
        processors.RepetitionPenaltyLogitsProcessor(1.3),
        processors.TemperatureLogitsWarper(0.7),
        processors.TopKLogitsWarper(20),
        processors.TopPLogitsWarper(0.8),
    ]:
        scores = process(torch.tensor([recent]), scores)
    sampling = Sampling(temperature=0.7, top_k=20, top_p=0.8, repetition_penalty=1.3)
    draws = [sample(logits, recent, sampling, u) for u in np.arange(1000) / 1000]
    shares = np.bincount(draws, minlength=50) / 1000
    np.testing.assert_allclose(shares, scores.softmax(1)[0], atol=0.0011)


@pytest.mark.filterwarnings("error")
@given(SAMPLINGS, st.lists(st.integers(0, 49)), st.floats(0, 1, exclude_max=True), st.integers(0))
def test_only_the_candidates_matter(sampling, recent, uniform, seed):
    logits = np.random.default_rng(seed).normal(size=50).astype(np.float32)
    pruned = keep_top_k(logits, candidate_count(recent, sampling) or 50)
    assert sample(pruned, recent, sampling, uniform) == sample(logits, recent, sampling, uniform)


@pytest.mark.parametrize(
    "option",
    [
        {"temperature": -1},
        {"temperature": True},
        {"temperature": float("nan")},
        {"top_k": 0},
        {"top_k": 1.5},
        {"top_p": 0},
        {"top_p": 95},
        {"repetition_penalty": 0.9},
        {"seed": "1"},
        {"top_k": 40},
        {"top_p": 0.9},
    ],
    ids=str,
)
def test_bad_values_are_named(option):
    with pytest.raises(InputError, match=next(iter(option))):
        Sampling(**option)
