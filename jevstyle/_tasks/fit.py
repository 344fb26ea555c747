"""From labelled rows to a `Calibration` that can change answers."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import count

import numpy as np

from _pinrun.checks import require_bool, require_float, short_repr, warn
from _pinrun.errors import InputError
from _pinrun.rows.records import Table
from _pinrun.rows.schema import Columns
from _pinrun.rows.tables import Quoting
from jevstyle._api.model import DecisionModel
from jevstyle._pure.calibration.calibration import Calibration
from jevstyle._pure.calibration.fitted import FittedQuestion, in_order, wording
from jevstyle._pure.calibration.learning import FITTING_SHARE, learn
from jevstyle._pure.calibration.regression import NO_OPTION
from jevstyle._pure.calibration.selection import Sample
from jevstyle._pure.calibration.thresholds import RiskBound
from jevstyle._pure.job import Hidden
from jevstyle._pure.predictions import Prediction, require_own_scores
from jevstyle._tasks.calibrate import MAX_QUESTIONS
from jevstyle._tasks.intervals import Intervals
from jevstyle._tasks.labelled import Labelled, read_labelled
from jevstyle._tasks.predict import is_fitted, predict
from jevstyle._tasks.rows import require_model


def fit(
    model: DecisionModel,
    labels: Table,
    *,
    max_error: float | None = None,
    questions: Mapping[str, object] | None = None,
    columns: Columns | None = None,
    quoting: Quoting = "auto",
    confidence: float = 0.95,
    seed: int = 0,
    progress: bool = False,
) -> Calibration:
    """Learn from labelled rows to answer their questions better. The model reads them once.

    For each question it keeps nothing, a temperature, a bias for each option, or a linear head on
    the model's hidden states: the richest of them that cross-validation clearly favours. Print the
    result for the accuracy before and after. A model that is given it abstains on other questions.

    Args:
        model: The model, loaded as it will be used.
        labels: The labelled rows: a file, `"-"` for standard input, a data frame, or dicts.
        questions: For a table, a name for each question; the column of that name has its labels.
            Without it, each row is a request whose questions hold their labels.
        columns: Your header for `"state"` (or a list of several), for `"id"`, and for a question.
        quoting: Whether the quote marks of a text file enclose cells (`"csv"`) or are text
            (`"none"`). By default its rows show which.
        max_error: The share of each question's accepted answers that may be wrong. Half of the rows
            then take no part in the learning, and certify a threshold.
        confidence: How sure that promise must be, and the level of the intervals.
        seed: Decides which rows learn and which test. Trying seeds until one passes voids the
            promise.
        progress: Whether to show a progress bar on standard error.

    Raises:
        InputError: No question's threshold can be certified. If only some cannot, each draws a
            warning, and the model always abstains on it.

    Examples:
        >>> import json, jevstyle
        >>> from importlib.resources import files
        >>> lines = (files("jevstyle") / "_demo/tickets.jsonl").read_text().splitlines()
        >>> desks = dict(billing="north", technical="north", shipping="south", account="south")
        >>> rows = [
        ...     dict(state=row["state"], desk=desks.get(row["questions"]["team"]["label"], "west"))
        ...     for row in map(json.loads, lines[:100])
        ... ]
        >>> desk = jevstyle.Choice("Which desk?", ["north", "south", "west"])
        >>> learned = jevstyle.fit(jevstyle.load("demo"), rows, questions={"desk": desk})
        >>> jevstyle.load("demo", calibration=learned).decide("My parcel is late.", desk).value
        'south'
    """
    require_model(model)
    intervals = Intervals.checked(confidence, seed)
    if max_error is not None:
        max_error = require_float("max_error", max_error, above=0, below=1)
    labelled = read_labelled(labels, questions, columns, quoting)
    return fit_labelled(model, labelled, max_error, intervals, require_bool("progress", progress))


def fit_labelled(
    model: DecisionModel,
    labelled: Labelled,
    max_error: float | None,
    intervals: Intervals,
    progress: bool,
) -> Calibration:
    confidence, seed = intervals.confidence, intervals.seed
    require_own_scores(fitted=is_fitted(model))
    _refuse_hopeless(labelled, model.order_free, max_error, confidence)
    hidden: list[Hidden] = []
    run = predict(model, labelled, progress=progress, hidden=hidden)
    groups = defaultdict(list)
    for each, states in zip(run.predictions, hidden, strict=True):
        groups[wording(each.question, any_order=model.order_free)].append((each, states))

    fitted: dict[str, FittedQuestion] = {}
    refusals = []
    for group in groups.values():
        first = group[0][0]
        numbered = (first.name if n == 1 else f"{first.name} ({n})" for n in count(1))
        name = next(name for name in numbered if name not in fitted)
        fitted[name], refusal = learn(
            first.question, _sample(group), max_error=max_error, confidence=confidence, seed=seed
        )
        refusals += [f"question {short_repr(name)}: {refusal}"] if refusal else []
    if len(refusals) == len(fitted):
        raise InputError(refusals[0])
    for message in refusals:
        warn(f"{message}. The model will always abstain on it")
    return Calibration._of_fit(
        fitted,
        model_identity=run.model_identity,
        order_free=run.order_free,
        max_error=max_error,
        confidence=confidence,
    )


def _refuse_hopeless(
    labelled: Labelled, order_free: bool, max_error: float | None, confidence: float
) -> None:
    """What is known before the model has read a row."""
    asked = {label.question for row in labelled.rows for label in row.labels}
    if (different := len({wording(each, any_order=order_free) for each in asked})) > MAX_QUESTIONS:
        raise InputError(
            f"fit learns each question from the rows that ask it, and these rows ask {different:,} "
            f"different ones; at most {MAX_QUESTIONS}. `calibrate` takes any number"
        )
    if max_error is not None:
        states = {row.state for row in labelled.rows if row.labels}
        RiskBound(max_error, confidence, FITTING_SHARE).require_enough(len(states))


def _sample(group: Sequence[tuple[Prediction, Hidden]]) -> Sample:
    """In the first row's order of options. An order-free model's other rows may have another."""
    first = group[0][0]
    scores, hidden, labels = [], [], []
    for each, states in group:
        place = {name: index for index, name in enumerate(each.question.names)}
        order = [place[name] for name in first.question.names]
        options = [each.options[index] for index in order]
        scores.append([each._scores[index] for index in order])
        hidden.append(in_order(states, order))
        labels.append(options.index(each.label) if each.label in options else NO_OPTION)
    _, groups = np.unique([each._state_digest for each, _ in group], return_inverse=True)
    return Sample(np.array(scores), np.array(hidden), np.array(labels), groups, first._temperature)
