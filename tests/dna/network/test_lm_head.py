import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from dnaexport import FormatError
from dnaexport._network.lm_head import PrunedLMHead
from tests.engines import make_engine


@given(seed=st.integers(0, 10**6), count=st.sampled_from([1, 2, 40]), shift=st.sampled_from([0, 5]))
def test_pruning_never_loses_one_of_the_largest_logits(seed, count, shift):
    rng = torch.Generator().manual_seed(seed)
    embedding = torch.randn(3000, 32, generator=rng) + shift
    feature = torch.randn(1, 32, generator=rng)
    # Near ties, far closer than int8 can tell apart.
    best = embedding[(embedding @ feature[0]).argmax()]
    embedding[::100] = best + 0.003 * torch.randn(30, 32, generator=rng)
    embedding[1] = 0
    exact = (embedding.double() @ feature[0].double()).numpy()
    logits = PrunedLMHead(make_engine("native"), embedding).top_logits(feature, count)
    largest = np.argsort(-exact)[:count]
    np.testing.assert_allclose(logits[largest], exact[largest], rtol=0, atol=1e-4)
    assert shift or np.isinf(logits).mean() > 0.8


def test_the_bound_holds_where_every_weight_rounds_the_wrong_way():
    """The scale is 1. The winner is estimated at 0 and the loser at 62, each within 32."""
    winner, loser = [127] + [0.499] * 64, [127] + [0.501] * 62 + [0.3, 0]
    embedding = torch.tensor([loser, winner, [-127] * 65])
    feature = torch.tensor([[0.0] + [1.0] * 64])
    logits = PrunedLMHead(make_engine("native"), embedding).top_logits(feature, 1)
    assert logits.tolist() == pytest.approx([62 * 0.501 + 0.3, 64 * 0.499, -np.inf])


def test_a_logit_that_overflows_is_an_error():
    embedding = torch.tensor([[3e38] * 4, [1.0] * 4])
    with pytest.raises(FormatError, match="overflowed"):
        PrunedLMHead(make_engine("native"), embedding).top_logits(torch.ones(1, 4), 1)
