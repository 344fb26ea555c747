"""How good a model's decisions are on labelled rows."""

from collections.abc import Mapping
from functools import cached_property
from typing import Self

import attrs

from _pinrun.checks import StrPath, require_bool, short_repr
from _pinrun.errors import InputError, InputTypeError
from _pinrun.rows.records import Table
from _pinrun.rows.schema import Columns
from _pinrun.rows.tables import Quoting
from _pinrun.strict_json import Json
from jevstyle._api.model import DecisionModel
from jevstyle._files.calibration import Calibration, as_calibration
from jevstyle._files.predictions import load_run, save_run
from jevstyle._pure.predictions import Budget, Prediction, Run
from jevstyle._pure.questions.questionnaire import Questions
from jevstyle._tasks import report
from jevstyle._tasks.budgets import BudgetRequest, MaxMiss, Option
from jevstyle._tasks.certify import calibration_of
from jevstyle._tasks.compare import Comparison, compare
from jevstyle._tasks.intervals import Intervals
from jevstyle._tasks.labelled import read_labelled
from jevstyle._tasks.measure import Metrics, by_question, measure
from jevstyle._tasks.predict import predict
from jevstyle._tasks.rows import require_model
from jevstyle._tasks.verdicts import Check, check_budget, held, summarise


@attrs.frozen(kw_only=True)
class Evaluation:
    """What `evaluate` found. Printed, it is a report with a confusion table for each question.

    Attributes:
        model: The release's name.
        confidence: The level of the intervals.
        overall: The figures over all answers.
        questions: The figures for each question, by name; for the 50 commonest, if there are more.
        errors: A message for each row or label that was left out.
        predictions: Every answer beside its label, in the order of the rows.
    """

    model: str
    confidence: float
    overall: Metrics
    questions: Mapping[str, Metrics]
    errors: tuple[str, ...]
    _top_probabilities: tuple[float, ...] = attrs.field(repr=False)
    _correct: tuple[bool, ...] = attrs.field(repr=False)
    predictions: tuple[Prediction, ...] = attrs.field(default=(), repr=False, eq=False)
    _model_identity: str = attrs.field(default="", repr=False, eq=False)
    _order_free: bool = attrs.field(default=False, repr=False, eq=False)
    _fitted: bool = attrs.field(default=False, repr=False, eq=False)
    _budget: Budget | None = attrs.field(default=None, repr=False, eq=False)
    _unread_labels: int = attrs.field(default=0, repr=False, eq=False)

    @classmethod
    def load(
        cls,
        path: StrPath,
        *,
        calibration: Calibration | StrPath | None = None,
        confidence: float = 0.95,
        seed: int = 0,
    ) -> Self:
        """Evaluate the predictions that `save` or `--predictions` wrote, without the model.

        Args:
            path: Their file.
            calibration: One to apply to them first. It cannot have a head.
            confidence: The level of the intervals.
            seed: Seeds their resampling.
        """
        intervals = Intervals.checked(confidence, seed)
        calibration = as_calibration(calibration)
        run = load_run(path)
        return cls._of(run.calibrated(calibration) if calibration else run, intervals)

    def save(self, path: StrPath) -> None:
        """Write the predictions, whole or not at all, for `load`."""
        save_run(self._run(), path)

    @property
    def mistakes(self) -> tuple[Prediction, ...]:
        """The wrong predictions, surest first. The first few often show a wrong label."""
        wrong = (each for each in self.predictions if not each.correct)
        return tuple(sorted(wrong, key=lambda each: -each.top_probability))

    @property
    def budget_held(self) -> bool | None:
        """Whether the calibration's bounds held on these rows.

        `False` if the rows show that one is broken. `None` without a budget or an accepted answer,
        and where a limit is passed by what may be chance.
        """
        return held(self._checks)

    def calibrate(
        self,
        *,
        max_error: float | None = None,
        max_miss: MaxMiss[Option] | None = None,
        pooled: bool = False,
        confidence: float = 0.95,
        seed: int = 0,
    ) -> Calibration:
        """What `jevstyle.calibrate` would find on these rows, without the model."""
        request = BudgetRequest.checked(
            max_error, max_miss, confidence, seed, pooled=pooled, required=True
        )
        return calibration_of(self._run(), request)

    def compare(
        self, other: "Evaluation", *, question: str | None = None, seed: int = 0
    ) -> Comparison:
        """This run against another on the same rows: another wording, model or dtype.

        Args:
            other: The other run.
            question: The name of the one question to compare; by default all together.
            seed: Seeds the resampling of the intervals.
        """
        if not isinstance(other, Evaluation):
            raise InputTypeError(f"other must be an Evaluation, not {short_repr(other)}")
        ours, theirs = (
            [each for each in found._run().predictions if question in (None, each.name)]
            for found in (self, other)
        )
        if not ours:
            raise InputError(f"no question is called {short_repr(question)}")
        return compare(ours, theirs, Intervals.checked(self.confidence, seed))

    def to_dict(self) -> dict[str, Json]:
        """The figures and the errors, ready for JSON."""
        return {
            "format": "jevstyle-evaluation",
            "version": 1,
            "model": self.model,
            "confidence": self.confidence,
            "overall": self.overall.to_dict(),
            "questions": {name: found.to_dict() for name, found in self.questions.items()},
            "errors": list(self.errors),
            "budget_held": self.budget_held,
            "bounds": [attrs.asdict(each) for each in self._checks],
        }

    def __str__(self) -> str:
        lines = [f"{self.model}, with {self.confidence * 100:g}% intervals"]
        mistakes = self.mistakes
        if len(self.questions) > 1:
            lines += ["", *report.describe("all questions", self.overall, ())]
        for name, found in self.questions.items():
            own = [each for each in mistakes if each.name == name]
            lines += ["", *report.describe(name, found, own)]
        if self.errors:
            lines += ["", f"rows or labels left out: {len(self.errors):,}"]
        if self._budget:
            lines += ["", *summarise(self._checks)]
        return "\n".join(lines)

    def plot(self, path: StrPath) -> None:
        """Draw reliability, risk and the confusion tables as PNG, SVG or PDF (`plot` extra)."""
        report.draw(path, self._correct, self._top_probabilities, self.questions)

    @cached_property
    def _checks(self) -> list[Check]:
        return check_budget(self.predictions, self._budget, self.confidence) if self._budget else []

    @classmethod
    def _of(cls, run: Run, intervals: Intervals) -> Self:
        groups = by_question(run.predictions)
        overall = measure(run.predictions, intervals)
        return cls(
            model=run.model,
            confidence=intervals.confidence,
            overall=overall,
            questions={
                name: overall if len(groups) == 1 else measure(group, intervals)
                for name, group in groups.items()
            },
            errors=run.errors,
            top_probabilities=tuple(each.top_probability for each in run.predictions),
            correct=tuple(each.correct for each in run.predictions),
            predictions=run.predictions,
            model_identity=run.model_identity,
            order_free=run.order_free,
            fitted=run.fitted,
            budget=run.budget,
            unread_labels=run.unread_labels,
        )

    def _run(self) -> Run:
        if not self.predictions:
            raise InputError("this evaluation was stored without its predictions; evaluate again")
        return Run(
            model=self.model,
            model_identity=self._model_identity,
            order_free=self._order_free,
            fitted=self._fitted,
            predictions=self.predictions,
            errors=self.errors,
            budget=self._budget,
            unread_labels=self._unread_labels,
        )


def evaluate(
    model: DecisionModel,
    labels: Table,
    *,
    questions: Questions | None = None,
    columns: Columns | None = None,
    quoting: Quoting = "auto",
    encoding: str | None = None,
    sheet: str | None = None,
    flips: bool = False,
    confidence: float = 0.95,
    seed: int = 0,
    progress: bool = False,
) -> Evaluation:
    """Measure a model on labelled rows. A bad row draws a warning, and the rest go on.

    Args:
        model: The model. Under a budget, the result says whether that held.
        labels: The labelled rows: a file, `"-"` for standard input, a data frame, or dicts.
        questions: For a table, a name for each question, or the class that `ask` takes; the column
            of that name has the labels. Without it, each row is a request that holds its labels.
        columns: Your header for `"state"` (or a list of several), for `"id"`, for a question, and
            for `"group"`, which marks rows that are not independent, such as one customer's.
        quoting: Whether the quote marks of a text file enclose cells (`"csv"`) or are text
            (`"none"`). By default its rows show which.
        encoding: That of a text file, if it is not UTF-8 and has no byte-order mark.
        sheet: The sheet of a workbook.
        flips: Whether to ask each choice again with its options reversed, for the flip rate.
        confidence: The level of the intervals.
        seed: Seeds their resampling.
        progress: Whether to show a progress bar on standard error.

    Raises:
        InputError: Nothing could be scored.

    Examples:
        >>> import jevstyle
        >>> team = jevstyle.Choice("Which team?", ["billing", "shipping"])
        >>> rows = [{"state": "I was charged twice.", "team": "billing"}]
        >>> found = jevstyle.evaluate(jevstyle.load("demo"), rows, questions={"team": team})
        >>> found.overall.accuracy.value, found.questions["team"].confusion["billing"]
        (1.0, {'billing': 1, 'shipping': 0})
    """
    require_model(model)
    intervals = Intervals.checked(confidence, seed)
    flips, progress = require_bool("flips", flips), require_bool("progress", progress)
    labelled = read_labelled(
        labels, questions, columns, quoting=quoting, encoding=encoding, sheet=sheet
    )
    return Evaluation._of(predict(model, labelled, flips=flips, progress=progress), intervals)
