"""A file of named questions."""

import json
from collections.abc import Mapping

from _pinrun.checks import StrPath, require_path
from _pinrun.errors import InputError
from _pinrun.files.artifacts import read_document
from _pinrun.strict_json import parse_json
from jevstyle._pure.errors import QuestionError
from jevstyle._pure.questions.questionnaire import Questionnaire


def read_questions(path: StrPath) -> Questionnaire:
    """The file is JSON, and holds a request's `questions` object."""
    file = require_path("the questions file", path)
    data = read_document(file)
    try:
        text = data.decode(json.detect_encoding(data))
    except UnicodeDecodeError as error:
        raise InputError(f"{file} is not UTF-8 text (byte {error.start}); save it so") from None
    questions = parse_json(text, str(file))
    match questions:  # the whole request that holds them
        case {"questions": {**inner}} if all(isinstance(each, Mapping) for each in inner.values()):
            raise QuestionError(f"{file} must hold only the object that is under 'questions'")
    try:
        return Questionnaire(questions)
    except InputError as error:
        raise QuestionError(f"{file}: {error}") from None
