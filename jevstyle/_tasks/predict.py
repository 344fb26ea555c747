"""Putting labelled rows to a model."""

import hashlib
from collections.abc import Iterator, Sequence
from itertools import islice

from tqdm import tqdm

from _pinrun.checks import warn
from _pinrun.errors import InputError, PinrunError
from _pinrun.rows.batches import batches
from jevstyle._api.engine import Outcome
from jevstyle._api.model import DecisionModel, engine_of
from jevstyle._pure.budget import state_text
from jevstyle._pure.calibration.calibration import changes_scores, warn_if_it_abstains
from jevstyle._pure.decision import Decision
from jevstyle._pure.job import Job
from jevstyle._pure.predictions import EXCERPT_CHARACTERS, Prediction, Run, budget_of
from jevstyle._pure.prompts import Hidden
from jevstyle._pure.questions.types import Choice
from jevstyle._tasks.labelled import UNLABELLED, Labelled, NothingScoredError, Row
from jevstyle._tasks.rows import BATCH_ROWS, answer_each

_MAX_WARNINGS = 10


def predict(
    model: DecisionModel,
    labelled: Labelled,
    *,
    progress: bool,
    flips: bool = False,
    hidden: list[Hidden] | None = None,
) -> Run:
    """Every usable answer. `hidden`, if given, receives the hidden states of each in turn."""
    if flips and changes_scores(model.calibration) and not model.order_free:
        raise InputError(
            "a calibration from `fit` abstains on reversed options, so flips cannot be measured"
        )

    def answer(prepared: Sequence[Job]) -> Iterator[Outcome]:
        if hidden is None:
            yield from engine_of(model).answer(prepared)
            return
        for outcome in engine_of(model).answer_with_hidden(prepared):
            if isinstance(outcome, PinrunError):
                yield outcome
            else:
                hidden.extend(states for _, states in outcome)
                yield [decision for decision, _ in outcome]

    def prepare(row: Row) -> Job:
        mirrors = _mirrors(row) if flips else {}
        questions = [*(label.question for label in row.labels), *mirrors.values()]
        return engine_of(model).prepare(row.state, questions)

    asked = {label.name: label.question for row in labelled.rows for label in row.labels}
    for name in islice(asked, _MAX_WARNINGS):
        warn_if_it_abstains(model.calibration, name, asked[name])
    predictions: list[Prediction] = []
    errors: list[str] = []
    with tqdm(total=len(labelled.rows), unit=" rows", disable=not progress) as bar:
        for batch in batches(labelled.rows, BATCH_ROWS):
            outcomes = iter(answer_each([row for row in batch if row.labels], prepare, answer))
            for row in batch:
                errors += row.errors
                outcome = next(outcomes) if row.labels else []
                if isinstance(outcome, PinrunError):
                    errors.append(f"{row.where}: {outcome}")
                else:
                    predictions += _predictions(row, outcome, flips)
            bar.update(len(batch))
    if not predictions:
        raise NothingScoredError(f"nothing was scored: {errors[0]}")
    faults = [error for error in errors if not error.endswith(UNLABELLED)]
    for fault in faults[:_MAX_WARNINGS]:
        warn(fault)
    if len(faults) > _MAX_WARNINGS:
        warn(f"{len(errors):,} rows or labels were left out in all")
    return Run(
        model=model.name,
        model_identity=model.identity,
        order_free=model.order_free,
        fitted=changes_scores(model.calibration),
        predictions=tuple(predictions),
        errors=tuple(errors),
        budget=budget_of(model.calibration, predictions),
        unread_labels=labelled.unread,
    )


def _mirrors(row: Row) -> dict[str, Choice]:
    """Only a choice has an order that means nothing."""
    return {
        label.name: Choice(question.instructions, dict(reversed(question.options.items())))
        for label in row.labels
        if isinstance(question := label.question, Choice) and len(question.names) > 1
    }


def _predictions(row: Row, decisions: Sequence[Decision], flips: bool) -> Iterator[Prediction]:
    mirrored = dict(zip(_mirrors(row) if flips else (), decisions[len(row.labels) :], strict=True))
    text = state_text(row.state)
    digest = hashlib.sha256(text.encode()).hexdigest()
    for label, decision in zip(row.labels, decisions, strict=False):
        mirror = mirrored.get(label.name)
        yield Prediction(
            id=row.id,
            excerpt=text[:EXCERPT_CHARACTERS],
            state_digest=digest,
            name=label.name,
            question=label.question,
            options=label.options,
            label=label.right,
            answer=label.options[decision.names.index(decision.answer)],
            scores=tuple(decision.scores.values()),
            temperature=decision.temperature,
            abstained=decision.abstained if "abstained" in decision else None,
            flipped=None if mirror is None else mirror.answer != decision.answer,
            text_digest=label.text,
            group=label.group,
        )
