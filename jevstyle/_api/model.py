"""All that a loaded model does, whichever backend runs it."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from typing import Literal, Self, TypedDict, TypeVar, Unpack, cast, overload

from _pinrun.checks import require_iterable, require_list
from _pinrun.errors import InputError
from _pinrun.files.artifacts import Artifact
from jevstyle._api.engine import DecisionEngine
from jevstyle._api.image_processor import image_list
from jevstyle._files.calibration import Calibration
from jevstyle._files.images import ImageLike
from jevstyle._files.layout import BackendName
from jevstyle._files.report import LoadReport
from jevstyle._pure.budget import require_room
from jevstyle._pure.decision import Decision, require_finite
from jevstyle._pure.explanation import Explanation, compare
from jevstyle._pure.job import as_state, make_job, make_jobs, render
from jevstyle._pure.omissions import Unit, omissions
from jevstyle._pure.protocols.base import ProtocolName
from jevstyle._pure.protocols.jev_style import JevStyle
from jevstyle._pure.questions.forms import as_question
from jevstyle._pure.questions.questionnaire import Questionnaire, Questions
from jevstyle._pure.questions.schema import Schema
from jevstyle._pure.questions.types import Choice, Noul, Options, QuestionLike, QuestionType, Score

_T = TypeVar("_T")


class _BatchOverrides(TypedDict, total=False):
    """The options that have no bearing on the type of an answer."""

    category: str | None
    temperature: float | None
    head_max: int | None
    max_len: int | None
    order_free: bool | None


class _Overrides(_BatchOverrides, total=False):
    images: Iterable[ImageLike] | None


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
        """The name of its release, repository or folder."""
        return self._engine.settings.model_name

    @property
    def protocol(self) -> ProtocolName:
        """The prompt that it is asked with, and how its answer is read."""
        return self._engine.settings.protocol.name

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
        return self._engine.settings.protocol.max_options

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
        return cast("Calibration | None", self._engine.settings.calibration)

    @cached_property
    def identity(self) -> str:
        """A digest of the weights, config, tokenizer and protocol, wherever they lie.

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
        `reused_tokens`, `state_ms`, `questions` and `questions_ms`. The first four are of
        the prefix that prompts share, which under the `chat` protocol is the question.
        """
        return dict(self._engine.last_timing)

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

    @overload
    def decide_batch(
        self, states: Iterable[object], questions: type[_T], **rest: Unpack[_BatchOverrides]
    ) -> list[_T]: ...
    @overload
    def decide_batch(
        self,
        states: Iterable[object],
        questions: Mapping[str, object] | Iterable[QuestionLike],
        **rest: Unpack[_BatchOverrides],
    ) -> list[dict[str, Decision]]: ...
    def decide_batch(
        self,
        states: Iterable[object],
        questions: Questions,
        *,
        category: str | None = None,
        temperature: float | None = None,
        head_max: int | None = None,
        max_len: int | None = None,
        order_free: bool | None = None,
    ) -> Sequence[object]:
        """Ask the same questions about many states, which share passes through the weights.

        `questions` maps a name to a question in any form, and each state gets a dict with those
        names. Given the class that `ask` takes, each state gets an instance of it. The options are
        those of `decide`, and the decisions those of `score_many`.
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
        form = Questionnaire(questions)
        jobs = make_jobs(settings, require_iterable("states", states), [*form.questions.values()])
        return [form.fill(row) for row in self._engine.answer_all(jobs)]

    def ask(
        self, state: object, schema: type[_T], *, images: Iterable[ImageLike] | None = None
    ) -> _T:
        """Fill a dataclass, an attrs class or a pydantic model, on one reading of the state.

        A field's question is the text in its `Annotated`, or its pydantic description. A `bool`
        is a noul, an `IntEnum` a score, and any other `Enum` or a `Literal` a choice. For options
        with descriptions, put a whole question in the `Annotated`. A set or list of options, or a
        `Flag`, is a set of tags, with one noul for each; `{}` in its text is where the tag goes.
        A field without a question keeps its default. `images` are those of `decide`.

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
        asked = [as_question(question, options, qtype)]
        job = self._engine.prepare(state, asked)
        parts = omissions(state, by, max_parts)
        rests = [make_job(job.settings, part.rest, asked) for part in parts]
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
        asked = as_question(question, options, qtype)
        if items := image_list(images):
            state = self._engine.require_image_processor().process(state, items, None)
        return next(render(self._engine.settings, as_state(state), [asked])).longest

    def score_pieces(
        self, pieces: Iterable[Mapping[str, object]], *, max_len: int | None = None
    ) -> list[list[float]]:
        """For Jev-Style: the raw scores of questions that are tokenized, and share a state.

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
        engine, settings = self._engine, self._engine.settings.override(max_len=max_len)
        if not isinstance(protocol := settings.protocol, JevStyle):
            raise InputError(f"score_pieces is for the jev-style protocol, not {protocol.name}")
        items = require_list("pieces", pieces)
        rendered = list(protocol.render_pieces(items, engine.vocab_size, settings.render_options))
        for each in rendered:
            longest = max(map(len, each.prompts))
            require_room(each.state_tokens, longest - each.state_tokens, settings.max_len)
        found, timing = engine.scorer.run(rendered)
        engine.record(timing, questions=len(rendered))
        return [list(require_finite([*r.read(f)])) for r, f in zip(rendered, found, strict=True)]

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
