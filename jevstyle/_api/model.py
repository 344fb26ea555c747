"""All that a loaded model does, whichever backend runs it."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from functools import cached_property
from typing import Literal, Self, TypedDict, TypeVar, Unpack, overload

from _pinrun.checks import require_iterable, require_list
from _pinrun.files.artifacts import Artifact
from jevstyle._api.engine import DecisionEngine
from jevstyle._api.image_processor import image_list
from jevstyle._files.images import ImageLike
from jevstyle._files.layout import BackendName
from jevstyle._files.report import LoadReport
from jevstyle._network.scorer import Request
from jevstyle._pure.budget import require_room, state_text
from jevstyle._pure.calibration.calibration import Calibration
from jevstyle._pure.decision import Decision, require_finite
from jevstyle._pure.explanation import Explanation, compare
from jevstyle._pure.job import (
    lay_out,
    make_job,
    make_jobs,
    render_question,
)
from jevstyle._pure.omissions import Unit, omissions
from jevstyle._pure.pretokenized import read_pieces
from jevstyle._pure.protocols.jev_style import head_length
from jevstyle._pure.questions.forms import as_question, named_questions
from jevstyle._pure.questions.schema import Schema
from jevstyle._pure.questions.types import Choice, Noul, Options, QuestionLike, QuestionType, Score

_T = TypeVar("_T")


class _Overrides(TypedDict, total=False):
    """The options of `decide` that have no bearing on the type of its answer."""

    category: str | None
    temperature: float | None
    head_max: int | None
    max_len: int | None
    images: Iterable[ImageLike] | None
    order_free: bool | None


class DecisionModel(ABC):
    """A loaded model: what `load` returns, and the base of the two constructors' classes.

    Any number of threads may call it; they take turns on the weights. It is a context manager.

    Examples:
        >>> import jevstyle
        >>> with jevstyle.load("demo", backend="torch") as model:
        ...     model.name, model.backend, model.dtype
        ('demo', 'torch', 'float32')
    """

    @abstractmethod
    def __init__(self, engine: DecisionEngine) -> None:
        """Each backend's class has its own arguments, from which it makes the engine."""
        self._engine = engine

    @property
    def name(self) -> str:
        """The release's name."""
        return self._engine.settings.release.name

    @property
    def backend(self) -> BackendName:
        """`"torch"` or `"mlx"`."""
        return self._engine.backend

    @property
    def device(self) -> str:
        """Where it computes."""
        return self._engine.device

    @property
    def dtype(self) -> str:
        """The type of its activations."""
        return self._engine.dtype

    @property
    def max_len(self) -> int:
        """The most tokens that a state and one question may have together."""
        return self._engine.settings.max_len

    @property
    def max_options(self) -> int:
        """The most options that a choice may have, if their tokens fit."""
        return self._engine.settings.release.max_options

    @property
    def category(self) -> str | None:
        """The category of calls that name none."""
        return self._engine.settings.category

    @property
    def order_free(self) -> bool:
        """Whether choices are answered independently of the order of their options."""
        return self._engine.settings.order_free

    @property
    def calibration(self) -> Calibration | None:
        """The calibration that it applies."""
        return self._engine.settings.calibration

    @cached_property
    def identity(self) -> str:
        """A digest of the weights, config, tokenizer and render, wherever they lie.

        After an unverified load, its first use hashes the weights.
        """
        return self._engine.files.identity()

    @property
    def load_report(self) -> LoadReport:
        """The files that were loaded, and what vouches for each."""
        return self._engine.files.report()

    @property
    def artifacts(self) -> tuple[Artifact, ...]:
        """The size and digest of each file that it was loaded from.

        After an unverified load, its first use hashes the weights.
        """
        return self._engine.files.artifacts()

    @property
    def last_timing(self) -> dict[str, float]:
        """About the latest call of any thread; empty before the first.

        The keys are `state_tokens`, `state_reused` (whether all of it was in the cache),
        `reused_tokens`, `state_ms`, `questions` and `questions_ms`.
        """
        return dict(self._engine.scorer.last_timing)

    @overload
    def decide(
        self, state: object, question: Choice[_T] | Score[_T], **rest: Unpack[_Overrides]
    ) -> Decision[_T]: ...
    @overload
    def decide(
        self,
        state: object,
        question: Noul | str,
        *,
        qtype: Literal["noul"] | None = None,
        **rest: Unpack[_Overrides],
    ) -> Decision[bool]: ...
    @overload
    def decide(
        self,
        state: object,
        question: str,
        options: Options | None,
        qtype: Literal["noul"],
        **rest: Unpack[_Overrides],
    ) -> Decision[bool]: ...
    @overload
    def decide(
        self,
        state: object,
        question: str,
        options: Iterable[_T],
        qtype: Literal["choice", "score"] | None = None,
        **rest: Unpack[_Overrides],
    ) -> Decision[_T]: ...
    @overload
    def decide(
        self,
        state: object,
        question: QuestionLike,
        options: Options | None = None,
        qtype: QuestionType | None = None,
        category: str | None = None,
        temperature: float | None = None,
        head_max: int | None = None,
        max_len: int | None = None,
        images: Iterable[ImageLike] | None = None,
        *,
        order_free: bool | None = None,
    ) -> Decision: ...
    def decide(
        self,
        state: object,
        question: QuestionLike,
        options: Options | None = None,
        qtype: QuestionType | None = None,
        category: str | None = None,
        temperature: float | None = None,
        head_max: int | None = None,
        max_len: int | None = None,
        images: Iterable[ImageLike] | None = None,
        *,
        order_free: bool | None = None,
    ) -> Decision:
        """Answer one question about a state.

        Args:
            state: Text; or a dict, list, dataclass or the like, which is read as JSON.
            question: A `Choice`, `Score` or `Noul`; the same as a dict; or the question's text.
            options: With a text: the names or name-to-description mapping of a choice, the levels
                of a score, or the descriptions of a noul's `"false"` and `"true"`.
            qtype: With a text: its type. By default `"choice"` with options, else `"noul"`.
            category: Picks a fitted temperature on the 0.8B. The other releases have none.
            temperature: Takes the place of the release's.
            head_max: Lowers the 0.8B's budget for a question. The other releases have none.
            max_len: Lowers the budget for the whole input.
            images: For the 2B v4 on PyTorch: paths, bytes, base64, data URLs or PIL images. The
                k-th goes where the state says `<|image_k|>`; without markers, all go first.
            order_free: Overrides the model's setting for this call.

        Raises:
            QuestionError: The question is malformed.
            InputBudgetError: The input has too many tokens.
            NonFiniteScoreError: A score is NaN or infinite.

        Examples:
            >>> import jevstyle
            >>> model = jevstyle.load("demo")
            >>> model.decide("My parcel is late.", "Which team?", ["billing", "shipping"]).value
            'shipping'
        """
        questions = [as_question(question, options, qtype)]
        return self.score_many(
            state,
            questions,
            category,
            temperature,
            head_max,
            max_len,
            images,
            order_free=order_free,
        )[0]

    def score_many(
        self,
        state: object,
        questions: Iterable[QuestionLike],
        category: str | None = None,
        temperature: float | None = None,
        head_max: int | None = None,
        max_len: int | None = None,
        images: Iterable[ImageLike] | None = None,
        *,
        order_free: bool | None = None,
    ) -> list[Decision]:
        """Answer several questions on one reading of a state. The options are those of `decide`.

        Every question is checked before any is scored, and none sees another.

        Examples:
            >>> import jevstyle
            >>> model = jevstyle.load("demo")
            >>> team = jevstyle.Choice("Which team?", ["billing", "shipping"])
            >>> late = jevstyle.Noul("Is this about shipping?")
            >>> [each.value for each in model.score_many("My parcel is late.", [team, late])]
            ['shipping', True]
        """
        job = self._engine.prepare(
            state,
            questions,
            images=images,
            category=category,
            temperature=temperature,
            head_max=head_max,
            max_len=max_len,
            order_free=order_free,
        )
        return self._engine.answer_all([job])[0]

    decide_many = score_many

    def decide_batch(
        self,
        states: Iterable[object],
        questions: Mapping[str, object],
        *,
        category: str | None = None,
        temperature: float | None = None,
        head_max: int | None = None,
        max_len: int | None = None,
        order_free: bool | None = None,
    ) -> list[dict[str, Decision]]:
        """Ask the same questions about many states, which share passes through the weights.

        `questions` maps a name to a question in any form, and each state gets a dict with those
        names. The options are those of `decide`, and the decisions those of `score_many`.
        Every state is checked before any is scored; to go on past a bad one, use `annotate`.

        Examples:
            >>> import jevstyle
            >>> model = jevstyle.load("demo")
            >>> questions = {"team": jevstyle.Choice("Which team?", ["billing", "shipping"])}
            >>> rows = model.decide_batch(["I was charged twice.", "My parcel is late."], questions)
            >>> [row["team"].value for row in rows]
            ['billing', 'shipping']
        """
        settings = self._engine.settings.override(
            category=category,
            temperature=temperature,
            head_max=head_max,
            max_len=max_len,
            order_free=order_free,
        )
        named = named_questions(questions)
        jobs = make_jobs(
            self._engine.renderer, settings, require_iterable("states", states), named.values()
        )
        return [dict(zip(named, row, strict=True)) for row in self._engine.answer_all(jobs)]

    def ask(
        self, state: object, schema: type[_T], *, images: Iterable[ImageLike] | None = None
    ) -> _T:
        """Fill a dataclass, an attrs class or a pydantic model, on one reading of the state.

        A field's question is the text in its `Annotated`, or its pydantic description. A `bool`
        is a noul, an `IntEnum` a score, and any other `Enum` or a `Literal` a choice. For options
        with descriptions, put a whole question in the `Annotated`. A field without a question
        keeps its default. `images` are those of `decide`.

        Raises:
            AbstainedError: A calibrated model abstained on a field that does not allow `None`.

        Examples:
            >>> import dataclasses, jevstyle
            >>> from typing import Annotated, Literal
            >>> @dataclasses.dataclass
            ... class Triage:
            ...     team: Annotated[Literal["billing", "shipping"], "Which team?"]
            ...     about_billing: Annotated[bool, "Is this about billing?"]
            >>> jevstyle.load("demo").ask("My parcel is late.", Triage)
            Triage(team='shipping', about_billing=False)
        """
        form = Schema(schema)
        return form.fill(self.score_many(state, form.questions, images=images))

    def explain(
        self,
        state: object,
        question: QuestionLike,
        options: Options | None = None,
        qtype: QuestionType | None = None,
        *,
        by: Unit | None = None,
        max_parts: int = 32,
    ) -> Explanation:
        """Which parts of a state moved the answer, found by leaving each out in turn.

        It costs one decision for each part. The first four arguments are those of `decide`.

        Args:
            by: The kind of part. By default a record's fields, a text's lines, or the sentences
                of a text that has one line.
            max_parts: If there are more parts, neighbours are left out together.

        Examples:
            >>> import jevstyle
            >>> state = "Good morning. I was charged twice. Thank you."
            >>> why = jevstyle.load("demo").explain(state, "Which team?", ["billing", "shipping"])
            >>> why.decision.value, why.parts[0].text
            ('billing', 'I was charged twice.')
        """
        job = self._engine.prepare(state, [as_question(question, options, qtype)])
        parts = omissions(state, by, max_parts)
        rests = [
            make_job(self._engine.renderer, job.settings, part.rest, job.rendered) for part in parts
        ]
        whole, *others = (decision for (decision,) in self._engine.answer_all([job, *rests]))
        return compare(whole, parts, others)

    def count_tokens(
        self,
        state: object,
        question: QuestionLike,
        options: Options | None = None,
        qtype: QuestionType | None = None,
        *,
        images: Iterable[ImageLike] | None = None,
    ) -> int:
        """The tokens that `decide` would hold against `max_len`, even if they are too many.

        Examples:
            >>> import jevstyle
            >>> model = jevstyle.load("demo")
            >>> model.count_tokens("It is late. " * 20_000, "Is this urgent?") > model.max_len
            True
        """
        rendered = render_question(
            self._engine.renderer, self._engine.settings, as_question(question, options, qtype)
        )
        if items := image_list(images):
            tokens, _ = (
                self._engine.require_image_processor()
                .process(state, items, None)
                .framed(self._engine.renderer)
            )
            return len(tokens) + rendered.longest
        return len(self._engine.renderer.framed(state_text(state))) + rendered.longest

    def score_pieces(
        self, pieces: Iterable[Mapping[str, object]], *, max_len: int | None = None
    ) -> list[list[float]]:
        """The raw scores of questions that are already tokenized and share a state.

        Args:
            pieces: For each question, the ids of the framed state (`prefix`), of the question up
                to and with `Options:` and its newline (`head`) and of each option (`opts`); the
                options' `names`; and its `qtype`.
            max_len: Lowers the budget for the whole input.

        Examples:
            >>> import jevstyle
            >>> piece = dict(prefix=[5], head=[7], opts=[[8], [9]], names=["0", "1"], qtype="score")
            >>> [len(scores) for scores in jevstyle.load("demo").score_pieces([piece])]
            [2]
        """
        settings = self._engine.settings.override(max_len=max_len)
        prefix, questions = read_pieces(require_list("pieces", pieces), self._engine.vocab_size)
        layouts = [[lay_out(self._engine.renderer, settings, question)] for question in questions]
        for (layout,) in layouts:
            require_room(len(prefix), max(map(head_length, layout.heads)), settings.max_len)
        (scored,) = self._engine.scorer.score([Request(prefix, layouts)])
        return [list(require_finite(each.scores)) for (each,) in scored]

    def close(self) -> None:
        """Wait for the call in progress, then release the weights and the cached states."""
        self._engine.scorer.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.name!r} on {self.device}, {self.dtype}>"


def engine_of(model: DecisionModel) -> DecisionEngine:
    """For the tasks and the server, which batch their own jobs."""
    return model._engine
