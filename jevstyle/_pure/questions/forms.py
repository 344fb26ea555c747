"""The forms in which scripts, files and requests write a question, and reading any of them.

Besides a `Choice`, `Score` or `Noul` itself, they are:

- the request form, `{"type": ..., "instructions": ..., "criteria": ...}`, of `/v1/systemone`;
- the compact form, `{"t": ..., "ins": ..., "crit": ...}`, of `to_dict` and the original runtimes;
- a text, with its options beside it if it has any.
"""

import json
from collections.abc import Mapping, Sequence

from _pinrun.checks import (
    refuse_misspelt,
    require_choice,
    require_text,
    short_repr,
    suggestion,
)
from _pinrun.errors import InputError
from _pinrun.strict_json import Json, require_json
from jevstyle._pure.errors import QuestionError
from jevstyle._pure.questions.types import (
    QUESTION_TYPES,
    Choice,
    Noul,
    Question,
    QuestionType,
    Score,
    as_question_error,
    option_name,
)

MAX_NESTING = 64

_COMPACT_KEYS = ("t", "ins", "crit")
_REQUEST_KEYS = ("type", "instructions", "criteria")
# The words of the other forms. Ignored, they would leave the model to answer another question.
_MISTAKEN_KEYS = dict.fromkeys(["ins", "question"], "instructions") | dict.fromkeys(
    ["crit", "options", "levels"], "criteria"
)

# A request lets the criteria speak for themselves, but the model always reads a question.
_DEFAULT_INSTRUCTIONS = {
    "choice": "Which option fits best?",
    "score": "Which level fits best?",
    "noul": "Which outcome holds?",
}


@as_question_error()
def as_question(question: object, options: object = None, qtype: object = None) -> Question:
    """A question from any of its forms."""
    if not isinstance(question, Question | Mapping):
        return _build(_implied_type(options) if qtype is None else qtype, question, options)
    if options is not None or qtype is not None:
        raise QuestionError("this question has its own type and options; drop options and qtype")
    return from_object(question) if isinstance(question, Mapping) else question


def from_object(fields: Mapping[str, object]) -> Question:
    """The request form or the compact form. Errors of nesting and of numbers keep their types."""
    is_compact = "type" not in fields and any(key in fields for key in _COMPACT_KEYS)
    return _from_compact(fields) if is_compact else _from_request(fields)


def _implied_type(options: object) -> QuestionType:
    keys = options if isinstance(options, Mapping) and len(options) == 2 else ()
    if {option_name(key).lower() for key in keys} == set(Noul.names):
        raise QuestionError(
            "options named true and false fit two types of question; "
            "say which with qtype 'noul' or 'choice'"
        )
    return "noul" if options is None else "choice"


def _build(qtype: object, text: object, options: object) -> Question:
    text = require_text("the question", text)
    match require_choice("the type of a question", qtype, QUESTION_TYPES), options:
        case "choice", _:
            return Choice(text, options)  # type: ignore[call-overload, no-any-return]
        case "score", _:
            return Score(text, options)  # type: ignore[call-overload, no-any-return]
        case _, None:
            return Noul(text)
        case _, Mapping() as outcomes:
            _refuse_unknown_keys("a noul question", outcomes, Noul.names)
            return Noul(text, **outcomes)
    raise QuestionError(
        f"a noul question takes no options, or describes 'false' and 'true', "
        f"not {short_repr(options)}"
    )


def _refuse_unknown_keys(subject: str, keys: Mapping[str, object], known: Sequence[str]) -> None:
    for key in keys:
        if key not in known:
            hint = suggestion(key if isinstance(key, str) else short_repr(key), known)
            raise QuestionError(f"{subject} has the unknown key {short_repr(key)}; {hint}")


def _from_compact(fields: Mapping[str, object]) -> Question:
    _refuse_unknown_keys("a question", fields, _COMPACT_KEYS)
    for key, meaning in (("t", "type"), ("ins", "text")):
        if key not in fields:
            raise QuestionError(f"a question object needs {key!r}, its {meaning}")
    qtype = require_choice("the type of a question", fields["t"], QUESTION_TYPES)
    if qtype == "choice" and not isinstance(fields.get("crit"), Mapping):
        raise QuestionError("'crit' of a choice must map each name to a description or null")
    return _build(qtype, fields["ins"], fields.get("crit"))


def _from_request(fields: Mapping[str, object]) -> Question:
    # Other fields are left for newer clients, but none may be meant as a part of the question.
    refuse_misspelt(fields, (*_REQUEST_KEYS, "label"))
    for key, meant in _MISTAKEN_KEYS.items():
        if key in fields and fields.get(meant) is None:
            raise InputError(f"unknown field {key!r}; did you mean {meant!r}?")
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

    text = _as_text(instructions)
    if qtype == "score" and isinstance(criteria, list):
        return Score._labelled(text, list(map(_level, criteria)), list(map(_level_name, criteria)))
    if qtype == "choice":
        if not (isinstance(criteria, Mapping) and criteria):
            raise InputError("'criteria' must map 1 or more names to descriptions or null")
        if not all(map(str.strip, criteria)):
            raise InputError("an option's name is blank")
    return _build(qtype, text, criteria)


def _as_text(value: Json) -> str:
    if isinstance(value, str):
        return value
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"))


def _level(level: Json) -> Json:
    if not level or not isinstance(level, Sequence | Mapping) or not _level_name(level).strip():
        raise InputError(
            f"a level must be a string, an object or an array, not {short_repr(level)}"
        )
    match level:
        case {"label": str(label), **rest} if rest.keys() <= {"description"}:
            if (description := rest.get("description")) in (None, ""):
                return label
            if isinstance(description, str):
                return f"{label}: {description}"
    return level


def _level_name(level: Json) -> str:
    label = level.get("label") if isinstance(level, Mapping) else None
    return label if isinstance(label, str) else _as_text(level)
