"""Asking in two steps, for batches whose rows have their own questions and their own errors."""

from collections import defaultdict
from collections.abc import Generator, Iterable, Sequence
from itertools import islice
from typing import TYPE_CHECKING, TypeAlias, TypeVar

from _pinrun.checks import require_list
from _pinrun.errors import PinrunError
from jevstyle._pure.decision import Decision
from jevstyle._pure.errors import NonFiniteScoreError
from jevstyle._pure.forms import as_question
from jevstyle._pure.job import Job, assemble, make_job, pose
from jevstyle._pure.render import Tokens

if TYPE_CHECKING:
    from jevstyle._api.model import DecisionModel

__all__ = ["Job", "Outcome", "answer", "answer_all", "answering", "prepare"]

Outcome: TypeAlias = list[Decision] | PinrunError

_T = TypeVar("_T")


def prepare(
    model: "DecisionModel",
    state: object,
    questions: Iterable[object],
    *,
    category: str | None = None,
    temperature: float | None = None,
    head_max: int | None = None,
    max_len: int | None = None,
    order_free: bool | None = None,
    max_tokens: int | None = None,
) -> Job:
    """Check and tokenize, which needs no turn on the weights. Every input error is raised here."""
    settings = model._settings.override(
        category=category,
        temperature=temperature,
        head_max=head_max,
        max_len=max_len,
        order_free=order_free,
    )
    asked = [as_question(question) for question in require_list("questions", questions)]
    posed = (pose(model._renderer, settings, question) for question in asked)
    return make_job(model._renderer.prefix(state), posed, settings, max_tokens)


def answering(model: "DecisionModel", jobs: Sequence[Job]) -> Generator[None, None, list[Outcome]]:
    """`answer`, with a pause after each pass, in which other calls may run. It can be closed."""
    by_state: defaultdict[Tokens, list[int]] = defaultdict(list)
    for index, job in enumerate(jobs):
        by_state[job.prefix].append(index)
    outcomes: dict[int, Outcome] = {}
    for prefix, indices in by_state.items():
        layouts = [posed.layouts for index in indices for posed in jobs[index].posed]
        scores = iter(model._scorer.score(prefix, layouts))
        for index in indices:
            job = jobs[index]
            own = zip(job.posed, list(islice(scores, len(job.posed))), strict=True)
            try:
                outcomes[index] = [assemble(job, *each, model.backend) for each in own]
            except NonFiniteScoreError as error:
                outcomes[index] = error
        yield
    return [outcomes[index] for index in range(len(jobs))]


def answer(model: "DecisionModel", jobs: Sequence[Job]) -> list[Outcome]:
    """Each job's decisions, or the error that is its alone. Equal states are read once."""
    return _finish(answering(model, jobs))


def answer_all(model: "DecisionModel", jobs: Sequence[Job]) -> list[list[Decision]]:
    """Each job's decisions, for callers to whom one error fails all."""
    decisions = []
    for outcome in answer(model, jobs):
        if isinstance(outcome, PinrunError):
            raise outcome
        decisions.append(outcome)
    return decisions


def _finish(steps: Generator[None, None, _T]) -> _T:
    try:
        while True:
            next(steps)
    except StopIteration as stop:
        result: _T = stop.value
        return result
