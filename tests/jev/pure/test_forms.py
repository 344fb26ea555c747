import json

import pytest

from jevstyle import Choice, InputError, Noul, QuestionError, Score
from jevstyle._files.questions import read_questions
from jevstyle._pure.questions.forms import as_question
from jevstyle._pure.questions.questionnaire import Questionnaire

REQUESTS = {
    "team": {"type": "choice", "instructions": "Which?", "criteria": {"a": "ä", "b": None}},
    "urgency": {
        "type": "score",
        "instructions": "How?",
        "criteria": ["low", {"label": "high", "description": "today"}],
        "label": "high",
    },
    "late": {"type": "noul", "instructions": "Late?"},
}
QUESTIONS = {
    "team": Choice("Which?", {"a": "ä", "b": None}),
    "urgency": Score("How?", ["low", "high: today"]),
    "late": Noul("Late?"),
}


def test_all_forms_are_one_question():
    compact = {name: question.to_dict() for name, question in QUESTIONS.items()}
    for questions in (REQUESTS, compact, QUESTIONS, QUESTIONS | {"late": "Late?"}):
        assert list(Questionnaire(questions).questions.items()) == list(QUESTIONS.items())


def test_the_value_of_a_labelled_level_is_its_label():
    assert as_question(REQUESTS["urgency"]).values == ("low", "high")


@pytest.mark.parametrize(
    ("questions", "message"),
    [
        ("Late?", "must map a name to each question"),
        (QUESTIONS["team"], "must map a name to each question"),
        ({}, "there is none"),
        (REQUESTS["late"], "one question without a name"),
        ({"t": "noul", "ins": "Late?"}, "one question without a name"),
        ({1: "Late?"}, "name must be a string"),
        ({"q": {"instructions": "Late?"}}, "question 'q': 'type' must be one of"),
        ({"q": {"type": "choice", "instruction": "?"}}, "did you mean 'instructions'"),
        ({"q": {"type": "choice", "options": ["a"]}}, "did you mean 'criteria'"),
        ({"q": {"type": "score", "question": "?", "criteria": ["a", "b"]}}, "mean 'instructions'"),
    ],
)
def test_doubtful_mappings_are_refused(questions, message):
    with pytest.raises(InputError, match=message):
        Questionnaire(questions)


def test_a_question_may_be_called_type():
    assert Questionnaire({"type": REQUESTS["team"]}).questions == {"type": QUESTIONS["team"]}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_of_questions(tmp_path, encoding):
    (tmp_path / "q.json").write_text(json.dumps(REQUESTS, ensure_ascii=False), encoding)
    assert read_questions(tmp_path / "q.json").questions == QUESTIONS


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"", "is not JSON"),
        (b'{"q": "\xe4?"}', "is not UTF-8"),
        (b'{"q": "A?", "q": "B?"}', "'q' appears twice"),
        (b'"Late?"', "must map a name"),
        (json.dumps({"state": "s", "questions": REQUESTS}).encode(), "under 'questions'"),
    ],
)
def test_a_bad_file_is_named(tmp_path, data, message):
    (tmp_path / "q.json").write_bytes(data)
    with pytest.raises(InputError, match=f"q.json.*{message}"):
        read_questions(tmp_path / "q.json")


def test_a_fault_of_the_request_form_is_a_question_error():
    with pytest.raises(QuestionError, match="nan"):
        as_question({"type": "noul", "instructions": [float("nan")]})
