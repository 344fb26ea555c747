"""From labelled rows to one temperature and one threshold."""

from collections import defaultdict
from collections.abc import Mapping

from _pinrun.checks import require_bool, require_float, require_int
from _pinrun.rows.records import Table
from _pinrun.rows.schema import Columns
from _pinrun.rows.tables import Quoting
from jevstyle._api.model import DecisionModel
from jevstyle._pure.calibration.calibration import Calibration
from jevstyle._pure.calibration.fitted import wording
from jevstyle._pure.calibration.thresholds import Scored, certify
from jevstyle._pure.predictions import Run, label_position, require_own_scores
from jevstyle._tasks.labelled import read_labelled
from jevstyle._tasks.predict import is_fitted, predict
from jevstyle._tasks.rows import require_model

# Rows with more different questions than this are a sample of questions, and not a list of them.
MAX_QUESTIONS = 256


def calibrate(
    model: DecisionModel,
    labels: Table,
    *,
    max_error: float,
    questions: Mapping[str, object] | None = None,
    columns: Columns | None = None,
    quoting: Quoting = "auto",
    confidence: float = 0.95,
    seed: int = 0,
    progress: bool = False,
) -> Calibration:
    """Fit a temperature and, on other rows, a threshold that keeps errors within a budget.

    The promise is about all questions together, for future rows that are drawn like the labelled
    ones. No answer changes; `fit` can do that. A bad row draws a warning, and the rest go on.

    Args:
        model: The model, loaded as it will be used.
        labels: The labelled rows: a file, `"-"` for standard input, a data frame, or dicts.
        questions: For a table, a name for each question; the column of that name has its labels.
            Without it, each row is a request whose questions hold their labels.
        columns: Your header for `"state"` (or a list of several), for `"id"`, and for a question.
        quoting: Whether the quote marks of a text file enclose cells (`"csv"`) or are text
            (`"none"`). By default its rows show which.
        max_error: The share of accepted answers that may be wrong.
        confidence: How sure it must be that the share stays within `max_error`.
        seed: Decides which rows fit and which test. Trying seeds until one passes voids the
            promise.
        progress: Whether to show a progress bar on standard error.

    Raises:
        InputError: No threshold can be certified. If that is for too few labels, the message says
            so, and how many it would take.

    Examples:
        >>> import json, jevstyle
        >>> from importlib.resources import files
        >>> lines = (files("jevstyle") / "_demo/tickets.jsonl").read_text().splitlines()
        >>> rows = [json.loads(line) for line in lines[:200]]
        >>> calibration = jevstyle.calibrate(jevstyle.load("demo"), rows, max_error=0.1)
        >>> careful = jevstyle.load("demo", calibration=calibration)
        >>> careful.decide("I was charged twice.", calibration.questions[0]).abstained
        False
    """
    require_model(model)
    require_own_scores(fitted=is_fitted(model))
    check_promise(max_error, confidence, seed)
    labelled = read_labelled(labels, questions, columns, quoting)
    run = predict(model, labelled, progress=require_bool("progress", progress))
    return calibration_of(run, max_error, confidence, seed)


def check_promise(max_error: object, confidence: object, seed: object) -> tuple[float, float, int]:
    return (
        require_float("max_error", max_error, above=0, below=1),
        require_float("confidence", confidence, above=0, below=1),
        require_int("seed", seed),
    )


def calibration_of(run: Run, max_error: float, confidence: float, seed: int) -> Calibration:
    max_error, confidence, seed = check_promise(max_error, confidence, seed)
    require_own_scores(fitted=run.fitted)
    by_state = defaultdict(list)
    for each in run.predictions:
        by_state[each._state_digest].append(Scored(each._scores, label_position(each)))
    found = certify(list(by_state.values()), max_error=max_error, confidence=confidence, seed=seed)
    asked = dict.fromkeys(each.question for each in run.predictions)
    distinct = {wording(question, any_order=True): question for question in asked}
    return Calibration(
        model_identity=run.model_identity,
        order_free=run.order_free,
        temperature=found.temperature,
        threshold=found.threshold,
        max_error=max_error,
        confidence=confidence,
        coverage=found.coverage,
        questions=distinct.values() if len(distinct) <= MAX_QUESTIONS else (),
    )
