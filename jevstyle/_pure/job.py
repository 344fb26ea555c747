"""A state and its questions as tokens that fit the budget, and the decisions that scores make."""

from collections.abc import Iterable, Sequence

import attrs

from jevstyle._pure.budget import require_room
from jevstyle._pure.decision import Decision
from jevstyle._pure.errors import InputBudgetError, QuestionError
from jevstyle._pure.order import Order, as_given, orders
from jevstyle._pure.questions import Question
from jevstyle._pure.render import Layout, Pieces, Renderer, Tokens, cut, head_length
from jevstyle._pure.settings import Settings


@attrs.frozen
class Posed:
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

    prefix: Tokens
    posed: tuple[Posed, ...]
    settings: Settings

    @property
    def tokens(self) -> int:
        """All that the model has to read: the state once, and each question in each order."""
        return len(self.prefix) + sum(each.tokens for each in self.posed)

    def split(self) -> "list[Job]":
        """One job for each question."""
        return [attrs.evolve(self, posed=(each,)) for each in self.posed]


def lay_out(renderer: Renderer, settings: Settings, pieces: Pieces) -> Layout:
    release = settings.release
    if (count := len(pieces.options)) > release.max_options:
        raise QuestionError(
            f"a choice has {count:,} options; {release.name} takes at most {release.max_options:,}"
        )
    return renderer.layout(pieces, head_max=settings.head_max, split=settings.split_options)


def pose(renderer: Renderer, settings: Settings, question: Question) -> Posed:
    """It does not depend on the state, so many states can share it."""
    pieces = renderer.pieces(question)
    shown = tuple(orders(question, order_free=settings.order_free))
    rotations = (attrs.evolve(pieces, options=tuple(pieces.options[i] for i in o)) for o in shown)
    return Posed(question, shown, tuple(lay_out(renderer, settings, each) for each in rotations))


def make_job(
    prefix: Tokens, posed: Iterable[Posed], settings: Settings, max_tokens: int | None = None
) -> Job:
    """Hold each question to the budget as it comes, and their total to `max_tokens`."""
    checked, total = [], len(prefix)
    for each in posed:
        require_room(len(prefix), each.longest, settings.max_len)
        checked.append(each)
        total += each.tokens
        if max_tokens is not None and total > max_tokens:
            raise InputBudgetError(
                f"the state and its first {len(checked):,} question(s) need {total:,} tokens in "
                f"all; the limit is {max_tokens:,}. Nothing was truncated: ask fewer at a time.",
                limit=max_tokens,
            )
    return Job(prefix, tuple(checked), settings)


def assemble(job: Job, posed: Posed, scores: Sequence[Sequence[float]], backend: str) -> Decision:
    """The decision on one of a job's questions, from the options' scores in each layout."""
    settings, question, layout = job.settings, posed.question, posed.layouts[0]
    blocks = len(cut(job.prefix)) + len(layout.heads[0].blocks)
    return Decision(
        question=question,
        names=question.names,
        readings=tuple(map(as_given, posed.orders, scores)),
        temperature=settings.temperature_for(question),
        model=settings.release.name,
        backend=backend,
        state_tokens=len(job.prefix),
        head_tokens=sum(map(head_length, layout.heads)),
        blocks=None if settings.release.renderer.causal else blocks,
        catalogue_overflow=layout.catalogue_overflow,
        option_chunks=len(layout.heads),
        order_free=settings.order_free,
        threshold=settings.calibration.threshold if settings.calibration else None,
    )
