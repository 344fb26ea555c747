"""Requests and answers of the `/v1/systemone` protocol. Labelled rows are such requests too."""

import difflib
import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

import attrs

from _pinrun.checks import brief, require_choice
from _pinrun.errors import InputError
from _pinrun.strict_json import Json, NestingError, NonFiniteNumberError, require_json
from jevstyle._pure.budget import state_text
from jevstyle._pure.decision import Decision
from jevstyle._pure.errors import InputBudgetError
from jevstyle._pure.questions import QUESTION_TYPES, Choice, Noul, Question, Score, as_question

# What the authors' server passes. It picks the 0.8B's temperatures.
CATEGORY = "typed_official"
MAX_NESTING = 64
MAX_QUESTIONS = 256
MAX_OPTIONS = 255

# The protocol lets the criteria speak for themselves, but the model always reads a question.
_DEFAULT_INSTRUCTIONS = {
    "choice": "Which option fits best?",
    "score": "Which level fits best?",
    "noul": "Which outcome holds?",
}
_CODE_OF_ERROR: Mapping[type[InputError], str] = {
    NestingError: "nesting_too_deep",
    NonFiniteNumberError: "non_finite_number",
    InputBudgetError: "max_tokens_exceeded",
}


class Refusal(InputError):
    """An error under the protocol's code. `question` is the id of the one at fault, if one is."""

    def __init__(self, code: str, message: object, question: str | None = None) -> None:
        super().__init__(str(message))
        self.code = code
        self.question = question


@contextmanager
def refusing(code: str, question: str | None = None) -> Iterator[None]:
    """Give the library's errors this code, unless the protocol has a special one."""
    try:
        yield
    except Refusal:
        raise
    except InputError as error:
        code = _CODE_OF_ERROR.get(type(error), code)
        subject = "" if question is None else f"question {brief(question)}: "
        raise Refusal(code, f"{subject}{error}", question) from None


@attrs.frozen
class Asked:
    """One question of a request.

    Attributes:
        legend: A score's levels as the client calls them.
        label: The right answer as a labelled row writes it, or `None`.
    """

    id: str
    question: Question
    legend: tuple[str, ...]
    label: Json


@attrs.frozen
class Query:
    """A checked request. The state is already the text that the model reads."""

    state: str
    asked: tuple[Asked, ...]


@refusing("invalid_request")
def parse_query(body: Mapping[str, Json]) -> Query:
    if body.get("assets") is not None:
        raise Refusal("images_not_supported", "the model reads text only; leave out 'assets'")
    state, questions = body.get("state"), body.get("questions")
    if not isinstance(state, Sequence | Mapping):
        raise InputError(f"'state' must be a string, an object or an array, not {brief(state)}")
    if not isinstance(questions, Mapping) or not questions:
        raise InputError(f"'questions' must map ids to questions, not {brief(questions)}")
    if len(questions) > MAX_QUESTIONS:
        raise InputError(f"there are {len(questions):,} questions; the limit is {MAX_QUESTIONS}")
    text = state_text(state)
    require_json("the state", state, max_depth=MAX_NESTING)
    return Query(text, tuple(_parse_question(*item) for item in questions.items()))


def refuse_misspelt(fields: Mapping[str, Json], known: Sequence[str]) -> None:
    """Other fields are left for newer clients, but a slip must not change the question unseen."""
    absent = [name for name in known if name not in fields]
    for key in fields.keys() - known:
        if close := difflib.get_close_matches(key[:40].lower(), absent, n=1, cutoff=0.8):
            raise InputError(f"unknown field {brief(key)}; did you mean {close[0]!r}?")


def _parse_question(name: str, fields: Json) -> Asked:
    with refusing("invalid_question", name):
        if not isinstance(fields, Mapping):
            raise InputError(f"it must be an object, not {brief(fields)}")
        refuse_misspelt(fields, ("type", "instructions", "criteria", "label"))
        if fields.get("type") == "box":
            raise Refusal("unsupported_question_type", "a box question needs images", name)
        qtype = require_choice("'type'", fields.get("type"), QUESTION_TYPES)
        instructions, criteria = (
            require_json(key, fields.get(key), max_depth=MAX_NESTING)
            for key in ("instructions", "criteria")
        )
        described = criteria.values() if isinstance(criteria, Mapping) else ()
        if instructions is None and (qtype != "noul" or any(described)):
            instructions = _DEFAULT_INSTRUCTIONS[qtype]
        if not instructions or not isinstance(instructions, Sequence | Mapping):
            raise InputError("'instructions' must be a string, an object or an array, not empty")
        if any(isinstance(description, int | float) for description in described):
            raise InputError("a description must be a string, an object, an array or null")

        text, legend = _as_text(instructions), tuple[str, ...]()
        question: Question
        if qtype == "choice":
            question = Choice(text, _options(criteria))
        elif qtype == "score" and isinstance(criteria, list):
            question = Score(text, [_level(level) for level in criteria])
            legend = tuple(_level_name(level) for level in criteria)
        else:
            question = as_question(text, criteria, qtype)
        return Asked(name, question, legend, fields.get("label"))


def _as_text(value: Json) -> str:
    if isinstance(value, str):
        return value
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"))


def _options(criteria: Json) -> Mapping[str, Json]:
    if not (isinstance(criteria, Mapping) and 1 <= len(criteria) <= MAX_OPTIONS):
        raise InputError(f"'criteria' must map 1 to {MAX_OPTIONS} names to descriptions or null")
    if not all(map(str.strip, criteria)):
        raise InputError("an option's name is blank")
    return criteria


def _level(level: Json) -> Json:
    if not level or not isinstance(level, Sequence | Mapping) or not _level_name(level).strip():
        raise InputError(f"a level must be a string, an object or an array, not {brief(level)}")
    match level:
        case {"label": str(label), **rest} if rest in (
            {},
            {"description": None},
            {"description": ""},
        ):
            return label
        case {"label": str(label), "description": str(description), **rest} if not rest:
            return f"{label}: {description}"
    return level


def _level_name(level: Json) -> str:
    label = level.get("label") if isinstance(level, Mapping) else None
    return label if isinstance(label, str) else _as_text(level)


def wire_answer(asked: Asked, decision: Decision) -> dict[str, Json]:
    """The protocol's answer, with the keys that order-free mode and a calibration add."""
    probabilities = decision.probabilities
    answer: dict[str, Json]
    match asked.question:
        case Noul():
            answer = {"noul": probabilities["true"]}
        case Choice():
            answer = {
                "choice": decision.answer,
                "confidence": choice_confidence(list(probabilities.values())),
                "probabilities": probabilities,
            }
        case Score():
            answer = {
                "score": sum(level * p for level, p in enumerate(probabilities.values())),
                "confidence": score_confidence(list(probabilities.values())),
                "legend": dict(zip(probabilities, asked.legend, strict=True)),
                "probabilities": probabilities,
            }
    added = {
        key: decision[key]
        for key in decision
        if key in ("order_flips", "order_spread", "abstained")
    }
    return {"type": asked.question.qtype, **answer, **added}


def choice_confidence(probabilities: Sequence[float]) -> float:
    """How far the top probability is along the way from uniform to certain."""
    count = len(probabilities)
    return 1.0 if count == 1 else _clip((count * max(probabilities) - 1) / (count - 1))


def score_confidence(probabilities: Sequence[float]) -> float:
    """One minus the mean distance from the likeliest level, as a share of a uniform spread's."""
    count, top = len(probabilities), probabilities.index(max(probabilities))
    spread = sum(p * abs(level - top) for level, p in enumerate(probabilities))
    uniform = sum(abs(level - (count - 1) / 2) for level in range(count)) / count
    return _clip(1 - spread / uniform)


def _clip(value: float) -> float:
    return min(max(value, 0.0), 1.0)
