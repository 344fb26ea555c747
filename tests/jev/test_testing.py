import enum
import pickle

import pytest

import jevstyle
from jevstyle import Choice, InputBudgetError, InputError, Noul, Score
from jevstyle.testing import scripted
from tests.support import modules_loaded_by

Team = enum.Enum("Team", {"BILLING": "billing", "SALES": "sales", "OTHER": "other"})
TEAM = Choice("Which team?", Team)


@pytest.mark.parametrize(
    ("question", "answer", "value"),
    [
        (TEAM, Team.SALES, Team.SALES),
        (TEAM, "sales", Team.SALES),
        (Choice("?", ["billing", "sales"]), Team.SALES, "sales"),
        (Noul("?"), True, True),
        (Noul("?"), "false", False),
        (Score("?", ["low", "high"]), "high", "high"),
        (Score("?", ["low", "high"]), 1, "high"),
        (Score("?", [1, 2, 3]), 1, 1),
    ],
)
@pytest.mark.parametrize("order_free", [False, True])
def test_an_answer_is_given_with_certainty(question, answer, value, order_free):
    decision = scripted({question: answer}).decide("state", question, order_free=order_free)
    assert (decision.value, decision.top_probability, decision.abstained) == (value, 1, False)


def test_options_that_are_left_out_share_the_rest():
    decision = scripted({"Which team?": {"sales": 0.8}}, threshold=0.9).decide("state", TEAM)
    assert decision.probabilities == pytest.approx({"billing": 0.1, "sales": 0.8, "other": 0.1})
    assert decision["abstained"]


def test_none_abstains():
    decision = scripted({"Late?": None}).decide("state", "Late?")
    assert (decision["abstained"], decision["abstain_reason"]) == (True, "the script has no answer")


def test_functions_see_the_state_as_the_model_would():
    model = scripted(lambda state, question: question.instructions in state)
    rows = model.decide_batch([{"a": 1}, "b" * 5000], {"a": '{"a": 1}', "b": "b"})
    assert [[each.value for each in row.values()] for row in rows] == [[True, False], [False, True]]


@pytest.mark.parametrize(
    ("script", "message"),
    [
        ({"Which teem?": "sales"}, "no answer is scripted .* did you mean 'Which teem\\?'"),
        ({Choice("Which team?", ["a"]): "a"}, "with other options"),
        ({}, "the script is empty"),
        ({TEAM: "sale"}, "'sale' is not among the answers; did you mean 'sales'"),
        ({TEAM: {"sales": 0.8, "other": 0.8}}, "add up to 1.6"),
        ({TEAM: dict.fromkeys(Team, 0.1)}, "add up to 0.3"),
        ({TEAM: {"sales": -1}}, "a probability must be"),
        (["sales"], "a mapping or a function"),
    ],
)
def test_a_wrong_script_fails_the_test_that_uses_it(script, message):
    with pytest.raises(InputError, match=message):
        scripted(script).decide("state", TEAM)


def test_it_is_a_real_model():
    with pickle.loads(pickle.dumps(scripted({TEAM: "sales"}, max_len=100))) as model:
        assert isinstance(model, jevstyle.DecisionModel)
        assert (model.name, model.artifacts, model.load_report.ok) == ("scripted", (), False)
        assert model.decide("state", TEAM).value is Team.SALES
        with pytest.raises(InputBudgetError):
            model.decide("word " * 100, TEAM)
    with pytest.raises(jevstyle.UnavailableError, match="closed"):
        model.decide("state", TEAM)


@pytest.mark.slow
def test_it_needs_no_framework():
    code = "import jevstyle; jevstyle.testing.scripted({'Q?': True}).decide('s', 'Q?')"
    assert modules_loaded_by(code).isdisjoint({"torch", "mlx", "huggingface_hub"})
