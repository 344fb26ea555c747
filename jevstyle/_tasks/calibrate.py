"""From labelled rows to thresholds that keep a budget."""

from _pinrun.checks import require_bool
from _pinrun.rows.records import Table
from _pinrun.rows.schema import Columns
from _pinrun.rows.tables import Quoting
from jevstyle._api.model import DecisionModel
from jevstyle._files.calibration import Calibration
from jevstyle._pure.calibration.calibration import changes_scores
from jevstyle._pure.predictions import require_own_scores
from jevstyle._pure.questions.questionnaire import Questions
from jevstyle._tasks.budgets import BudgetRequest, MaxMiss, Option
from jevstyle._tasks.certify import calibration_of, refuse_hopeless
from jevstyle._tasks.labelled import Labelled, read_labelled
from jevstyle._tasks.predict import predict
from jevstyle._tasks.rows import require_model


def calibrate(
    model: DecisionModel,
    labels: Table,
    *,
    max_error: float | None = None,
    max_miss: MaxMiss[Option] | None = None,
    pooled: bool = False,
    questions: Questions | None = None,
    columns: Columns | None = None,
    quoting: Quoting = "auto",
    encoding: str | None = None,
    sheet: str | None = None,
    confidence: float = 0.95,
    seed: int = 0,
    progress: bool = False,
) -> Calibration:
    """For each question, fit a temperature and, on other rows, a threshold that keeps a budget.

    The bounds are about future rows that are drawn like the labelled ones. A model that is given
    the result abstains on other questions. No answer changes; `fit` can do that.

    Args:
        model: The model, loaded as it will be used.
        labels: The labelled rows: a file, `"-"` for standard input, a data frame, or dicts.
        max_error: The share of a question's accepted answers that may be wrong.
        max_miss: By a question's name and one of its options, the share of that option's rows that
            may be accepted as another.
        pooled: Whether to certify one `max_error` over all questions together, which then applies
            to any question. It is for rows whose questions all differ.
        questions: For a table, a name for each question, or the class that `ask` takes; the column
            of that name has the labels. Without it, each row is a request that holds its labels.
        columns: Your header for `"state"` (or a list of several), for `"id"`, for a question, and
            for `"group"`, which marks rows that are not independent, such as one customer's.
        quoting: Whether the quote marks of a text file enclose cells (`"csv"`) or are text
            (`"none"`). By default its rows show which.
        encoding: That of a text file, if it is not UTF-8 and has no byte-order mark.
        sheet: The sheet of a workbook.
        confidence: How sure it must be that a question's bounds all hold.
        seed: Decides which rows learn and which test. Trying seeds until one passes voids the
            bounds.
        progress: Whether to show a progress bar on standard error.

    Raises:
        InputError: No question can be certified; the message says how many labels it would take.
            If only some cannot, each draws a warning, and the model always abstains on it.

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
    request = BudgetRequest.checked(
        max_error, max_miss, confidence, seed, pooled=pooled, required=True
    )
    labelled = read_labelled(
        labels, questions, columns, quoting=quoting, encoding=encoding, sheet=sheet
    )
    return calibrate_labelled(model, labelled, request, require_bool("progress", progress))


def calibrate_labelled(
    model: DecisionModel, labelled: Labelled, request: BudgetRequest, progress: bool
) -> Calibration:
    require_own_scores(fitted=changes_scores(model.calibration))
    refuse_hopeless(labelled, request, order_free=model.order_free, head=False)
    return calibration_of(predict(model, labelled, progress=progress), request)
