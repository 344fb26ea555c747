"""From labelled rows to a `Calibration`."""

from collections import defaultdict

from _pinrun.checks import require_float, require_int
from jevstyle._api.model import DecisionModel
from jevstyle._pure.calibration import Calibration
from jevstyle._pure.thresholds import Scored, certify
from jevstyle._tasks.labelled import Labels, mark


def calibrate(
    model: DecisionModel,
    labels: Labels,
    *,
    max_error: float,
    confidence: float = 0.95,
    seed: int = 0,
    progress: bool = False,
) -> Calibration:
    """Fit a temperature and, on other rows, a threshold that keeps errors within a budget.

    The promise holds for future rows that are drawn like the labelled ones. A bad row draws a
    warning, and the rest go on.

    Args:
        model: The model, loaded as it will be used.
        labels: A file of labelled rows, `"-"` for standard input, or the rows themselves.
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
        >>> rows = map(json.loads, lines[:200])
        >>> calibration = jevstyle.calibrate(jevstyle.load("demo"), rows, max_error=0.1)
        >>> careful = jevstyle.load("demo", calibration=calibration)
        >>> careful.decide("I was charged twice.", "Which team?", ["billing", "shipping"]).abstained
        False
    """
    max_error = require_float("max_error", max_error, above=0, below=1)
    confidence = require_float("confidence", confidence, above=0, below=1)
    seed = require_int("seed", seed)
    marked, _ = mark(model, labels, reverse=False, progress=progress)
    by_state = defaultdict(list)
    for item in marked:
        by_state[item.state].append(Scored(tuple(item.decision.scores.values()), item.label))
    found = certify(list(by_state.values()), max_error=max_error, confidence=confidence, seed=seed)
    return Calibration(
        model_identity=model.identity,
        order_free=model.order_free,
        temperature=found.temperature,
        threshold=found.threshold,
        max_error=max_error,
        confidence=confidence,
        coverage=found.coverage,
    )
