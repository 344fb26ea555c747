"""The file that keeps a run's predictions, for use without the model."""

from collections.abc import Iterator
from pathlib import Path

import attrs

from _pinrun.checks import StrPath, require_float, require_path
from _pinrun.errors import FormatError, InputError, file_access
from _pinrun.files.artifacts import read_document
from _pinrun.files.atomic import atomic_write
from _pinrun.strict_json import Fields, Json, dump_json
from jevstyle._pure.calibration.fitted import read_question
from jevstyle._pure.decision import softmax
from jevstyle._pure.errors import NonFiniteScoreError
from jevstyle._pure.predictions import Budget, Prediction, Run
from jevstyle._pure.questions.types import Question

_FORMAT = "jevstyle-predictions"
_MAX_BYTES = 1 << 31


def save_run(run: Run, path: StrPath) -> None:
    with atomic_write(require_path("the predictions file", path)) as handle:
        handle.writelines(text.encode() for text in _lines(run))


def _lines(run: Run) -> Iterator[str]:
    """One JSON object, with a line for each prediction. Each question is written once."""
    asked = dict.fromkeys((each.question, each.options) for each in run.predictions)
    number_of = {key: number for number, key in enumerate(asked)}
    header: dict[str, Json] = {"format": _FORMAT, "version": 2}
    header |= attrs.asdict(run, filter=attrs.filters.exclude("predictions"))
    header["questions"] = [{"question": q.to_dict(), "options": names} for q, names in asked]
    yield dump_json(header).removesuffix("}") + ', "predictions": ['
    stored = [name for name in attrs.fields_dict(Prediction) if name != "options"]
    for index, each in enumerate(run.predictions):
        row = {name.lstrip("_"): getattr(each, name) for name in stored}
        row["question"] = number_of[each.question, each.options]
        yield (",\n" if index else "\n") + dump_json(row)
    yield "\n]}\n"


def load_run(path: StrPath) -> Run:
    file = require_path("the predictions file", path)
    fields = Fields.parse(read_document(file, _MAX_BYTES), str(file))
    fields.choice("format", _FORMAT)
    fields.choice("version", 1, 2)
    fields.only(["format", "version", "questions", *attrs.fields_dict(Run)])
    try:
        asked = [(read_question(q), _texts(q, "options")) for q in fields.children("questions")]
        found = tuple(_read_prediction(each, asked) for each in fields.children("predictions"))
        budget = _read_budget(fields.child("budget")) if fields.has("budget") else None
    except (InputError, NonFiniteScoreError) as error:
        raise FormatError(f"{file}: {error}") from None
    return Run(
        model=fields.text("model"),
        model_identity=fields.text("model_identity"),
        order_free=fields.flag("order_free"),
        fitted=fields.flag("fitted"),
        predictions=found or fields.refuse("predictions", "a list of one or more"),
        errors=_texts(fields, "errors"),
        budget=budget,
        unread_labels=fields.integer("unread_labels") if fields.has("unread_labels") else 0,
    )


def is_saved_run(file: StrPath) -> bool:
    """Whether a regular file starts as those that `save_run` writes."""
    start = dump_json({"format": _FORMAT}).removesuffix("}").encode()
    with file_access("read", file), Path(file).open("rb") as handle:
        return handle.read(len(start)) == start


def _read_budget(fields: Fields) -> Budget:
    def rate(among: Fields, key: str) -> float:
        return require_float(key, among.number(key), above=0, below=1)

    misses = {name: fields.child("max_miss").child(name) for name in fields.child("max_miss").raw}
    return Budget(
        max_error=rate(fields, "max_error") if fields.has("max_error") else None,
        pooled=fields.flag("pooled"),
        max_miss={name: {x: rate(each, x) for x in each.raw} for name, each in misses.items()},
    )


def _texts(fields: Fields, key: str) -> tuple[str, ...]:
    texts = tuple(each for each in fields.array(key) if isinstance(each, str))
    return texts if len(texts) == len(fields.array(key)) else fields.refuse(key, "a list of texts")


def _read_prediction(fields: Fields, asked: list[tuple[Question, tuple[str, ...]]]) -> Prediction:
    if (number := fields.integer("question")) >= len(asked):
        fields.refuse("question", f"under {len(asked)}")
    question, options = asked[number]
    scores = tuple(require_float("a score", score) for score in fields.array("scores"))
    if len(scores) != len(options):
        fields.refuse("scores", f"{len(options)} numbers")
    temperature = fields.number("temperature", above=0)
    softmax(scores, temperature)
    added = {}
    if fields.has("text_digest"):  # not in version 1
        added = {"text_digest": fields.text("text_digest")}
    return Prediction(
        id=fields.raw.get("id"),
        excerpt=fields.text("excerpt"),
        state_digest=fields.text("state_digest"),
        name=fields.text("name"),
        question=question,
        options=options,
        label=fields.text("label"),
        answer=fields.choice("answer", *options),
        scores=scores,
        temperature=temperature,
        abstained=fields.flag("abstained") if fields.has("abstained") else None,
        flipped=fields.flag("flipped") if fields.has("flipped") else None,
        group=fields.integer("group") if fields.has("group") else None,
        **added,
    )
