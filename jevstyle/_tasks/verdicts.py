"""Whether a certified budget held on the rows of an evaluation."""

from collections.abc import Iterator, Sequence
from typing import Literal, TypeAlias

import attrs
import numpy as np

from jevstyle._pure.calibration.monitoring import excess_p_value
from jevstyle._pure.calibration.sampling import numbered
from jevstyle._pure.predictions import Budget, Prediction, groups_of
from jevstyle._pure.text_tables import one_line
from jevstyle._tasks.measure import by_question

Verdict: TypeAlias = Literal["held", "unclear", "broken"]


@attrs.frozen(kw_only=True)
class Check:
    """One bound, on these rows. It is `unclear` if they pass its limit by what may be chance.

    Attributes:
        question: Its name; `None` for all questions together.
        option: That of a `max_miss`; `None` for `max_error`.
        trials: The accepted answers or, under `max_miss`, the option's rows.
        errors: Those of them that were accepted and wrong.
    """

    question: str | None
    option: str | None
    limit: float
    trials: int
    errors: int
    verdict: Verdict

    def __str__(self) -> str:
        what = "accepted answers are wrong"
        if self.option is not None:
            what = f"rows of {one_line(self.option)} are accepted as another option"
        name = one_line(self.question or "all questions")
        return (
            f"{name}: {self.errors:,} of {self.trials:,} {what} "
            f"({self.errors / self.trials:.1%}; the limit is {self.limit * 100:g}%): {self.verdict}"
        )


def check_budget(
    predictions: Sequence[Prediction], budget: Budget, confidence: float
) -> list[Check]:
    """Each bound that has rows. They share one chance of a false alarm."""
    bounds = [bound for bound in _bounds(predictions, budget) if bound[3]]
    checks = []
    for question, option, limit, rows in bounds:
        wrong = np.array([each.abstained is False and not each.correct for each in rows])
        texts = numbered((each._text_digest, each.name) for each in rows)
        verdict: Verdict = "held"
        if wrong.mean() > limit:
            p_value = excess_p_value(wrong, texts, groups_of(rows), limit)
            verdict = "broken" if p_value <= (1 - confidence) / len(bounds) else "unclear"
        checks.append(
            Check(
                question=question,
                option=option,
                limit=limit,
                trials=len(rows),
                errors=int(wrong.sum()),
                verdict=verdict,
            )
        )
    return checks


def _bounds(
    predictions: Sequence[Prediction], budget: Budget
) -> Iterator[tuple[str | None, str | None, float, list[Prediction]]]:
    if (max_error := budget["max_error"]) is not None:
        accepted = [each for each in predictions if each.abstained is False]
        questions = {} if budget["pooled"] else by_question(accepted)
        if sum(map(len, questions.values())) < len(accepted):
            yield None, None, max_error, accepted
        yield from ((name, None, max_error, rows) for name, rows in questions.items())
    for name, rates in budget["max_miss"].items():
        for option, rate in rates.items():
            yield (
                name,
                option,
                rate,
                [x for x in predictions if (x.name, x.label) == (name, option)],
            )


def held(checks: Sequence[Check]) -> bool | None:
    verdicts = {each.verdict for each in checks}
    return False if "broken" in verdicts else True if verdicts == {"held"} else None


def summarise(checks: Sequence[Check]) -> Iterator[str]:
    if not checks:
        yield "the budget was not tested, since no answer was accepted"
        return
    yield {
        True: "the budget held on these rows",
        False: "the budget is broken; calibrate or fit again, on rows like these",
        None: "the budget was passed by what may be chance; more rows would tell",
    }[held(checks)]
    yield from (f"  {each}" for each in checks)
