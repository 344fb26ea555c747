"""A state and its questions as tokens that fit the budget, and the decisions that scores make."""

from collections.abc import Iterable, Sequence
from typing import TypeAlias

import attrs
import numpy as np
from numpy.typing import NDArray

from _pinrun.checks import is_missing
from _pinrun.errors import InputError
from jevstyle._pure.budget import require_room, state_text
from jevstyle._pure.calibration.calibration import apply_calibration, needs_hidden
from jevstyle._pure.decision import Decision, require_finite
from jevstyle._pure.errors import InputBudgetError, QuestionError
from jevstyle._pure.images.markers import MultimodalState
from jevstyle._pure.images.pixels import ImageSpan
from jevstyle._pure.protocols.jev_style import Layout, Pieces, Renderer, Tokens, cut, head_length
from jevstyle._pure.questions.order import Order, as_given, orders
from jevstyle._pure.questions.types import Question
from jevstyle._pure.settings import Settings

Hidden: TypeAlias = NDArray[np.float32]


@attrs.frozen
class RenderedQuestion:
    """A question as it is put to the model: one layout for each order of its options."""

    question: Question
    orders: tuple[Order, ...]
    layouts: tuple[Layout, ...]

    @property
    def tokens(self) -> int:
        return sum(head_length(head) for layout in self.layouts for head in layout.heads)

    @property
    def longest(self) -> int:
        """The tokens of the longest input, less its state. This is what the budget bounds."""
        return max(head_length(head) for layout in self.layouts for head in layout.heads)


@attrs.frozen
class Job:
    """A state and its questions, checked and tokenized. Only scoring is left."""

    text: str
    prefix: Tokens
    rendered: tuple[RenderedQuestion, ...]
    settings: Settings
    image_spans: tuple[ImageSpan, ...] = ()

    @property
    def tokens(self) -> int:
        """All that the model has to read: the state once, and each question in each order."""
        return len(self.prefix) + sum(each.tokens for each in self.rendered)

    @property
    def needs_hidden(self) -> bool:
        calibration = self.settings.calibration
        return any(
            calibration and needs_hidden(calibration, each.question) for each in self.rendered
        )


@attrs.frozen(eq=False)
class Scores:
    """What the network made of a question, with its options in the order given.

    Attributes:
        readings: The options' scores, in a row for each order in which they were shown.
        hidden: If asked for, each option's final hidden state, averaged over those orders.
    """

    readings: tuple[tuple[float, ...], ...]
    hidden: Hidden | None


def lay_out(renderer: Renderer, settings: Settings, pieces: Pieces) -> Layout:
    release = settings.release
    if (count := len(pieces.options)) > release.max_options:
        raise QuestionError(
            f"a choice has {count:,} options; {release.name} takes at most {release.max_options:,}"
        )
    return renderer.layout(pieces, head_max=settings.head_max, split=settings.split_options)


def render_question(renderer: Renderer, settings: Settings, question: Question) -> RenderedQuestion:
    """It does not depend on the state, so many states can share it."""
    pieces = renderer.pieces(question)
    shown = tuple(orders(question, order_free=settings.order_free))
    rotations = (attrs.evolve(pieces, options=tuple(pieces.options[i] for i in o)) for o in shown)
    return RenderedQuestion(
        question, shown, tuple(lay_out(renderer, settings, each) for each in rotations)
    )


def make_job(
    renderer: Renderer,
    settings: Settings,
    state: object,
    rendered: Iterable[RenderedQuestion],
    max_tokens: int | None = None,
) -> Job:
    """Hold each question to the budget as it comes, and their total to `max_tokens`."""
    if isinstance(state, MultimodalState):
        renderer.refuse_if_far_too_long(text := state.text)
        prefix, image_spans = state.framed(renderer)
    else:
        text = state_text(state)
        prefix, image_spans = renderer.prefix(text), ()
    checked, total = [], len(prefix)
    for each in rendered:
        require_room(len(prefix), each.longest, settings.max_len)
        checked.append(each)
        total += each.tokens
        if max_tokens is not None and total > max_tokens:
            raise InputBudgetError(
                f"the state and its first {len(checked):,} question(s) need {total:,} tokens in "
                f"all; the limit is {max_tokens:,}. Nothing was truncated: ask fewer at a time.",
                limit=max_tokens,
            )
    return Job(text, prefix, tuple(checked), settings, image_spans)


def make_jobs(
    renderer: Renderer, settings: Settings, states: Iterable[object], questions: Iterable[Question]
) -> list[Job]:
    """The same questions about each state. An error says which state is at fault."""
    rendered = [render_question(renderer, settings, question) for question in questions]
    jobs: list[Job] = []
    for state in states:
        try:
            if state is None or is_missing(state):
                raise InputError(f"the state is missing ({state}); drop it, or fill it in")
            jobs.append(make_job(renderer, settings, state, rendered))
        except InputError as error:
            error.args = (f"states[{len(jobs)}]: {error}",)  # so that it keeps its type and counts
            raise
    return jobs


def gather(
    rendered: RenderedQuestion, scores: Sequence[Sequence[float]], hidden: Sequence[Hidden] = ()
) -> Scores:
    """Put what was read in each of a question's orders back in the order given."""
    readings = tuple(map(as_given, rendered.orders, map(require_finite, scores)))
    unturned = [
        rows[np.argsort(order)] for order, rows in zip(rendered.orders, hidden, strict=False)
    ]
    return Scores(readings, np.mean(unturned, axis=0) if unturned else None)


def assemble(
    job: Job, rendered: RenderedQuestion, scores: Scores, backend: str
) -> tuple[Decision, str | None]:
    """The decision on one of a job's questions, and the calibration's warning if it has one."""
    settings, question, layout = job.settings, rendered.question, rendered.layouts[0]
    blocks = len(cut(job.prefix)) + len(layout.heads[0].blocks)
    decision: Decision = Decision(
        question=question,
        names=question.names,
        readings=scores.readings,
        temperature=settings.temperature_for(question),
        model=settings.release.name,
        backend=backend,
        state_tokens=len(job.prefix),
        head_tokens=sum(map(head_length, layout.heads)),
        image_tokens=sum(span.image.tokens for span in job.image_spans) or None,
        blocks=None if settings.release.renderer.causal else blocks,
        catalogue_overflow=layout.catalogue_overflow,
        option_chunks=len(layout.heads),
        order_free=settings.order_free,
    )
    if settings.calibration is None:
        return decision, None
    calibrated = apply_calibration(
        settings.calibration,
        question,
        scores.readings,
        temperature=decision.temperature,
        hidden=scores.hidden,
    )
    changed = attrs.evolve(
        decision,
        readings=calibrated.readings,
        temperature=calibrated.temperature,
        threshold=calibrated.threshold,
        abstain_reason=calibrated.reason,
    )
    return changed, calibrated.warning
