"""Named questions, from whatever is given as `questions`: a mapping, a list or a class."""

from collections.abc import Iterable, Mapping, Sequence
from typing import TypeAlias

from _pinrun.checks import require_iterable, require_text, short_repr
from jevstyle._pure.decision import Decision
from jevstyle._pure.errors import QuestionError
from jevstyle._pure.questions.forms import as_question
from jevstyle._pure.questions.schema import Schema
from jevstyle._pure.questions.tags import Tags
from jevstyle._pure.questions.types import (
    QUESTION_TYPES,
    Choice,
    Question,
    QuestionLike,
    as_question_error,
)

Questions: TypeAlias = Mapping[str, object] | Iterable[QuestionLike] | type[object]

_WANTED = "questions must map a name to each question, as in {'team': question}"


class Questionnaire:
    """What is asked of every state.

    Attributes:
        fields: What the user named. Each has one column of labels, and one of answers.
        parts: For each field, the questions that the model answers: the field's own, under its
            name, or a noul for each tag, under `FIELD.TAG`.
        questions: All of `parts`, in order.
    """

    def __init__(self, questions: object) -> None:
        self._schema = Schema[object](questions) if isinstance(questions, type) else None
        self.fields = self._schema.fields if self._schema else _fields(questions)
        self.parts: dict[str, dict[str, Question]] = {}
        self.questions: dict[str, Question] = {}
        for name, field in self.fields.items():
            if isinstance(field, Tags):
                self.parts[name] = {f"{name}.{tag}": noul for tag, noul in field.nouls.items()}
            else:
                self.parts[name] = {name: field}
            if twice := self.questions.keys() & self.parts[name]:
                raise QuestionError(f"two questions are called {short_repr(min(twice))}")
            self.questions |= self.parts[name]

    def fill(self, decisions: Sequence[Decision]) -> object:
        """From a decision on each of `questions`: the class, or else a dict with their names."""
        if self._schema:
            return self._schema.fill(decisions)
        return dict(zip(self.questions, decisions, strict=True))


def as_questionnaire(questions: object) -> Questionnaire:
    return questions if isinstance(questions, Questionnaire) else Questionnaire(questions)


def _fields(questions: object) -> dict[str, Question | Tags]:
    """An error names the question at fault. In a list, a question's text is its name."""
    pairs: list[tuple[str | None, object]]
    if not isinstance(questions, Mapping):
        pairs = [(None, each) for each in require_iterable("questions", questions, _WANTED)]
    # Its own keys would pass for names, and its texts for yes-or-no questions.
    elif any(_is_a_type(questions.get(key)) for key in ("t", "type")):
        raise QuestionError(f"{_WANTED}, but this is one question without a name")
    else:
        pairs = [(require_text("a question's name", key), each) for key, each in questions.items()]
    if not pairs:
        raise QuestionError(f"{_WANTED}, but there is none")
    fields: dict[str, Question | Tags] = {}
    for index, (given, question) in enumerate(pairs):
        try:
            field = _field(question)
        except QuestionError as error:
            label = index if given is None else short_repr(given)
            raise QuestionError(f"question {label}: {error}") from None
        text = (field.choice if isinstance(field, Tags) else field).instructions
        if (name := text if given is None else given) in fields:
            raise QuestionError(f"{_WANTED}, because two are worded {short_repr(name)}")
        fields[name] = field
    return fields


def _is_a_type(value: object) -> bool:
    return isinstance(value, str) and value in (*QUESTION_TYPES, "tags")


@as_question_error()
def _field(question: object) -> Question | Tags:
    """A file of questions has no classes, so it writes tags as a choice of the type `tags`."""
    if isinstance(question, Mapping) and question.get("type") == "tags":
        choice = as_question({**question, "type": "choice"})
        assert isinstance(choice, Choice)
        return Tags(choice)
    return as_question(question)
