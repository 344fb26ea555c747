"""Requests and answers of the `/v1/systemone` protocol. Labelled rows are such requests too."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

import attrs

from _pinrun.checks import short_repr
from _pinrun.errors import InputError
from _pinrun.strict_json import Json, NestingError, NonFiniteNumberError, require_json
from jevstyle._files.images import UnreadableImageError
from jevstyle._pure.budget import state_text
from jevstyle._pure.decision import Decision
from jevstyle._pure.errors import InputBudgetError
from jevstyle._pure.questions.forms import MAX_NESTING, from_object
from jevstyle._pure.questions.types import Choice, Noul, Question, Score, level_labels

MAX_QUESTIONS = 256
MAX_OPTIONS = 255

# What order-free mode and a calibration add to a decision, and so to the protocol's answer.
_ADDED_KEYS = ("order_flips", "order_spread", "abstained", "abstain_reason")
_CODE_OF_ERROR: Mapping[type[InputError], str] = {
    NestingError: "nesting_too_deep",
    NonFiniteNumberError: "non_finite_number",
    InputBudgetError: "max_tokens_exceeded",
    UnreadableImageError: "invalid_image",
}


class Refusal(InputError):
    """An error under the protocol's code. `question` is the id of the one at fault, if one is.

    `status` is given where the protocol departs from the code's usual HTTP status.
    """

    def __init__(
        self, code: str, message: object, question: str | None = None, *, status: int | None = None
    ) -> None:
        super().__init__(str(message))
        self.code = code
        self.question = question
        self.status = status


@contextmanager
def refusing(code: str, question: str | None = None) -> Iterator[None]:
    """Give the library's errors this code, unless the protocol has a special one."""
    try:
        yield
    except Refusal:
        raise
    except InputError as error:
        code = _CODE_OF_ERROR.get(type(error), code)
        subject = "" if question is None else f"question {short_repr(question)}: "
        raise Refusal(code, f"{subject}{error}", question) from None


@attrs.frozen
class Asked:
    """One question of a request."""

    id: str
    question: Question


@attrs.frozen
class Query:
    """A checked request, with its state as text."""

    state: str
    asked: tuple[Asked, ...]


@refusing("invalid_request")
def parse_query(body: Mapping[str, Json]) -> Query:
    if body.get("assets") is not None:
        raise Refusal("images_not_supported", "a labelled row is text only; leave out 'assets'")
    state, questions = body.get("state"), body.get("questions")
    if not isinstance(state, Sequence | Mapping):
        raise InputError(
            f"'state' must be a string, an object or an array, not {short_repr(state)}"
        )
    if not isinstance(questions, Mapping) or not questions:
        raise InputError(f"'questions' must map ids to questions, not {short_repr(questions)}")
    if len(questions) > MAX_QUESTIONS:
        raise InputError(f"there are {len(questions):,} questions; the limit is {MAX_QUESTIONS}")
    text = state_text(state)
    require_json("the state", state, max_depth=MAX_NESTING)
    return Query(text, tuple(_parse_question(*item) for item in questions.items()))


def _parse_question(name: str, fields: Json) -> Asked:
    with refusing("invalid_question", name):
        if not isinstance(fields, Mapping):
            raise InputError(f"it must be an object, not {short_repr(fields)}")
        if fields.get("type") == "box":
            raise Refusal("unsupported_question_type", "no model answers box questions", name)
        question = from_object(fields)
        if (count := len(question.names)) > MAX_OPTIONS:
            raise InputError(f"it has {count:,} options; the limit is {MAX_OPTIONS}")
        return Asked(name, question)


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
                "legend": dict(zip(probabilities, level_labels(asked.question), strict=True)),
                "probabilities": probabilities,
            }
    added = {key: decision[key] for key in _ADDED_KEYS if key in decision}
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
