"""What a loaded model is made of, and the two steps in which it answers.

`prepare` checks and tokenizes one state's questions; `answer` scores many such jobs together. So
the rows of a batch can each have their own questions, and their own errors.
"""

from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from typing import Any, Protocol, TypeAlias, TypeVar

import attrs

from _pinrun.checks import require_list, warn
from _pinrun.errors import InputError, PinrunError
from _pinrun.files.artifacts import Artifact
from _pinrun.tokenizer import Tokenizer
from jevstyle._api.image_processor import ImageProcessor, image_list
from jevstyle._files.layout import BackendName
from jevstyle._files.report import LoadReport
from jevstyle._network.scheduler import Steps
from jevstyle._network.scorer import Request, Scored, Scorer
from jevstyle._pure.decision import Decision
from jevstyle._pure.errors import NonFiniteScoreError
from jevstyle._pure.job import (
    Hidden,
    Job,
    RenderedQuestion,
    Scores,
    assemble,
    gather,
    make_job,
    render_question,
)
from jevstyle._pure.protocols.jev_style import Renderer
from jevstyle._pure.questions.forms import as_question
from jevstyle._pure.settings import Settings

_T = TypeVar("_T")

Outcome: TypeAlias = list[Decision] | PinrunError


class Provenance(Protocol):
    """What a model can say about the files that it was loaded from."""

    def identity(self) -> str: ...

    def report(self) -> LoadReport: ...

    def artifacts(self) -> tuple[Artifact, ...]: ...


@attrs.define(kw_only=True, eq=False, slots=False)
class DecisionEngine:
    settings: Settings
    tokenizer: Tokenizer
    vocab_size: int
    scorer: Scorer[Any]
    backend: BackendName
    device: str
    dtype: str
    files: Provenance
    image_processor: ImageProcessor | None = None
    _has_warned: bool = attrs.field(default=False, init=False)

    @cached_property
    def renderer(self) -> Renderer:
        release = self.settings.release
        return release.renderer(self.tokenizer, release.max_len)

    def prepare(
        self,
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
        """Check and tokenize, which needs no lock. Every input error is raised here.

        Images are decoded here too, and the first sound one has the vision tower loaded.
        """
        settings = self.settings.override(
            category=category,
            temperature=temperature,
            head_max=head_max,
            max_len=max_len,
            order_free=order_free,
        )
        asked = [as_question(question) for question in require_list("questions", questions)]
        rendered = (render_question(self.renderer, settings, question) for question in asked)
        if not (items := image_list(images)):
            return make_job(self.renderer, settings, state, rendered, max_tokens)
        processor = self.require_image_processor()
        multimodal = processor.process(state, items, settings.max_len)
        job = make_job(self.renderer, settings, multimodal, rendered, max_tokens)
        processor.load_tower()
        return job

    def require_image_processor(self) -> ImageProcessor:
        """What reads the model's images, or an error that says which model would."""
        if self.image_processor is not None:
            return self.image_processor
        raise InputError(
            f"{self.settings.release.name} on {self.backend} reads text only; images need the "
            "2B v4 on PyTorch: load('2b-v4', backend='torch'), or --model 2b-v4 --backend torch"
        )

    def answer(self, jobs: Sequence[Job]) -> list[Outcome]:
        """Each job's decisions, or the error that is its alone. Equal states are read once."""
        return self.scorer.finish(self.answering(jobs))

    def answer_all(self, jobs: Sequence[Job]) -> list[list[Decision]]:
        """Each job's decisions, for callers to whom one error fails all."""
        decisions = []
        for outcome in self.answer(jobs):
            if isinstance(outcome, PinrunError):
                raise outcome
            decisions.append(outcome)
        return decisions

    def answering(self, jobs: Sequence[Job]) -> Steps[list[Outcome]]:
        """`answer`, one pass at each step. It holds no lock between steps, and may be abandoned."""
        hidden = any(job.needs_hidden for job in jobs)
        scored = yield from self.scorer.passes(_requests(jobs), hidden=hidden)
        return _outcomes(jobs, scored, self.assemble)

    def answer_with_hidden(
        self, jobs: Sequence[Job]
    ) -> list[list[tuple[Decision, Hidden]] | PinrunError]:
        """`answer`, and beside each decision a final hidden state for each option, as given."""

        def paired(job: Job, rendered: RenderedQuestion, scores: Scores) -> tuple[Decision, Hidden]:
            assert scores.hidden is not None
            return self.assemble(job, rendered, scores), scores.hidden

        return _outcomes(jobs, self.scorer.score(_requests(jobs), hidden=True), paired)

    def assemble(self, job: Job, rendered: RenderedQuestion, scores: Scores) -> Decision:
        decision, warning = assemble(job, rendered, scores, self.backend)
        if warning and not self._has_warned:
            self._has_warned = True
            warn(warning)
        return decision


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
