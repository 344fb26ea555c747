"""An evaluation for people: as text, and as a picture."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING

import attrs
import numpy as np

from _pinrun.checks import StrPath
from _pinrun.stats import metrics
from _pinrun.stats.metrics import Estimate
from _pinrun.stats.plots import canvas
from jevstyle._pure.predictions import Prediction
from jevstyle._pure.text_tables import aligned, one_line
from jevstyle._tasks.measure import Metrics

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_WIDTH = 100
_MISTAKES = 3
_OTHER_LABELS = 5
_DRAWN_TABLES = 8
_DRAWN_OPTIONS = 100
_NUMBERED_OPTIONS = 12


def describe(title: str, found: Metrics, mistakes: Sequence[Prediction]) -> Iterator[str]:
    yield f"{one_line(title)}: {found.answers:,} answers"
    for name, value in attrs.asdict(found, recurse=False).items():
        if isinstance(value, Estimate):
            yield f"  {name:<16}{value}"
    if found.majority is not None and found.accuracy.value < found.majority:
        yield f"  always giving the commonest label would do better: {found.majority:.3f}"
    if found.outside_options:
        yield f"  {found.outside_options:,} labels are none of the options, and count as wrong"
    if found.coverage_at:
        rates = ["with an error of at most", *(f"{rate:.0%}" for rate in found.coverage_at)]
        shares = [
            "these rows allow a coverage of",
            *map("{:.0%}".format, found.coverage_at.values()),
        ]
        yield from ["", *aligned([rates, shares])]
    if found.confusion:
        matrix = _matrix(found)
        yield from ["", *(matrix if max(map(len, matrix)) <= _WIDTH else _listing(found))]
    if mistakes:
        yield from ["", "  surest mistakes"]
    for each in mistakes[:_MISTAKES]:
        said = f"{one_line(each.answer)} at {each.top_probability:.3f}, not {one_line(each.label)}"
        yield f"  row {one_line(str(each.id))}: {said}"
        yield f"    {one_line(each.excerpt, _WIDTH - 4)}"


def _rows(found: Metrics) -> list[tuple[str, Mapping[str, int]]]:
    """The confusion table's rows. A long tail of labels that are no option becomes one row."""
    rows = [(one_line(label), counts) for label, counts in found.confusion.items()]
    options = rows[0][1]
    kept = len(options) + _OTHER_LABELS
    if len(rows) <= kept + 1:
        return rows
    rest = {answer: sum(counts[answer] for _, counts in rows[kept:]) for answer in options}
    return [*rows[:kept], (f"({len(rows) - kept:,} other labels)", rest)]


def _rates(found: Metrics) -> Iterator[list[str]]:
    """The recall and the precision of each of `_rows`, and of the labels past its end."""
    for label in found.confusion:
        yield [f"{x[label]:.3f}" if label in x else "-" for x in (found.recall, found.precision)]


def _matrix(found: Metrics) -> list[str]:
    rows = _rows(found)
    table = [["label \\ answer", *map(one_line, rows[0][1]), "recall", "precision"]]
    for (label, counts), rates in zip(rows, _rates(found), strict=False):
        table.append([label, *(f"{count:,}" for count in counts.values()), *rates])
    return aligned(table)


def _listing(found: Metrics) -> list[str]:
    """For options too many to stand side by side: each label, and what it was taken for."""
    table = [["label", "rows", "recall", "precision", "most often taken for"]]
    for (label, counts), rates in zip(_rows(found), _rates(found), strict=False):
        if rates == ["-", "-"] and not any(counts.values()):  # neither a label nor an answer
            continue
        wrong = +Counter({one_line(answer): n for answer, n in counts.items()} | {label: 0})
        commonest = "".join(f"{answer} ({count:,})" for answer, count in wrong.most_common(1))
        table.append([label, f"{sum(counts.values()):,}", *rates, commonest])
    return aligned(table, left=(0, 4))


def draw(
    path: StrPath, correct: Sequence[bool], top: Sequence[float], questions: Mapping[str, Metrics]
) -> None:
    """Reliability and risk above, and the confusion tables below: two a row, or one if large."""
    sizes = {name: len(_rows(found)) for name, found in questions.items() if found.confusion}
    names = [name for name, size in sizes.items() if size <= _DRAWN_OPTIONS][:_DRAWN_TABLES]
    small = [name for name in names if sizes[name] <= _NUMBERED_OPTIONS]
    rows = [small[start : start + 2] for start in range(0, len(small), 2)]
    rows += [[name] for name in names if name not in small]
    heights = [5.0, *(5.0 if row[0] in small else 11.0 for row in rows)]
    with canvas(path, 11, math.fsum(heights)) as drawing:
        first, *others = drawing.subfigures(len(heights), squeeze=False, height_ratios=heights)[
            :, 0
        ]
        _draw_reliability(first.add_subplot(1, 2, 1), correct, top)
        _draw_risk(first.add_subplot(1, 2, 2), correct, top)
        for strip, row in zip(others, rows, strict=True):
            for place, name in enumerate(row, 1):
                _draw_confusion(strip.add_subplot(1, len(row), place), name, questions[name])


def _draw_reliability(panel: "Axes", correct: Sequence[bool], top: Sequence[float]) -> None:
    claimed, achieved, counts = metrics.reliability(correct, top)
    panel.plot([0, 1], [0, 1], "--", color="grey", label="perfectly calibrated")
    area = 15 + 400 * counts / counts.sum()
    panel.scatter(claimed, achieved, area, clip_on=False, label="a bin; area grows with size")
    panel.set(title="Reliability", xlabel="top probability", ylabel="share right")
    panel.legend(frameon=False, loc="upper left")


def _draw_risk(panel: "Axes", correct: Sequence[bool], top: Sequence[float]) -> None:
    _, accepted, right = metrics.cumulative_hits(correct, top)
    panel.step(accepted / accepted[-1], 1 - right / accepted, where="pre", marker=".", ms=2)
    panel.set(title="Risk and coverage", xlim=(0, 1.02), ylim=(0, None))
    panel.set(xlabel="share accepted, surest first", ylabel="share wrong of those accepted")


def _draw_confusion(panel: "Axes", name: str, found: Metrics) -> None:
    rows = _rows(found)
    counts = np.array([list(row.values()) for _, row in rows])
    shares = counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)
    panel.imshow(shares, cmap="Blues", vmin=0, vmax=1)
    numbered = len(rows) <= _NUMBERED_OPTIONS
    # A name such as "$5 to $10" is not a formula.
    style = {"parse_math": False, "fontsize": 10 if numbered else min(10, 480 / len(rows))}
    slant = {"rotation": 40 if numbered else 90, "ha": "right", "rotation_mode": "anchor"}
    answers = [one_line(answer, 32) for answer in rows[0][1]]
    panel.set_xticks(range(len(answers)), answers, va="center", minor=False, **style, **slant)
    panel.set_yticks(range(len(rows)), [one_line(x, 32) for x, _ in rows], minor=False, **style)
    panel.set_title(f"{one_line(name)} (shade: share of the row)", parse_math=False)
    panel.set(xlabel="answer", ylabel="label")
    for row, column in np.argwhere(counts) if numbered else ():
        colour = "white" if shares[row, column] > 0.6 else "black"
        panel.text(column, row, f"{counts[row, column]:,}", color=colour, ha="center", va="center")
