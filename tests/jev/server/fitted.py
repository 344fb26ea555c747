"""A calibration as `fit` makes them."""

from jevstyle import Calibration, Estimate, FittedQuestion, Noul


def fitted_on(model, statement, max_error=0.05):
    """It knows one question, on which it changes nothing and never abstains."""
    report = dict.fromkeys(["before", "after", "gain"], Estimate(0.5, 0.4, 0.6))
    unchanged = {"temperature": 1.0, "scale": 1.0, "bias": (0.0, 0.0), "weights": b""}
    entry = FittedQuestion(
        question=Noul(statement),
        form="nothing",
        labels=100,
        threshold=0,
        coverage=1,
        **report,
        **unchanged,
    )
    return Calibration._of_fit(
        {"q": entry},
        model_identity=model.identity,
        order_free=False,
        max_error=max_error,
        confidence=0.95,
    )
