"""How good a model's decisions are on labelled rows."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence

import attrs

from _pinrun.checks import StrPath, require_bool, require_float, require_int
from _pinrun.stats import metrics
from _pinrun.stats.metrics import Estimate
from _pinrun.stats.plots import figure
from _pinrun.strict_json import Json
from jevstyle._api.model import DecisionModel
from jevstyle._tasks.intervals import Intervals
from jevstyle._tasks.labelled import Labels, Marked, mark

# Ids that are unique to their rows would each cost a bootstrap, and say nothing.
_MAX_QUESTION_IDS = 50


@attrs.frozen(kw_only=True)
class Metrics:
    """Figures over some answers. Their intervals come from resampling whole states.

    Attributes:
        answers: How many answers were scored.
        accuracy: The share that were right.
        brier: The squared error of the probabilities, summed over the options: 0 to 2.
        log_loss: The mean of -ln p of the right option.
        ece: The gap between top probability and accuracy, averaged over 15 equal bins.
        flip_rate: The share of choices whose answer changed when the options were reversed;
            `None` unless asked for.
        coverage: The share of answers that a calibrated model accepted; else `None`.
        accepted_error: The share of those that were wrong; `None` if there were none.
    """

    answers: int
    accuracy: Estimate
    brier: Estimate
    log_loss: Estimate
    ece: Estimate
    flip_rate: Estimate | None
    coverage: Estimate | None
    accepted_error: Estimate | None

    def to_dict(self) -> dict[str, Json]:
        """Every field, ready for JSON."""
        return attrs.asdict(self)


@attrs.frozen(kw_only=True)
class Evaluation:
    """What `evaluate` found.

    Attributes:
        model: The release's name.
        confidence: The level of the intervals.
        overall: The figures over all answers.
        questions: The figures for each question id; for the 50 commonest, if there are more.
        errors: A message for each row or label that was left out.
    """

    model: str
    confidence: float
    overall: Metrics
    questions: Mapping[str, Metrics]
    errors: tuple[str, ...]
    _top_probabilities: tuple[float, ...] = attrs.field(repr=False)
    _correct: tuple[bool, ...] = attrs.field(repr=False)

    def to_dict(self) -> dict[str, Json]:
        """The attributes, ready for JSON."""
        return {
            "format": "jevstyle-evaluation",
            "version": 1,
            "model": self.model,
            "confidence": self.confidence,
            "overall": self.overall.to_dict(),
            "questions": {name: found.to_dict() for name, found in self.questions.items()},
            "errors": list(self.errors),
        }

    def __str__(self) -> str:
        """A table, with a block for all answers and one for each question id."""
        blocks = [("all questions", self.overall)]
        blocks += self.questions.items() if len(self.questions) > 1 else []
        lines = [f"{self.model}, with {self.confidence * 100:g}% intervals"]
        for title, found in blocks:
            lines += ["", f"{title}: {found.answers:,} answers"]
            for name, value in attrs.asdict(found, recurse=False).items():
                lines += [f"  {name:<16}{value}"] if isinstance(value, Estimate) else []
        if self.errors:
            lines += ["", f"rows or labels left out: {len(self.errors):,}"]
        return "\n".join(lines)

    def plot(self, path: StrPath) -> None:
        """Draw reliability and risk-coverage as PNG, SVG or PDF. Needs the `plot` extra."""
        claimed, achieved, counts = metrics.reliability(self._correct, self._top_probabilities)
        _, accepted, right = metrics.cumulative_hits(self._correct, self._top_probabilities)
        with figure(path, panels=2) as (left, risk):
            left.plot([0, 1], [0, 1], "--", color="grey", label="perfectly calibrated")
            area = 15 + 400 * counts / counts.sum()
            left.scatter(
                claimed, achieved, area, clip_on=False, label="a bin; area grows with size"
            )
            left.set(title="Reliability", xlabel="top probability", ylabel="share right")
            left.legend(frameon=False, loc="upper left")
            risk.step(accepted / accepted[-1], 1 - right / accepted, where="pre", marker=".", ms=2)
            risk.set(title="Risk and coverage", xlim=(0, 1.02), ylim=(0, None))
            risk.set(xlabel="share accepted, surest first", ylabel="share wrong of those accepted")


def evaluate(
    model: DecisionModel,
    labels: Labels,
    *,
    flips: bool = False,
    confidence: float = 0.95,
    seed: int = 0,
    progress: bool = False,
) -> Evaluation:
    """Measure a model on labelled rows. A bad row draws a warning, and the rest go on.

    Args:
        model: The model. If it is calibrated, its coverage and accepted error are measured too.
        labels: A file of labelled rows, `"-"` for standard input, or the rows themselves.
        flips: Whether to ask each choice again with its options reversed, for the flip rate.
        confidence: The level of the intervals.
        seed: Seeds their resampling.
        progress: Whether to show a progress bar on standard error.

    Raises:
        InputError: Nothing could be scored.

    Examples:
        >>> import jevstyle
        >>> question = {"type": "noul", "instructions": "Is this about billing?", "label": True}
        >>> rows = [{"state": "I was charged twice.", "questions": {"billing": question}}]
        >>> jevstyle.evaluate(jevstyle.load("demo"), rows).overall.accuracy.value
        1.0
    """
    confidence = require_float("confidence", confidence, above=0, below=1)
    intervals = Intervals(confidence, require_int("seed", seed))
    marked, errors = mark(model, labels, reverse=require_bool("flips", flips), progress=progress)
    by_id = defaultdict(list)
    for item in marked:
        by_id[item.question_id].append(item)
    commonest = sorted(by_id, key=lambda name: -len(by_id[name]))[:_MAX_QUESTION_IDS]
    return Evaluation(
        model=model.name,
        confidence=confidence,
        overall=_measure(marked, intervals),
        questions={name: _measure(by_id[name], intervals) for name in commonest},
        errors=tuple(errors),
        top_probabilities=tuple(item.decision.top_probability for item in marked),
        correct=tuple(item.correct for item in marked),
    )


def _measure(marked: Sequence[Marked], intervals: Intervals) -> Metrics:
    def row(item: Marked) -> tuple[list[int], list[list[float]]]:
        return [item.label], [list(item.decision.probabilities.values())]

    def share(outcome: Callable[[Marked], bool], items: Sequence[Marked]) -> Estimate | None:
        outcomes = [outcome(item) for item in items]
        return intervals.share(outcomes, [item.state for item in items]) if items else None

    states = [item.state for item in marked]
    correct = [item.correct for item in marked]
    top = [item.decision.top_probability for item in marked]
    mirrored = [item for item in marked if item.flipped is not None]
    gated = [item for item in marked if item.decision.threshold is not None]
    accepted = [item for item in gated if not item.decision.abstained]
    return Metrics(
        answers=len(marked),
        accuracy=intervals.share(correct, states),
        brier=intervals.mean([metrics.brier(*row(item)) for item in marked], states),
        log_loss=intervals.mean([metrics.log_loss(*row(item)) for item in marked], states),
        ece=intervals.calibration_error(correct, top, states),
        flip_rate=share(lambda item: bool(item.flipped), mirrored),
        coverage=share(lambda item: not item.decision.abstained, gated),
        accepted_error=share(lambda item: not item.correct, accepted),
    )
