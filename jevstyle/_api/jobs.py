"""Asking in two steps, for batches whose rows have their own questions and their own errors."""

from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, TypeAlias, TypeVar

from _pinrun.checks import require_list
from _pinrun.errors import InputError, PinrunError
from jevstyle._api.image_processor import ImageProcessor, image_list
from jevstyle._network.scheduler import Steps
from jevstyle._network.scorer import Request, Scored
from jevstyle._pure.decision import Decision
from jevstyle._pure.errors import NonFiniteScoreError
from jevstyle._pure.job import (
    Hidden,
    Job,
    RenderedQuestion,
    Scores,
    gather,
    make_job,
    render_question,
)
from jevstyle._pure.questions.forms import as_question

if TYPE_CHECKING:
    from jevstyle._api.model import DecisionModel

__all__ = [
    "Job",
    "Outcome",
    "answer",
    "answer_all",
    "answer_with_hidden",
    "answering",
    "prepare",
    "image_processor_of",
]

_T = TypeVar("_T")

Outcome: TypeAlias = list[Decision] | PinrunError


def prepare(
    model: "DecisionModel",
    state: object,
    questions: Iterable[object],
    *,
    images: object = None,
    category: str | None = None,
    temperature: float | None = None,
    head_max: int | None = None,
    max_len: int | None = None,
    order_free: bool | None = None,
    max_tokens: int | None = None,
) -> Job:
    """Check and tokenize, which needs no turn on the weights. Every input error is raised here.

    Images are decoded here too, and the first sound one has the vision tower loaded.
    """
    settings = model._settings.override(
        category=category,
        temperature=temperature,
        head_max=head_max,
        max_len=max_len,
        order_free=order_free,
    )
    asked = [as_question(question) for question in require_list("questions", questions)]
    rendered = (render_question(model._renderer, settings, question) for question in asked)
    if not (items := image_list(images)):
        return make_job(model._renderer, settings, state, rendered, max_tokens)
    image_processor = image_processor_of(model)
    multimodal = image_processor.process(state, items, settings.max_len)
    job = make_job(model._renderer, settings, multimodal, rendered, max_tokens)
    image_processor.load_tower()
    return job


def image_processor_of(model: "DecisionModel") -> ImageProcessor:
    """What reads a model's images, or an error that says which model would."""
    if model._parts.image_processor is not None:
        return model._parts.image_processor
    raise InputError(
        f"{model.name} on {model.backend} reads text only; images need the 2B v4 on PyTorch: "
        "load('2b-v4', backend='torch'), or --model 2b-v4 --backend torch"
    )


def answer(model: "DecisionModel", jobs: Sequence[Job]) -> list[Outcome]:
    """Each job's decisions, or the error that is its alone. Equal states are read once."""
    return model._scorer.finish(answering(model, jobs))


def answer_all(model: "DecisionModel", jobs: Sequence[Job]) -> list[list[Decision]]:
    """Each job's decisions, for callers to whom one error fails all."""
    decisions = []
    for outcome in answer(model, jobs):
        if isinstance(outcome, PinrunError):
            raise outcome
        decisions.append(outcome)
    return decisions


def answering(model: "DecisionModel", jobs: Sequence[Job]) -> Steps[list[Outcome]]:
    """`answer`, one pass at each step. It holds no lock between steps, and may be abandoned."""
    hidden = any(job.needs_hidden for job in jobs)
    scored = yield from model._scorer.passes(_requests(jobs), hidden=hidden)
    return _outcomes(jobs, scored, model._assemble)


def answer_with_hidden(
    model: "DecisionModel", jobs: Sequence[Job]
) -> list[list[tuple[Decision, Hidden]] | PinrunError]:
    """`answer`, and beside each decision a final hidden state for each option, as given."""

    def paired(job: Job, rendered: RenderedQuestion, scores: Scores) -> tuple[Decision, Hidden]:
        assert scores.hidden is not None
        return model._assemble(job, rendered, scores), scores.hidden

    return _outcomes(jobs, model._scorer.score(_requests(jobs), hidden=True), paired)


def _requests(jobs: Sequence[Job]) -> list[Request]:
    return [
        Request(job.prefix, [each.layouts for each in job.rendered], job.image_spans)
        for job in jobs
    ]


def _outcomes(
    jobs: Sequence[Job],
    scored: Sequence[Sequence[Sequence[Scored]]],
    conclude: Callable[[Job, RenderedQuestion, Scores], _T],
) -> list[list[_T] | PinrunError]:
    def one(job: Job, rendered: RenderedQuestion, layouts: Sequence[Scored]) -> _T:
        hidden = [each.hidden for each in layouts if each.hidden is not None]
        return conclude(job, rendered, gather(rendered, [each.scores for each in layouts], hidden))

    outcomes: list[list[_T] | PinrunError] = []
    for job, questions in zip(jobs, scored, strict=True):
        try:
            outcomes.append([one(job, *each) for each in zip(job.rendered, questions, strict=True)])
        except NonFiniteScoreError as error:
            outcomes.append(error)
    return outcomes
