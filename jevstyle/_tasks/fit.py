"""From labelled rows to a `Calibration` that can change answers."""

from _pinrun.checks import require_bool
from _pinrun.rows.records import Table
from _pinrun.rows.schema import Columns
from _pinrun.rows.tables import Quoting
from jevstyle._api.model import DecisionModel
from jevstyle._files.calibration import Calibration
from jevstyle._pure.calibration.calibration import changes_scores
from jevstyle._pure.predictions import require_own_scores
from jevstyle._pure.prompts import Hidden
from jevstyle._pure.questions.questionnaire import Questions
from jevstyle._tasks.budgets import BudgetRequest, MaxMiss, Option
from jevstyle._tasks.certify import calibration_of, refuse_hopeless
from jevstyle._tasks.labelled import Labelled, read_labelled
from jevstyle._tasks.predict import predict
from jevstyle._tasks.rows import require_model


def fit(
    model: DecisionModel,
    labels: Table,
    *,
    max_error: float | None = None,
    max_miss: MaxMiss[Option] | None = None,
    questions: Questions | None = None,
    columns: Columns | None = None,
    quoting: Quoting = "auto",
    encoding: str | None = None,
    sheet: str | None = None,
    confidence: float = 0.95,
    seed: int = 0,
    progress: bool = False,
) -> Calibration:
    """Learn from labelled rows to answer their questions better. The model reads them once.

    For each question it keeps nothing, a temperature, a bias for each option, or a linear head on
    the model's hidden states: the richest that cross-validation clearly favours, and that gives up
    no option. Under a budget, half of the rows only certify a threshold. Print the result for the
    accuracy and recall before and after. A model that is given it abstains on other questions.

    Args:
        model: The model, loaded as it will be used.
        labels: The labelled rows: a file, `"-"` for standard input, a data frame, or dicts.
        max_error: The share of a question's accepted answers that may be wrong.
        max_miss: By a question's name and one of its options, the share of that option's rows that
            may be accepted as another.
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
    request = BudgetRequest.checked(max_error, max_miss, confidence, seed, required=False)
    labelled = read_labelled(
        labels, questions, columns, quoting=quoting, encoding=encoding, sheet=sheet
    )
    return fit_labelled(model, labelled, request, require_bool("progress", progress))


def fit_labelled(
    model: DecisionModel, labelled: Labelled, request: BudgetRequest, progress: bool
) -> Calibration:
    require_own_scores(fitted=changes_scores(model.calibration))
    refuse_hopeless(labelled, request, order_free=model.order_free, head=True)
    hidden: list[Hidden] = []
    run = predict(model, labelled, progress=progress, hidden=hidden)
    return calibration_of(run, request, hidden)
