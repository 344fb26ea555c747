"""A model's answers beside their labels, and the file that keeps them for use without the model."""

from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import Self

import attrs

from _pinrun.checks import StrPath, require_float, require_path, short_repr
from _pinrun.errors import FormatError, InputError, file_access
from _pinrun.files.artifacts import read_document
from _pinrun.files.atomic import atomic_write
from _pinrun.strict_json import Fields, Json, dump_json
from jevstyle._pure.calibration.calibration import (
    Calibration,
    apply_calibration,
    check_fit,
    needs_hidden,
    warn_if_it_abstains,
)
from jevstyle._pure.calibration.fitted import read_question
from jevstyle._pure.decision import softmax
from jevstyle._pure.errors import NonFiniteScoreError
from jevstyle._pure.questions.types import Question

_FORMAT = "jevstyle-predictions"
_MAX_BYTES = 1 << 31


@attrs.frozen(kw_only=True)
class Prediction:
    """A model's answer to one question about one labelled row.

    Attributes:
        id: The row's `id`, or else its place from 0.
        excerpt: The first 200 characters of what the model read.
        name: The question's name.
        question: The question.
        options: Its options' names; for a score, the levels' texts.
        label: The right option. A label that names none is kept as it was written.
        answer: The option that the model chose.
        abstained: Whether a calibrated model abstained; `None` without a calibration.
        flipped: Whether reversing the options changed the answer; `None` if that was not tried.
    """

    id: Json = attrs.field(hash=False)
    excerpt: str
    _state_digest: str = attrs.field(repr=False)  # answers about one state are not independent
    name: str
    question: Question = attrs.field(repr=False)
    options: tuple[str, ...] = attrs.field(repr=False)
    label: str
    answer: str
    _scores: tuple[float, ...] = attrs.field(repr=False)
    _temperature: float = attrs.field(repr=False)
    abstained: bool | None
    flipped: bool | None = attrs.field(repr=False)

    @property
    def correct(self) -> bool:
        """Whether the answer is the label."""
        return self.answer == self.label

    @property
    def probabilities(self) -> dict[str, float]:
        """Each option's probability."""
        return dict(zip(self.options, softmax(self._scores, self._temperature), strict=True))

    @cached_property
    def top_probability(self) -> float:
        """The probability of the answer."""
        return max(softmax(self._scores, self._temperature))

    def to_dict(self) -> dict[str, Json]:
        """What a spreadsheet of predictions needs, ready for JSON or a data frame."""
        shown = (
            *("id", "excerpt", "name", "label", "answer"),
            *("correct", "top_probability", "abstained"),
        )
        return {key: getattr(self, key) for key in shown}


def label_position(prediction: Prediction) -> int | None:
    options, label = prediction.options, prediction.label
    return options.index(label) if label in options else None


@attrs.frozen(kw_only=True)
class Run:
    """All that one pass over labelled rows gave.

    Attributes:
        fitted: Whether `fit`'s calibration changed the scores, which are then not the model's own.
        errors: A message for each row or label that was left out.
    """

    model: str
    model_identity: str
    order_free: bool
    fitted: bool
    predictions: tuple[Prediction, ...]
    errors: tuple[str, ...]

    def save(self, path: StrPath) -> None:
        with atomic_write(require_path("the predictions file", path)) as handle:
            handle.writelines(text.encode() for text in self._lines())

    def _lines(self) -> Iterator[str]:
        """One JSON object, with a line for each prediction. Each question is written once."""
        asked = dict.fromkeys((each.question, each.options) for each in self.predictions)
        number_of = {key: number for number, key in enumerate(asked)}
        header: dict[str, Json] = {"format": _FORMAT, "version": 1}
        header |= attrs.asdict(self, filter=attrs.filters.exclude("predictions"))
        header["questions"] = [{"question": q.to_dict(), "options": names} for q, names in asked]
        yield dump_json(header).removesuffix("}") + ', "predictions": ['
        stored = [name for name in attrs.fields_dict(Prediction) if name != "options"]
        for index, each in enumerate(self.predictions):
            row = {name.lstrip("_"): getattr(each, name) for name in stored}
            row["question"] = number_of[each.question, each.options]
            yield (",\n" if index else "\n") + dump_json(row)
        yield "\n]}\n"

    @classmethod
    def load(cls, path: StrPath) -> Self:
        file = require_path("the predictions file", path)
        fields = Fields.parse(read_document(file, _MAX_BYTES), str(file))
        fields.choice("format", _FORMAT)
        fields.choice("version", 1)
        fields.only(["format", "version", "questions", *attrs.fields_dict(cls)])
        try:
            asked = [(read_question(q), _texts(q, "options")) for q in fields.children("questions")]
            found = tuple(_read_prediction(each, asked) for each in fields.children("predictions"))
        except (InputError, NonFiniteScoreError) as error:
            raise FormatError(f"{file}: {error}") from None
        return cls(
            model=fields.text("model"),
            model_identity=fields.text("model_identity"),
            order_free=fields.flag("order_free"),
            fitted=fields.flag("fitted"),
            predictions=found or fields.refuse("predictions", "a list of one or more"),
            errors=_texts(fields, "errors"),
        )

    def calibrated(self, calibration: Calibration) -> Self:
        """The run that the model would have made with this calibration."""
        check_fit(calibration, identity=self.model_identity, order_free=self.order_free)
        require_own_scores(fitted=self.fitted)
        for name, question in {each.name: each.question for each in self.predictions}.items():
            warn_if_it_abstains(calibration, name, question)
        changed = tuple(_calibrated(each, calibration) for each in self.predictions)
        return attrs.evolve(self, predictions=changed, fitted=bool(calibration.fitted))


def is_saved_run(file: StrPath) -> bool:
    """Whether a regular file starts as those that `Run.save` writes."""
    start = dump_json({"format": _FORMAT}).removesuffix("}").encode()
    with file_access("read", file), Path(file).open("rb") as handle:
        return handle.read(len(start)) == start


def require_own_scores(*, fitted: bool) -> None:
    if fitted:
        raise InputError(
            "this needs the model's own scores, and a calibration from `fit` changes them; "
            "run the model without that calibration"
        )


def _calibrated(prediction: Prediction, calibration: Calibration) -> Prediction:
    if needs_hidden(calibration, prediction.question):
        raise InputError(
            f"the calibration has a head for {short_repr(prediction.name)}, "
            "which reads hidden states "
            "that predictions do not keep; evaluate it with the model"
        )
    found = apply_calibration(
        calibration, prediction.question, (prediction._scores,), temperature=prediction._temperature
    )
    (scores,) = found.readings
    probabilities = softmax(scores, found.temperature)
    same = scores == prediction._scores
    return attrs.evolve(
        prediction,
        scores=scores,
        temperature=found.temperature,
        answer=prediction.answer if same else prediction.options[scores.index(max(scores))],
        abstained=found.reason is not None or max(probabilities) < found.threshold,
        flipped=prediction.flipped if same else None,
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
    )
