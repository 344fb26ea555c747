"""A calibration for people."""

from collections.abc import Iterator, Mapping

from jevstyle._pure.calibration.fitted import FittedQuestion
from jevstyle._pure.questions.types import Score
from jevstyle._pure.text_tables import aligned, one_line

# Of more options than this, those with the lowest recall are shown.
_OPTIONS = 12


def describe(
    fitted: Mapping[str, FittedQuestion], max_error: float, confidence: float
) -> Iterator[str]:
    yield f"accuracy on held-out rows, with {confidence * 100:g}% intervals"
    for name, each in fitted.items():
        kept = "nothing" if each.form == "nothing" else f"a {each.form}"
        yield from ["", f"{one_line(name)}: learned {kept} from {each.labels:,} labels"]
        yield from (f"  {key:<10}{getattr(each, key)}" for key in ("before", "after", "gain"))
        if each.majority is not None:
            yield f"  majority  {each.majority:.3f}, by always giving the commonest label"
            yield from _recalls(each)
        yield from _bounds(each, max_error)


def _shown(fitted: FittedQuestion, option: str) -> str:
    question = fitted.question
    return one_line(question.levels[int(option)] if isinstance(question, Score) else option)


def _recalls(fitted: FittedQuestion) -> Iterator[str]:
    names, recalls = fitted.question.names, (fitted.recall_before, fitted.recall_after)
    lowest = set(sorted(names, key=lambda name: fitted.recall_after.get(name, 2))[:_OPTIONS])
    title = "recall" if len(names) <= _OPTIONS else f"recall, lowest {_OPTIONS}"
    table = [[title, "before", "after"]]
    for name in filter(lowest.__contains__, names):
        table.append(
            [_shown(fitted, name), *(f"{x[name]:.3f}" if name in x else "-" for x in recalls)]
        )
    yield from aligned(table)
    if fitted.protected:
        options = one_line(", ".join(_shown(fitted, name) for name in fitted.protected))
        yield f"  protected, so the model's own answers stand: {options}"


def _bounds(fitted: FittedQuestion, max_error: float) -> Iterator[str]:
    if fitted.threshold is None:
        yield "  no threshold could be certified, so it always abstains"
        return
    if max_error < 1 or fitted.max_miss:
        wrong = f", of which at most {max_error * 100:g}% are wrong" if max_error < 1 else ""
        threshold = f"threshold {fitted.threshold:.3f}"
        yield f"  accepts {fitted.coverage:.0%} of the answers{wrong} ({threshold})"
    for option, rate in fitted.max_miss.items():
        shown = _shown(fitted, option)
        yield f"  accepts at most {rate * 100:g}% of the rows of {shown} as another option"
