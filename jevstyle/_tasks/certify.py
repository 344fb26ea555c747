"""What `calibrate` and `fit` share: from a run over labelled rows to a `Calibration`."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import count, islice

import attrs
import numpy as np

from _pinrun.checks import short_repr, warn
from _pinrun.errors import InputError
from _pinrun.stats.metrics import Integers
from jevstyle._files.calibration import Calibration
from jevstyle._pure.calibration.fitted import FittedQuestion, in_order, positions_in, wording
from jevstyle._pure.calibration.learning import (
    HEAD_SHARE,
    TEMPERATURE_SHARE,
    describe,
    learn,
    learn_pooled,
)
from jevstyle._pure.calibration.sampling import NO_OPTION, Sample, Split, numbered, text_digest
from jevstyle._pure.calibration.thresholds import RiskBound
from jevstyle._pure.predictions import Run, groups_of, require_own_scores
from jevstyle._pure.prompts import Hidden
from jevstyle._tasks.budgets import BudgetRequest
from jevstyle._tasks.labelled import Label, Labelled

# Rows with more different questions than this are a sample of questions, and not a list of them.
MAX_QUESTIONS = 256

_MAX_NAMES = 8
_MAX_WARNINGS = 10
_NO_TEXT = text_digest("")
_POOL = "for one budget over any questions, use `calibrate` with pooled=True, or --pooled"


@attrs.frozen
class _Task:
    """The labels of one question or of the whole pool, by their places among all labels."""

    names: Sequence[str]
    labels: dict[int, Label]
    bound: RiskBound

    @property
    def first(self) -> Label:
        return next(iter(self.labels.values()))

    def right_options(self) -> Integers:
        """Their positions. An order-free model's rows may differ in order; the first's counts."""

        def position(label: Label) -> int:
            if label.right not in label.options:
                return NO_OPTION
            own = label.options.index(label.right)
            is_pooled = not self.names
            return own if is_pooled else self.first.question.names.index(label.question.names[own])

        return np.array(list(map(position, self.labels.values())))

    def texts(self) -> Integers:
        """A question that is asked of no state is its own text."""
        return numbered(x.question if x.text == _NO_TEXT else x.text for x in self.labels.values())

    def groups(self) -> Integers:
        return numbered(each.group for each in self.labels.values())

    def split(self, seed: int) -> Split:
        return Split.of(self.texts(), self.groups(), self.bound.fitting_share, seed)


def refuse_hopeless(
    labelled: Labelled, request: BudgetRequest, *, order_free: bool, head: bool
) -> None:
    """What is known before the model has read a row."""
    _require_all_read(labelled.unread, request)
    labels = [label for row in labelled.rows for label in row.labels]
    tasks, refusals = _tasks(labels, request, order_free, head), []
    for task in tasks:
        try:
            task.bound.require_enough(task.right_options(), task.split(request.seed))
        except InputError as error:
            refusals.append(_about(task, error, len(tasks)))
            if task.bound.max_miss:
                raise InputError(refusals[-1]) from None
    if len(refusals) == len(tasks):
        raise InputError(refusals[0] + (f"; {_POOL}" if len(tasks) > 1 else ""))


def calibration_of(
    run: Run, request: BudgetRequest, hidden: Sequence[Hidden] | None = None
) -> Calibration:
    """With each prediction's `hidden` states it is `fit`, and without them `calibrate`."""
    require_own_scores(fitted=run.fitted)
    _require_all_read(run.unread_labels, request)
    labels = [
        Label(each.name, each.question, each.options, each.label, each._text_digest, group)
        for each, group in zip(run.predictions, groups_of(run.predictions).tolist(), strict=True)
    ]
    tasks = _tasks(labels, request, run.order_free, head=hidden is not None)
    if request.pooled:
        return _pooled(run, tasks[0], request.seed)
    fitted: dict[str, FittedQuestion] = {}
    refusals: list[str] = []
    notes: list[str] = []
    for task in tasks:
        sample = _sample(run, task, hidden)
        learned = learn(sample, task.bound, request.seed)
        entry = describe(task.first.question, sample, learned, task.bound, request.seed)
        for name in task.names[:_MAX_NAMES]:
            variants = (name if n == 1 else f"{name} ({n})" for n in count(1))
            fitted[next(each for each in variants if each not in fitted)] = entry
        if isinstance(learned.outcome, InputError):
            refusals.append(_about(task, learned.outcome, len(tasks)))
        elif task.bound.count:
            notes += _unlabelled_options(task, sample.labels)
    if len(refusals) == len(tasks):
        raise InputError(refusals[0])
    notes = [*(f"{message}. The model will always abstain on it" for message in refusals), *notes]
    for note in islice(notes, _MAX_WARNINGS):
        warn(note)
    return Calibration._of_fit(
        fitted,
        model_identity=run.model_identity,
        order_free=run.order_free,
        max_error=request.max_error,
        confidence=request.confidence,
        listed=hidden is None,
    )


def _require_all_read(unread: int, request: BudgetRequest) -> None:
    if unread and request.is_bounded:
        raise InputError(
            f"{unread:,} label(s) could not be read, and a budget that leaves out such rows may "
            "not hold. Write an option; another word, such as other, for a row that fits none; or "
            "nothing for a row without a label"
        )


def _tasks(
    labels: Sequence[Label], request: BudgetRequest, order_free: bool, head: bool
) -> list[_Task]:
    """A calibration knows its questions by their wording, whatever their names."""
    share = HEAD_SHARE if head else TEMPERATURE_SHARE
    bound = RiskBound(request.max_error, request.confidence, share)
    if request.pooled:
        return [_Task((), dict(enumerate(labels)), bound)]
    alike: dict[object, dict[int, Label]] = defaultdict(dict)
    for place, label in enumerate(labels):
        alike[wording(label.question, any_order=order_free)][place] = label
    if len(alike) > MAX_QUESTIONS:
        raise InputError(
            f"each question is learned from its own rows, and these rows ask {len(alike):,} "
            f"different ones; at most {MAX_QUESTIONS}; {_POOL}"
        )
    named = [_first_by_name(each) for each in alike.values()]
    return [
        _Task(
            list(names),
            own,
            attrs.evolve(bound, max_miss=misses, options=next(iter(own.values())).options),
        )
        for names, own, misses in zip(named, alike.values(), request.misses(named), strict=True)
    ]


def _first_by_name(labels: dict[int, Label]) -> dict[str, Label]:
    first: dict[str, Label] = {}
    name_at: dict[object, str] = {}
    for label in labels.values():
        first.setdefault(label.name, label)
        if (other := name_at.setdefault((label.text, label.group), label.name)) != label.name:
            raise InputError(
                f"the questions {short_repr(other)} and {short_repr(label.name)} have the same "
                "wording and options, so the model cannot tell them apart; reword one, or drop it"
            )
    return first


def _about(task: _Task, error: InputError, tasks: int) -> str:
    return str(error) if tasks == 1 else f"question {short_repr(task.names[0])}: {error}"


def _unlabelled_options(task: _Task, right: Integers) -> Iterator[str]:
    labelled = set(right.tolist())
    if absent := [each for n, each in enumerate(task.first.options) if n not in labelled]:
        yield (
            f"question {short_repr(task.names[0])}: no row has the label(s) {short_repr(absent)}. "
            "The budget holds for rows like the labelled ones, so draw those at random"
        )


def _sample(run: Run, task: _Task, hidden: Sequence[Hidden] | None) -> Sample:
    orders = {
        place: positions_in(label.question, task.first.question)
        for place, label in task.labels.items()
    }
    scores = [np.take(run.predictions[place]._scores, order) for place, order in orders.items()]
    states = hidden and [in_order(hidden[place], order) for place, order in orders.items()]
    return Sample(
        np.array(scores),
        np.array(states) if states else None,
        task.right_options(),
        task.texts(),
        task.groups(),
        run.predictions[next(iter(orders))]._temperature,
    )


def _pooled(run: Run, task: _Task, seed: int) -> Calibration:
    assert task.bound.max_error is not None
    scores = [each._scores for each in run.predictions]
    temperature, found = learn_pooled(scores, task.right_options(), task.split(seed), task.bound)
    return Calibration(
        model_identity=run.model_identity,
        order_free=run.order_free,
        temperature=temperature,
        threshold=found.threshold,
        max_error=task.bound.max_error,
        confidence=task.bound.confidence,
        coverage=found.coverage,
    )
