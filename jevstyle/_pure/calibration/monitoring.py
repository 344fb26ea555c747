"""Whether a calibration still holds on later rows."""

from _pinrun.checks import short_repr
from jevstyle._pure.calibration.calibration import CalibrationData
from jevstyle._pure.questions.types import Question


def drift_notice(
    calibration: CalibrationData | None, name: str, question: Question, accepted: int, answered: int
) -> str | None:
    """A message if clearly fewer answers were accepted than on the rows that certified them."""
    from scipy.special import betaincinv

    if calibration is None or not calibration.certified or accepted >= answered:
        return None
    fitted = calibration._fitted_for(question)
    coverage, trials = (fitted or calibration).coverage, 100
    if (calibration.fitted and not fitted) or not coverage:
        return None
    at_least = betaincinv(coverage * trials, (1 - coverage) * trials + 1, 0.01)
    if betaincinv(accepted + 1, answered - accepted, 0.99) >= at_least:
        return None
    return (
        f"question {short_repr(name)}: {accepted / answered:.0%} of the answers were accepted, "
        f"against {coverage:.0%} when it was certified. These rows differ from the labelled ones, "
        "so the error budget may not hold; label a sample of them, and run `evaluate`"
    )
