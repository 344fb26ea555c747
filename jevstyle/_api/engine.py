"""What a loaded model is made of, and the two steps in which it answers.

`prepare` checks and tokenizes one state's questions; `answer` scores many such jobs together. So
the rows of a batch can each have their own questions, and their own errors.
"""

from collections.abc import Callable, Iterable, Sequence
from itertools import islice
from typing import Any, Protocol, TypeAlias, TypeVar

import attrs

from _pinrun.checks import require_list
from _pinrun.errors import InputError, PinrunError
from _pinrun.files.artifacts import Artifact
from jevstyle._api.image_processor import ImageProcessor, image_list
from jevstyle._files.layout import BackendName
from jevstyle._files.report import LoadReport
from jevstyle._network.scheduler import Steps, Timing
from jevstyle._network.scorer import Scorer
from jevstyle._pure.decision import Decision
from jevstyle._pure.errors import NonFiniteScoreError
from jevstyle._pure.job import Job, RenderedQuestion, Scores, assemble, gather, make_job
from jevstyle._pure.prompts import Hidden
from jevstyle._pure.questions.forms import as_question
from jevstyle._pure.settings import Settings

_T = TypeVar("_T")

Outcome: TypeAlias = list[Decision] | PinrunError


class Provenance(Protocol):
    """What a model can say about the files that it was loaded from."""

    def identity(self) -> str: ...

    def report(self) -> LoadReport: ...

    def artifacts(self) -> tuple[Artifact, ...]: ...


@attrs.define(kw_only=True, eq=False)
class DecisionEngine:
    settings: Settings
    vocab_size: int
    scorer: Scorer[Any]
    backend: BackendName
    device: str
    dtype: str
    files: Provenance
    image_processor: ImageProcessor | None = None
    last_timing: dict[str, float] = attrs.field(factory=dict, init=False)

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
        if not (items := image_list(images)):
            return make_job(settings, state, asked, max_tokens)
        processor = self.require_image_processor()
        job = make_job(
            settings, processor.process(state, items, settings.max_len), asked, max_tokens
        )
        processor.load_tower()
        return job

    def require_image_processor(self) -> ImageProcessor:
        """What reads the model's images, or an error that says which model would."""
        if self.image_processor is not None:
            return self.image_processor
        raise InputError(
            f"{self.settings.model_name} ({self.settings.protocol.name}, on {self.backend}) reads "
            "text only; images need the 2B v4 on PyTorch: load('2b-v4', backend='torch'), or "
            "--model 2b-v4 --backend torch"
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
        """`answer` as a generator that pauses between passes, where the server may drop it."""
        return self._outcomes(jobs, self.assemble)

    def answer_with_hidden(
        self, jobs: Sequence[Job]
    ) -> list[list[tuple[Decision, Hidden]] | PinrunError]:
        """`answer`, and beside each decision its final hidden states."""

        def paired(job: Job, rendered: RenderedQuestion, scores: Scores) -> tuple[Decision, Hidden]:
            return self.assemble(job, rendered, scores), scores.hidden

        return self.scorer.finish(self._outcomes(jobs, paired))

    def assemble(self, job: Job, rendered: RenderedQuestion, scores: Scores) -> Decision:
        return assemble(job, rendered, scores, self.backend)

    def record(self, timing: Timing, *, questions: int) -> None:
        """The keys are those of the original runtime, in which the prefix is always the state."""
        self.last_timing = {
            "state_tokens": timing.prefix_tokens,
            "state_reused": 0 < timing.reused_tokens == timing.prefix_tokens,
            "reused_tokens": timing.reused_tokens,
            "state_ms": timing.prefix_seconds * 1000,
            "questions": questions,
            "questions_ms": timing.suffix_seconds * 1000,
        }

    def _outcomes(
        self, jobs: Sequence[Job], conclude: Callable[[Job, RenderedQuestion, Scores], _T]
    ) -> Steps[list[list[_T] | PinrunError]]:
        renderings = [rendering for job in jobs for rendering in job.renderings]
        activations, timing = yield from self.scorer.passes(renderings)
        if renderings:
            self.record(timing, questions=sum(len(job.rendered) for job in jobs))
        remaining = iter(activations)
        outcomes: list[list[_T] | PinrunError] = []
        for job in jobs:
            own = [(each, list(islice(remaining, len(each.orders)))) for each in job.rendered]
            try:
                outcomes.append([conclude(job, each, gather(each, found)) for each, found in own])
            except NonFiniteScoreError as error:
                outcomes.append(error)
        return outcomes
