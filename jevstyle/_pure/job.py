"""A state and its questions as prompts that fit the budget, and the decisions that scores make."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import islice

import attrs
import numpy as np

from _pinrun.checks import is_missing
from _pinrun.errors import InputError
from _pinrun.strict_json import dump_json, require_json
from jevstyle._pure.budget import (
    refuse_if_hopeless,
    require_option_count,
    require_room,
    require_short,
)
from jevstyle._pure.calibration.calibration import apply_calibration
from jevstyle._pure.decision import Decision, require_finite
from jevstyle._pure.errors import InputBudgetError
from jevstyle._pure.images.markers import MultimodalState
from jevstyle._pure.images.pixels import ImageSpan
from jevstyle._pure.prompts import Activations, Blocks, Hidden, Rendering, length
from jevstyle._pure.protocols.base import State
from jevstyle._pure.questions.order import Order, as_given, orders
from jevstyle._pure.questions.types import Choice, Question
from jevstyle._pure.settings import Settings


@attrs.frozen
class RenderedQuestion:
    """A question about a state, rendered once for each order in which its options are shown."""

    question: Question
    orders: tuple[Order, ...]
    renderings: tuple[Rendering, ...]

    @property
    def longest(self) -> int:
        """The tokens of its longest prompt. This is what the budget bounds."""
        return max(len(p) for each in self.renderings for p in each.prompts + each.probes)


@attrs.frozen
class Job:
    """A state and its questions, checked and tokenized. Only scoring is left.

    Attributes:
        tokens: All that the model has to read if it has cached nothing. A prefix counts once.
    """

    text: str
    rendered: tuple[RenderedQuestion, ...]
    settings: Settings
    tokens: int
    image_spans: tuple[ImageSpan, ...] = ()

    @property
    def renderings(self) -> list[Rendering]:
        return [rendering for each in self.rendered for rendering in each.renderings]


@attrs.frozen(eq=False)
class Scores:
    """What the network made of a question, with its options in the order given.

    Attributes:
        readings: The options' scores, in a row for each order in which they were shown.
        hidden: The final hidden states, averaged over those orders: one for each option, or one
            for the whole question.
    """

    readings: tuple[tuple[float, ...], ...]
    hidden: Hidden


def as_state(state: object) -> State:
    if isinstance(state, MultimodalState):
        return State(state.text, state.text, state)
    if state is None or is_missing(state):
        raise InputError(f"the state is missing ({state}); drop it, or fill it in")
    require_short("the state", state)
    value = require_json("the state", state)
    return State(value, value if isinstance(value, str) else dump_json(value))


def render(
    settings: Settings, state: State, questions: Sequence[Question]
) -> Iterator[RenderedQuestion]:
    """One question at a time, so that the caller can stop at the first that is over a budget."""
    protocol = settings.protocol
    every_order = [tuple(orders(each, order_free=settings.order_free)) for each in questions]

    def shown() -> Iterator[Question]:
        for question, own in zip(questions, every_order, strict=True):
            require_option_count(len(question.names), protocol.max_options)
            protocol.check_size(question)
            yield from (_reordered(question, order) for order in own)

    renderings = protocol.render(state, shown(), settings.render_options)
    for question, own in zip(questions, every_order, strict=True):
        yield RenderedQuestion(question, own, tuple(islice(renderings, len(own))))


def _reordered(question: Question, order: Order) -> Question:
    if not isinstance(question, Choice) or order == tuple(range(len(order))):
        return question
    options = {question.names[index]: question.descriptions[index] for index in order}
    return Choice(question.instructions, options)


def make_job(
    settings: Settings, state: object, questions: Sequence[Question], max_tokens: int | None = None
) -> Job:
    """Hold each question to the budget as it comes, and their total to `max_tokens`."""
    checked, protocol = as_state(state), settings.protocol
    refuse_if_hopeless("the state", checked.text, protocol.tokenizer, settings.context_length)
    rendered: list[RenderedQuestion] = []
    prefixes: set[Blocks] = set()
    total = 0
    for each in render(settings, checked, questions):
        state_tokens = each.renderings[0].state_tokens
        require_room(state_tokens, each.longest - state_tokens, settings.max_len)
        rendered.append(each)
        for prompt in (p for one in each.renderings for p in one.prompts + one.probes):
            total += length(prompt.suffix) if prompt.prefix in prefixes else len(prompt)
            prefixes.add(prompt.prefix)
        if max_tokens is not None and total > max_tokens:
            raise InputBudgetError(
                f"the state and its first {len(rendered):,} question(s) need {total:,} tokens in "
                f"all; the limit is {max_tokens:,}. Nothing was truncated: ask fewer at a time.",
                limit=max_tokens,
            )
    # An image that is cut by a block's end stands in two blocks; it counts in the first.
    blocks = (block for prefix in prefixes for block in prefix)
    spans = tuple(span for block in blocks for span in block.image_spans if span.start >= 0)
    return Job(checked.text, tuple(rendered), settings, total, spans)


def make_jobs(
    settings: Settings, states: Iterable[object], questions: Sequence[Question]
) -> list[Job]:
    """The same questions about each state. An error says which state is at fault."""
    list(render(settings, as_state(""), questions))  # a question's own fault is no state's
    jobs: list[Job] = []
    for state in states:
        try:
            jobs.append(make_job(settings, state, questions))
        except InputError as error:
            error.args = (f"states[{len(jobs)}]: {error}",)  # so that it keeps its type and counts
            raise
    return jobs


def gather(rendered: RenderedQuestion, activations: Iterable[Activations]) -> Scores:
    """Read each order's scores, and put them back in the order given."""
    readings, hidden = [], []
    for order, rendering, found in zip(
        rendered.orders, rendered.renderings, activations, strict=True
    ):
        with np.errstate(all="ignore"):  # what is not finite is refused here
            scores = require_finite(list(map(float, rendering.read(found))))
        readings.append(as_given(order, scores))
        has_one_each = len(found.hidden) == len(order)
        hidden.append(found.hidden[np.argsort(order)] if has_one_each else found.hidden)
    return Scores(tuple(readings), np.mean(hidden, axis=0))


def assemble(job: Job, rendered: RenderedQuestion, scores: Scores, backend: str) -> Decision:
    """The decision on one of a job's questions."""
    settings, question, first = job.settings, rendered.question, rendered.renderings[0]
    decision: Decision = Decision(
        question=question,
        names=question.names,
        readings=scores.readings,
        temperature=settings.temperature_for(question),
        model=settings.model_name,
        backend=backend,
        state_tokens=first.state_tokens,
        head_tokens=first.question_tokens,
        image_tokens=sum(span.image.tokens for span in job.image_spans) or None,
        blocks=first.blocks,
        catalogue_overflow=first.catalogue_overflow,
        option_chunks=first.option_chunks,
        order_free=settings.order_free,
    )
    if settings.calibration is None:
        return decision
    if job.image_spans:
        return attrs.evolve(decision, abstain_reason="the calibration was made without images")
    calibrated = apply_calibration(
        settings.calibration,
        question,
        scores.readings,
        temperature=decision.temperature,
        hidden=scores.hidden,
    )
    return attrs.evolve(
        decision,
        readings=calibrated.readings,
        temperature=calibrated.temperature,
        threshold=calibrated.threshold,
        abstain_reason=calibrated.reason,
    )
