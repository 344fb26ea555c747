from itertools import permutations

import pytest
from hypothesis import given
from hypothesis import strategies as st

from jevstyle import Choice, Noul, Score
from jevstyle._pure.questions.order import MAX_ROTATIONS, orders
from tests.jev.tiny import AS_V1, StubBackend, copy_release, open_tiny, stubbed

STATE = "My parcel is late and I was billed twice"
TEAMS = ["billing", "shipping", "technical"]


@pytest.mark.parametrize("readout", [{}, AS_V1], ids=["v2", "v1"])
@pytest.mark.parametrize("backend", ["torch", pytest.param("mlx", marks=pytest.mark.slow)])
def test_all_six_orders_give_the_same_probabilities(backend, readout, tmp_path):
    model = open_tiny(backend, copy_release(backend, tmp_path, **readout), order_free=True)
    first = model.decide(STATE, "Which team?", TEAMS)
    plain = set()
    for teams in permutations(TEAMS):
        decision = model.decide(STATE, "Which team?", teams)
        assert (decision.probabilities, decision.answer) == (first.probabilities, first.answer)
        assert tuple(decision.probabilities) == teams
        plain.add(model.decide(STATE, "Which team?", teams, order_free=False).scores["billing"])
    assert len(plain) == 6


def test_scores_are_the_mean_over_plain_calls_on_each_rotation():
    model = open_tiny("torch")
    plain = [model.decide(STATE, "Which team?", TEAMS[i:] + TEAMS[:i]) for i in range(3)]
    decision = model.decide(STATE, "Which team?", TEAMS[::-1], order_free=True)
    mean = {team: sum(each.scores[team] for each in plain) / 3 for team in TEAMS}
    assert decision.scores == pytest.approx(mean, abs=1e-4)
    assert "order_flips" in decision and "order_flips" not in plain[0]


@pytest.mark.parametrize("teams", list(permutations(TEAMS)))
def test_a_bonus_for_the_last_place_cancels_and_is_reported(teams):
    stub = StubBackend(lambda index, count: 20.0 * (index == count - 1))
    decision = stubbed(stub, order_free=True).decide(STATE, "Which team?", teams)
    assert decision.probabilities == pytest.approx(dict.fromkeys(TEAMS, 1 / 3))
    assert decision.answer == "billing"
    assert (decision.order_flips, decision.order_spread) == pytest.approx((2 / 3, 1))
    assert len(stub.blocks_read) == 1


@given(st.integers(1, 20).flatmap(lambda n: st.permutations([f"o{i}" for i in range(n)])))
def test_rotations_are_bounded_distinct_and_blind_to_the_order_given(names):
    def shown(names):
        return [tuple(names[i] for i in o) for o in orders(Choice("q", names), order_free=True)]

    assert shown(names) == shown(sorted(names))
    assert len(set(shown(names))) == len(shown(names)) == min(len(names), MAX_ROTATIONS)
    assert all(sorted(order) == sorted(names) for order in shown(names))


def test_levels_and_outcomes_keep_their_order():
    model, questions = open_tiny("torch"), [Score("q", ["z", "a"]), Noul("q")]
    free, plain = (model.score_many(STATE, questions, order_free=on) for on in (True, False))
    assert [each.scores for each in free] == [each.scores for each in plain]
